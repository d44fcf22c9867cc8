"""Fits, profiles and regions in dm2 and both mixings."""

import json

import jax
import numpy as np
import pytest
import validate_global
from scipy import stats

import jaxsterile as js
from jaxsterile.cli import main
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.terms.exact import ExactTerm
from jaxsterile.physics import CHANNELS, Plane

CHEAP = ("gallium", "karmen")
TRUTH = (1.3, 0.3, 0.06)


@pytest.fixture(scope="module")
def varying(load):
    return load("danss", "miniboone", "microboone", "minos")


@pytest.mark.slow
def test_varying_covariances_agree_with_brute_force(varying):
    errors = validate_global.kernel_errors(varying, validate_global.truths(100))
    # These experiments constrain little, so their minima are many and nearly equal.
    assert np.median(abs(errors)) < 0.005
    # The search may miss 1% of them, which 300 trials measure only within the binomial error.
    assert np.sum(errors < -0.1) <= stats.binom.ppf(0.99, len(errors), 0.01)
    assert -3 < errors.min() <= errors.max() < 0.05


@pytest.mark.slow
def test_throws_and_weights_follow_the_experiments_own_likelihood(varying):
    kernel, point = compile_kernel(varying), js.Sterile(*TRUTH)
    normals = np.random.default_rng(0).normal(size=(1000, kernel.random_numbers))
    compare = jax.jit(type(kernel).compare)
    points = js.Sterile(*np.transpose([TRUTH, (1.0, 0, 0), (8.0, 0.1, 0.2)]))
    data = varying.simulate(jax.random.key(0), js.Sterile(np.full(1000, TRUTH[0]), *TRUTH[1:]))
    full = np.array(compare(kernel, jax.jit(type(kernel).statistics)(kernel, data), points))
    thrown = np.array(compare(kernel, jax.jit(type(kernel).throw)(kernel, point, normals), points))
    assert stats.ks_2samp(*(x[0, :, 1] - x[0, :, 0] for x in (full, thrown))).pvalue > 1e-3

    with jax.enable_x64(True):
        exact = varying.chi2(points, data[0]), -2 * varying.log_likelihood(points, data[0])
    np.testing.assert_allclose(np.diff(full[:, 0]), np.diff(exact), rtol=2e-3, atol=0.05)


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.slow
def test_a_scan_is_the_minimum_over_the_third_parameter(channel):
    experiment, plane = js.load(*CHEAP).within(ue4=(0, 1), umu4=(0, 1)), Plane(channel)
    found = js.scan(experiment, dm2=[0.3, 7.0], mixing=[0.01, 0.05, 0.3], plane=channel)
    np.testing.assert_allclose(plane.amplitude(found.points), [found.amplitude] * 2, rtol=1e-9)

    small = np.array([0.01, 0.05, 0.3])[:, None] ** 2
    share = np.geomspace(1e-7, 1, 2000)
    own, other = np.hstack([small + 0 * share, 1 - small + 0 * share]), np.r_[share, share]
    if channel == "mue":
        e = small * ((1 - small) / small) ** np.linspace(0, 1, 4000)
        squares = e, small * (1 - small) / e
    else:
        squares = (own, (1 - own) * other)[:: 1 if channel == "ee" else -1]
    with jax.enable_x64(True):
        chi2 = np.asarray(experiment.chi2(js.Sterile(found.dm2[:, None, None], *np.sqrt(squares))))
    np.testing.assert_allclose(found.chi2, chi2.min(axis=-1), atol=0.02, rtol=1e-3)


@pytest.mark.slow
def test_the_profiled_construction_covers():
    by_trials, _ = validate_global.coverage(js.load(*CHEAP), TRUTH, Plane("mue"), 4096)
    assert by_trials == pytest.approx(0.9, abs=0.03)  # 5 errors of both sets of trials.


@pytest.mark.slow
def test_the_command_draws_three_planes(tmp_path):
    effort = ["--trials", "64", "--grid", "3", "--null-trials", "128"]
    assert (
        main(["fit", "danss", "karmen", *effort, "--overlay", "solar", "--out", str(tmp_path)]) == 0
    )
    summary, result = json.loads((tmp_path / "summary.json").read_text()), js.load_result(tmp_path)
    best = summary["best_fit"]
    assert best["sin2_2theta_mue"] == pytest.approx(4 * best["ue4"] ** 2 * best["umu4"] ** 2)
    assert summary["wilks"]["p"] == pytest.approx(stats.chi2.sf(summary["delta_chi2_null"], 3))
    for channel, regions in result.planes.items():
        assert (tmp_path / f"regions_{channel}.png").exists()
        assert -0.01 < regions.scan.chi2.min() - best["chi2"] < 0.3
        construction, plane = regions.feldman_cousins, Plane(channel)
        amplitudes = plane.amplitude_of(construction.mixing)
        np.testing.assert_allclose(plane.amplitude(construction.trials.point)[0], amplitudes)
    with pytest.raises(js.InputError, match="no plane 'mumu': choose ee"):
        js.scan(js.load("danss"), plane="mumu")


@pytest.mark.parametrize("name", ["minos", "microboone_2025"])
@pytest.mark.usefixtures("float64")
def test_the_coarse_scan_follows_data_that_scatter_less_than_their_errors(load, name):
    experiment, points = load(name), (js.NULL, js.Sterile(42.0, 0.0, 0.114))
    term = ExactTerm.of(experiment, *experiment.blocks)
    (statistics,) = term.rough_statistics(experiment.observed[None])
    rough = [each.constant + each.slopes @ statistics for each in map(term.rough, points)]
    exact = [experiment.chi2(point) for point in points]
    # The search allows for an error of 3 in each such term.
    assert np.diff(rough) == pytest.approx(np.diff(exact), abs=3)
