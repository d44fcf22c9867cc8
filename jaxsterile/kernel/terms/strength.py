"""The one number, beside dm2, that a table depends on."""

from dataclasses import dataclass
from typing import Self

from jaxsterile.physics import Plane, Point, Space
from jaxsterile.physics.points import MIXINGS, Value, named_point

APPEARANCE_KNEE = 3e-4
"""Appearance over a small background is far from linear at small amplitudes, so its steps are even
only below this, and logarithmic above."""


@dataclass(frozen=True)
class Strength:
    """An amplitude, the square of a mixing, or another parameter, scaled to run from 0 to 1."""

    name: str
    """That of the amplitude or of the parameter."""
    largest: float
    others: tuple[tuple[str, float], ...]
    """A whole point, for the values of the other parameters."""

    @classmethod
    def of_name(cls, name: str, space: Space) -> Self:
        """The strength that covers the range of an amplitude or a parameter."""
        if name in space.names:
            largest = space.range_of(name).high
        else:
            plane = _plane_of(name)
            largest = min(round(float(plane.amplitude_of(space.axis(plane).high)), 12), 1.0)
        resting = (each.null if each.name in MIXINGS else each.resting for each in space.ranges)
        return cls(name, largest or 1.0, tuple(zip(space.names, resting, strict=True)))

    @property
    def knee(self) -> float | None:
        """Where its steps turn logarithmic, if they do."""
        return APPEARANCE_KNEE if self.name == "sin2_2theta_mue" else None

    def of(self, point: Point) -> Value:
        """That of a point."""
        share = point[self.name] / self.largest
        return share**2 if self.name in MIXINGS else share

    def point(self, dm2: Value, strength: Value) -> Point:
        """A point with this mass splitting in eV^2 and this strength."""
        values: dict[str, Value] = dict(self.others)
        if self.name in values:
            values[self.name] = self.largest * (strength**0.5 if self.name in MIXINGS else strength)
        else:
            plane = _plane_of(self.name)
            values |= plane.values(plane.mixing_of(self.largest * strength))
        return named_point(**(values | {"dm2": dm2}))


def _plane_of(amplitude_name: str) -> Plane:
    return Plane(amplitude_name.removeprefix("sin2_2theta_"))
