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

# The Particle Data Group's averages.
_SIN2_THETA12 = 0.307
_SIN2_THETA13 = 0.0219
_SIN2_THETA23 = 0.558
_DM2_21_EV2 = 7.53e-5
_DM2_32_EV2 = 2.455e-3

_MASSES_EV2 = np.array([0.0, _DM2_21_EV2, _DM2_21_EV2 + _DM2_32_EV2])
_ANGLES_RAD = np.arcsin(np.sqrt([_SIN2_THETA12, _SIN2_THETA13, _SIN2_THETA23]))
# What is linear in the CP phase cancels between 0 and pi.
_MIXINGS = [light_mixing(*(_ANGLES_RAD * [1, sign, 1])) for sign in (1, -1)]
_ROWS = {"ee": (0, 0), "mumu": (1, 1), "mue": (1, 0)}


class LightState(NamedTuple):
    """One of the three light states."""

    share: float
    mass_ev2: float


def light_states(channel: Channel) -> list[LightState]:
    """Those from which the heavy state's splitting is counted, with their shares of a flavour."""
    shares = np.mean([mixing[_ROWS[channel][1]] ** 2 for mixing in _MIXINGS], axis=0)
    return list(map(LightState, shares.tolist(), _MASSES_EV2.tolist()))


def known_departure(channel: Channel, exposure: Exposure) -> Float[np.ndarray, " bins"]:
    """Each bin's mean probability with three flavours, less that of no oscillation at all."""
    l_over_e = exposure.l_over_e()
    start, end = _ROWS[channel]
    departure = np.zeros(len(l_over_e.centres))
    for mixing, (j, k) in itertools.product(_MIXINGS, itertools.combinations(range(3), 2)):
        phase_rad = PHASE_RAD * (_MASSES_EV2[k] - _MASSES_EV2[j]) * l_over_e.centres
        factor = -4 * mixing[start, j] * mixing[end, j] * mixing[start, k] * mixing[end, k]
        departure += factor * SineSquared().cell_averages(phase_rad, 1.0)[0] / len(_MIXINGS)
    return l_over_e.weights @ departure / l_over_e.totals
