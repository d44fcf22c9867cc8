"""The vacuum probabilities of all four flavours of 3+1, from the rotations of the mixing matrix."""

import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.physics.points import Point

FLAVOURS = ("e", "mu", "tau", "sterile")
PAIRS = tuple(itertools.combinations(range(4), 2))
"""The pairs of mass states that interfere, counted from 0."""

_TINY = 1e-12  # Keeps the slope of a square root finite at the edge of the range.


def light_mixing(theta12: float, theta13: float, theta23: float) -> Float[np.ndarray, "3 3"]:
    """R23 R13 R12, for angles in radians."""

    def rotation(first: int, second: int, angle: float) -> np.ndarray:
        matrix = np.eye(3)
        cosine = np.cos(angle)
        sine = np.sin(angle)
        matrix[np.ix_([first, second], [first, second])] = [[cosine, sine], [-sine, cosine]]
        return matrix

    return rotation(1, 2, theta23) @ rotation(0, 2, theta13) @ rotation(0, 1, theta12)


def mixing_matrix(point: Point, light: Float[np.ndarray, "3 3"]) -> Float[Array, "flavours states"]:
    """U = R24 R14 `light`, so |U_e4| = s14 and |U_mu4| = c14 s24. theta34 and phases are 0."""
    s14 = point["ue4"]
    c14 = jnp.sqrt(jnp.maximum(1 - s14**2, _TINY))
    s24 = jnp.where(point["umu4"] <= c14, point["umu4"] / c14, 1.0)
    c24 = jnp.sqrt(jnp.maximum(1 - s24**2, _TINY))
    electron, muon, tau = jnp.pad(light, ((0, 0), (0, 1)))
    fourth = np.eye(4)[3]
    rotated = c14 * fourth - s14 * electron
    return jnp.stack(
        [c14 * electron + s14 * fourth, c24 * muon + s24 * rotated, tau, c24 * rotated - s24 * muon]
    )


def interference(
    start: Float[Array, "*batch states"], end: Float[Array, "*batch states"]
) -> Float[Array, "*batch pairs"]:
    """For two rows of U, the factor of sin^2(1.267 dm2 L/E) in the probability, by `PAIRS`."""
    products = start * end
    lighter, heavier = np.transpose(PAIRS)
    return -4 * products[..., lighter] * products[..., heavier]
