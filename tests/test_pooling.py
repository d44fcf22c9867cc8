"""Pooled critical values, against closed forms and against plain trials."""

import re
from dataclasses import replace

import numpy as np
import pytest
import validate_pool
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxsterile as js
from jaxsterile.frequentist.pooling.histograms import BINS, Histograms, bin_of
from jaxsterile.frequentist.pooling.knots import lowest_along
from jaxsterile.frequentist.pooling.pool import Pool
from jaxsterile.frequentist.pooling.spacing import edge_of
from jaxsterile.kernel.stream import TrialsJob
from jaxsterile.physics import Plane
from jaxsterile.runs import progress
from jaxsterile.runs.checks import checked_level

FEW = {"grid": 6, "null_trials": 200, "progress": False}


def weighted(values, weights):
    sums = [np.bincount(bin_of(values), each, BINS) for each in (weights, weights**2)]
    sums = np.stack(sums, axis=-1)[None]
    return Histograms.of(sums, sums.sum(axis=1), len(values))


def test_the_error_and_the_worth_are_those_of_repeated_pools():
    generator, found = np.random.default_rng(0), []
    for _ in range(300):
        x = generator.normal(0, 2, 4000)
        histograms = weighted(x**2, stats.norm.pdf(x) / stats.norm.pdf(x, 0, 2))
        assert histograms.has_sound_weights
        found.append(histograms.quantiles(checked_level("3sigma"), is_discrete=False))
    critical, error, worth = np.array(found)[..., 0].T
    assert critical.mean() == pytest.approx(9, abs=4 * critical.std() / 300**0.5)
    assert error.mean() == pytest.approx(critical.std(), rel=0.16)  # Four errors of a spread.
    tails = stats.chi2.sf(critical, 1)
    assert worth.mean() == pytest.approx(tails.mean() / tails.var(), rel=0.32)


@given(st.floats(0.5, 0.99), st.integers(600, 3000))
def test_plain_trials_are_worth_their_number_and_ties_never_undercover(level, trials):
    values = np.random.default_rng(0).poisson(3, (1, trials)) * 0.7
    found = Histograms.of_plain(values).quantiles(level, is_discrete=True)
    assert found.worth == pytest.approx(trials)
    assert np.mean(values <= found.critical) >= level - 1e-9
    assert np.mean(values <= found.critical - 0.7) <= level + 1e-9


@given(st.floats(0, 10), st.floats(0.01, 5))
def test_knots_find_the_vertex_of_a_parabola(vertex, curvature):
    chi2 = curvature * (np.arange(11.0) - vertex) ** 2 + np.array([[3], [1]])
    assert lowest_along(chi2[None]) == pytest.approx(1, abs=1e-3)


def test_an_edge_is_the_allowed_side_or_else_the_closest_place():
    margins = np.array([[[-3.0, -1, 2], [-2, 1, 4]]])
    assert edge_of(margins).tolist() == [[0, 1], [1, 0]]
    assert edge_of(margins - 4.5).tolist() == [[1, 2]]


def unified_critical_value(mean, level):
    """For a normal variable whose mean cannot be negative."""

    def tail(critical):
        lowest = mean - critical**0.5 if critical < mean**2 else (mean**2 - critical) / (2 * mean)
        return stats.norm.sf(critical**0.5) + stats.norm.cdf(lowest - mean)

    return optimize.brentq(lambda critical: tail(critical) - (1 - level), 0.1, 50)


@pytest.mark.slow
@pytest.mark.parametrize("measured", [-1.0, 4.0])
def test_levels_up_to_five_sigma_match_a_bounded_normal_mean(measured):
    one = js.from_arrays(
        "one", channel="mue", edges_mev=[20, 52], baseline_m=30, events=200, errors=1.0
    ).within(dm2=1.0)
    levels = [0.68, "3sigma", "5sigma"]
    fit = js.fit(one, [measured], trials=2000, levels=levels, **FEW)
    assert len(fit.contours) == 6
    for contour in fit.contours:
        points = one.space.on_plane(fit.scan.plane, contour.dm2, contour.mixing)
        means = np.asarray(one.expected(points))[:, 0]
        exact = [unified_critical_value(mean, contour.level) for mean in means]
        assert (abs(contour.critical - exact) < 4 * contour.error + 0.01).all()
        assert not contour.is_plain.any()
        assert contour.worth.min() >= 2000 * max(1, 0.01 / (1 - contour.level)) - 1


@pytest.fixture(scope="module")
def gallium_fit():
    return js.fit(js.load("gallium"), trials=5000, **FEW)


