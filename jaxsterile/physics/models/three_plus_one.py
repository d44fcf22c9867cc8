"""One sterile state, far heavier than the three light ones.

P = 1 - sin^2 2theta sin^2(1.267 dm2 L/E)    for disappearance
P = sin^2 2theta_mue sin^2(1.267 dm2 L/E)    for appearance
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.physics.channels import PHASE_RAD, Transition, without_oscillation
from jaxsterile.physics.model import Physics
from jaxsterile.physics.parameters import USUAL_PARAMETERS
from jaxsterile.physics.points import Point, Value
from jaxsterile.physics.states import fourth_state
from jaxsterile.physics.terms import Term


def signed_amplitude(channel: Transition, point: Point) -> Value:
    """What multiplies sin^2(1.267 dm2 L/E) in a probability."""
    match channel:
        case "ee":
            return -point.sin2_2theta_ee
        case "mumu":
            return -point.sin2_2theta_mumu
        case "mue" | "mue_bar":
            return point.sin2_2theta_mue
    raise InputError(f"channel must be 'ee', 'mumu', 'mue' or 'mue_bar', not {channel!r}")


def probability(
    channel: Transition, point: Point, baseline_m: ArrayLike, energy_mev: ArrayLike
) -> Float[Array, "..."]:
    """The 3+1 probability at one baseline and energy, with the three light states degenerate.

    Args:
        channel: `"ee"`, `"mumu"`, `"mue"` or `"mue_bar"`.
        point: a `Sterile`.
        baseline_m: the distance from the source, in metres.
        energy_mev: the neutrino's energy in MeV.

    >>> from jaxsterile import Sterile
    >>> point = Sterile.from_amplitude(dm2=1.0, sin2_2theta_ee=0.1)
    >>> round(float(probability("ee", point, baseline_m=3.72, energy_mev=3.0)), 4)
    0.9
    """
    phase_rad = PHASE_RAD * point["dm2"] * jnp.asarray(baseline_m) / jnp.asarray(energy_mev)
    return without_oscillation(channel) + signed_amplitude(channel, point) * jnp.sin(phase_rad) ** 2


PHYSICS = Physics(
    "3+1",
    parameters=USUAL_PARAMETERS,
    null={"ue4": 0, "umu4": 0},
    probability=probability,
    terms=[Term(signed_amplitude)],
    heavy_states=fourth_state,
)
