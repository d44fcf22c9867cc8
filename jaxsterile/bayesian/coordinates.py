"""The coordinates of priors, posteriors and networks.

There is one for each free parameter of a `Space`: its log10 if its range is logarithmic, and else
the parameter itself. Every density is per unit of these.
"""

import math
from collections.abc import Sequence
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.physics import THREE_PLUS_ONE, Point, Range, Space
from jaxsterile.physics.points import MIXINGS, Value

Coordinates = Float[np.ndarray, "*batch parameters"]

LN_10 = math.log(10)
ELECTRON_PLANE = Space.of(THREE_PLUS_ONE, ("dm2", "ue4"), ["ee"])
"""dm2 and ue4 over their default ranges."""


@cache
def Volume() -> Space:
    """The space of dm2, ue4 and umu4, for a `Prior` that is used without an experiment.

    >>> import jaxsterile as js
    >>> list(js.Prior.log_uniform(chart=js.Volume()).ranges)
    ['dm2_range', 'ue4_range', 'umu4_range']
    """
    return Space.of(THREE_PLUS_ONE, THREE_PLUS_ONE.names, ["ee", "mue"])


def value_at(own: Range, coordinate: Value) -> Value:
    """A parameter's value at its coordinate."""
    if not own.is_log:
        return coordinate
    # XLA's power is several times slower than its exponential.
    return jnp.exp(LN_10 * coordinate) if isinstance(coordinate, jax.Array) else 10**coordinate


def coordinate_of(own: Range, value: Value) -> Value:
    """The inverse of `value_at`. A mixing of 0 lies at -inf."""
    if not own.is_log:
        return value
    with np.errstate(divide="ignore", invalid="ignore"):
        return jnp.log10(value) if isinstance(value, jax.Array) else np.log10(value)


def coordinates_from(values: Sequence[Value], space: Space) -> list[Value]:
    """The coordinates of these values of the free parameters, one by one."""
    return [coordinate_of(*pair) for pair in zip(space.free, values, strict=True)]


def point_from(coordinates: Sequence[Value], space: Space) -> Point:
    """The points at these coordinates, which come one by one and broadcast."""
    return space.point([value_at(*pair) for pair in zip(space.free, coordinates, strict=True)])


def point_at(
    coordinates: Float[Array | np.ndarray, "*batch parameters"], space: Space = ELECTRON_PLANE
) -> Point:
    """The points at these coordinates."""
    return point_from([coordinates[..., k] for k in range(coordinates.shape[-1])], space)


def coordinates_of(point: Point, space: Space = ELECTRON_PLANE) -> Coordinates:
    """The inverse of `point_at`. A mixing of 0 lies at -inf."""
    values = np.stack([np.broadcast_to(v, point.shape) for v in space.free_values(point)])
    return np.stack(coordinates_from(list(values), space), axis=-1)


def site_names(space: Space) -> list[str]:
    """The coordinates' names in NumPyro models and in chains."""
    return [f"log10_{each.name}" if each.is_log else each.name for each in space.free]


def is_dm2_with_mixings(space: Space) -> bool:
    """Whether dm2 and one or two mixings are all that is free, and no mixing passes maximal."""
    usual = [("dm2", "ue4"), ("dm2", "umu4"), ("dm2", *MIXINGS)]
    holds_a_mixing = any(space.held.get(name) for name in MIXINGS)
    return space.free_names in usual and not space.has_large_mixings and not holds_a_mixing
