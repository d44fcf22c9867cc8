"""Every frequentist analysis within chosen ranges, and under other models."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from test_global_fit import BEAM, appearance, muons

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.trials import run_identity

FEW = {"trials": 128, "grid": 3, "progress": False}
MODEL_FILE = """
import jax.numpy as jnp
import jaxsterile as js

def probability(channel, point, baseline_m, energy_mev):
    amplitude = 4 * point.ue4**2 * (1 - point.ue4**2)
    return 1 - {share} * amplitude * jnp.sin(1.267 * point.dm2 * baseline_m / energy_mev) ** 2

PHYSICS = js.Physics(
    "mine",
    parameters={{"dm2": (0.01, 100), "ue4": (0.001, 0.7)}},
    null={{"ue4": 0}},
    probability=probability,
)
"""


def by_hand(share=1.0):
    def probability(channel, point, baseline_m, energy_mev):
        amplitude = 4 * point.ue4**2 * (1 - point.ue4**2)
        return 1 - share * amplitude * jnp.sin(1.267 * point.dm2 * baseline_m / energy_mev) ** 2

    ranges = {"dm2": (0.01, 100), "ue4": (0.001, 0.7)}
    return js.Physics("mine", parameters=ranges, null={"ue4": 0}, probability=probability)


def lowest_on_a_grid(experiment, **axes):
    point = experiment.point(**dict(zip(axes, np.meshgrid(*axes.values()), strict=True)))
    with jax.enable_x64(True):
        return float(np.min(experiment.chi2(point)))


def test_a_best_fit_stays_within_its_range():
    gallium = js.load("gallium")
    found = js.best_fit(gallium.within(dm2=(0.1, 0.7), ue4=(0, 0.25)))
    axes = {"dm2": np.geomspace(0.1, 0.7, 200), "ue4": np.linspace(0, 0.25, 50)}
    assert found.best.chi2 == pytest.approx(lowest_on_a_grid(gallium, **axes), abs=0.02)
    assert found.best.dm2 <= 0.7
    assert "dm2 from 0.1 to 0.7" in str(found)


@pytest.mark.slow
def test_a_fixed_splitting_is_no_degree_of_freedom(tmp_path):
    fixed = js.load("danss").within(dm2=1.3)
    result = js.fit(fixed, trials=2048, grid=6, null_trials=8192, progress=False)
    best = result.best_fit
    assert best.wilks.p == pytest.approx(stats.chi2.sf(best.delta_chi2_null, 1))
    assert best.goodness_of_fit.dof == js.best_fit(js.load("danss")).goodness_of_fit.dof + 1
    assert result.scan.chi2.shape[0] == 1
    # Chernoff's half chi2 on the boundary, and a whole one far from it.
    null = np.asarray(result.null_trials.delta_chi2)
    assert stats.binomtest(int(np.sum(null > 2.706)), len(null), 0.05).pvalue > 1e-3
    inside = js.run_trials(fixed, js.Sterile(1.3, 0.3), trials=4096, progress=False)
    assert stats.kstest(inside.delta_chi2[...], stats.chi2(1).cdf).pvalue > 1e-3
    assert js.plots.regions(result).lines
    result.save(tmp_path / "fit.h5")
    assert js.load_result(tmp_path / "fit.h5").summary() == result.summary()


def test_nothing_is_fitted_or_thrown_outside_the_ranges():
    gallium = js.load("gallium")
    with pytest.raises(js.InputError, match="needs a free parameter"):
        js.best_fit(gallium.within(dm2=1.0, ue4=0.1))
    with pytest.raises(js.InputError, match="dm2"):
        js.run_trials(gallium.within(dm2=(1, 10)), js.Sterile(20.0, 0.1))
    with pytest.raises(js.InputError, match="within"):
        js.run_trials(js.load("gallium", "karmen"), js.Sterile(1.0, 0.9, 0.1))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_a_fit_reaches_1000_ev2():
    beam = {"edges_mev": np.linspace(2000, 9000, 15), "resolution_constant": 0.05}
    near = js.from_arrays("near", channel="mumu", baseline_m=30, **beam, errors=0.01)
    wide = near.within(dm2=(1, 1000))
    found = js.best_fit(wide, wide.expected(js.Sterile(600.0, 0.0, 0.2)))
    assert (found.best.dm2, found.best.umu4) == pytest.approx((600, 0.2), rel=3e-3)


@pytest.mark.slow
def test_3_plus_1_by_hand_has_the_built_in_fit_and_critical_values():
    built_in = js.load("danss", "gallium").within(ue4=(0, 0.7))
    mine = js.load("danss", "gallium").under(by_hand())
    ours, theirs = js.best_fit(built_in), js.best_fit(mine)
    assert theirs.best.chi2 == pytest.approx(ours.best.chi2, abs=0.01)
    assert (theirs.best.dm2, theirs.best.ue4) == pytest.approx(
        (ours.best.dm2, ours.best.ue4), rel=0.01
    )
    place = {"dm2": np.array([1.0, 1.3, 20.0]), "ue4": np.array([0.0, 0.06, 0.3])}
    first, second = (
        js.run_trials(each, each.point(**place), trials=8192, progress=False)
        for each in (built_in, mine)
    )
    # The error of each critical value is 0.07.
    np.testing.assert_allclose(first.critical_values(0.9), second.critical_values(0.9), atol=0.35)
    for both in zip(first.delta_chi2[...], second.delta_chi2[...], strict=True):
        assert stats.ks_2samp(*both).pvalue > 1e-3


@pytest.mark.slow
def test_edited_code_never_gets_a_cached_kernel(tmp_path):
    amplitudes = []
    for number, share in enumerate((1.0, 0.6)):
        (tmp_path / "mine.py").write_text(MODEL_FILE.format(share=share))
        effort = ["--trials", "64", "--grid", "2", "--null-trials", "128", "--range", "dm2=5"]
        out = tmp_path / str(number)
        command = ["fit", "gallium", "--physics", str(tmp_path / "mine.py"), "--out", str(out)]
        assert main([*command, *effort]) == 0
        summary = json.loads((out / "summary.json").read_text())
        assert summary["provenance"]["space"]["physics"] == "mine"
        amplitudes.append(summary["best_fit"]["sin2_2theta_ee"])
    assert amplitudes[0] / amplitudes[1] == pytest.approx(0.6, rel=0.01)


@pytest.fixture(scope="module")
def packet():
    return js.load("danss", "gallium").under("wave_packet")


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_a_wave_packets_fit_against_a_direct_search(packet):
    result = js.fit(packet, null_trials=256, **FEW)
    best = result.best_fit

    def chi2(logs):
        dm2, ue4, size_fm = np.exp(logs)
        return float(packet.chi2(packet.point(dm2=dm2, ue4=ue4, sigma_x_fm=size_fm)))

    axes = {
        "dm2": np.geomspace(0.01, 100, 150),
        "ue4": np.linspace(0.02, 0.5, 25),
        "sigma_x_fm": np.geomspace(10, 1e5, 13),
    }
    bounds = np.log([(0.01, 100), (1e-3, 0.7), (10, 1e5)])
    start = np.log([best.best.dm2, best.best.ue4, best.best.sigma_x_fm]).clip(*bounds.T)
    assert best.best.chi2 < lowest_on_a_grid(packet, **axes) + 0.01
    assert best.best.chi2 < optimize.minimize(chi2, start, bounds=bounds).fun + 0.02
    assert best.best.chi2 < js.best_fit(packet.under("3+1")).best.chi2 + 0.05
    assert best.wilks.p == pytest.approx(stats.chi2.sf(best.delta_chi2_null, 3))
    assert list(result.planes) == ["ee", "sigma_x_fm"]
    for regions in result.planes.values():
        assert -0.02 < regions.scan.chi2.min() - best.best.chi2 < 0.3
    assert [text.get_text() for text in js.plots.regions(result).texts] == ["Profiled: sigma_x"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "wilks danss --trials 1000 --grid 2",
        "tension danss gallium --trials 128",
        "sensitivity danss --trials 128 --grid 3",
    ],
)
@pytest.mark.parametrize(
    "choice", ["--range dm2=1.3", "--physics wave_packet --range sigma_x_fm=100 --range dm2=0.5:5"]
)
def test_the_commands_take_a_model_and_ranges(command, choice, tmp_path):
    assert main([*command.split(), *choice.split(), "--out", str(tmp_path)]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    is_fixed = "wave_packet" not in choice
    assert summary["provenance"]["space"]["chosen"]["dm2"] == ([1.3, 1.3] if is_fixed else [0.5, 5])
    if "sensitivity" not in command:
        assert summary.get("global", summary)["dof"] == (1 if is_fixed else 2)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--range dm2", "NAME=LOW:HIGH"),
        ("--range dm2=a:b", "NAME=LOW:HIGH"),
        ("--range mass=1", "mass"),
        ("--range dm2=10:1", "dm2"),
        ("--range dm2=1:5000", "1000"),
        ("--physics packet", "wave_packet"),
        ("--physics missing.py", "missing.py"),
    ],
)
def test_a_bad_model_or_range_is_named(option, cause, tmp_path, capsys):
    assert main(["fit", "gallium", *option.split(), "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_a_profiled_limit_is_that_of_plain_trials_beside_it():
    quiet = js.from_arrays("e", channel="ee", **BEAM, observed=np.ones(6), errors=0.02)
    joint = js.combine(quiet, muons(), appearance(observed=[104, 93, 110, 98, 95, 103]))
    limits = js.sensitivity(joint, level=0.9, plane="mue", trials=512, grid=6, progress=False)
    scan = js.scan(joint, dm2=[0.5, 2.0, 10.0, 50.0], mixing=np.geomspace(3e-3, 0.015, 101))
    grid = scan.dm2, scan.mixing[::25]
    critical = js.feldman_cousins(joint, trials=1024, grid=grid, progress=False)
    is_allowed = scan.delta_chi2 < critical.critical_values(0.9, at=scan.points)
    edges = np.where(is_allowed, scan.amplitude, 0).max(axis=1)
    limit = limits.exclusion("feldman_cousins", "observed").upper_limit
    assert np.interp(scan.dm2, limits.dm2, limit) == pytest.approx(edges, rel=0.1)


def test_a_store_tells_ranges_apart_that_differ_only_in_their_grids():
    gallium = js.load("gallium")
    chosen = [
        gallium,
        *(gallium.within(ue4=ends) for ends in ((1e-4, 1), (1e-3, 0.5), (1e-5, 0.5))),
    ]
    identities = {str(run_identity("fit", Provenance.of(each))) for each in chosen}
    assert len(identities) == len(chosen)


@pytest.mark.parametrize(
    ("names", "ranges"), [("danss", {"ue4": (0.1, 0.7)}), ("gallium+karmen", {"ue4": 0.3})]
)
def test_a_limit_needs_ranges_that_include_the_null_point(names, ranges):
    with pytest.raises(js.InputError, match="ranges that include the null point"):
        js.sensitivity(js.load(names).within(**ranges))


@pytest.mark.slow
def test_a_linear_parameter_has_regions_and_limits():
    def probability(channel, point, baseline_m, energy_mev):
        return 1 - point.depth * jnp.sin(1.267 * point.dm2 * baseline_m / energy_mev) ** 2

    ranges = {"dm2": (0.5, 2), "depth": (0, 0.5)}
    linear = js.Physics("linear", parameters=ranges, null={"depth": 0}, probability=probability)
    mine, built_in = js.load("danss").under(linear), js.load("danss").within(dm2=(0.5, 2))
    ax = js.plots.regions(js.fit(mine, null_trials=128, **FEW), zoom=True)
    assert 0 <= ax.get_xlim()[0] < ax.get_xlim()[1] < 0.5
    limits = [js.sensitivity(each, **FEW).exclusion("cls_gaussian") for each in (mine, built_in)]
    assert limits[0].upper_limit == pytest.approx(limits[1].upper_limit, rel=0.02)


@pytest.mark.parametrize(
    ("name", "ranges", "is_nested"),
    [
        ("karmen", {}, True),
        ("karmen", {"umu4": 0.2}, True),
        ("karmen", {"umu4": (0.1, 0.3)}, True),
        ("karmen", {"ue4": (0.1, 0.3), "umu4": 0.2}, False),
        ("karmen", {"ue4": (0.1, 0.3), "umu4": (0.1, 0.3)}, False),
        ("best", {"umu4": 0.1}, True),
        ("best", {"ue4": (0.1, 0.5)}, False),
    ],
)
def test_the_null_is_within_the_ranges_if_they_reach_its_prediction(name, ranges, is_nested):
    experiment = js.load(name).within(**ranges)
    at_null, nearest = (experiment.expected(p) for p in (js.NULL, experiment.space.point_with()))
    assert experiment.space.holds_null == np.array_equal(at_null, nearest) == is_nested


@pytest.mark.slow
def test_an_appearance_fit_gives_its_significance_by_wilks():
    result = js.fit(js.load("lsnd"), null_trials=128, **FEW)
    assert f"Null, by Wilks   {result.best_fit.wilks}" in str(result)
    assert result.summary()["wilks"]["p"] == pytest.approx(np.exp(-21.7 / 2), rel=0.05)


def test_the_command_line_refuses_a_range_that_would_be_folded(capsys, tmp_path):
    assert main(["fit", "gallium", "--range", "ue4=0.8:1", "--out", str(tmp_path)]) == 2
    assert "measure only the amplitude" in capsys.readouterr().err
