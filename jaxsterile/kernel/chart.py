"""Coordinates for the free parameters, in which chi2 is smooth and its valleys are straight.

Most count e-folds. A parameter that reaches 0 is linear below its knee. A mixing that can pass
maximal is an angle, and is stretched in the same way towards both ends.
"""

import math
from dataclasses import dataclass, replace
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.physics import Point, Range, Space
from jaxsterile.physics.points import MAXIMAL_MIXING, MIXINGS, Value

_LINEAR_SPAN = 6.0  # A linear range counts as so many e-folds.
_ANGLE_KNEE = 0.02

Coordinates = Float[Array | np.ndarray, "dimensions *batch"]


@dataclass(frozen=True)
class Coordinate:
    """That of one parameter."""

    range: Range
    knee: float

    @property
    def bounds(self) -> tuple[float, float]:
        """Those of the range."""
        return float(self.of(self.range.lowest)), float(self.of(self.range.high))

    def value(self, coordinate: Value) -> Value:
        """The parameter at a coordinate."""
        library = _library(coordinate)
        if self.is_angle:
            rising = library.sinh(coordinate / 2)
            falling = library.sinh(self._stretch - coordinate / 2)
            return rising / library.sqrt(rising**2 + falling**2)
        if not self.range.is_log:
            return self.range.lowest + coordinate * self._step
        return self.knee * library.sinh(coordinate) if self.knee else library.exp(coordinate)

    def of(self, value: Value) -> Value:
        """The inverse of `value`."""
        library = _library(value)
        if self.is_angle:
            cosine = library.sqrt(library.maximum(1 - value**2, 0))
            gain = (
                2 * math.sinh(self._stretch) * value / (cosine + value * math.exp(-self._stretch))
            )
            return library.log1p(gain)
        if not self.range.is_log:
            return (value - self.range.lowest) / self._step
        return library.arcsinh(value / self.knee) if self.knee else library.log(value)

    @property
    def is_angle(self) -> bool:
        """Whether it is that of a mixing which can pass maximal."""
        return self.range.name in MIXINGS and self.range.high > MAXIMAL_MIXING * (1 + 1e-6)

    @property
    def _stretch(self) -> float:
        return math.asinh(1 / (2 * (self.knee or _ANGLE_KNEE)))

    @property
    def _step(self) -> float:
        return (self.range.high - self.range.lowest) / _LINEAR_SPAN


@dataclass(frozen=True)
class Chart:
    """One coordinate for each free parameter of a space, with any dm2 first."""

    space: Space
    knees: tuple[float, ...]
    """For each of `space.free`. It is 0 for a parameter that does not reach 0."""

    @property
    def coordinates(self) -> dict[str, Coordinate]:
        """By the name of their parameter."""
        pairs = sorted(
            zip(self.space.free, self.knees, strict=True), key=lambda p: p[0].name != "dm2"
        )
        return {each.name: Coordinate(self._within_unitarity(each), knee) for each, knee in pairs}

    @property
    def bounds(self) -> Float[np.ndarray, "2 dimensions"]:
        """The box that a fit searches."""
        return np.transpose([each.bounds for each in self.coordinates.values()])

    def point(self, at: Coordinates) -> Point:
        """The points at these coordinates."""
        pairs = zip(self.coordinates.items(), at, strict=True)
        values = {name: coordinate.value(own) for (name, coordinate), own in pairs}
        if self._has_corner:
            values["umu4"] = self.squeezed("umu4", values["umu4"], values["ue4"])
        return self.space.point_with(**values)

    def coordinates_of(self, point: Point) -> Coordinates:
        """The inverse of `point`."""
        values = dict(zip(self.space.free_names, self.space.free_values(point), strict=True))
        if self._has_corner:
            lowest = self.space.range_of("umu4").lowest
            share = jnp.maximum(self._share_left("umu4", values["ue4"]), 1e-6)
            values["umu4"] = jnp.minimum(lowest + (values["umu4"] - lowest) / share, 1)
        each = [coordinate.of(values[name]) for name, coordinate in self.coordinates.items()]
        return jnp.stack(jnp.broadcast_arrays(*each))

    def squeezed(self, name: str, value: Value, other_mixing: Value) -> Value:
        """A mixing, with its range shrunk to what unitarity leaves beside the other."""
        if not self._has_corner:
            return value
        lowest = self.space.range_of(name).lowest
        return lowest + (value - lowest) * self._share_left(name, other_mixing)

    @property
    def _has_corner(self) -> bool:
        """Whether unitarity cuts a corner off the box of both mixings."""
        highs = [each.high for each in self.space.free if each.name in MIXINGS]
        return len(highs) == 2 and math.hypot(*highs) > 1 + 1e-6

    def _share_left(self, name: str, other_mixing: Value) -> Value:
        own, library = self.coordinates[name].range, _library(other_mixing)
        room = library.sqrt(library.maximum(1 - other_mixing**2, 1e-12))
        return library.clip((room - own.lowest) / (own.high - own.lowest), 0, 1)

    def _within_unitarity(self, own: Range) -> Range:
        others = [each for each in self.space.ranges if each.name in MIXINGS and each != own]
        if own.name not in MIXINGS or not others or self.space.is_two_flavour:
            return own
        return replace(own, high=min(own.high, math.sqrt(1 - others[0].lowest ** 2)))


def within_unitarity(point: Point) -> Point:
    """These points, with |U_mu4| cut down to what |U_e4| leaves."""
    if not set(MIXINGS) <= set(point.names):
        return point
    return point.replace(umu4=np.minimum(point["umu4"], np.sqrt(1 - point["ue4"] ** 2)))


def _library(value: Value) -> ModuleType:
    """Tables are laid out in NumPy, and searched in JAX."""
    return jnp if isinstance(value, Array) else np
