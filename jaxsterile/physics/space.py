"""What an analysis ranges over: the parameters that its experiments read, within their ranges."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.physics.channels import AMPLITUDE_NAMES, CHANNELS, MIXINGS_IN, Channel
from jaxsterile.physics.model import Physics
from jaxsterile.physics.parameters import MIXING_RANGE, USUAL_PARAMETERS, Range
from jaxsterile.physics.planes import Plane
from jaxsterile.physics.points import (
    MAXIMAL_MIXING,
    MIXINGS,
    Point,
    Value,
    amplitude_of,
    mixing_of,
    named_point,
)

_ABSENT_DM2 = Range.of("dm2", USUAL_PARAMETERS["dm2"], None).held_at(1.0)
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Space:
    """A model's ranges as some experiments see them. It is plain data, which results store."""

    physics: str
    """The model's name."""
    ranges: tuple[Range, ...]
    """One for each of the model's parameters. Those that no experiment reads are held."""
    channels: list[Channel]
    plane_names: list[str]
    """The default plane comes first."""
    is_two_flavour: bool
    """Appearance alone measures one product of the mixings. Then `ue4` stands for its amplitude,
    and |U_mu4|^2 = 1 - |U_e4|^2, as in a two-flavour analysis."""
    chosen: dict[str, list[float]]
    """The ends of the ranges that the user has set."""
    file: str
    """Where a user's model was read from."""

    def __hash__(self) -> int:
        return hash((self.physics, self.ranges, *self.channels))

    @classmethod
    def of(cls, physics: Physics, reads: Collection[str], channels: Collection[Channel]) -> Self:
        """The space of experiments that read these parameters and amplitudes."""
        by_name = {each.name: each for each in physics.ranges}
        amplitudes = [channel for channel in CHANNELS if AMPLITUDE_NAMES[channel] in reads]
        read = {*reads, *(name for channel in amplitudes for name in MIXINGS_IN[channel])}
        for name, each in by_name.items():
            if name not in read:
                # No value of it is a signal, so the one that it rests at counts as its null.
                by_name[name] = replace(each.held_at(each.resting), null=each.resting)

        # If one amplitude is all that is read, mixings that give the same one are the same point.
        is_two_flavour = False
        if len(amplitudes) == 1 and not set(MIXINGS) & set(reads):
            if amplitudes != ["mue"]:
                (name,) = MIXINGS_IN[amplitudes[0]]
                by_name[name] = _folded(by_name[name])
            elif is_two_flavour := by_name["ue4"].is_free and by_name["umu4"].is_free:
                by_name["ue4"] = _appearance_range(by_name["ue4"], by_name["umu4"])
                by_name["umu4"] = by_name["umu4"].held_at(1.0)
            elif any(by_name[name].resting == 0 for name in MIXINGS):
                # Either mixing switches appearance off, wherever the other is held.
                by_name |= {n: replace(by_name[n], null=by_name[n].resting) for n in MIXINGS}

        ranges = tuple(by_name.values())
        ordered = [channel for channel in CHANNELS if channel in channels]
        planes = ["mue"] if is_two_flavour else _mixing_planes(by_name, read, ordered)
        planes += [
            each.name for each in ranges if each.is_free and each.name not in USUAL_PARAMETERS
        ]
        planes = [name for name in planes if name in (physics.planes or planes)] or planes
        if not planes:
            planes = [next((n for n in by_name if n in read and n != "dm2"), physics.names[0])]
        chosen = {name: list(ends) for name, ends in physics.chosen.items()}
        return cls(physics.name, ranges, ordered, planes, is_two_flavour, chosen, physics.file)

    @classmethod
    def without_parameters(cls) -> Self:
        """That of a result which is no analysis of oscillations."""
        return cls("3+1", (), [], [], False, {}, "")

    @property
    def names(self) -> tuple[str, ...]:
        """Those of all the model's parameters, as a point holds them."""
        return tuple(each.name for each in self.ranges)

    @property
    def free(self) -> tuple[Range, ...]:
        """The ranges of what a fit moves."""
        return tuple(each for each in self.ranges if each.is_free)

    @property
    def free_names(self) -> tuple[str, ...]:
        """The names of those."""
        return tuple(each.name for each in self.free)

    @property
    def parameters(self) -> list[str]:
        """What a fit determines. Wilks' theorem counts them."""
        renamed = {"ue4": AMPLITUDE_NAMES["mue"]} if self.is_two_flavour else {}
        return [renamed.get(name, name) for name in self.free_names]

    @property
    def reported(self) -> list[str]:
        """What tables show of a point: `parameters`, and then the amplitudes of the planes."""
        amplitudes = [AMPLITUDE_NAMES[name] for name in CHANNELS if name in self.plane_names]
        return list(dict.fromkeys([*self.parameters, *amplitudes]))

    @property
    def in_words(self) -> list[str]:
        """Any model but the usual one, and any ranges that the user has set."""
        words = [] if self.physics == "3+1" else [f"model {self.physics}"]
        for name, (low, high) in self.chosen.items():
            text = f"{name} = {low:g}" if low == high else f"{name} from {low:g} to {high:g}"
            if self.is_folded(name):
                own = self.range_of(name)
                text += f" (shown from {own.lowest:g} to {own.high:.3g}, with the same amplitudes)"
            words.append(text)
        return words

    @property
    def null(self) -> Point:
        """No oscillation. It may lie outside the ranges."""
        return named_point(**{each.name: each.null for each in self.ranges})

    @property
    def holds_null(self) -> bool:
        """Whether no oscillation lies within the ranges, as limits and Wilks' theorem need."""
        return all(each.resting == each.null for each in self._untied)

    @property
    def _untied(self) -> list[Range]:
        return [each for each in self.ranges if not (self.is_two_flavour and each.name == "umu4")]

    @property
    def held(self) -> dict[str, float]:
        """The values of the parameters that a fit does not move."""
        return {each.name: each.low for each in self._untied if not each.is_free}

    @property
    def dm2(self) -> Range:
        """The range of every plane's vertical axis."""
        return self.range_of("dm2") if "dm2" in self.names else _ABSENT_DM2

    @property
    def planes(self) -> list[Plane]:
        """The planes to draw, with the default one first."""
        return list(map(Plane, self.plane_names))

    @property
    def has_large_mixings(self) -> bool:
        """Whether some amplitude of disappearance comes from two mixings within the range."""
        mixings = (each for each in self.free if each.name in MIXINGS)
        return any(each.high > MAXIMAL_MIXING * (1 + _ROUNDING) for each in mixings)

    def range_of(self, name: str) -> Range:
        """The range of one parameter."""
        return self.ranges[self.names.index(name)]

    def is_folded(self, name: str) -> bool:
        """Whether mixings of at most 1/sqrt(2) stand for a chosen range that goes beyond."""
        if name not in MIXINGS or name not in self.chosen or self.is_two_flavour:
            return False
        own = self.range_of(name)
        return own.is_free and self.chosen[name][1] > own.high * (1 + _ROUNDING)

    def heading(self, name: str) -> str:
        """How tables name a parameter or an amplitude."""
        return self.range_of(name).heading if name in self.names else name

    def label(self, name: str) -> str:
        """How figures name a parameter or an amplitude."""
        if name not in self.names:
            return Plane(name.removeprefix("sin2_2theta_")).amplitude_label
        return self.range_of(name).label or self.heading(name).replace("$", r"\$")

    def point(self, values: Sequence[Value]) -> Point:
        """The point at which the `free` parameters have these values. Nothing is checked."""
        return self.point_with(**dict(zip(self.free_names, values, strict=True)))

    def point_with(self, **values: Value) -> Point:
        """The point with these values, and the others as near to no oscillation as they may be."""
        complete: dict[str, Value] = {each.name: each.resting for each in self.ranges}
        complete |= {name: value for name, value in values.items() if name in complete}
        if self.is_two_flavour:
            complete |= Plane("mue").values(complete["ue4"])
        return named_point(**complete)

    def free_values(self, point: Point) -> list[Value]:
        """The inverse of `point`. A point with the same prediction stands for one outside."""
        return [
            Plane("mue").mixing(point) if self.is_two_flavour and name == "ue4" else point[name]
            for name in self.free_names
        ]

    def axis(self, plane: Plane) -> Range:
        """The range of a plane's mixing."""
        if plane.channel == "mue" and not self.is_two_flavour:
            return _appearance_range(*map(self.range_of, MIXINGS))
        own = self.range_of(plane.mixing_name)
        return _folded(own) if plane.channel else own

    def degrees_of_freedom_in(self, plane: Plane) -> int:
        """Those of a region by Wilks' theorem: one for each axis that is not fixed."""
        return 2 if self.dm2.is_free and self.axis(plane).is_free else 1

    def on_plane(self, plane: Plane, dm2: ArrayLike, mixing: ArrayLike) -> Point:
        """A point at this place of a plane. Whatever is profiled there has no special value."""
        values = plane.values(np.asarray(mixing, float))
        point = self.point_with(dm2=np.asarray(dm2, float), **values)
        shape = np.broadcast_shapes(np.shape(dm2), np.shape(mixing))
        # A model without dm2 still has a value for each row.
        first = point.names[0]
        return (
            point
            if point.shape == shape
            else point.replace(**{first: point[first] + np.zeros(shape)})
        )

    def profiled_in(self, plane: Plane) -> list[str]:
        """The parameters that a place in a plane leaves free."""
        if plane.channel == "mue" and not self.is_two_flavour:
            fixed = ["umu4"]
        elif plane.channel and self.range_of(plane.mixing_name).high > MAXIMAL_MIXING + _ROUNDING:
            fixed = [] if self.range_of(plane.mixing_name).is_free else [plane.mixing_name]
        else:
            fixed = [plane.mixing_name]
        return [name for name in self.free_names if name not in ("dm2", *fixed)]

    def profile_in_words(self, plane: Plane) -> list[str]:
        """`profiled_in`, for a figure."""
        names = self.profiled_in(plane)
        words = {name: self.heading(name).split(" [")[0] for name in names}
        if plane.channel == "mue" and "ue4" in words:
            words["ue4"] = "|Ue4| / |Umu4|"
        elif plane.mixing_name in words:
            words[plane.mixing_name] = f"the octant of {words[plane.mixing_name]}"
        return list(words.values())

    def check_stays_within(self, chosen: Sequence[Range]) -> None:
        """Refuse a range of a mixing that folding would carry to values outside it."""
        for each in chosen:
            if self.is_folded(each.name) and not each.holds(self.range_of(each.name).lowest):
                own = self.range_of(each.name)
                raise InputError(
                    f"these experiments measure only the amplitude 4 |U|^2 (1 - |U|^2), so they "
                    f"show {each.name} up to 1/sqrt(2). The amplitudes of {each} are those of "
                    f"{own}: choose that range, or first combine them with data that tell the "
                    "two apart"
                )

    def check_has_freedom(self, what: str) -> None:
        """Refuse an analysis with nothing to fit."""
        if not self.free:
            raise InputError(
                f"{what} needs a free parameter, but all that these experiments read are fixed"
            )


