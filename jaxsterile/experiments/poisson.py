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

from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.model import Bins, Model, Scalar
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.random import poisson_counts

_FEWEST_EVENTS = 1e-9
_MOST_STEPS, _LAST_GAIN = 40, 1e-2

Fractions = Float[Array, "pulls bins"]
Pulls = Float[Array, " pulls"]


class _BestPulls(NamedTuple):
    mean: Bins
    pulls: Pulls
    information: Float[Array, "pulls pulls"]
    """The Hessian of -ln L in the pulls."""
    converged: Bool[Array, ""]


class PoissonBlock(Model):
    """Counting measurements that share pulls with each other and with no others."""

    lacks_background: bool = eqx.field(static=True)
    """Whether some bin has events only with oscillation."""

    def __init__(self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"]) -> None:
        super().__init__(measurements, bins)
        self.lacks_background = bool((self.null_shape[~self.is_empty] == 0).any())

    @property
    def has_fixed_covariance(self) -> bool:
        """Never: a count's variance is its mean."""
        return False

    @property
    def is_bilinear(self) -> bool:
        """Whether chi2 is `statistics` . `coefficients`, with coefficients that are smooth."""
        return not self.pull_names and not self.lacks_background

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers make a pseudoexperiment."""
        return len(self.bins) + len(self.pull_names)

    def expected(self, point: Sterile) -> Bins:
        """The prediction, at the observed normalisation where that is free."""
        # Added, and not a floor, so that chi2 keeps its slope where the mean vanishes.
        return jnp.maximum(super().expected(point), -_FEWEST_EVENTS / 2) + _FEWEST_EVENTS

    def pulled(self, point: Sterile, pulls: Pulls) -> Bins:
        """The means at these pulls. Free groups keep the observed totals."""
        expected = self.expected(point)
        return self._moved(expected, self._fractions(expected), pulls)

    def fitted(self, point: Sterile, x: Bins) -> Bins:
        """The prediction at the pulls and normalisations where `chi2` is reached."""
        return self._profiled(self.expected(point), x, self.scale(x)).mean

    def realise(self, point: Sterile, normals: Float[Array, " random_numbers"]) -> Bins:
        """The pseudoexperiment that these standard normal numbers stand for."""
        noise, pulls = jnp.split(normals, [len(self.bins)])
        return jnp.where(self.is_empty, 0, poisson_counts(self.pulled(point, pulls), noise))

    def chi2(self, point: Sterile, x: Bins) -> Scalar:
        """The deviance plus the squared pulls, at the best pulls and free normalisations."""
        best = self._profiled(self.expected(point), x, self.scale(x))
        return _deviance(x, best.mean) + jnp.sum(best.pulls**2)

    def is_solved(self, point: Sterile, x: Bins) -> Bool[Array, ""]:
        """Whether the search for the best pulls ends before its last step."""
        return self._profiled(self.expected(point), x, self.scale(x)).converged

    def log_likelihood(self, point: Sterile, x: Bins) -> Scalar:
        """The log of the probability of `x`. Pulls are integrated out by Laplace's method."""
        scale = self.scale(x)
        mean, pulls, information, _ = self._profiled(self.expected(point), x, scale)
        log_det = _solve(information, pulls)[1] if self.pull_names else 0.0
        return _log_peak(x) - (_deviance(x, mean / scale) + jnp.sum(pulls**2) + log_det) / 2

    def log_det(self, point: Sterile) -> Scalar:
        """Without pulls, -2 `log_likelihood` and `chi2` depend on the point alike."""
        return jnp.zeros(())

    def statistics(self, x: Bins) -> Float[Array, " terms"]:
        """T(x) in chi2 = chi2(null) + T(x) . coefficients(point): one, and each bin's excess."""
        used = np.array(self.used_bins)
        null = self.null_shape[used]
        return jnp.concatenate([jnp.ones(1), (x[used] - null) / null**0.5])

    def coefficients(self, point: Sterile) -> Float[Array, " terms"]:
        """The factors that turn `statistics` into chi2."""
        used = np.array(self.used_bins)
        null, expected = jnp.asarray(self.null_shape)[used], self.expected(point)[used]
        slopes = -2 * jnp.log(expected / null) * null**0.5
        return jnp.concatenate([_deviance(null, expected)[None], slopes])

    def scale(self, x: Bins) -> Bins:
        """For each bin, its group's normalisation, or 1 if it is in none."""
        return jnp.maximum(super().scale(x), _FEWEST_EVENTS)

    def _fractions(self, expected: Bins) -> Fractions:
        return jnp.concatenate([self.fixed_shifts, self.relative_shifts(expected)]) / expected

    def _moved(self, expected: Bins, fractions: Fractions, pulls: Pulls) -> Bins:
        if not self.pull_names:
            return expected
        return self.shape(expected * jnp.exp(jnp.sum(pulls[:, None] * fractions, axis=0)))

    def _profiled(self, expected: Bins, x: Bins, scale: Bins) -> _BestPulls:
        """Newton's method in the pulls, in which -ln L is convex."""
        if not self.pull_names:
            return _BestPulls(expected * scale, jnp.zeros(0), jnp.zeros((0, 0)), jnp.array(True))

        def around(inputs: tuple[Array, ...], pulls: Pulls) -> tuple[Array, Array, Array, Array]:
            expected, fractions, x, scale = inputs
            shape = self._moved(expected, fractions, pulls)
            # A free normalisation takes up each pull's mean effect on its group.
            slopes = fractions - matmul(
                matmul(fractions * shape, self.group_weights.T), self.membership.T
            )
            mean = shape * scale
            information = jnp.eye(len(pulls)) + jnp.sum(slopes[:, None] * slopes * mean, axis=-1)
            return mean, slopes, jnp.sum(slopes * (x - mean), axis=-1) - pulls, information

        def newton(inputs: tuple[Array, ...], pulls: Pulls) -> tuple[Pulls, Scalar]:
            _, slopes, descent, information = around(inputs, pulls)
            step, _ = _solve(information, descent)
            # No mean changes by more than a factor e, which the exponential would overshoot.
            reach = jax.lax.stop_gradient(abs(jnp.sum(step[:, None] * slopes, axis=0)).max())
            return pulls + step / jnp.maximum(reach, 1), jnp.sum(step * descent)

        inputs = expected, self._fractions(expected), x, scale
        frozen = jax.lax.stop_gradient(inputs)
        pulls, last_gain, _ = jax.lax.while_loop(
            lambda state: (state[1] > _LAST_GAIN) & (state[2] < _MOST_STEPS),
            lambda state: (*newton(frozen, state[0]), state[2] + 1),
            (jnp.zeros(len(self.pull_names)), jnp.full((), jnp.inf), 0),
        )
        pulls, _ = newton(inputs, pulls)  # One step from the solution carries its derivatives.
        mean, _, _, information = around(inputs, pulls)
        return _BestPulls(mean, pulls, information, last_gain <= _LAST_GAIN)


def _solve(matrix: Float[Array, "n n"], vector: Pulls) -> tuple[Pulls, Scalar]:
    """The solution and ln det of a small positive matrix. Unlike a library call, this fuses."""
    rows, log_det = jnp.column_stack([matrix, vector]), jnp.zeros(())
    for k in range(len(vector)):
        pivot, log_det = rows[k] / rows[k, k], log_det + jnp.log(rows[k, k])
        rows = jnp.where(
            (np.arange(len(vector)) == k)[:, None], pivot, rows - rows[:, k, None] * pivot
        )
    return rows[:, -1], log_det


def _deviance(x: Bins, mean: Bins) -> Scalar:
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
    few, many = jnp.clip(x, 1e-30, 20), jnp.maximum(x, 20)
    series = -jnp.log(2 * np.pi * many) / 2 - 1 / (12 * many) + 1 / (360 * many**3)
    return jnp.sum(jnp.where(x < 20, few * jnp.log(few) - few - gammaln(few + 1), series))
