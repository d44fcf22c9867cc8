"""The best standard parameters and r, for a given sterile state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsterile.cosmology.emulator import Emulator
from jaxsterile.cosmology.likelihood import Likelihood
from jaxsterile.cosmology.parameters import Cosmology, Value
from jaxsterile.runs.precision import matmul

Others = Float[Array, " 7"]
"""The emulator's six offsets, then r."""

OTHERS = 7
R_INDEX = 6

_FIRST_R = 0.05
_STEPS = 8
_LONGEST_STEP = 2.0


class Parabola(NamedTuple):
    """chi2 near its lowest value with r >= 0. The vertex itself may have r < 0."""

    vertex: Others
    covariance: Float[Array, "7 7"]
    best: Others


def cosmology_at(
    emulator: Emulator, others: Others, m_eff_ev: Value, delta_n_eff: Value
) -> Cosmology:
    """The point with this sterile state and these other parameters."""
    return emulator.cosmology(others[:R_INDEX], others[R_INDEX], m_eff_ev, delta_n_eff)


def residuals_at(
    emulator: Emulator, data: Likelihood, others: Others, m_eff_ev: Value, delta_n_eff: Value
) -> Float[Array, " residuals"]:
    """The data's residuals at one point."""
    cosmology = cosmology_at(emulator, others, m_eff_ev, delta_n_eff)
    return data.residuals(emulator(cosmology), cosmology)


def conditional_fit(
    emulator: Emulator, data: Likelihood, m_eff_ev: Value, delta_n_eff: Value
) -> Parabola:
    """Gauss-Newton steps from the ridge."""

    def step(_: Array, last: Parabola) -> Parabola:
        at = last.best
        residuals, linear = jax.linearize(
            lambda others: residuals_at(emulator, data, others, m_eff_ev, delta_n_eff), at
        )
        jacobian = jax.vmap(linear)(jnp.eye(OTHERS))
        covariance = jnp.linalg.inv(matmul(jacobian, jacobian.T))
        vertex = at - matmul(covariance, matmul(jacobian, residuals))
        # Where the vertex has r < 0, the others follow r back to 0 by their correlations with it.
        slopes_with_r = covariance[R_INDEX] / covariance[R_INDEX, R_INDEX]
        allowed = vertex - slopes_with_r * jnp.minimum(vertex[R_INDEX], 0)
        move = allowed - at
        damping = jnp.maximum(abs(move).max() / _LONGEST_STEP, 1)
        return Parabola(vertex, covariance, at + move / damping)

    start = jnp.zeros(OTHERS).at[R_INDEX].set(_FIRST_R)
    return jax.lax.fori_loop(0, _STEPS, step, Parabola(start, jnp.eye(OTHERS), start))