def _folded(mixing: Range) -> Range:
    """The mixings of at most 1/sqrt(2) that have the same amplitudes."""
    if mixing.high <= MAXIMAL_MIXING or not mixing.is_free:
        return mixing
    mirrored = float(np.sqrt(1 - mixing.high**2))
    high = min(MAXIMAL_MIXING, float(np.sqrt(1 - mixing.lowest**2)))
    lowest = min(mixing.lowest, mirrored)
    return replace(mixing, lowest=lowest, low=lowest or min(mixing.low, MIXING_RANGE[0]), high=high)


def _appearance_range(electron: Range, muon: Range) -> Range:
    """The two-flavour mixings that have the amplitudes of appearance within both ranges."""
    # The largest product within unitarity has the mixings as near to each other as they can be.
    ue4 = np.clip(MAXIMAL_MIXING, np.sqrt(1 - muon.high**2), np.sqrt(1 - muon.lowest**2))
    ue4 = np.clip(ue4, electron.lowest, electron.high)
    largest = 4 * ue4**2 * min(muon.high**2, 1 - ue4**2)
    high = MAXIMAL_MIXING if largest > 1 - _ROUNDING else float(mixing_of(largest))
    lowest = float(mixing_of(4 * electron.lowest**2 * muon.lowest**2))
    drawn_from = min(electron.low, muon.low, float(mixing_of(1e-3 * amplitude_of(high))))
    return replace(electron, lowest=lowest, low=lowest or drawn_from, high=high)


def _mixing_planes(
    ranges: dict[str, Range], read: Collection[str], channels: Sequence[Channel]
) -> list[str]:
    """The planes of the amplitudes, with that of the last channel measured first."""
    mixings = [name for name in MIXINGS if name in ranges and name in read]
    free = [name for name in mixings if ranges[name].is_free]
    if len(free) == 2:
        return list(dict.fromkeys([*channels[-1:], *CHANNELS]))
    has_other = any(each.is_free and name not in USUAL_PARAMETERS for name, each in ranges.items())
    shown = free or ([] if has_other else mixings[:1])
    return ["ee" if name == "ue4" else "mumu" for name in shown]
