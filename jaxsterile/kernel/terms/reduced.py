"""A block with a varying covariance, reduced to a few templates and solved without factorising.

With r = (x - mean) / ratio, chi2 = r . M^-1 r, and M departs little from the covariance without
oscillation. That one matrix preconditions conjugate gradients for every trial, so each step is a
matrix product for the whole batch.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments.blocks.varying import factorised_terms
from jaxsterile.experiments.covariances import State, VaryingCovariance
from jaxsterile.experiments.predictions import Linear
from jaxsterile.kernel.terms.approximation import Approximation
from jaxsterile.kernel.terms.reduction import Reduction
from jaxsterile.kernel.terms.term import (
    Comparison,
    PointAt,
    Rough,
    Scalar,
    Statistics,
    Term,
    expansion_of,
)
from jaxsterile.numerics.axis import Axis
from jaxsterile.numerics.linalg import summed
from jaxsterile.numerics.newton import Expansion, Vectors
from jaxsterile.physics import Point
from jaxsterile.runs.precision import matmul

# What a solution may leave of chi2, and the share that it may leave for the curvature.
_LEFT_CHI2, _LEFT_SHARE, _LEFT_SHARE_OF_CURVATURE = 2e-3, 1e-5, 0.02
_MOST_ITERATIONS = 100  # The strongest signals need over 30.

Bins = Float[Array, " bins"]


class ReducedTerm(Term):
    """The state is `null + weights(point) @ templates(dm2)`. Its statistics are the data."""

    prediction: Linear
    covariance: VaryingCovariance
    reduction: Reduction
    approximation: Approximation

    @property
    def random_numbers(self) -> int:
        return self.covariance.random_numbers

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def has_varying_covariance(self) -> bool:
        return True

    @property
    def log_dm2(self) -> Axis:
        """The axis of the templates."""
        return self.reduction.log_dm2

    @property
    def precision(self) -> Float[np.ndarray, "bins bins"]:
        """The inverse of the covariance without oscillation."""
        return self.reduction.precision

    def templates_at(self, log_dm2: Array, order: int) -> Float[Array, "order+1 terms bins"]:
        """The templates, and their derivatives in ln dm2."""
        cell, basis = self.log_dm2.weights(log_dm2)
        rows = (jnp.asarray(self.reduction.templates)[cell + k] for k in range(4))
        return summed(basis[: order + 1, k, None, None] * row for k, row in enumerate(rows))

    def weights(self, point: Point) -> Float[Array, " terms"]:
        """The weight of each template."""
        changes = self.prediction.weights(point) - self.reduction.null_weights
        return matmul(changes, self.reduction.squeeze)

    def state(self, point: Point) -> State:
        """The prediction, as its covariance follows it."""
        (templates,) = self.templates_at(jnp.log(point["dm2"]), 0)
        return self.covariance.null_state + _combined(self.weights(point), templates)

    def statistics(self, data: Float[Array, "batch all_bins"]) -> Statistics:
        return data[:, self.bins]

    def throw(self, point: Point, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        state = self.state(point)
        noise = jax.vmap(self.covariance.noise, (None, 0))(state, normals)
        return self.covariance.mean(state) + noise

    def objective(self, statistics: Bins, point: Point) -> Scalar:
        misfit = self._solution(statistics, point).value
        if (table := self.reduction.log_det) is None:
            return misfit
        return misfit + table(point)

    def is_solved(self, statistics: Bins, point: Point) -> Bool[Array, ""]:
        return self._solution(statistics, point).converged

    def compare(self, statistics: Statistics, points: Point) -> Comparison:
        def at(point: Point) -> tuple[Array, Array]:
            misfit, log_det = factorised_terms(self.covariance, self.state(point), statistics)
            minus_2_log = misfit + (log_det - self.reduction.null_log_det)
            return minus_2_log if self.covariance.chi2_has_log_det else misfit, minus_2_log

        chi2, minus_2_log = jax.lax.map(at, points)
        return chi2.T, minus_2_log.T

    def expand(self, statistics: Statistics, point_at: PointAt, at: Vectors) -> Expansion:
        misfit = jax.vmap(self._expand_misfit, (0, 0, 1), -1)(statistics, point_at, at)
        if (table := self.reduction.log_det) is None:
            return misfit
        return jax.tree.map(jnp.add, misfit, expansion_of(table, point_at, at))

    def rough_statistics(self, statistics: Statistics) -> Float[Array, "batch rank"]:
        return jax.vmap(self.approximation.statistics)(statistics)

    def rough(self, point: Point) -> Rough:
        return self.approximation.rough(self.covariance.mean(self.state(point)))

    def _residual(self, x: Bins, state: State) -> Bins:
        return (x - self.covariance.mean(state)) / self.covariance.ratio(state)

    def _solution(self, x: Bins, point: Point) -> "_Solution":
        state = self.state(point)
        return self._solver(state)(self._residual(x, state), _LEFT_SHARE)

    def _expand_misfit(
        self, x: Bins, point_at: PointAt, at: Float[Array, " dimensions"]
    ) -> Expansion:
        """The misfit is the maximum of `dual`, so its solution needs no derivative of its own."""

        def log_dm2_and_weights(at: Float[Array, " dimensions"]) -> Float[Array, " terms+1"]:
            point = point_at(at)
            return jnp.append(jnp.log(jnp.asarray(point["dm2"], at.dtype)), self.weights(point))

        values = log_dm2_and_weights(at)
        firsts = jax.jacfwd(log_dm2_and_weights)(at)
        seconds = jax.jacfwd(jax.jacfwd(log_dm2_and_weights))(at)
        weights, templates = values[1:], self.templates_at(values[0], 2)
        state = self.covariance.null_state + _combined(weights, templates[0])
        # How the mean moves with ln dm2 and with each weight, and so with each coordinate.
        directions = jnp.vstack([_combined(weights, templates[1]), templates[0]])
        moves = jax.vmap(_combined, (1, None))(firsts, directions)
        solve = self._solver(state)
        solution, value, _ = solve(self._residual(x, state), _LEFT_SHARE)

        def dual(state: State) -> tuple[Array, Bins]:
            residual = self._residual(x, state)
            excess = self.covariance.excess(state, solution)
            return jnp.sum(solution * (2 * residual - excess)), residual - excess

        (slope, _), along = jax.linearize(jax.grad(dual, has_aux=True), state)
        turns, pushes = jax.vmap(along)(moves)
        responses = jax.vmap(solve, (0, None))(pushes, _LEFT_SHARE_OF_CURVATURE).vector
        hessian = jnp.sum(moves[:, None] * turns, axis=-1)
        hessian += 2 * jnp.sum(pushes[:, None] * responses, axis=-1)

        # The mean's own curvature.
        overlaps = jnp.sum(templates * slope, axis=-1)
        in_values = jnp.append(jnp.sum(weights * overlaps[1]), overlaps[0])
        mixed = jnp.append(jnp.sum(weights * overlaps[2]) / 2, overlaps[1])
        across = jnp.outer(firsts[0], _combined(mixed, firsts))
        hessian += _combined(in_values, seconds) + 2 * across
        return Expansion(value, _combined(in_values, firsts), (hessian + hessian.T) / 2)

    def _solver(self, state: State) -> Callable[[Bins, float], "_Solution"]:
        """A function that gives M^-1 r and r . M^-1 r, to within a share of that."""
        _, excess = jax.linearize(
            partial(self.covariance.excess, state), jnp.zeros_like(self.covariance.mean(state))
        )

        def solve(vector: Bins, share: float) -> _Solution:
            def is_unfinished(now: _Iteration) -> Array:
                return now.left > _LEFT_CHI2 + share * now.value

            def step(now: _Iteration) -> _Iteration:
                image = now.null_image + excess(now.direction)
                length = now.left / jnp.sum(now.direction * image)
                residual = now.residual - length * image
                preconditioned = matmul(residual, self.precision)
                left = jnp.sum(residual * preconditioned)
                return _Iteration(
                    now.solution + length * now.direction,
                    residual,
                    preconditioned + left / now.left * now.direction,
                    residual + left / now.left * now.null_image,
                    now.value + length * now.left,
                    left,
                    now.steps + 1,
                )

            first, zero = matmul(vector, self.precision), jnp.zeros((), vector.dtype)
            done = jax.lax.while_loop(
                lambda now: is_unfinished(now) & (now.steps < _MOST_ITERATIONS),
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


def _combined(weights: Float[Array, " terms"], rows: Float[Array, "terms ..."]) -> Array:
    """A tiny matrix product, written out so that it fuses."""
    return summed(weight * row for weight, row in zip(weights, rows, strict=True))
