"""The best standard parameters and r, for a given sterile state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsterile.cosmology.emulator import Emulator
from jaxsterile.cosmology.likelihood import Likelihood
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.runs.precision import matmul

Others = Float[Array, " 7"]
"""The emulator's six offsets, then r."""

_STEPS = 8
_LONGEST_STEP = 2.0


class Parabola(NamedTuple):
    """chi2 near its lowest value with r >= 0. The vertex itself may have r < 0."""

    vertex: Others
    covariance: Float[Array, "7 7"]
    best: Others


def residuals_at(
    emulator: Emulator, data: Likelihood, others: Others, m_eff_ev: Array, delta_n_eff: Array
) -> Float[Array, " residuals"]:
    """The data's residuals at one point."""
    cosmology: Cosmology = emulator.cosmology(others[:6], others[6], m_eff_ev, delta_n_eff)
    return data.residuals(emulator(cosmology), cosmology)


def conditional_fit(
    emulator: Emulator, data: Likelihood, m_eff_ev: Array, delta_n_eff: Array
) -> Parabola:
    """Gauss-Newton steps from the ridge."""

    def step(_: Array, last: Parabola) -> Parabola:
        at = last.best
        residuals, linear = jax.linearize(
            lambda others: residuals_at(emulator, data, others, m_eff_ev, delta_n_eff), at
        )
        slopes = jax.vmap(linear)(jnp.eye(7))
        covariance = jnp.linalg.inv(matmul(slopes, slopes.T))
        vertex = at - matmul(covariance, matmul(slopes, residuals))
        move = vertex - covariance[6] / covariance[6, 6] * jnp.minimum(vertex[6], 0) - at
        return Parabola(
            vertex, covariance, at + move / jnp.maximum(abs(move).max() / _LONGEST_STEP, 1)
        )

    start = jnp.zeros(7).at[6].set(0.05)
    return jax.lax.fori_loop(0, _STEPS, step, Parabola(start, jnp.eye(7), start))
