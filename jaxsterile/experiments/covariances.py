"""Covariances that change with the prediction."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.numerics.linalg import cholesky
from jaxsterile.runs.precision import matmul

Bins = Float[Array, " bins"]
Matrix = Float[Array, "bins bins"]

_SMALLEST_VARIANCE = 1e-6


class VaryingCovariance(eqx.Module):
    """The covariance V(mean) of normal data, and how a collaboration makes chi2 of it."""

    null: Float[np.ndarray, " bins"]
    """The mean without oscillation."""
    chi2_offset: float = eqx.field(static=True, default=0.0, kw_only=True)
    """The penalty of any priors at the parameters that `null` is for."""
    chi2_has_log_det: bool = eqx.field(static=True, default=False, kw_only=True)

    @abstractmethod
    def __call__(self, mean: Bins) -> Matrix: ...

    @abstractmethod
    def excess(self, mean: Bins, vector: Bins) -> Bins:
        """(V(mean) / outer(ratio, ratio) - V(null)) @ vector, without forming a matrix."""

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `noise` takes."""
        return len(self.null)

    def noise(self, mean: Bins, normals: Float[Array, " random_numbers"]) -> Bins:
        """A fluctuation with this covariance."""
        return matmul(cholesky(self(mean)), normals)

    def times(self, mean: Bins, vector: Bins) -> Bins:
        """V(mean) @ vector, without forming that matrix."""
        ratio = self.ratio(mean)
        at_null = matmul(ratio * vector, self(jnp.asarray(self.null)))
        return ratio * (at_null + self.excess(mean, ratio * vector))

    def ratio(self, mean: Bins) -> Bins:
        """The mean over that without oscillation, or 1 in a bin that is always empty."""
        return jnp.where(self.null > 0, mean * (1 / jnp.where(self.null > 0, self.null, 1)), 1)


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
    is_control: Bool[np.ndarray, " bins"] | None = None
    """Any bins without a signal whose mean can change. Their errors are a share of it."""

    def __call__(self, mean: Bins) -> Matrix:
        signal = self._with_controls_held(mean) - self.null
        between = signal[:, None] * self.between
        own = self.signal * jnp.outer(signal, signal) + jnp.diag(signal)
        total = self.background + between + between.T + own
        if self.is_control is None:
            return total
        scale = jnp.where(self.is_control, self.ratio(mean), 1)
        return total * jnp.outer(scale, scale)

    def excess(self, mean: Bins, vector: Bins) -> Bins:
        mean = self._with_controls_held(mean)
        signal = mean - self.null
        ratio = self.ratio(mean)
        scaled = vector / ratio
        total = matmul(self.background, scaled) + matmul(signal * scaled, self.between)
        total += signal * (matmul(self.between, scaled) + matmul(self.signal, signal * scaled))
        return (total + signal * scaled) / ratio - matmul(self.background, vector)

    def _with_controls_held(self, mean: Bins) -> Bins:
        return mean if self.is_control is None else jnp.where(self.is_control, self.null, mean)
