"""Short-baseline probabilities of the 3+1 model."""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.oscillation.parameters import Sterile

Channel = Literal["ee", "mumu", "mue"]
CHANNELS: tuple[Channel, ...] = ("ee", "mumu", "mue")

PHASE_RAD = 1.266933
"""1 / (4 hbar c), in radians per eV^2 m / MeV."""


def channel_probability(
    channel: Channel, point: Sterile, sin2_phase: Float[Array, "..."]
) -> Float[Array, "..."]:
    """The probability of a channel, given sin^2(1.267 dm2 L/E) or any average of it."""
    match channel:
        case "ee":
            return 1 - sin2_phase * point.sin2_2theta_ee
        case "mumu":
            return 1 - sin2_phase * point.sin2_2theta_mumu
        case "mue":
            return sin2_phase * point.sin2_2theta_mue
    raise InputError(f"channel must be 'ee', 'mumu' or 'mue', not {channel!r}")


def probability(
    channel: Channel, point: Sterile, baseline_m: ArrayLike, energy_mev: ArrayLike
) -> Float[Array, "..."]:
    """The probability at one baseline and energy, with the three light states degenerate.

    >>> point = Sterile.from_amplitude(dm2=1.0, sin2_2theta_ee=0.1)
    >>> round(float(probability("ee", point, baseline_m=3.72, energy_mev=3.0)), 4)
    0.9
    """
    phase = PHASE_RAD * point.dm2 * jnp.asarray(baseline_m) / jnp.asarray(energy_mev)
    return channel_probability(channel, point, jnp.sin(phase) ** 2)
