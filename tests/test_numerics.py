"""The numerical building blocks, against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate, optimize

from jaxsterile.numerics import linalg, newton
from jaxsterile.numerics.axis import Axis, stretched
from jaxsterile.numerics.minima import lowest_minima
from jaxsterile.numerics.splines import Bicubic, smooth_step, uniform_basis

pytestmark = pytest.mark.usefixtures("float64")

seeds = st.integers(0, 2**31)


def positive_definite(seed, size):
    factor = np.random.default_rng(seed).normal(size=(size, size))
    return factor @ factor.T + np.eye(size)


def test_uniform_basis_is_the_cubic_b_spline():
    positions = np.linspace(-2, 3, 41)
    first, shares = jax.jit(uniform_basis)(positions)
    element = interpolate.BSpline.basis_element(np.arange(-2, 3))
    exact = element(positions - np.asarray(first) - np.arange(4)[:, None])
    np.testing.assert_allclose(shares, exact, atol=1e-14)


def test_smooth_step():
    found = smooth_step(np.array([0, 1, 1.5, 2, 3, 9]), 1, 3)
    np.testing.assert_allclose(found, [0, 0, 5 / 32, 0.5, 1, 1])


@pytest.mark.parametrize("knee", [None, 0.01])
def test_an_axis_keeps_its_tolerance_with_few_nodes(knee):
    def function(x):
        return np.sin(6 * np.log(x[:, None] + 0.05) + [0, np.pi / 2])

    probes, tolerance = stretched(np.linspace(0, 1, 2000), knee), 1e-4
    values = function(probes)[:, None]
    assert Axis.can_follow(values, tolerance)
    assert not Axis.can_follow(values[::100], tolerance)
    axis = Axis.following(probes, values, tolerance, knee)
    assert len(axis.nodes) < 60

    at = np.random.default_rng(0).uniform(size=500) ** 2
    spline = interpolate.make_interp_spline(axis.nodes, function(axis.nodes))
    cells, weights = jax.device_get(jax.jit(jax.vmap(axis.weights))(at))
    ours = np.einsum("ndk,nkr->dnr", weights, spline.c[cells[:, None] + np.arange(4)])
    np.testing.assert_allclose(ours, [spline(at, order) for order in range(3)], 1e-7, 1e-7)
    np.testing.assert_allclose(ours[0], function(at), atol=3 * tolerance)


def test_a_bicubic_spline_has_the_derivatives_of_a_cubic():
    probes = np.linspace(0, 2, 21)
    first, second = (
        Axis.through(probes, probes[::4]),
        Axis.through(probes, probes[[0, 1, 5, 9, 20]]),
    )
    values = np.multiply.outer(first.nodes**3, second.nodes**2)[..., None]
    spline, (a, b) = Bicubic.through(first, second, values), (1.3, 0.4)
    found = jax.jit(jax.hessian(lambda at: spline(*at)[0]))(np.array([a, b]))
    exact = [[6 * a * b**2, 6 * a**2 * b], [6 * a**2 * b, 2 * a**3]]
    np.testing.assert_allclose(found, exact, rtol=1e-9)
    assert spline(a, b) == pytest.approx(a**3 * b**2)


@jax.jit
def factorised(matrix, change):
    root = linalg.inverse_root(matrix)
    slopes = [
        jax.jvp(each, (matrix,), (change,))[1] for each in (linalg.inverse_root, linalg.cholesky)
    ]
    return root, linalg.log_det_of(root), linalg.gram(matrix), slopes


@pytest.mark.parametrize("size", [3, 12])
@given(seed=seeds)
def test_factorisations_and_their_slopes(size, seed):
    matrix, change = positive_definite(seed, size), positive_definite(seed + 1, size)
    with jax.enable_x64(True):
        root, log_det, gram, slopes = jax.device_get(factorised(matrix, change))
    np.testing.assert_allclose(root, np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-12)
    assert log_det == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(gram, matrix @ matrix.T, atol=1e-10)
    above, below = (np.linalg.cholesky(matrix + step * change) for step in (1e-6, -1e-6))
    exact = [np.linalg.inv(above) - np.linalg.inv(below), above - below]
    np.testing.assert_allclose(slopes, np.array(exact) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(11, 3), (2, 3), (60, 9)])
def test_a_product_and_its_slope_stay_right_in_a_large_batch(shape):
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=shape)
    vectors, targets = (generator.normal(size=(20_000, size)) for size in shape[::-1])

    def misfit(matrix, vector, target):
        return jnp.sum((linalg.times(matrix, vector) - target) ** 2)

    def with_slope(matrix, vector, target):
        value, slope = jax.value_and_grad(misfit, 1)(matrix, vector, target)
        return value, jnp.sum(slope * vector)

    residuals = vectors @ matrix.T - targets
    exact = (residuals**2).sum(axis=1), (2 * residuals @ matrix * vectors).sum(axis=1)
    for function, expected in ((misfit, exact[0]), (with_slope, exact)):
        found = jax.jit(jax.vmap(function, (None, 0, 0)))(matrix, vectors, targets)
        np.testing.assert_allclose(found, expected, atol=1e-9)


@given(seeds, st.integers(1, 5))
def test_low_rank_bases_span_the_rows(seed, rank):
    generator = np.random.default_rng(seed)
    directions = np.linalg.qr(generator.normal(size=(40, rank)))[0]
    rows = generator.normal(size=(60, rank)) @ directions.T + 1e-6 * generator.normal(size=(60, 40))
    for basis in (linalg.leading_basis(rows, 1e-3), linalg.leading_directions(rows, rank)):
        assert basis.shape == (40, rank)
        np.testing.assert_allclose(basis @ basis.T, directions @ directions.T, atol=1e-4)


def test_lowest_minima_are_those_of_the_curve():
    x = np.arange(200.0)
    centres, depths = np.array([[20.3, 90.6, 150.0], [170.2, 10.8, 60.5]]), np.array([0.0, 2, 3])
    curves = (depths[:, None] + 0.1 * (x - centres[..., None]) ** 2).min(axis=1)
    found = jax.jit(lowest_minima, static_argnums=1)(curves, 4)
    np.testing.assert_allclose((found.node + found.shift)[:, :3], centres, atol=1e-9)
    np.testing.assert_allclose(found.depth[:, :3], [depths, depths], atol=1e-9)
    assert (found.depth[:, 3] > 1e20).all()


def test_a_step_goes_to_the_bottom_of_a_parabola_within_its_box():
    generator, count = np.random.default_rng(0), 100
    hessians = np.array([positive_definite(seed, 3) for seed in range(count)])
    gradients = 3 * generator.normal(size=(count, 3))
    around = newton.Expansion(np.zeros(count), gradients.T, hessians.transpose(1, 2, 0))
    walls = np.ones((3, count))
    steps, gains = jax.device_get(jax.jit(newton.lowest_in_box)(around, -walls, walls))
    assert abs(steps).max() <= 1

    exact = []
    for hessian, gradient in zip(hessians, gradients, strict=True):
        root = np.linalg.cholesky(hessian)
        target = -np.linalg.solve(root, gradient)
        exact.append(
            target @ target / 2 - optimize.lsq_linear(root.T, target, (-1, 1), "bvls").cost
        )
    # A coordinate that has met a wall gets only one more sweep, so a step may fall short.
    shares = gains / np.array(exact)
    assert np.median(shares) == pytest.approx(1)
    assert 0.9 < shares.min() <= shares.max() < 1 + 1e-9


@pytest.mark.parametrize("has_curved_valleys", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_newton_finds_the_minimum_of_a_curved_valley_within_bounds(has_curved_valleys):
    def expand(centre, at):
        return newton.expansion(
            lambda x: 100 * (x[0] - centre) ** 2 + 1000 * (x[1] - x[0] ** 2) ** 2, at
        )

    centres = np.linspace(-1.4, 1.4, 16)
    shape = (len(centres), 1, 2)
    starts = newton.Starts(jnp.full(shape, 0.5), jnp.ones(shape), jnp.ones(shape[:2], bool))
    bounds = np.array([[-1.0, -2.0], [1.0, 2.0]])
    found = jax.jit(
        lambda c: newton.minimise(expand, c, starts, bounds, has_curved_valleys=has_curved_valleys)
    )(centres)
    best = np.clip(centres, -1, 1)
    assert found.converged.all()
    np.testing.assert_allclose(found.value[:, 0], 100 * (best - centres) ** 2, atol=0.02)
    np.testing.assert_allclose(found.position[:, 0], np.c_[best, best**2], atol=0.02)
