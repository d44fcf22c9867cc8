"""The kernel at any strength of signal, and how it chooses between its fitters."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import validate_kernel
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsterile as js
from jaxsterile.kernel import checking, compile_kernel, plan
from jaxsterile.kernel.searching import fit_each
from jaxsterile.physics import Plane

REACTOR = validate_kernel.GEOMETRIES["ee"] | {"channel": "ee", "edges_mev": np.linspace(1, 7, 21)}


def dump(events):
    beam = validate_kernel.GEOMETRIES["mue"]
    counts = {"prediction": np.full(8, events), "background": np.full(8, 10.0)}
    return js.from_arrays("dump", channel="mue", **beam, **counts, statistics="poisson")


def appearance_at(experiment, dm2, amplitude):
    return experiment.space.on_plane(Plane("mue"), dm2, Plane("mue").mixing_of(amplitude))


def covered(trials, critical):
    """The p-value that 90% of the trials lie within a critical value."""
    values = np.asarray(trials.delta_chi2).ravel()
    return stats.binomtest(int(np.sum(values <= critical)), len(values), 0.9).pvalue


@pytest.mark.slow
@settings(max_examples=6)
@given(
    channel=st.sampled_from(list(validate_kernel.GEOMETRIES)),
    statistics=st.sampled_from(["poisson", "gaussian"]),
    pulls=st.sampled_from(list(validate_kernel.PULLS)),
    log10_events=st.floats(-2, 9),
)
@example("mue", "poisson", "rate", 9.0)
@example("mumu", "poisson", "shape", -2.0)
def test_any_experiment_agrees_with_brute_force(channel, statistics, pulls, log10_events):
    experiment = validate_kernel.experiment(channel, statistics, pulls, 10**log10_events)
    assert abs(validate_kernel.misses(experiment, trials=5, seed=0)).max() < 0.1


@pytest.mark.usefixtures("float64")
def test_strong_appearance_finds_its_own_prediction():
    experiment = dump(1e6)
    data = np.rint(experiment.expected(appearance_at(experiment, 0.3, 0.03)))
    assert js.best_fit(experiment, data).best.chi2 < 0.01


@pytest.mark.slow
def test_a_region_of_strong_appearance_covers():
    experiment = dump(1e6)
    point = appearance_at(experiment, 3.0, 0.03)
    trials = js.run_trials(experiment, point, trials=4096, progress=False)
    assert trials.failed_fits == 0
    assert covered(trials, stats.chi2.ppf(0.9, 2)) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts",
    [{"prediction": 1e9, "errors": "statistical"}, {"prediction": 1e6, "statistics": "poisson"}],
)
def test_huge_samples_follow_wilks_where_the_signal_is_strong(counts):
    experiment = js.from_arrays("huge", **REACTOR, **counts)
    points = js.Sterile.from_amplitude(np.array([2, 1, 0.5]), np.array([0.1, 0.4, 0.9]))
    trials = js.run_trials(experiment, points, trials=2048, progress=False)
    assert trials.failed_fits == 0
    for values in np.asarray(trials.delta_chi2):
        assert stats.kstest(values, stats.chi2(2).cdf).pvalue > 1e-3


def test_the_usual_experiments_keep_their_tuned_kernel():
    assert not compile_kernel(js.load("gallium")).is_general


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    ["seven", "nue", "builtin", "karmen", "gallium+karmen", "miniboone", "appearance", "all"],
)
def test_the_groups_keep_their_tuned_kernel(load, names):
    assert not compile_kernel(load(names)).is_general


def test_a_tuned_kernel_that_misses_gives_way(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXSTERILE_CACHE", str(tmp_path))
    gallium = js.load("gallium")
    sound = plan._Plan("sound", gallium)
    blind = plan._Plan("blind", gallium)
    # Its scan takes every node for the lowest dm2.
    scan = replace(sound.tuned.scan, nodes=sound.tuned.scan.nodes * 1e-3 + np.log(0.011))
    vars(blind)["tuned"] = replace(sound.tuned, scan=scan)
    assert blind.kernel.is_general


@pytest.mark.parametrize(
    ("misses", "is_good"),
    [
        ([0.1, 0.1], True),
        ([1, 0], True),
        ([0.3, -0.3], False),
        ([4, 0], False),
        ([np.nan, 0], True),
        ([np.nan, np.nan], False),
    ],
)
def test_one_small_miss_is_forgiven_and_no_more(misses, is_good):
    general = np.array([5.0, 5.0])
    assert checking.agree(general + misses, general, np.zeros(2, bool)) == is_good


def test_data_are_held_against_trials_by_the_search_of_trials(small_fit):
    found = small_fit.best_fit
    gallium = js.load("gallium")
    fits, tested = fit_each(compile_kernel(gallium), found.data[None], js.NULL)
    as_a_trial = float((tested.objective - fits.objective)[0])
    assert found.chi2_null - found.searched_chi2 == pytest.approx(as_a_trial, abs=0.05)

    missed = replace(small_fit, best_fit=replace(found, search_miss=25.0), tail=None)
    reached = np.asarray(small_fit.null_trials.delta_chi2) >= found.delta_chi2_null - 25.02
    assert missed.p_value.k == pytest.approx(reached.sum(), abs=2)
    assert missed.p_value.k > 10
    assert "ends 25.00 above the best fit" in str(missed)
    assert missed.allowed(0.9).sum() > small_fit.allowed(0.9).sum()


@pytest.mark.slow
def test_general_trials_do_not_depend_on_the_callers_precision():
    experiment = dump(1e6)
    single = js.run_trials(experiment, trials=128, progress=False).delta_chi2[...]
    with jax.enable_x64(True):
        double = js.run_trials(experiment, trials=128, progress=False).delta_chi2[...]
    np.testing.assert_array_equal(single, double)
