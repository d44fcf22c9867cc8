import math

import numpy as np
import pytest
import validate
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import jaxsterile as js
from jaxsterile.frequentist import TrialsPValue, WilksPValue
from jaxsterile.frequentist.grids import grid_axes
from jaxsterile.frequentist.significance import critical_value


@pytest.mark.slow
def test_trials_cover_between_the_nodes_and_wilks_does_not(load):
    nue, trials, fresh = load("seven"), 4000, 5000
    dm2, ue4 = grid_axes(nue.space, nue.space.planes[0], 50)
    # The error of the fresh count, and that of a critical value from one node.
    error = math.sqrt(0.9 * 0.1 * (1 / fresh + 1 / trials))
    for at in zip(validate.COVERAGE_POINTS.dm2[:5], validate.COVERAGE_POINTS.ue4, strict=False):
        row, column = dm2.searchsorted(at[0]), ue4.searchsorted(at[1])
        cell = (dm2[row - 1 : row + 1], ue4[column - 1 : column + 1])
        construction = js.feldman_cousins(nue, grid=cell, trials=trials)
        by_trials, by_wilks = validate.coverage(nue, construction, js.Sterile(*at), fresh)
        assert by_trials == pytest.approx(0.9, abs=3 * error)
        assert by_wilks < 0.9 - 10 * error


@pytest.mark.slow
def test_stereo_critical_values_follow_the_collaborations(need_release):
    need_release("stereo_maps")
    ours, official = validate.stereo_critical_values(stride=4, trials=1000)
    assert np.median(abs(ours - official)) < 1.2
    assert np.corrcoef(ours, official)[0, 1] > 0.9


def test_best_fit_is_the_lowest_point_of_the_scan(small_fit):
    assert small_fit.scan.chi2.min() == pytest.approx(small_fit.best_fit.best.chi2, abs=1e-3)
    profile, dm2 = small_fit.scan.chi2.min(axis=1), small_fit.scan.dm2
    (dips,) = signal.argrelmin(profile)
    second = dips[profile[dips].argsort()[1]]
    rival = small_fit.best_fit.rivals[0]
    assert (rival.dm2, rival.chi2) == pytest.approx((dm2[second], profile[second]), rel=0.01)


def test_wilks_band_of_gallium_matches_the_collaborations():
    gallium = js.load("gallium", gallium_model="bahcall_3.6_measured")
    scan = js.scan(gallium, dm2=10.0, ue4=np.linspace(0.1, 0.6, 500))
    allowed = scan.sin2_2theta_ee[scan.chi2[0] - js.best_fit(gallium).best.chi2 < 6.18]
    assert (allowed.min(), allowed.max()) == pytest.approx((0.245, 0.570), abs=0.01)


@given(st.floats(-1.5, 1.5), st.floats(0.05, 1))
def test_asimov_data_are_fitted_exactly(log10_dm2, amplitude):
    gallium = js.load("gallium")
    data = gallium.expected(js.Sterile.from_amplitude(10**log10_dm2, amplitude))
    assert js.best_fit(gallium, data).best.chi2 < 0.05


def test_an_excess_is_best_fitted_by_no_oscillation():
    minima = js.best_fit(js.load("gallium"), np.full(6, 1.1))
    assert (minima.best.ue4, minima.delta_chi2_null, minima.wilks.p) == (0, 0, 1)
    assert "user's data" in str(minima)


@given(st.integers(1, 10**7).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_a_p_value_is_never_zero_and_lies_in_its_interval(counts):
    value = TrialsPValue.from_counts(*counts)
    assert 0 <= value.p_low <= value.p <= value.p_high <= 1
    assert value.p > 0
    assert value.is_bound == (counts[0] == 0)
    assert 2 * stats.norm.sf(value.sigma) == pytest.approx(value.p)


def test_p_values_in_the_far_tail():
    assert TrialsPValue.from_counts(0, 1000).p == pytest.approx(1 - 0.05 ** (1 / 1000))
    assert WilksPValue.of(11.83).sigma == pytest.approx(3.0, abs=1e-3)
    assert WilksPValue.of(4000).sigma == pytest.approx(63.2, abs=0.1)


def test_a_critical_value_never_undercovers():
    uniform = np.random.default_rng(0).uniform(size=(20_000, 55))
    assert critical_value(uniform, 0.9).mean() == pytest.approx(51 / 56, abs=1e-3)


def test_critical_values_interpolate_between_nodes(small_fit):
    construction = small_fit.feldman_cousins
    on_grid = construction.critical_values(0.9)
    midway = js.Sterile(np.sqrt(construction.dm2[1:3].prod()), construction.ue4[4])
    assert construction.critical_values(0.9, at=midway) == pytest.approx(on_grid[1:3, 4].mean())
    with pytest.raises(js.InputError, match="outside the trials' grid"):
        construction.critical_values(0.9, at=js.Sterile(500.0, 0.1))


def test_a_level_beyond_the_trials_is_refused(small_fit):
    assert small_fit.usual_levels == [0.9, 0.95, 0.99]
    with pytest.raises(js.InputError, match="99% needs at least 500 trials"):
        small_fit.feldman_cousins.critical_values(0.99)
    with pytest.raises(js.InputError, match="do not reach a level of 5 sigma"):
        small_fit.allowed("5sigma")
    with pytest.raises(js.InputError, match="fraction"):
        small_fit.allowed(95)


@pytest.mark.parametrize(
    "settings",
    [
        {"trials": 0},
        {"trials": 100.5},
        {"grid": 1},
        {"grid": 10**6},
        {"seed": -1},
        {"null_trials": 9},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(js.InputError, match=next(iter(settings)).replace("_", " ")):
        js.fit(js.load("best"), **settings)
