"""The mixings as rotations, and the vacuum probabilities of all four flavours."""

import itertools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.oscillation.parameters import Sterile

PAIRS = tuple(itertools.combinations(range(4), 2))
"""The pairs of mass states that interfere, counted from 0."""

_TINY = 1e-12  # Keeps the slope of a square root finite at the edge of the range.


class Rotations(NamedTuple):
    """The sines and cosines of theta14 and theta24, in which every probability is a polynomial."""

    s14: Any
    c14: Any
    s24: Any
    c24: Any

    @classmethod
    def of(cls, point: Sterile) -> Self:
        """Those of a point: |U_e4| = s14 and |U_mu4| = c14 s24."""
        c14 = jnp.sqrt(jnp.maximum(1 - point.ue4**2, _TINY))
        s24 = jnp.where(point.umu4 <= c14, point.umu4 / c14, 1.0)
        return cls(point.ue4, c14, s24, jnp.sqrt(jnp.maximum(1 - s24**2, _TINY)))

    @property
    def ue4(self) -> Any:
        """|U_e4|."""
        return self.s14

    @property
    def umu4(self) -> Any:
        """|U_mu4|."""
        return self.c14 * self.s24

    @property
    def sin2_2theta_ee(self) -> Any:
        """The amplitude of electron-neutrino disappearance."""
        return 4 * (self.s14 * self.c14) ** 2

    @property
    def sin2_2theta_mumu(self) -> Any:
        """The amplitude of muon-neutrino disappearance."""
        return 4 * self.umu4**2 * (self.c24**2 + (self.s14 * self.s24) ** 2)

    @property
    def sin2_2theta_mue(self) -> Any:
        """The amplitude of muon-to-electron appearance."""
        return 4 * (self.ue4 * self.umu4) ** 2

    def matrix(self, light: Float[np.ndarray, "3 3"]) -> dict[str, list[Any]]:
        """The rows of U = R24 R14 `light`, by flavour. theta34 and every phase are 0."""
        s14, c14, s24, c24 = self
        e, mu, tau = light.tolist()
        return {
            "e": [*(c14 * x for x in e), s14],
            "mu": [*(c24 * y - s24 * s14 * x for x, y in zip(e, mu, strict=True)), s24 * c14],
            "tau": [*tau, 0.0],
            "sterile": [*(-s24 * y - c24 * s14 * x for x, y in zip(e, mu, strict=True)), c24 * c14],
        }


def light_mixing(theta12: float, theta13: float, theta23: float) -> Float[np.ndarray, "3 3"]:
    """R23 R13 R12, for angles in radians."""

    def rotation(first: int, second: int, angle: float) -> np.ndarray:
        matrix, cosine, sine = np.eye(3), np.cos(angle), np.sin(angle)
        matrix[np.ix_([first, second], [first, second])] = [[cosine, sine], [-sine, cosine]]
        return matrix

    return rotation(1, 2, theta23) @ rotation(0, 2, theta13) @ rotation(0, 1, theta12)


def interference(start: list[Any], end: list[Any]) -> Float[Array, " pairs"]:
    """For two rows of U, the factor of sin^2(1.267 dm2 L/E) in the probability, by `PAIRS`."""
    return jnp.stack([-4 * start[j] * end[j] * start[k] * end[k] for j, k in PAIRS])
