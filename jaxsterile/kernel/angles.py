"""Both mixings on one unit square, on which every probability is smooth.

Each coordinate stands for a rotation angle. It is linear in the angle near 0 and pi/2, and
logarithmic between, so the valleys that appearance leaves in chi2 are straight.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsterile.oscillation import Space, Sterile
from jaxsterile.oscillation.rotations import Rotations

_STRETCH = 4.5  # The scale turns logarithmic at about 0.02 radians.
_PLANES = {"ee": ((0, 0.5), (0, 0)), "mumu": ((0, 0), (0, 0.5)), "mue": ((0, 0.5), (1, 1))}


def sine_and_cosine(coordinate: Any) -> tuple[Any, Any]:
    """Those of the angle at a coordinate."""
    rising, falling = jnp.sinh(_STRETCH * coordinate), jnp.sinh(_STRETCH * (1 - coordinate))
    length = jnp.sqrt(rising**2 + falling**2)
    return rising / length, falling / length


def coordinate_of(sine: Any, cosine: Any) -> Any:
    """The inverse of `sine_and_cosine`."""
    gain = 2 * math.sinh(_STRETCH) * sine / (cosine + sine * math.exp(-_STRETCH))
    return jnp.minimum(jnp.log1p(gain) / (2 * _STRETCH), 1)


def rotations_at(first: Any, second: Any) -> Rotations:
    """The rotations at these coordinates of theta14 and theta24."""
    return Rotations(*sine_and_cosine(first), *sine_and_cosine(second))


def point_at(dm2: Any, first: Any, second: Any) -> Sterile:
    """The point at these coordinates."""
    rotations = rotations_at(jnp.clip(first, 0, 1), jnp.clip(second, 0, 1))
    return Sterile(dm2, jnp.minimum(rotations.ue4, 1), jnp.minimum(rotations.umu4, 1))


def coordinates_of(point: Sterile) -> tuple[Any, Any]:
    """The coordinates of a point."""
    s14, c14, s24, c24 = Rotations.of(point)
    return coordinate_of(s14, c14), coordinate_of(s24, c24)


def limits_of(space: Space) -> Float[np.ndarray, "2 2"]:
    """The range of each coordinate that a fit searches. One channel has only its own plane."""
    return np.array(_PLANES[space.channels[0]] if len(space.channels) == 1 else [(0, 1)] * 2, float)
