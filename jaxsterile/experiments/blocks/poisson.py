"""The likelihood of measurements that count events, derived from their declarations.

Bin i is Poisson with the mean  expected_i(point) exp(pulls . fractions_i(point)),  pulls ~ N(0, 1).
To first order a pull acts as it does on normal data, and it can make no mean negative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.experiments.blocks.block import Bins, Pulls, Scalar
from jaxsterile.experiments.blocks.noise import Noise
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.numerics.linalg import gram, inverse_root, log_det_of, times
from jaxsterile.physics import Point
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.random import poisson_counts

_FEWEST_EVENTS = 1e-9
_MOST_STEPS = 60
_LAST_GAIN = 1e-2

Fractions = Float[Array, "pulls bins"]


class _Counts(NamedTuple):
    """One data set against one point."""

    expected: Bins
    fractions: Fractions
    x: Bins
    scale: Bins
    """The free normalisations."""


class _Around(NamedTuple):
    """-ln L near some values of the pulls."""

    mean: Bins
    slopes: Fractions
    """Of the logarithm of each mean."""
    descent: Pulls
    """Minus the gradient."""
    whiten: Float[Array, "pulls pulls"]
    """The inverse root of the Hessian."""

    @property
    def step(self) -> Pulls:
        """That of Newton's method."""
        return times(self.whiten.T, times(self.whiten, self.descent))

    @property
    def gain(self) -> Scalar:
        """What the step takes off chi2."""
        return jnp.sum(times(self.whiten, self.descent) ** 2)


