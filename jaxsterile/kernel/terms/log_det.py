"""A table of ln det V, for a covariance that follows a rate of several channels under 3+1.

It is a spline in dm2 and the amplitude of appearance, and a polynomial in that of electron
disappearance. Muon disappearance changes other bins, and adds a spline of its own.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.experiments.blocks.varying import factorised_terms
from jaxsterile.experiments.covariances import VaryingCovariance
from jaxsterile.experiments.predictions import ChannelRates
from jaxsterile.kernel.terms.strength import APPEARANCE_KNEE
from jaxsterile.numerics.axis import Axis, stretched
from jaxsterile.numerics.splines import Bicubic
from jaxsterile.physics import Channel, Point
from jaxsterile.physics.points import MAX_DM2_EV2
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.workers import in_chunks

_PROBES = np.linspace(0, 1, 513)
_ELECTRON_AMPLITUDES = np.sin(np.linspace(0, np.pi / 2, 6)) ** 2


class LogDet(eqx.Module):
    """The change from no oscillation."""

    appearance: Bicubic
    """Its values are the polynomial's coefficients, with the highest power first."""
    muon: Bicubic | None

    @classmethod
    def of(cls, prediction: ChannelRates, covariance: VaryingCovariance, log_dm2: Axis) -> Self:
        """The tables along this axis. Call it under `jax.enable_x64`."""
        dm2 = np.exp(log_dm2.nodes).clip(max=MAX_DM2_EV2)

        def changes(amplitudes: dict[Channel, np.ndarray]) -> Float[np.ndarray, "dm2 ..."]:
            columns = [amplitudes.get(channel, 0.0) for channel in prediction.changed_by]
            weights = np.stack(np.broadcast_arrays(1.0, *columns), axis=-1)
            rows = weights.reshape(-1, weights.shape[-1])
            values = in_chunks(lambda some: _log_dets(prediction, covariance, rows, some), dm2, 32)
            return (values - values[0, 0]).reshape(len(dm2), *weights.shape[:-1])

        probes = stretched(_PROBES, APPEARANCE_KNEE)
        of_appearance = Axis.through(probes, probes[::16], APPEARANCE_KNEE)
        electron = _ELECTRON_AMPLITUDES if "ee" in prediction.changed_by else np.zeros(1)
        values = changes({"mue": of_appearance.nodes[:, None], "ee": electron})
        coefficients = values @ np.linalg.inv(np.vander(electron)).T
        appearance = Bicubic.through(log_dm2, of_appearance, coefficients)
        if "mumu" not in prediction.changed_by:
            return cls(appearance, None)
        of_muon = Axis.through(_PROBES, _PROBES[::32])
        values = changes({"mumu": of_muon.nodes[:, None]})
        return cls(appearance, Bicubic.through(log_dm2, of_muon, values))

    def __call__(self, point: Point) -> Float[Array, ""]:
        log_dm2 = jnp.log(point["dm2"])
        coefficients = self.appearance(log_dm2, jnp.asarray(point.sin2_2theta_mue))
        total = jnp.polyval(coefficients, jnp.asarray(point.sin2_2theta_ee), unroll=8)
        if self.muon is None:
            return total
        return total + self.muon(log_dm2, jnp.asarray(point.sin2_2theta_mumu))[0]


@jax.jit
def _log_dets(
    prediction: ChannelRates,
    covariance: VaryingCovariance,
    weights: Float[Array, "rows terms"],
    dm2: Float[Array, " dm2"],
) -> Float[Array, "dm2 rows"]:
    def of_state(state: Array) -> Array:
        return factorised_terms(covariance, state, covariance.mean(state))[1]

    def at(dm2: Array) -> Array:
        return jax.lax.map(of_state, matmul(weights, prediction.templates(dm2)))

    return jax.lax.map(at, dm2)
