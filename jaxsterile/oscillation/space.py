"""The parameters that an experiment can constrain, and the plane that it is drawn in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.oscillation.parameters import Parameter, Sterile
from jaxsterile.oscillation.probability import CHANNELS, Channel

Coordinates = Sequence[Any] | np.ndarray
Sheet = Callable[[Any, Any], tuple[Any, Any]]

# Maps from the unit square to (ue4^2, umu4^2) that together reach every set of amplitudes. Each
# disappearance amplitude has a small and a large mixing, and only appearance tells them apart.
_SHEETS: dict[tuple[Channel, ...], tuple[Sheet, ...]] = {
    ("ee", "mumu"): (lambda p, q: (p / 2, q / 2),),
    ("ee", "mue"): (lambda p, q: (p / 2, (1 - p / 2) * q),),
    ("mumu", "mue"): (lambda p, q: ((1 - q / 2) * p, q / 2),),
    CHANNELS: (
        lambda p, q: (p / 2, q / 2),
        lambda p, q: (1 - p / 2, p * q / 2),
        lambda p, q: (p * q / 2, 1 - q / 2),
    ),
}


@dataclass(frozen=True)
class Plane:
    """One channel's mass splitting and mixing, with the amplitude 4 mixing^2 (1 - mixing^2).

    The mixing is |U_e4| or |U_mu4|. Appearance measures only their product, so its plane holds the
    points with |U_mu4|^2 = 1 - |U_e4|^2, as a two-flavour analysis does.
    """

    channel: Channel = "ee"

    @property
    def mixing_name(self) -> str:
        """The field of a point that holds the mixing."""
        return "umu4" if self.channel == "mumu" else "ue4"

    @property
    def mixing_names(self) -> tuple[str, ...]:
        """`mixing_name`, as a `Volume` lists its own."""
        return (self.mixing_name,)

    @property
    def amplitude_name(self) -> str:
        """The property of a point that holds the amplitude."""
        return f"sin2_2theta_{self.channel}"

    def point(self, dm2: ArrayLike, mixing: Any) -> Sterile:
        """The point with this mixing."""
        if self.channel == "mumu":
            return Sterile(dm2, 0.0, mixing)
        checked = Sterile(dm2, mixing)
        return (
            checked if self.channel == "ee" else Sterile(dm2, mixing, (1 - checked.ue4**2) ** 0.5)
        )

    def with_amplitude(self, dm2: ArrayLike, amplitude: ArrayLike) -> Sterile:
        """The point with this amplitude."""
        return self.point(dm2, Sterile.from_amplitude(0.0, amplitude).ue4)

    def amplitude(self, point: Sterile) -> Parameter:
        """A point's amplitude in this channel."""
        return getattr(point, self.amplitude_name)

    def mixing(self, point: Sterile) -> Parameter:
        """A point's mixing. For appearance, its `folded_mixing`."""
        if self.channel != "mue":
            return getattr(point, self.mixing_name)
        return self.folded_mixing(point)

    def folded_mixing(self, point: Sterile) -> Parameter:
        """The mixing of the plane's own point with the same amplitude as this one."""
        amplitude: Any = self.amplitude(point)
        return (amplitude / (2 + 2 * abs(1 - amplitude) ** 0.5)) ** 0.5

    def mixings(self, point: Sterile) -> tuple[Parameter, ...]:
        """`mixing`, as a `Volume` lists its own."""
        return (self.mixing(point),)


@dataclass(frozen=True)
class Volume:
    """The mass splitting and both mixings, which experiments of several channels constrain."""

    @property
    def mixing_names(self) -> tuple[str, ...]:
        """The fields of a point that hold the mixings."""
        return "ue4", "umu4"

    def point(self, dm2: ArrayLike, *mixings: Any) -> Sterile:
        """The point with these mixings."""
        return Sterile(dm2, *mixings)

    def mixings(self, point: Sterile) -> tuple[Parameter, ...]:
        """A point's mixings."""
        return point.ue4, point.umu4


Chart = Plane | Volume
"""The parameters that priors, posteriors and simulations range over."""


@dataclass(frozen=True)
class Space:
    """What a fit of some channels searches: dm2, and coordinates that run from 0 to 1.

    One channel has one coordinate, its amplitude. Several have two, on each of a few sheets.
    """

    channels: tuple[Channel, ...]

    @property
    def parameters(self) -> list[str]:
        """What the fit determines. Wilks' theorem counts them."""
        if len(self.channels) > 1:
            return ["dm2", "ue4", "umu4"]
        plane = Plane(self.channels[0])
        return ["dm2", plane.amplitude_name if plane.channel == "mue" else plane.mixing_name]

    @property
    def chart(self) -> Chart:
        """The plane of one channel, or else all three parameters."""
        return Volume() if len(self.channels) > 1 else Plane(self.channels[0])

    @property
    def sheets(self) -> int:
        """How many unit squares cover the mixings."""
        return len(_SHEETS.get(self.channels, [None]))

    def over(self, channels: Sequence[Channel]) -> Self:
        """The same model, seen in other channels."""
        return replace(self, channels=tuple(each for each in CHANNELS if each in channels))

    def amplitudes(self, point: Sterile) -> list[Any]:
        """For each channel, the number from 0 to 1 through which it sees the mixings."""
        return [Plane(channel).amplitude(point) for channel in self.channels]

    def amplitudes_at(self, sheet: Any, coordinates: Coordinates) -> list[Any]:
        """`amplitudes` of `point`, without the square roots that would spoil derivatives."""
        if len(self.channels) == 1:
            return list(coordinates)
        e, mu = self._squares(sheet, coordinates)
        every = {"ee": 4 * e * (1 - e), "mumu": 4 * mu * (1 - mu), "mue": 4 * e * mu}
        return [every[channel] for channel in self.channels]

    def point(self, dm2: ArrayLike, sheet: Any, coordinates: Coordinates) -> Sterile:
        """The point at these coordinates."""
        if len(self.channels) == 1:
            return Plane(self.channels[0]).with_amplitude(dm2, coordinates[0])
        return Sterile(dm2, *(square**0.5 for square in self._squares(sheet, coordinates)))

    def _squares(self, sheet: Any, coordinates: Coordinates) -> tuple[Any, Any]:
        options = [each(*coordinates) for each in _SHEETS[self.channels]]
        if isinstance(sheet, int | np.integer):
            return options[sheet]
        is_on = [sheet == number for number in range(len(options))]
        e, mu = (jnp.select(is_on, squares) for squares in zip(*options, strict=True))
        return e, mu


def plane_of(channels: Sequence[Channel], what: str = "this analysis") -> Plane:
    """The plane of experiments that all measure one channel. Others are refused."""
    if len(channels) > 1:
        raise InputError(
            f"{what} needs experiments of one channel, but these measure {', '.join(channels)}"
        )
    return Plane(channels[0])


def named_plane(planes: list[Plane], name: str | None) -> Plane:
    """One of these planes, by its channel or its amplitude. Without a name, the first."""
    by_name: dict[str, Plane] = {plane.channel: plane for plane in planes}
    key = planes[0].channel if name is None else str(name).lower().removeprefix("sin2_2theta_")
    if key not in by_name:
        raise InputError(f"these experiments have no plane {name!r}: choose {', '.join(by_name)}")
    return by_name[key]