def assert_agrees_with_plain_trials(fit, experiment):
    for contour in fit.contours:
        some = slice(None, None, len(contour.dm2) // 5 + 1)
        points = js.Sterile(contour.dm2[some], contour.mixing[some])
        plain = js.run_trials(experiment, points, trials=20_000, seed=1, progress=False)
        covered = np.mean(plain.delta_chi2[...] <= contour.critical[some, None], axis=1)
        variance = contour.level * (1 - contour.level) * (1 / 20_000 + 1 / contour.worth[some])
        assert (abs(covered - contour.level) < 4 * variance**0.5).all()


def test_contours_reach_their_worth_and_agree_with_plain_trials(gallium_fit):
    assert [contour.level for contour in gallium_fit.contours] == [0.9, 0.95, 0.99]
    assert min(each["lowest_worth"] for each in gallium_fit.summary()["contours"]["ee"]) >= 5000
    assert not gallium_fit.calibrations[0].effort.faults
    assert_agrees_with_plain_trials(gallium_fit, js.load("gallium"))


def test_regions_use_the_values_that_were_measured_on_their_contours(gallium_fit):
    scan = gallium_fit.scan
    for contour in gallium_fit.contours:
        place = scan.dm2.searchsorted(contour.dm2), scan.mixing.searchsorted(contour.mixing)
        on_the_map = gallium_fit.critical_values(contour.level)[place]
        np.testing.assert_allclose(on_the_map, contour.critical, rtol=1e-5)
        off_sigmas = gallium_fit.delta_chi2[place] ** 0.5 - contour.critical**0.5
        assert abs(off_sigmas).max() < 0.4  # The spacing of nodes.


def test_plain_trials_take_over_from_wrong_weights(monkeypatch):
    grow_to = Pool.grow_to

    def with_wrong_densities(pool, trials):
        before = pool.trials
        grow_to(pool, trials)
        pool.log_density[before:] -= 1

    monkeypatch.setattr(Pool, "grow_to", with_wrong_densities)
    fit = js.fit(js.load("gallium"), trials=1000, **FEW)
    assert "plain trials took over" in str(fit)
    assert all(each.is_plain.all() and each.worth.min() > 999 for each in fit.contours)
    assert_agrees_with_plain_trials(fit, js.load("gallium"))
    with pytest.raises(js.ConvergenceError, match="5 sigma is beyond plain trials"):
        js.fit(js.load("gallium"), trials=1000, levels=["5sigma"], **FEW)


def test_a_region_that_the_grid_misses_is_checked_too():
    fit = js.fit(js.load("gallium"), trials=500, grid=2, null_trials=200, progress=False)
    check = fit.calibrations[0].effort.cross_check
    assert check.points >= 4
    assert check.share == pytest.approx(0.1, abs=4 * check.error)


def test_a_stored_pool_grows_to_the_unbroken_result(tmp_path, gallium_fit, monkeypatch):
    gallium = js.load("gallium")
    js.fit(gallium, trials=600, store=tmp_path, **FEW)
    grown = js.fit(gallium, trials=5000, store=tmp_path, **FEW)
    monkeypatch.setattr(TrialsJob, "__call__", lambda *_: pytest.fail("a trial was fitted again"))
    again = js.fit(gallium, trials=5000, store=tmp_path, **FEW)
    for fit in (grown, again):
        np.testing.assert_array_equal(fit.critical_values(0.95), gallium_fit.critical_values(0.95))


def test_a_result_without_a_pool_has_the_regions_of_its_grid(gallium_fit):
    by_grid = replace(gallium_fit, calibrations=()).allowed(0.9)
    pooled = gallium_fit.allowed(0.9)
    assert np.sum(by_grid != pooled) < 0.15 * pooled.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "plane", "worth"), [("danss", "ee", 20_000), ("gallium+karmen", "mue", 2000)]
)
def test_regions_cover_fresh_pseudoexperiments(names, plane, worth):
    experiment, truth = js.load(names), js.Sterile(1.3, 0.15, 0.1)
    regions = validate_pool.regions_of(experiment, Plane(plane), truth, worth, seed=0)
    covered, errors = validate_pool.coverage(experiment, regions, places=5, trials=4096, seed=0)
    assert (abs(covered - validate_pool.LEVELS) < 4 * errors).all()


def test_progress_runs_once_from_start_to_end(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", -1)
    js.best_fit(gallium := js.load("gallium"))
    capsys.readouterr()
    js.sensitivity(gallium, trials=128, grid=3)
    lines = capsys.readouterr().err.splitlines()
    percents = [int(re.match(r"(\d+)%: ", line)[1]) for line in lines]
    assert percents == sorted(percents)
    assert (percents[0], percents[-1]) == (0, 100)
