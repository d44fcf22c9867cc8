"""Cutting a prediction to the fewest templates along dm2, for a `ReducedTerm`."""

from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg

from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import ChannelRates, Linear
from jaxsterile.kernel.terms.log_det import LogDet
from jaxsterile.numerics.axis import Axis
from jaxsterile.numerics.splines import spline_coefficients
from jaxsterile.physics import Point, Sterile
from jaxsterile.runs.precision import for_tracing, matmul
from jaxsterile.runs.workers import in_chunks

_ERROR = 0.003  # In standard deviations, from the splines and again from cutting the rank.
_STRONG_SIGMAS = 30.0  # Beyond it, the error may grow with the signal.
_DM2_STEPS = 16384
# Each rotation from 0 to a right angle, crowded towards both ends.
_ANGLES_RAD = np.arctan2(*np.sinh(4.5 * np.linspace([0, 1], [1, 0], 17).T))


class Reduction(eqx.Module):
    """The tables of a measurement whose covariance follows a `Linear` prediction."""

    precision: Float[np.ndarray, "bins bins"]
    null_log_det: float
    log_dm2: Axis
    templates: Float[np.ndarray, "dm2 terms state"]
    null_weights: Float[np.ndarray, " all_terms"]
    squeeze: Float[np.ndarray, "all_terms terms"]
    log_det: LogDet | None

    @classmethod
    def of(cls, measurement: Measurement, log_dm2_range: tuple[float, float]) -> Self:
        """The tables over this range, and over all mixings. Call it under `jax.enable_x64`."""
        measurement = for_tracing(measurement)
        prediction, covariance = measurement.prediction, measurement.varying
        assert isinstance(prediction, Linear) and covariance is not None
        whiten = linalg.inv(linalg.cholesky(measurement.covariance, lower=True))
        parts = len(covariance.null_state) // len(whiten)
        in_sigmas = np.kron(np.eye(parts), whiten.T)
        probes = np.linspace(*log_dm2_range, _DM2_STEPS + 1)

        def templates(log_dm2: np.ndarray, mixing: np.ndarray) -> np.ndarray:
            return in_chunks(partial(_mixed_templates, prediction, mixing), log_dm2, 512)

        theta14, theta24 = np.meshgrid(_ANGLES_RAD, _ANGLES_RAD, indexing="ij")
        points = Sterile(1.0, np.sin(theta14), np.cos(theta14) * np.sin(theta24)).reshape(-1)
        weights = np.asarray(_weights(prediction, points))
        samples = weights - weights[0]
        whitened = templates(probes[::256], np.eye(samples.shape[1])) @ in_sigmas
        lengths = np.linalg.norm(samples @ whitened, axis=-1)
        squeeze, expand = _fewest_terms(samples, whitened, np.maximum(lengths / _STRONG_SIGMAS, 1))

        # The strongest signals, scaled down to where the error matters most.
        typical = samples / np.maximum(lengths.max(axis=0) / _STRONG_SIGMAS, 1)[:, None]
        extremes = typical[linalg.qr((typical @ squeeze).T, mode="r", pivoting=True)[1][:3]]
        log_dm2 = Axis.following(probes, templates(probes, extremes) @ in_sigmas, _ERROR)
        log_det = None
        if covariance.chi2_has_log_det:
            assert isinstance(prediction, ChannelRates)
            log_det = LogDet.of(prediction, covariance, log_dm2)
        return cls(
            precision=whiten.T @ whiten,
            null_log_det=float(-2 * np.log(np.diag(whiten)).sum()),
            log_dm2=log_dm2,
            templates=spline_coefficients(log_dm2, templates(log_dm2.nodes, expand)),
            null_weights=weights[0],
            squeeze=squeeze,
            log_det=log_det,
        )


@jax.jit
def _weights(prediction: Linear, points: Point) -> Float[Array, "points terms"]:
    return jax.vmap(prediction.weights)(points)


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
