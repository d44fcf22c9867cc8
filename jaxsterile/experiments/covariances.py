"""Covariances that change with the prediction."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.numerics.linalg import cholesky
from jaxsterile.runs.precision import matmul

Bins = Float[Array, " bins"]
State = Float[Array, " state"]
"""What a covariance follows: the mean, and after it whatever else `Prediction.state` gives."""
Matrix = Float[Array, "bins bins"]

_SMALLEST_VARIANCE = 1e-6


class VaryingCovariance(eqx.Module):
    """The covariance V(state) of normal data, and how a collaboration makes chi2 of it."""

    null: Float[np.ndarray, " bins"]
    """The mean without oscillation."""
    chi2_offset: float = eqx.field(static=True, default=0.0, kw_only=True)
    """The penalty of any priors at the parameters that `null` is for."""
    chi2_has_log_det: bool = eqx.field(static=True, default=False, kw_only=True)

    @abstractmethod
    def __call__(self, state: State) -> Matrix: ...

    @abstractmethod
    def excess(self, state: State, vector: Bins) -> Bins:
        """(V(state) / outer(ratio, ratio) - V(null)) @ vector, without forming a matrix."""

    @property
    def null_state(self) -> State:
        """That without oscillation."""
        return jnp.asarray(self.null)

    def mean(self, state: State) -> Bins:
        """The prediction itself."""
        return state[: len(self.null)]

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `noise` takes."""
        return len(self.null)

    def noise(self, state: State, normals: Float[Array, " random_numbers"]) -> Bins:
        """A fluctuation with this covariance."""
        return matmul(cholesky(self(state)), normals)

    def times(self, state: State, vector: Bins) -> Bins:
        """V(state) @ vector, without forming that matrix."""
        ratio = self.ratio(state)
        at_null = matmul(ratio * vector, self(self.null_state))
        return ratio * (at_null + self.excess(state, ratio * vector))

    def ratio(self, state: State) -> Bins:
        """The mean over that without oscillation, or 1 in a bin that is always empty."""
        inverse = 1 / jnp.where(self.null > 0, self.null, 1)
        return jnp.where(self.null > 0, self.mean(state) * inverse, 1)


class ScaledCovariance(VaryingCovariance):
    """Systematic errors that scale with the mean, and statistical ones.

    With `counts`, those are the combined Neyman-Pearson variances of these counts, from Ji et al.,
    "Combined Neyman-Pearson chi-square: an improved approximation to the Poisson-likelihood
    chi-square". Without, they are the mean.
    """

    systematic: Float[np.ndarray, "bins bins"]
    """Without oscillation."""
    counts: Float[np.ndarray, " bins"] | None = None

    def __call__(self, mean: Bins) -> Matrix:
        ratio = self.ratio(mean)
        return self.systematic * jnp.outer(ratio, ratio) + jnp.diag(self._statistical(mean))

    def excess(self, mean: Bins, vector: Bins) -> Bins:
        now = self._statistical(mean) / self.ratio(mean) ** 2
        return (now - self._statistical(jnp.asarray(self.null))) * vector

    @property
    def random_numbers(self) -> int:
        return 2 * len(self.null)

    def noise(self, mean: Bins, normals: Float[Array, " random_numbers"]) -> Bins:
        # Drawn apart, the two kinds need no factorisation for each point.
        shared, own = jnp.split(normals, 2)
        systematic = matmul(jnp.linalg.cholesky(self.systematic), shared)
        return self.ratio(mean) * systematic + jnp.sqrt(self._statistical(mean)) * own

    def _statistical(self, mean: Bins) -> Bins:
        if self.counts is not None:
            counts = jnp.where(self.counts > 0, self.counts, 1)
            mean = jnp.where(self.counts > 0, 3 * counts * mean / (mean + 2 * counts), mean / 2)
        return jnp.maximum(mean, _SMALLEST_VARIANCE)


class SignalCovariance(VaryingCovariance):
    """A background with its covariance, and a counted signal with fractional errors of its own."""

    background: Float[np.ndarray, "bins bins"]
    signal: Float[np.ndarray, "bins bins"]
    """Per product of two bins' signals."""
    between: Float[np.ndarray, "bins bins"]
    """Of the signal in a row with the background in a column, per event of that signal."""

    def __call__(self, state: State) -> Matrix:
        signal, scale = self._signal_and_scale(state)
        between = signal[:, None] * self.between * scale
        own = self.signal * jnp.outer(signal, signal) + jnp.diag(self._counting(signal, scale))
        return self.background * jnp.outer(scale, scale) + between + between.T + own

    def excess(self, state: State, vector: Bins) -> Bins:
        signal, scale = self._signal_and_scale(state)
        ratio = self.ratio(state)
        of_signal, of_background = signal * vector / ratio, scale * vector / ratio
        total = scale * (matmul(self.background, of_background) + matmul(of_signal, self.between))
        total += signal * (matmul(self.between, of_background) + matmul(self.signal, of_signal))
        total += self._counting(signal, scale) * vector / ratio
        return total / ratio - matmul(self.background, vector)

    def _counting(self, signal: Bins, scale: Bins) -> Bins:
        """The Poisson variance that scaling `background`, which holds its own, leaves out.

        Control samples are so large that theirs may simply scale, which keeps ln det V separable.
        """
        has_signal = jnp.diag(self.signal) > 0
        return signal + jnp.where(has_signal, self.null * scale * (1 - scale), 0)

    def _signal_and_scale(self, state: State) -> tuple[Bins, Bins]:
        """The signal, and the share of the background that is left."""
        return state - self.null, jnp.ones_like(state)


class DepletedCovariance(SignalCovariance):
    """One whose background oscillates away. The state ends with the change of each bin's."""

    @property
    def null_state(self) -> State:
        return jnp.pad(self.null, (0, len(self.null)))

    def _signal_and_scale(self, state: State) -> tuple[Bins, Bins]:
        mean, change = jnp.split(state, 2)
        return mean - self.null - change, 1 + change / self.null