class PoissonBlock(Noise):
    """Counting measurements that share linear pulls with each other and with no others."""

    has_bins_without_background: bool = eqx.field(static=True)

    def __init__(
        self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"], null: Point
    ) -> None:
        super().__init__(measurements, bins, null)
        self.has_bins_without_background = bool((self.null_shape[~self.is_empty] == 0).any())

    @property
    def lacks_background(self) -> bool:
        return self.has_bins_without_background

    @property
    def random_numbers(self) -> int:
        return len(self.bins) + len(self.pull_names)

    def as_expected(self, prediction: Bins) -> Bins:
        # Added, and not a floor, so that chi2 keeps its slope where the mean vanishes.
        return jnp.maximum(self.shape(prediction), -_FEWEST_EVENTS / 2) + _FEWEST_EVENTS

    def pulled(self, point: Point, pulls: Pulls) -> Bins:
        """The means at these pulls. Free groups keep the observed totals."""
        expected = self.expected(point)
        return self._moved(expected, self.pulls.shifts(expected) / expected, pulls)

    def fitted(self, point: Point, x: Bins) -> Bins:
        counts = self._counts(point, x)
        if not self.pull_names:
            return counts.expected * counts.scale
        return self._around(counts, self._best_pulls(counts)).mean

    def realise(self, point: Point, normals: Float[Array, " random_numbers"]) -> Bins:
        noise, pulls = jnp.split(normals, [len(self.bins)])
        return self.realise_about(self.pulled(point, pulls), noise)

    def chi2(self, point: Point, x: Bins) -> Scalar:
        """The deviance plus the squared pulls, at the best pulls and free normalisations."""
        counts = self._counts(point, x)
        if not self.pull_names:
            return deviance(x, counts.expected * counts.scale)
        # At their best the pulls need no derivatives: one more step carries the first two.
        frozen = jax.lax.stop_gradient(counts)
        pulls = self._best_pulls(frozen)
        around = self._around(counts, pulls)._replace(whiten=self._around(frozen, pulls).whiten)
        return deviance(x, around.mean) + jnp.sum(pulls**2) - around.gain

    def is_solved(self, point: Point, x: Bins) -> Bool[Array, ""]:
        if not self.pull_names:
            return jnp.array(True)
        return self._search(self._counts(point, x))[1] <= _LAST_GAIN

    def log_likelihood(self, point: Point, x: Bins) -> Scalar:
        """The log of the probability of `x`. Pulls are integrated out by Laplace's method."""
        counts = self._counts(point, x)
        if not self.pull_names:
            return self.log_density_about(counts.expected, x)
        pulls = self._best_pulls(counts)
        around = self._around(counts, pulls)
        penalty = jnp.sum(pulls**2) + log_det_of(around.whiten)
        return self.log_density_about(around.mean / counts.scale, x) - penalty / 2

    def log_likelihood_given(self, point: Point, pulls: Pulls, x: Bins) -> Scalar:
        return self.log_density_about(self.pulled(point, pulls), x)

    def realise_about(self, mean: Bins, normals: Float[Array, " bins"]) -> Bins:
        return jnp.where(self.is_empty, 0, poisson_counts(mean, normals))

    def chi2_about(self, mean: Bins, x: Bins) -> Scalar:
        return deviance(x, mean * self.scale(x))

    def log_density_about(self, mean: Bins, x: Bins) -> Scalar:
        return _log_peak(x) - deviance(x, mean) / 2

    def in_sigmas(
        self, changes: Float[Array, "changes bins"], mean: Bins, x: Bins
    ) -> Float[Array, "changes bins"]:
        return changes * jnp.sqrt(self.scale(x) / mean)

    def _counts(self, point: Point, x: Bins) -> _Counts:
        expected = self.expected(point)
        return _Counts(expected, self.pulls.shifts(expected) / expected, x, self.scale(x))

    def _moved(self, expected: Bins, fractions: Fractions, pulls: Pulls) -> Bins:
        if not self.pull_names:
            return expected
        return self.shape(expected * jnp.exp(times(fractions.T, pulls)))

    def _around(self, counts: _Counts, pulls: Pulls) -> _Around:
        shape = self._moved(counts.expected, counts.fractions, pulls)
        # A free normalisation takes up each pull's mean effect on its group.
        in_groups = matmul(counts.fractions * shape, self.group_weights.T)
        slopes = counts.fractions - matmul(in_groups, self.membership.T)
        mean = shape * counts.scale
        information = gram(slopes * jnp.sqrt(mean))
        descent = times(slopes, counts.x - mean) - pulls
        return _Around(mean, slopes, descent, inverse_root(jnp.eye(len(pulls)) + information))

    def _best_pulls(self, counts: _Counts) -> Pulls:
        """One step beyond the search, which carries the first derivative."""
        pulls, _ = self._search(jax.lax.stop_gradient(counts))
        return pulls + self._safe_step(self._around(counts, pulls))

    def _search(self, counts: _Counts) -> tuple[Pulls, Scalar]:
        """Newton's method in the pulls, in which -ln L is convex; and the gain of its last step."""

        def is_unfinished(state: tuple[Pulls, Scalar, int]) -> Bool[Array, ""]:
            _, gain, steps = state
            return (gain > _LAST_GAIN) & (steps < _MOST_STEPS)

        def step(state: tuple[Pulls, Scalar, int]) -> tuple[Pulls, Scalar, int]:
            pulls, _, steps = state
            around = self._around(counts, pulls)
            return pulls + self._safe_step(around), around.gain, steps + 1

        dtype = counts.expected.dtype
        start = jnp.zeros(len(self.pull_names), dtype), jnp.full((), jnp.inf, dtype), 0
        pulls, gain, _ = jax.lax.while_loop(is_unfinished, step, start)
        return pulls, gain

    @staticmethod
    def _safe_step(around: _Around) -> Pulls:
        """No mean changes by more than a factor e, which the exponential would overshoot."""
        largest = jax.lax.stop_gradient(abs(times(around.slopes.T, around.step)).max())
        return around.step / jnp.maximum(largest, 1)


def deviance(x: Bins, mean: Bins) -> Scalar:
    """-2 ln of the probability of counts, over that if the means equalled them."""
    excess = x - mean
    is_near = abs(excess) < mean / 2  # There log1p keeps the digits that float32 would lose.
    log_ratio = jnp.where(
        is_near,
        jnp.log1p(jnp.where(is_near, excess / mean, 0)),
        # The ratio's second derivative would overflow float32 where the mean vanishes.
        jnp.log(jnp.where(x > 0, x, 1)) - jnp.log(mean),
    )
    return 2 * jnp.sum(x * log_ratio - excess)


def _log_peak(x: Bins) -> Scalar:
    """The log-probability of counts whose means equal them. Stirling's series avoids cancelling."""
    few = jnp.clip(x, 1e-30, 20)
    many = jnp.maximum(x, 20)
    series = -jnp.log(2 * np.pi * many) / 2 - 1 / (12 * many) + 1 / (360 * many**3)
    return jnp.sum(jnp.where(x < 20, few * jnp.log(few) - few - gammaln(few + 1), series))
