"""The planes that results are drawn in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.physics.channels import AMPLITUDE_NAMES, CHANNELS, Channel
from jaxsterile.physics.points import Point, Value, amplitude_of, mixing_of

_AMPLITUDE_LABELS = {
    "ee": r"$\sin^2 2\theta_{ee}$",
    "mumu": r"$\sin^2 2\theta_{\mu\mu}$",
    "mue": r"$\sin^2 2\theta_{\mu e}$",
}


@dataclass(frozen=True)
class Plane:
    """dm2 against a channel's amplitude, or against any other parameter.

    Grids are laid out in the plane's *mixing*, and drawn at its *amplitude*. For a channel, the
    amplitude is 4 mixing^2 (1 - mixing^2). For another parameter, both are that parameter.
    """

    name: str = "ee"

    @property
    def channel(self) -> Channel | None:
        """The channel whose amplitude it shows, if it shows one."""
        return next((channel for channel in CHANNELS if channel == self.name), None)

    @property
    def amplitude_name(self) -> str:
        """The attribute of a point that holds the amplitude."""
        return AMPLITUDE_NAMES[self.channel] if self.channel else self.name

    @property
    def mixing_name(self) -> str:
        """The parameter that holds the mixing."""
        return {"ee": "ue4", "mumu": "umu4", "mue": "ue4"}.get(self.name, self.name)

    @property
    def amplitude_label(self) -> str:
        """For figures. It is empty for a parameter, which has its own."""
        return _AMPLITUDE_LABELS.get(self.name, "")

    def amplitude(self, point: Point) -> Value:
        """Where a point is drawn."""
        return point[self.amplitude_name]

    def mixing(self, point: Point) -> Value:
        """Where a point lies on a grid. A mixing beyond maximal is folded back."""
        return self.mixing_of(self.amplitude(point))

    def amplitude_of(self, mixing: Value) -> Value:
        """The amplitude of a mixing."""
        return amplitude_of(mixing) if self.channel else mixing

    def mixing_of(self, amplitude: Value) -> Value:
        """The mixing of an amplitude."""
        return mixing_of(amplitude) if self.channel else amplitude

    def values(self, mixing: Value) -> dict[str, Value]:
        """Parameters that give this mixing. In appearance they are those of two flavours."""
        if self.channel == "mue":
            return {"ue4": mixing, "umu4": (1 - mixing**2) ** 0.5}
        return {self.mixing_name: mixing}


def named_plane(planes: Sequence[Plane], name: str | None) -> Plane:
    """One of these planes, by its channel, its amplitude or its parameter. By default the first."""
    if name is None:
        return planes[0]
    for plane in planes:
        if str(name).lower() in np.char.lower([plane.name, plane.amplitude_name]):
            return plane
    choices = ", ".join(plane.name for plane in planes)
    raise InputError(f"these experiments have no plane {name!r}: choose {choices}")
