"""3+1 with wave packets of a finite size, which drift apart and stop interfering.

    sin^2(phase) -> [1 - cos(2 phase) exp(-(L / L_coh)^2)] / 2
    L_coh = 4 sqrt(2) E^2 sigma_x / dm2

The damping depends on L / E^2. Large packets give 3+1 again.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.physics.channels import PHASE_RAD, Transition, without_oscillation
from jaxsterile.physics.model import Physics
from jaxsterile.physics.models.three_plus_one import signed_amplitude
from jaxsterile.physics.parameters import USUAL_PARAMETERS, Parameter
from jaxsterile.physics.points import Point, Value
from jaxsterile.physics.states import fourth_state
from jaxsterile.physics.terms import Damped, Harmonics, Phases, Term

# L / L_coh, per radian of phase, for a packet of 1 fm at 1 MeV.
_DRIFT = 1000 / (4 * math.sqrt(2) * PHASE_RAD)
_SMALLEST_FM = 1.0
_PLANE_WAVE_FM = 1e5


def probability(
    channel: Transition, point: Point, baseline_m: ArrayLike, energy_mev: ArrayLike
) -> Float[Array, "..."]:
    """The probability at a baseline in metres and an energy in MeV."""
    phase_rad = PHASE_RAD * point["dm2"] * jnp.asarray(baseline_m) / energy_mev
    coherence = jnp.exp(-((_DRIFT * phase_rad / (energy_mev * point["sigma_x_fm"])) ** 2))
    oscillation = (1 - jnp.cos(2 * phase_rad) * coherence) / 2
    return without_oscillation(channel) + signed_amplitude(channel, point) * oscillation


def _harmonics(phase_rad: Phases, energy_mev: float, per_fm: np.ndarray) -> Harmonics:
    return 0.5, -0.5 * np.exp(-((_DRIFT * phase_rad * per_fm / energy_mev) ** 2)), 0.0


def _per_fm(point: Point) -> Value:
    return 1 / point["sigma_x_fm"]


_SIZE = Parameter(
    10.0,
    _PLANE_WAVE_FM,
    limits=(_SMALLEST_FM, 1e30),
    heading="sigma_x [fm]",
    label=r"$\sigma_x$ [fm]",
)
_SHAPE = Damped(_harmonics, knee=5 / _PLANE_WAVE_FM, largest_scale=1 / _SMALLEST_FM)

PHYSICS = Physics(
    "wave_packet",
    parameters={**USUAL_PARAMETERS, "sigma_x_fm": _SIZE},
    null={"ue4": 0, "umu4": 0},
    probability=probability,
    terms=[Term(signed_amplitude, _SHAPE, scale=_per_fm)],
    heavy_states=fourth_state,
    citation='Arguelles, Bertolez-Martinez and Salvado, "Impact of wave packet separation in '
    'low-energy sterile neutrino searches", Phys. Rev. D 107, 036004 (2023)',
)
