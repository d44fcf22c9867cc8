import json
import warnings
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from heavy_tails import distorted_danss
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from test_estimator_contract import DATA, TOY, true_log_prob, two_modes

import jaxsterile as js
from jaxsterile.bayesian.coordinates import ELECTRON_PLANE, coordinates_of, point_at
from jaxsterile.cli import main
from jaxsterile.neural import scores
from jaxsterile.neural.examples import Supply, make_summary
from jaxsterile.neural.inference import misfits
from jaxsterile.neural.matched_filter import Warp

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"width": 48, "progress": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Simulations of DANSS, and an estimator trained on them, by the command line."""
    folder = tmp_path_factory.mktemp("danss")
    assert main(["simulate", "danss", "-n", "100000", "--out", str(folder / "simulations")]) == 0
    train = [
        "train",
        "--simulations",
        str(folder / "simulations"),
        "--epochs",
        "14",
        "--width",
        "48",
    ]
    assert main([*train, "--out", str(folder / "npe")]) == 0
    return folder


@pytest.fixture(scope="module")
def npe(folder):
    return js.Estimator.load(folder / "npe")


@pytest.mark.slow
def test_simulations_follow_the_prior_and_the_likelihood(folder):
    danss = js.load("danss")
    with h5py.File(folder / "simulations" / "result.h5") as file:
        dm2, ue4, data = (file[name][...] for name in ("dm2", "ue4", "data"))
    assert len(np.unique(data, axis=0)) == 100_000
    assert stats.kstest(np.log10(dm2), stats.uniform(-2, 4).cdf).pvalue > 1e-3
    assert stats.kstest(danss.chi2(js.Sterile(dm2, ue4), data), stats.chi2(23).cdf).pvalue > 1e-3


def test_a_grid_gives_every_node_its_share_and_trains_as_the_prior(tmp_path):
    file = js.simulate(TOY, tmp_path / "grid.h5", 25 * 2000, grid=5, progress=False)
    nodes, counts = np.unique(file.read(0, file.count).log10, axis=0, return_counts=True)
    np.testing.assert_allclose(nodes[::5, 0], [-2, -1, 0, 1, 2], atol=1e-12)
    assert set(counts) == {2000}
    prior = js.Prior.log_uniform()
    supply = Supply(TOY, prior, make_summary("plain", TOY, prior, 0), 0, file)
    for truths in supply.validation().unit[:, 0].T:
        assert stats.kstest(truths, "uniform").pvalue > 1e-3
    js.simulate(TOY, tmp_path / "grid.h5", 100, overwrite=True)
    with pytest.raises(js.InputError, match="replaced"):
        file.read(0, 10)


@pytest.mark.slow
def test_compare_passes_a_trained_estimator_and_fails_the_prior(folder, capsys):
    assert main(["compare", str(folder / "npe"), "--test-size", "300", "--out", str(folder)]) == 0
    assert "FAILS" in capsys.readouterr().out.split("\nprior")[1]
    exact, npe, prior = json.loads((folder / "summary.json").read_text())["estimators"].values()
    assert exact["gap"] == 0
    assert exact["c2st"] == pytest.approx(0.5, abs=0.03)
    assert -3 * npe["gap_error"] < npe["gap"] < 0.15
    assert npe["total_variation"] < 0.25
    assert not npe["faults"]
    assert prior["gap"] > 0.25
    assert prior["map_error"] > 2 * npe["map_error"]
    assert prior["rank_p"] > 1e-3
    assert js.load_result(folder).summary()["estimators"]["npe"] == npe


@pytest.mark.slow
def test_the_posterior_command_takes_the_estimators_own_experiments(folder, tmp_path, capsys):
    command = ["posterior", "--estimator", str(folder / "npe"), "--out", str(tmp_path)]
    for extra, message in (
        (["best"], "is for danss, not best"),
        (["--prior", "flat_amplitude"], "prior"),
    ):
        assert main([*command, *extra]) == 2
        assert message in capsys.readouterr().err
    assert main([*command[:-1], str(folder / "npe"), "--overwrite"]) == 2
    assert "input" in capsys.readouterr().err
    assert main(command) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["method"], summary["far_from_simulations"]) == ("npe", False)
    assert summary["map"]["dm2"] == pytest.approx(1.34, abs=0.1)


@pytest.mark.slow
def test_data_far_from_the_simulations_are_flagged(npe):
    danss = js.load("danss")
    strange = np.asarray(danss.observed) * (1 + 0.1 * (np.arange(danss.n_bins) % 2))
    assert list(npe.is_familiar([danss.observed, strange])) == [True, False]
    with pytest.warns(js.UnfamiliarDataWarning):
        result = npe.posterior(danss, strange)
    assert result.summary()["far_from_simulations"]
    assert "UNRELIABLE" in str(result)


@pytest.mark.slow
def test_a_signal_beyond_a_narrow_prior_is_a_misfit():
    danss = js.load("danss")
    summary = make_summary("matched_filter", danss, js.Prior.log_uniform(ue4_range=(1e-3, 0.1)), 0)
    data = danss.simulate(jax.random.key(0), js.Sterile(1.3, np.array([0.09, 0.4])))
    inside, beyond = misfits(summary, data)
    assert inside < stats.chi2(23).isf(1e-4) < beyond / 3


@pytest.mark.slow
def test_a_network_learns_heavy_tails_that_fool_the_gaussian_posterior():
    simulator = distorted_danss()
    estimator = js.train(simulator, epochs=12, **SMALL)
    rows = js.compare(simulator, [estimator], test_size=400, progress=False).summary()["estimators"]
    assert "miscalibrated" in rows["gaussian"]["faults"]
    assert rows["prior"]["faults"] == ["no better than the prior"]
    assert rows["npe"]["faults"] == []


@pytest.mark.slow
def test_network_trials_cover(npe, folder):
    danss = js.load("danss")
    dnre = js.train(danss, "dnre", simulations=folder / "simulations", epochs=6, **SMALL)
    result = js.network_fit(danss, dnre, npe, trials=100, grid=4, progress=False)
    assert result.best_dm2 == pytest.approx(1.34, abs=0.1)
    assert not result.allowed(0.9)[result.scan.dm2.searchsorted(1), -1]
    assert "npe best fit" in js.plots.outline(result, level=0.9).get_legend_handles_labels()[1][0]

    point, statistic = js.Sterile(1.0, 0.06), js.NetworkStatistic(dnre, npe)
    critical = js.run_trials(danss, point, trials=2000, statistic=statistic).critical_values(0.9)
    data = danss.simulate(jax.random.key(5), js.Sterile(np.ones(1000), 0.06))
    with warnings.catch_warnings(action="ignore", category=js.UnfamiliarDataWarning):
        fresh = 2 * (dnre.log_prob(npe.map(data), data) - dnre.log_prob(point, data))
    assert np.mean(fresh <= critical) == pytest.approx(0.9, abs=4 * np.sqrt(0.09 * 3 / 2000))


@pytest.mark.slow
def test_rounds_keep_the_posterior_and_do_not_square_it():
    estimator = js.train(TOY, epochs=24, rounds=4, data=DATA, **SMALL)
    drawn = coordinates_of(estimator.sample(jax.random.key(0), 4096, DATA))
    # Without the atomic loss, training on the posterior's own draws would narrow it by 30%.
    assert drawn[:, 1].std() == pytest.approx(0.25, rel=0.08)
    assert np.mean(estimator.log_prob(point_at(drawn), DATA) - true_log_prob(drawn)) < 0.1


def test_cross_validation_never_trains_on_its_test_fold(tmp_path, monkeypatch):
    file = js.simulate(TOY, tmp_path / "toy.h5", 12_000, progress=False)
    trained, tested = [], []

    def train(model, method, prior, simulations):
        trained.append(set(simulations.read(0, simulations.count).log10[:, 0]))
        return scores.PriorAlone(js.Prior.log_uniform())

    def score(estimator, key, tests, space, of=scores.Scores.of):
        tested.append(set(tests.log10[:, 0]))
        return of(estimator, key, tests, space)

    monkeypatch.setattr("jaxsterile.neural.comparison.train", train)
    monkeypatch.setattr(scores.Scores, "of", score)
    table = js.cross_validate(TOY, "npe", file, test_size=100)
    assert table["log_score"]["mean"] == pytest.approx(-2.433, abs=1e-3)
    assert [(len(a), len(b - a)) for a, b in zip(trained, tested, strict=True)] == [(9600, 100)] * 5


def reads_both(key, point):
    return jnp.log10(jnp.array([point.dm2, point.ue4 + 1e-9, point.umu4 + 1e-9]))


def test_a_simulator_says_which_parameters_it_reads(tmp_path):
    with pytest.raises(js.InputError, match="reads umu4, which would always be 0"):
        js.Simulator(reads_both)
    with pytest.raises(js.InputError, match="reads ue4, which would always be 0"):
        js.Simulator(reads_both, parameters=["dm2", "umu4"])
    with pytest.raises(js.InputError, match="dm2 with some of ue4, umu4"):
        js.Simulator(reads_both, parameters=["dm2", "theta"])
    both = js.Simulator(reads_both, parameters=["dm2", "ue4", "umu4"])
    log10, data = js.simulate(both, tmp_path / "both.h5", 100, progress=False).read(0, 100)
    np.testing.assert_allclose(data, log10, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("mixings", [["umu4"], ["ue4", "umu4"]])
def test_a_network_learns_the_muon_mixing_of_a_simulator(mixings):
    def measure(key, point):
        fields = jnp.array([getattr(point, name) for name in ("dm2", *mixings)])
        return jnp.log10(fields) + 0.1 * jax.random.normal(key, fields.shape)

    simulator = js.Simulator(measure, parameters=["dm2", *mixings])
    drawn = js.train(simulator, epochs=32, **SMALL).sample(0, 2000, [0, *[-1.5] * len(mixings)])
    assert stats.norm.fit(np.log10(drawn.umu4)) == pytest.approx((-1.5, 0.1), abs=0.03)


def test_distances_between_draws_have_their_closed_forms():
    first, second = np.random.default_rng(0).normal([0, -1.9], 0.3, (2, 1_000_000, 2))
    first, second = point_at(first), point_at(np.add(second, [0.3, 0]))
    variation = scores.total_variation(js.Prior.log_uniform(), first, second)
    assert variation == pytest.approx(2 * stats.norm.cdf(0.5) - 1, abs=0.02)
    first, second = (js.Sterile(each.dm2[:4000], each.ue4[:4000]) for each in (first, second))
    assert scores.two_sample_accuracy(first, second, ELECTRON_PLANE) == pytest.approx(
        stats.norm.cdf(0.5), abs=0.025
    )


@given(st.floats(-2, 2), st.floats(-4, 1), st.floats(0, 1))
def test_a_warp_is_a_change_of_coordinates(centre, log10_width, unit):
    with jax.enable_x64(True):
        warp = Warp.around(centre, 10**log10_width, np.array([-2.0, 2.0]))
        value = warp.inverse(unit)
        assert abs(value) <= 2 + 1e-9
        assert warp.forward(value) == pytest.approx(unit, abs=1e-8)
        slope = float(jax.grad(warp.forward)(value))
        assert np.log(slope) == pytest.approx(float(warp.log_slope(value)), abs=1e-8)


def test_format_1_opens():
    file = js.Simulations.load(FIXTURES / "simulations_v1.h5")
    log10, data = file.read(0, file.count)
    assert js.load("gallium").chi2(point_at(log10), data).mean() == pytest.approx(6, abs=2)
    assert js.Comparison.load(FIXTURES / "comparison_v1.h5").summary()["estimators"]["prior"][
        "faults"
    ]
    checkpoint = js.load_result(FIXTURES / "checkpoint_v1.h5")
    assert checkpoint.estimator.map().sin2_2theta_ee == pytest.approx(0.35, abs=0.12)
    assert js.NetworkFit.load(FIXTURES / "network_fit_v1.h5").allowed(0.9).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: js.train(two_modes), "jaxsterile.Simulator"),
        (lambda _: js.train(TOY, "gan"), "unknown method"),
        (lambda _: js.train(TOY, "fmpe", rounds=2), "rounds need"),
        (lambda _: js.train(TOY, rounds=2), "no observed data"),
        (lambda _: js.train(TOY, summary="matched_filter"), "with templates"),
        (lambda _: js.train(js.Simulator(lambda key, p: jnp.eye(2))), "one flat array"),
        (lambda _: js.train(js.Simulator(lambda key, p: jnp.log(p.dm2 - 1)[None])), "NaN or inf"),
        (lambda _: js.train(js.Simulator(lambda key, p: 1e-38 * p.ue4[None])), "too small"),
        (lambda _: js.train(TOY, prior=js.Prior(lambda p: jnp.log(1.0 * (p.dm2 > 1)))), "zero in"),
        (lambda _: js.simulate(TOY, "unused.h5", 1001, grid=10), "multiple"),
        (lambda e: e.check(js.Simulator(lambda k, p: 2 * two_modes(k, p), "two modes")), "version"),
        (lambda e: e.check(TOY, js.Prior(lambda p: -p.dm2 / 9, "log_uniform")), "of that name"),
        (lambda e: e.save(FIXTURES), "it is a folder"),
        (lambda e: e.map(np.ones(3)), "2 bins"),
        (lambda e: js.NetworkStatistic(e), "dnre"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(js.InputError, match=message):
        call(js.Estimator.load(FIXTURES / "npe_v1.h5"))
