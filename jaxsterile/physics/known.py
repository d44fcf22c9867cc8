"""The known oscillations of the three light states, in vacuum and with the normal ordering.

Beside heavy states whose own probability is P_heavy, a flavour survives with

    P = sum over i of |V_i|^2 P_heavy(dm2 - m_i^2) + (1 - |U_heavy|^2)^2 (P_light - 1).

For 3+1 that is exact in `ee`, and in `mumu` if U_e4 is 0. In appearance the two probabilities add,
so that they depend on the amplitude alone. That leaves out their interference, whose phases are
unknown, and a factor 1 - |U_e4|^2 - |U_mu4|^2 on the light one.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsterile.physics.channels import PHASE_RAD, Channel
from jaxsterile.physics.exposure import Exposure
from jaxsterile.physics.rotations import light_mixing
from jaxsterile.physics.terms import SineSquared

_ROWS = {"ee": (0, 0), "mumu": (1, 1), "mue": (1, 0)}


class ThreeFlavours(NamedTuple):
    """The parameters of the light states."""

    sin2_theta12: float
    sin2_theta13: float
    sin2_theta23: float
    dm2_21_ev2: float
    dm2_32_ev2: float

    @property
    def masses_ev2(self) -> list[float]:
        """Squared, and counted from the lightest."""
        return [0.0, self.dm2_21_ev2, self.dm2_21_ev2 + self.dm2_32_ev2]

    @property
    def mixings(self) -> list[Float[np.ndarray, "3 3"]]:
        """For a CP phase of 0 and of pi. What is linear in that phase cancels between them."""
        angles_rad = np.arcsin(np.sqrt([self.sin2_theta12, self.sin2_theta13, self.sin2_theta23]))
        return [light_mixing(*(angles_rad * [1, sign, 1])) for sign in (1, -1)]


KNOWN = ThreeFlavours(0.307, 0.0219, 0.558, 7.53e-5, 2.455e-3)
"""The Particle Data Group's averages."""


class LightState(NamedTuple):
    """One of the three light states."""

    share: float
    mass_ev2: float


def light_states(channel: Channel) -> list[LightState]:
    """Those from which the heavy state's splitting is counted, with their shares of a flavour."""
    shares = np.mean([mixing[_ROWS[channel][1]] ** 2 for mixing in KNOWN.mixings], axis=0)
    return list(map(LightState, shares.tolist(), KNOWN.masses_ev2))


def known_departure(
    channel: Channel, exposure: Exposure, light: ThreeFlavours = KNOWN
) -> Float[np.ndarray, " bins"]:
    """Each bin's mean probability with three flavours, less that of no oscillation at all."""
    l_over_e = exposure.l_over_e()
    start, end = _ROWS[channel]
    departure = np.zeros(len(l_over_e.centres))
    mixings = light.mixings
    for mixing, (j, k) in itertools.product(mixings, itertools.combinations(range(3), 2)):
        phase_rad = PHASE_RAD * (light.masses_ev2[k] - light.masses_ev2[j]) * l_over_e.centres
        factor = -4 * mixing[start, j] * mixing[end, j] * mixing[start, k] * mixing[end, k]
        departure += factor * SineSquared().cell_averages(phase_rad, 1.0)[0] / len(mixings)
    return l_over_e.weights @ departure / l_over_e.totals
