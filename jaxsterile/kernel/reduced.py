"""A block with a varying covariance, reduced to a few templates and solved without factorising.

With r = (x - mean) / ratio, chi2 = r . M^-1 r, and M departs little from the covariance without
oscillation. That one matrix preconditions conjugate gradients for every trial, so each step is a
matrix product for the whole batch.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import linalg

from jaxsterile.experiments.covariances import VaryingCovariance
from jaxsterile.experiments.measurement import Linear, Measurement
from jaxsterile.experiments.varying import factorised_terms
from jaxsterile.kernel.angles import rotations_at
from jaxsterile.kernel.axis import APPEARANCE_KNEE, Axis, stretched
from jaxsterile.kernel.splines import Bicubic, spline_coefficients
from jaxsterile.oscillation import LOG_DM2_RANGE, Plane
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.workers import in_chunks

_ERROR = 0.003  # In standard deviations, from the splines and again from cutting the rank.
_STRONG_SIGMAS = 10.0  # Beyond it, the error may grow with the signal.
_DM2_PROBES = np.linspace(*LOG_DM2_RANGE, 16385)
_ANGLE_PROBES = np.linspace(0, 1, 513)
# What a solution may leave of chi2, and the share that it may leave for the curvature.
_LEFT_CHI2, _LEFT_SHARE, _LEFT_SHARE_OF_CURVATURE = 2e-3, 1e-5, 0.02
_MOST_ITERATIONS = 100  # The strongest signals need over 30.

Bins = Float[Array, " bins"]
Place = Float[Array, " 3"]
"""ln dm2, and the coordinates of both angles."""


class Derivatives(NamedTuple):
    """A function at one place."""

    value: Float[Array, ""]
    slopes: Place
    bends: Float[Array, "3 3"]


class Reduced(eqx.Module):
    """The mean is `null + weights(angles) @ templates(dm2)`."""

    covariance: VaryingCovariance
    precision: Float[np.ndarray, "bins bins"]
    """The inverse of the covariance without oscillation."""
    log_dm2: Axis
    templates: Float[np.ndarray, "dm2 terms bins"]
    weights: Bicubic
    log_det: Bicubic | None
    """Against ln dm2 and the amplitude of appearance, where chi2 includes it."""

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        """The tables of a measurement. Call it under `jax.enable_x64`."""
        prediction, covariance = measurement.prediction, measurement.varying
        assert isinstance(prediction, Linear) and covariance is not None
        whiten = linalg.inv(linalg.cholesky(measurement.covariance, lower=True))

        def weights(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            grid = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1)
            found = in_chunks(partial(_weights, prediction), grid.reshape(-1, 2))
            return found.reshape(len(first), len(second), -1)

        def templates(log_dm2: np.ndarray, mixing: np.ndarray) -> np.ndarray:
            return in_chunks(partial(_mixed_templates, prediction, mixing), log_dm2, 512)

        coarse = _ANGLE_PROBES[::32]
        samples = weights(coarse, coarse).reshape(len(coarse) ** 2, -1)
        whitened = templates(_DM2_PROBES[::256], np.eye(samples.shape[1])) @ whiten.T
        lengths = np.linalg.norm(samples @ whitened, axis=-1)
        squeeze, expand = _fewest_terms(samples, whitened, np.maximum(lengths / _STRONG_SIGMAS, 1))

        # The strongest signals, scaled down to where the error matters most.
        typical = samples / np.maximum(lengths.max(axis=0) / _STRONG_SIGMAS, 1)[:, None]
        extremes = typical[linalg.qr((typical @ squeeze).T, mode="r", pivoting=True)[1][:3]]
        log_dm2 = Axis.following(_DM2_PROBES, templates(_DM2_PROBES, extremes) @ whiten.T, _ERROR)
        angle = Axis.through(_ANGLE_PROBES, _ANGLE_PROBES[::8])
        table = spline_coefficients(log_dm2, templates(log_dm2.nodes, expand))
        return cls(
            covariance,
            whiten.T @ whiten,
            log_dm2,
            table,
            Bicubic.through(angle, angle, weights(angle.nodes, angle.nodes) @ squeeze),
            _log_det_table(prediction, covariance, log_dm2)
            if covariance.chi2_has_log_det
            else None,
        )

    def templates_at(self, log_dm2: Array, order: int) -> Float[Array, "order+1 terms bins"]:
        """The templates, and their derivatives in ln dm2."""
        cell, basis = self.log_dm2.weights(log_dm2)
        rows = (jnp.asarray(self.templates)[cell + k] for k in range(4))
        return jnp.asarray(
            sum(basis[: order + 1, k, None, None] * row for k, row in enumerate(rows))
        )

    def weights_at(self, first: Array, second: Array) -> Float[Array, " terms"]:
        """The weights."""
        return self.weights.derivatives(first, second, 0)[0, 0]

    def mean(self, at: Place) -> Bins:
        """The prediction."""
        weights = self.weights_at(at[1], at[2])
        return self.covariance.null + _combined(weights, self.templates_at(at[0], 0)[0])

    def misfit(self, x: Bins, at: Place) -> Float[Array, ""]:
        """The squared residuals."""
        return self._solution(x, at).value

    def is_solved(self, x: Bins, at: Place) -> Bool[Array, ""]:
        """Whether the conjugate gradients of `misfit` reach their tolerance."""
        return self._solution(x, at).converged

    def _solution(self, x: Bins, at: Place) -> "_Solution":
        mean = self.mean(at)
        return self._solver(mean)((x - mean) / self.covariance.ratio(mean), _LEFT_SHARE)

    def expand(self, x: Bins, at: Place) -> Derivatives:
        """`misfit` and its derivatives. It is the maximum of `dual`, which holds the solution."""
        w, t = self.weights.derivatives(at[1], at[2], 2), self.templates_at(at[0], 2)
        mean = self.covariance.null + _combined(w[0, 0], t[0])
        moves = jnp.stack(list(map(_combined, (w[0, 0], w[1, 0], w[0, 1]), (t[1], t[0], t[0]))))
        solve = self._solver(mean)
        solution, value, _ = solve((x - mean) / self.covariance.ratio(mean), _LEFT_SHARE)

        def dual(mean: Bins) -> tuple[Array, Bins]:
            residual = (x - mean) / self.covariance.ratio(mean)
            excess = self.covariance.excess(mean, solution)
            return jnp.sum(solution * (2 * residual - excess)), residual - excess

        (slope, _), along = jax.linearize(jax.grad(dual, has_aux=True), mean)
        turns, pushes = jax.vmap(along)(moves)
        responses = jax.vmap(solve, (0, None))(pushes, _LEFT_SHARE_OF_CURVATURE).vector
        pairs = list(itertools.combinations_with_replacement(range(3), 2))
        terms = [slope * move for move in moves]
        for i, j in pairs:
            in_dm2, *in_angles = np.bincount([i, j], minlength=3)
            own = slope * _combined(w[*in_angles], t[in_dm2])
            terms.append(own + moves[i] * turns[j] + 2 * pushes[i] * responses[j])
        slopes, bends = jnp.split(jnp.sum(jnp.stack(terms), axis=1), [3])
        square = [[pairs.index((min(i, j), max(i, j))) for j in range(3)] for i in range(3)]
        return Derivatives(value, slopes, bends[np.array(square)])

    def _solver(self, mean: Bins) -> Callable[[Bins, float], "_Solution"]:
        """A function that gives M^-1 r and r . M^-1 r, to within a share of that."""
        _, excess = jax.linearize(partial(self.covariance.excess, mean), jnp.zeros_like(mean))

        def solve(vector: Bins, share: float) -> _Solution:
            def is_unfinished(state: _Iteration) -> Array:
                return state.left > _LEFT_CHI2 + share * state.value

            def step(state: _Iteration) -> _Iteration:
                image = state.null_image + excess(state.direction)
                length = state.left / jnp.sum(state.direction * image)
                residual = state.residual - length * image
                preconditioned = matmul(residual, self.precision)
                left = jnp.sum(residual * preconditioned)
                return _Iteration(
                    state.solution + length * state.direction,
                    residual,
                    preconditioned + left / state.left * state.direction,
                    residual + left / state.left * state.null_image,
                    state.value + length * state.left,
                    left,
                    state.steps + 1,
                )

            first, zero = matmul(vector, self.precision), jnp.zeros((), vector.dtype)
            done = jax.lax.while_loop(
                lambda state: is_unfinished(state) & (state.steps < _MOST_ITERATIONS),
                step,
                _Iteration(0 * first, vector, first, vector, zero, jnp.sum(vector * first), zero),
            )
            return _Solution(done.solution, done.value + done.left, ~is_unfinished(done))

        return solve


class _Solution(NamedTuple):
    vector: Bins
    value: Float[Array, ""]
    converged: Bool[Array, ""]


class _Iteration(NamedTuple):
    solution: Bins
    residual: Bins
    direction: Bins
    null_image: Bins
    """The covariance without oscillation times the direction."""
    value: Array
    left: Array
    steps: Array


def _combined(weights: Float[Array, " terms"], templates: Float[Array, "terms bins"]) -> Bins:
    """A tiny matrix product, written out so that it fuses."""
    return jnp.asarray(sum(weight * row for weight, row in zip(weights, templates, strict=True)))


@jax.jit
def _weights(prediction: Linear, coordinates: Float[Array, "points 2"]) -> Array:
    """The change of the weights from no oscillation."""
    each = jax.vmap(lambda at: prediction.weights(rotations_at(*at)))(coordinates)
    return each - prediction.weights(rotations_at(0.0, 0.0))


@jax.jit
def _mixed_templates(prediction: Linear, mixing: Array, log_dm2: Array) -> Array:
    return jax.vmap(lambda u: matmul(mixing, prediction.templates(jnp.exp(u))))(log_dm2)


def _fewest_terms(
    weights: Float[np.ndarray, "points terms"],
    templates: Float[np.ndarray, "dm2 terms bins"],
    leeway: Float[np.ndarray, "dm2 points"],
) -> tuple[Float[np.ndarray, "terms fewer"], Float[np.ndarray, "fewer terms"]]:
    """Matrices that squeeze the weights and the templates, and keep their product."""
    rows = templates.swapaxes(0, 1).reshape(templates.shape[1], -1) / len(templates) ** 0.5
    root = linalg.qr(rows.T, mode="economic")[1].T
    scaled = weights / leeway.max(axis=0)[:, None]
    left, sizes, right = linalg.svd(scaled @ root, full_matrices=False)
    for terms in range(1, np.count_nonzero(sizes > 1e-9 * sizes[0]) + 1):
        squeeze, expand = root @ right[:terms].T, (left[:, :terms] / sizes[:terms]).T @ scaled
        lost = np.linalg.norm((weights - weights @ squeeze @ expand) @ templates, axis=-1)
        if (lost < _ERROR * leeway).all():
            break
    return squeeze, expand


def _log_det_table(prediction: Linear, covariance: VaryingCovariance, log_dm2: Axis) -> Bicubic:
    assert prediction.space.channels == ("mue",)
    probes = stretched(_ANGLE_PROBES, APPEARANCE_KNEE)
    amplitude = Axis.through(probes, probes[::16], APPEARANCE_KNEE)

    @jax.jit
    def log_dets(at: Float[Array, "points 2"]) -> Array:
        def one(at: Array) -> Array:
            mean = prediction(Plane("mue").with_amplitude(jnp.exp(at[0]), at[1]))
            return factorised_terms(covariance, mean, mean)[1]

        return jax.lax.map(one, at)

    grid = np.stack(np.meshgrid(log_dm2.nodes, amplitude.nodes, indexing="ij"), axis=-1)
    values = in_chunks(log_dets, grid.reshape(-1, 2)).reshape(*grid.shape[:2], 1)
    return Bicubic.through(log_dm2, amplitude, values - values[0, 0])
