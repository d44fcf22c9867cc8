"""Any block's chi2, roughly, as a product of data and point. Coarse scans need that form.

Pulls keep the size that they have without oscillation. Many counts are made normal by Anscombe's
root, and few keep their deviance. Where errors grow with a bin, large departures shrink to their
logarithms.
"""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import linalg

from jaxsterile.experiments.blocks.block import Bins
from jaxsterile.experiments.blocks.means import Means
from jaxsterile.experiments.blocks.poisson import deviance
from jaxsterile.experiments.covariances import VaryingCovariance
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.kernel.terms.term import Rough
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import for_tracing, matmul

_FAINT_PULLS_CHI2 = 1.0
_FEW_EVENTS = 3.0
_ADDED_EVENTS = 0.2  # In all bins that have no background. One event still stands out.
_SOFTENING_SIGMAS = 5.0

PerBin = Float[np.ndarray, " bins"]


class Approximation(eqx.Module):
    """It takes shapes, as `Means.shape` gives them."""

    null: PerBin
    is_root: Bool[np.ndarray, " bins"] | None
    is_log: Bool[np.ndarray, " bins"] | None
    """Counts so many that a pull, which is exponential, would not be linear in their roots."""
    softening: PerBin | None
    """The departure beyond which a bin is taken by its logarithm, or 0 for never."""
    whiten: Float[np.ndarray, "rank bins"]
    drift: Float[np.ndarray, " rank"] | None
    """On average, a chi2 without ln det V falls by as much as that rises. It is whitened."""
    few: Int[np.ndarray, " few"]
    """The bins that keep their deviance."""
    added: Float[np.ndarray, " few"]
    """Events that keep a logarithm smooth where the mixing vanishes."""

    @classmethod
    def of(cls, block: Means, measurements: Sequence[Measurement], null_point: Point) -> Self:
        """That of a block of these measurements."""
        null = block.null_shape
        shifts = np.zeros((0, len(null)))
        if block.pull_names:
            with jax.enable_x64(True), jax.core.eval_context():
                shifts = np.asarray(_pull_shifts(for_tracing(block), null_point))
        is_counted = _per_bin(measurements, [each.is_counted for each in measurements])
        is_used = ~block.is_empty
        pulls_chi2 = np.sum((shifts**2 / np.maximum(null, 1))[:, is_counted])
        is_few = is_counted & is_used & ((null < _FEW_EVENTS) | (pulls_chi2 < _FAINT_PULLS_CHI2))
        is_normal = is_used & ~is_few
        is_root = is_counted & is_normal

        slope = np.where(is_root, 1 / np.sqrt(abs(null) + 1 / 8), 1)
        own = [np.eye(len(m.observed)) if m.is_counted else m.covariance for m in measurements]
        covariance = linalg.block_diag(*own) + (shifts * slope).T @ (shifts * slope)
        root = linalg.cholesky(covariance[np.ix_(is_normal, is_normal)], lower=True)
        whiten = linalg.solve_triangular(root, np.eye(len(null))[is_normal], lower=True)
        shapes = np.hstack([null[:, None] * block.membership, block.free_templates.T])
        if shapes.size and len(whiten):
            free = whiten @ (slope[:, None] * shapes)
            whiten = linalg.null_space(free.T).T @ whiten

        is_varying = _per_bin(measurements, [each.varying is not None for each in measurements])
        softening = drift = None
        if is_varying.any():
            sigmas = np.linalg.norm(whiten[:, is_varying], axis=0) ** -1
            softening = np.zeros_like(null)
            softening[is_varying] = 2 * null[is_varying] + _SOFTENING_SIGMAS * sigmas
            by_bin = np.concatenate(list(map(_log_det_slopes, measurements)))
            drift = linalg.lstsq(whiten.T, by_bin)[0]
        lacks_background = null[is_few] == 0
        added = np.where(lacks_background, _ADDED_EVENTS / max(lacks_background.sum(), 1), 0)
        second_order_sigmas = np.sum(shifts**2, axis=0) / np.maximum(null, 1) ** 1.5 / 2
        is_log = is_root & (second_order_sigmas > 1)
        return cls(
            null=null,
            is_root=is_root if is_root.any() else None,
            is_log=is_log if is_log.any() else None,
            softening=softening,
            whiten=whiten,
            drift=drift,
            few=np.flatnonzero(is_few),
            added=added,
        )

    def statistics(self, shape: Bins) -> Float[Array, " rank"]:
        """The rough statistics of one data set."""
        position = matmul(self.whiten, self._departure(shape, 3 / 8))
        if self.drift is not None:
            # Data that scatter less than their errors say drift less. More may be a signal.
            scatter = jnp.minimum(jnp.mean(position**2), 1)
            position += (scatter - 1) * self.drift / 2
        return jnp.concatenate([position, self._excess(shape)])

    def rough(self, mean: Bins) -> Rough:
        """The rough chi2 of this prediction."""
        position = matmul(self.whiten, self._departure(mean, 1 / 8))
        null = jnp.asarray(self.null)[self.few] + self.added
        counts = jnp.maximum(mean[self.few] + self.added, 1e-3 * null)
        log_ratio = jnp.log(counts / null)
        constant = (
            jnp.sum(position**2) + deviance(null, counts) + 2 * jnp.sum(self.added * log_ratio)
        )
        if self.drift is not None:
            constant -= jnp.sum(self.drift * position)
        slopes = jnp.concatenate([-2 * position, -2 * log_ratio * jnp.sqrt(null)])
        return Rough(slopes, constant, jnp.concatenate([position, self._excess(mean)]))

    def _departure(self, shape: Bins, added_under_the_root: float) -> Bins:
        departure = shape - self.null
        if self.is_root is not None:
            roots = jnp.sqrt(abs(shape) + added_under_the_root) - jnp.sqrt(abs(self.null) + 1 / 8)
            departure = jnp.where(self.is_root, 2 * roots, departure)
        if self.is_log is not None:
            null = jnp.maximum(self.null, 1)
            logs = jnp.sqrt(null) * jnp.log(jnp.maximum(shape, 1) / null)
            departure = jnp.where(self.is_log, logs, departure)
        if self.softening is not None:
            scale = jnp.where(self.softening > 0, self.softening, 1)
            softened = scale * jnp.arcsinh(departure / scale)
            departure = jnp.where(self.softening > 0, softened, departure)
        return departure

    def _excess(self, shape: Bins) -> Float[Array, " few"]:
        null = jnp.asarray(self.null)[self.few]
        return (shape[self.few] - null) / jnp.sqrt(null + self.added)


def _per_bin(
    measurements: Sequence[Measurement], flags: Sequence[bool]
) -> Bool[np.ndarray, " bins"]:
    return np.repeat(flags, [len(each.observed) for each in measurements])


@jit_for_one_run
def _pull_shifts(block: Means, point: Point) -> Float[Array, "pulls bins"]:
    return block.pull_shifts(point)


def _log_det_slopes(measurement: Measurement) -> PerBin:
    varying = measurement.varying
    if varying is None or varying.chi2_has_log_det:
        return np.zeros(len(measurement.observed))
    precision = linalg.inv(measurement.covariance)
    with jax.enable_x64(True), jax.core.eval_context():
        return np.asarray(_pulled_back(for_tracing(varying), precision))


@jit_for_one_run
def _pulled_back(covariance: VaryingCovariance, precision: Float[Array, "bins bins"]) -> Bins:
    return jax.vjp(covariance, jnp.asarray(covariance.null))[1](precision)[0]
