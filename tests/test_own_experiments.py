import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
import validate_own
from scipy import integrate, optimize, special, stats
from validate_own import EXAMPLES

import jaxsterile as js
from jaxsterile.cli import main

POINTS = js.Sterile.from_amplitude(np.geomspace(0.01, 100, 60)[:, None], np.array([0.01, 0.1, 1.0]))
BEAM = {"edges_mev": [300, 500, 700, 1000], "baseline_m": 600, "resolution_constant": 0.1}
MUONS = {"channel": "mumu", **BEAM, "observed": [0.9, 0.95, 1.0]}


@pytest.fixture
def edited(tmp_path):
    """Load an example after replacing some text in it or in its table."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)

    def load(file, old, new, **others):
        text = (tmp_path / file).read_text()
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new, 1))
        for name, array in others.items():
            np.savetxt(tmp_path / f"{name}.txt", array)
        return js.load(tmp_path / f"{file.split('.')[0].split('_')[0]}.toml")

    return load


@pytest.mark.usefixtures("float64")
def test_danss_as_a_user_describes_it_is_the_built_in_one():
    both = js.load(f"{EXAMPLES / 'danss.toml'}+danss")
    mine, built_in = (both.part([name]).chi2(POINTS) for name in ("my_danss", "danss"))
    np.testing.assert_allclose(mine, built_in, atol=0.05)
    with pytest.raises(js.InputError, match="both sides hold the data of my_danss and danss"):
        js.tension(both.part(["my_danss"]), both.part(["danss"]))


@pytest.mark.usefixtures("float64")
def test_karmen_reproduces_its_published_limit():
    karmen = js.Experiment([replace(js.load(EXAMPLES / "karmen.toml").measurements[0], pulls=())])
    assert karmen.chi2(js.NULL) == pytest.approx(6.8734, abs=1e-3)
    full = lambda dm2: js.Sterile(dm2, 0.5**0.5, 0.5**0.5)  # noqa: E731
    assert optimize.brentq(
        lambda dm2: karmen.chi2(full(dm2)) - 6.63 - 4.61, 0.01, 0.2
    ) == pytest.approx(0.055, rel=0.02)


@pytest.mark.usefixtures("float64")
@pytest.mark.slow
def test_counts_with_a_pull_against_a_direct_minimum_and_integral():
    counts, background = np.array([30.0, 0.0, 12.0]), np.array([20.0, 2.0, 9.0])
    mine = js.from_arrays(
        "mine",
        channel="mue",
        **BEAM,
        statistics="poisson",
        events=4000,
        background=background,
        observed=counts,
        pulls={"background": (0.2, "background")},
    )
    point = js.Sterile(0.8, 0.2, 0.15)
    expected = np.asarray(mine.expected(point))

    def log_joint(pull):
        mean = expected * np.exp(pull * 0.2 * background / expected)
        return stats.poisson.logpmf(counts, mean).sum() + stats.norm.logpdf(pull)

    peak = stats.poisson.logpmf(counts, counts).sum() + stats.norm.logpdf(0)
    assert mine.chi2(point) == pytest.approx(
        2 * (peak + optimize.minimize_scalar(lambda x: -log_joint(x)).fun), abs=1e-5
    )
    marginal = np.log(integrate.quad(lambda x: np.exp(log_joint(x)), -8, 8)[0])
    assert mine.log_likelihood(point) == pytest.approx(marginal, abs=2e-3)

    thrown = np.asarray(
        mine.simulate(jax.random.key(0), js.Sterile(np.full(20_000, 0.8), 0.2, 0.15))
    )
    variance = expected + (0.2 * background) ** 2
    np.testing.assert_allclose(thrown.var(axis=0), variance, rtol=0.06)

    # The exact posterior, whose table is a surrogate's with a correction, against a plain sum.
    log10 = np.linspace([-2, -3], [2, np.log10(0.5**0.5)], 801)[1::2].T
    mixing = 10 ** log10[1]
    grid = js.Sterile(10 ** log10[0][:, None], mixing, np.sqrt(1 - mixing**2))
    ratios = np.asarray(mine.log_likelihood(grid) - mine.log_likelihood(js.NULL))
    exact = js.ExactPosterior(mine)
    assert exact.log_bayes_factor() == pytest.approx(
        special.logsumexp(ratios) - np.log(ratios.size), abs=0.02
    )
    assert mine.log_likelihood(exact.map()) - mine.log_likelihood(js.NULL) > ratios.max() - 0.02


@pytest.mark.parametrize("name", ["few counts", "many counts, pulls"])
@pytest.mark.slow
def test_the_kernel_finds_the_minimum_of_counts(name):
    missed, misjudged, failed = validate_own.errors(validate_own.cases()[name], 48)
    assert missed.max() < 0.1
    assert abs(misjudged).max() < 0.05
    assert not failed


@pytest.mark.slow
def test_a_muon_experiment_is_the_electron_one_with_the_mixings_swapped(tmp_path):
    muons, electrons = (
        js.from_arrays("mine", **MUONS | {"channel": c}, errors=0.02) for c in ("mumu", "ee")
    )
    assert muons.chi2(js.Sterile(1.0, 0.0, 0.2)) == pytest.approx(
        float(electrons.chi2(js.Sterile(1.0, 0.2)))
    )
    exact = js.ExactPosterior(muons, "flat_amplitude")
    dm2, amplitude = np.geomspace(0.01, 100, 601)[1::2, None], np.linspace(0, 1, 601)[1::2]
    grid = js.Sterile.from_amplitude(dm2, amplitude)
    ratios = np.asarray(electrons.log_likelihood(grid) - electrons.log_likelihood(js.NULL))
    assert exact.log_bayes_factor() == pytest.approx(np.log(np.exp(ratios).mean()), abs=0.02)
    drawn = exact.sample(jax.random.key(0), 4000)
    mean = np.average(amplitude + 0 * dm2, weights=np.exp(ratios))
    assert not np.any(drawn.ue4)
    assert drawn.sin2_2theta_mumu.mean() == pytest.approx(
        mean, abs=4 * drawn.sin2_2theta_mumu.std() / 4000**0.5
    )
    first, second = (
        js.simulate(each, tmp_path / f"{i}.h5", 100).read(0, 100)
        for i, each in enumerate((muons, electrons))
    )
    np.testing.assert_allclose(first.data, second.data, rtol=1e-5)
    with pytest.raises(js.InputError, match="set umu4_range instead"):
        js.posterior(muons, prior=js.Prior.log_uniform(ue4_range=(0.01, 0.5)))


def test_a_response_matrix_equals_the_resolution_that_it_tabulates():
    true_mev = np.linspace(150, 2000, 741)
    middles = (true_mev[:-1] + true_mev[1:]) / 2
    matrix = np.diff(stats.norm.cdf(np.c_[BEAM["edges_mev"]], middles, 0.1 * middles), axis=0)
    common = MUONS | {
        "errors": 0.02,
        "baseline_spread_m": 30,
        "flux": ([100, 500, 2500], [0, 1, 0]),
    }
    smooth = js.from_arrays("mine", **common)
    tabulated = js.from_arrays(
        "mine", **common | {"resolution_constant": 0}, response=(matrix, true_mev)
    )
    points = js.Sterile(POINTS.dm2, 0.0, POINTS.ue4)
    np.testing.assert_allclose(tabulated.expected(points), smooth.expected(points), atol=1e-3)


def test_a_planned_experiment_is_asked_for_data(tmp_path, capsys):
    planned = str(EXAMPLES / "planned_reactor.toml")
    for command in (["fit", planned], ["posterior", planned], ["tension", planned, "best"]):
        assert main([*command, "--out", str(tmp_path)]) == 2
        assert "no observed data for planned_reactor" in capsys.readouterr().err
    assert main(["simulate", planned, "-n", "100", "--out", str(tmp_path)]) == 0
    (source,) = json.loads((tmp_path / "summary.json").read_text())["provenance"]["sources"]
    assert (source["origin"], source["file"]) == ("planned", planned)


def test_an_edited_table_is_never_served_from_the_cache(edited):
    before = js.best_fit(js.load(EXAMPLES / "danss.toml")).best
    changed = edited("danss.toml", '"12.7 m"', '"1370 CM"')
    after = js.best_fit(changed).best
    assert after.dm2 != pytest.approx(before.dm2, rel=0.03)
    assert after.chi2 < js.scan(changed, dm2=np.geomspace(0.01, 100, 300)).chi2.min() + 0.01


@pytest.mark.filterwarnings("ignore:.*which is not used")
def test_hepdatas_errors_are_symmetrised_only_when_asked(edited, tmp_path):
    rows = "".join(f"{1 + i / 4},{1.25 + i / 4},0.7,0.02,-0.01,-3%,3%\n" for i in range(24))
    (tmp_path / "danss_ratios.csv").write_text(
        f"#: name: Table 1\nlow [MeV],high [MeV],ratio,error +,error -,sys +,sys -\n{rows}"
    )
    with pytest.raises(
        js.InputError, match=r"row 3, column 'error \+': the errors \+0.02 and -0.01 are asymmetric"
    ):
        js.load(tmp_path / "danss.toml")
    pull = '\nasymmetric_errors = "mean"\n[[pulls]]\n'
    pull += 'name = "sys"\nsize = "sys"\napplies_to = "absolute"'
    (mine,) = edited("danss.toml", "free_normalisation = true", pull).measurements
    assert (mine.covariance[0, 0], mine.pulls[0].shift[0]) == pytest.approx((0.015**2, -0.021))


@pytest.mark.parametrize("errors", ['{ column = "error", unit = "%" }', '"0.0125%"'])
def test_percent_errors_are_of_the_data(edited, errors):
    (mine,) = edited("danss.toml", '"error"', errors).measurements
    assert mine.covariance[0, 0] ** 0.5 == pytest.approx(0.7175 * 0.0125 / 100)


def test_a_free_normalisation_takes_statistical_errors_at_the_observed_rate():
    given = {"prediction": [0.5, 0.3, 0.2], "observed": [5000, 3000, 2000], "errors": "statistical"}
    (mine,) = js.from_arrays("mine", **MUONS | given, free_normalisation=True).measurements
    np.testing.assert_allclose(np.diag(mine.covariance), given["observed"])


NOT_POSITIVE = 1e-4 * (np.eye(24) + 2 * np.eye(24)[::-1])
WITH_MATRIX = ("danss.toml", 'errors = "error"', 'covariance = "matrix.txt"')


@pytest.mark.parametrize(
    ("edit", "matrix", "message"),
    [
        (
            ("danss.toml", "detector_side", "detector_sid"),
            None,
            r"danss.toml, row 23, geometry.detector_sid: unknown key: did you mean 'detector_side'",
        ),
        (
            ("danss.toml", '"3.2 m"', "3.2"),
            None,
            r"row 21, geometry.source_diameter: lacks its unit",
        ),
        (("danss.toml", '"12.7 m"', "12.7"), None, r"row 19, geometry.baseline: lacks its unit"),
        (("danss_ratios.csv", "low [MeV]", "low"), None, r"row 11, bins.low: lacks its unit"),
        (("danss.toml", 'channel = "ee"', ""), None, "channel: is missing"),
        (("danss.toml", "format_version = 1", "format_version = 2"), None, "newer jaxsterile"),
        (("danss.toml", "[data]", "[data"), None, "not valid TOML.*line 32"),
        (("danss.toml", "danss_ratios", "lost"), None, "cannot read .*lost.csv"),
        (
            ("danss_ratios.csv", "1.25,1.50", "1.20,1.50"),
            None,
            r"bins overlap: .*row 4, column 'low \[MeV\]'",
        ),
        (
            ("danss_ratios.csv", "0.0102", "0"),
            None,
            r"row 4, column 'error' must be a positive error",
        ),
        (
            ("karmen_counts.tsv", "\t4\t", "\t-4\t"),
            None,
            r"row 4, column 'observed' is a Poisson count, and cannot be negative",
        ),
        (
            ("karmen_counts.tsv", "0.155556", "-0.1"),
            None,
            r"row 11, column 'background' cannot be negative",
        ),
        (("karmen.toml", '"3.2%"', "3.2"), None, r"pulls 1.size is a fraction"),
        (WITH_MATRIX, np.eye(23) / 100, "is 23 x 23, but 24 bins need 24 x 24"),
        (WITH_MATRIX, (np.eye(24) + np.eye(24, k=1) / 9) / 100, "not symmetric: .*row 1, column 2"),
        (WITH_MATRIX, NOT_POSITIVE, "not positive definite: its lowest eigenvalue is -0.0001"),
        (WITH_MATRIX, 0.1 + 0.9 * np.eye(24), "it is a correlation matrix"),
    ],
)
def test_a_faulty_description_names_the_file_the_row_and_the_field(edited, edit, matrix, message):
    with pytest.raises(js.InputError, match=message):
        edited(*edit, **({} if matrix is None else {"matrix": matrix}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"errors": None}, "need errors or a covariance"),
        ({"errors": [0.1, 0.1]}, "errors has 2 values, but there are 3 bins"),
        ({"observed": [1, np.nan, 1]}, r"observed\[1\] must be a finite number"),
        ({"edges_mev": [300, 200, 700, 1000]}, r"edges_mev\[1\] must lie above"),
        ({"edges_mev": np.arange(10.0**6)}, "may be 1 to 4,000"),
        ({"channel": "tau"}, "channel must be one of"),
        ({"flux": {"U235": 1}}, "needs energy_offset_mev"),
        ({"flux": {"U235": 1}, "energy_offset_mev": 0}, "no bin lies within the flux"),
        ({"pulls": {"a/b": 0.1}}, "a pull's name"),
    ],
)
def test_faulty_arrays_are_named(changes, message):
    with pytest.raises(js.InputError, match=message):
        js.from_arrays("mine", **MUONS | {"errors": 0.02} | changes)
