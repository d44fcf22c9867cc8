"""A model's parameters, and the ranges that an analysis gives them."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsterile.errors import InputError
from jaxsterile.physics.points import MAX_DM2_EV2, MAXIMAL_MIXING, MIXINGS
from jaxsterile.runs.checks import own_array

DM2_RANGE_EV2 = (0.01, 100.0)
"""The mass splittings of an analysis, unless it sets others."""

MIN_DM2_EV2 = 1e-4
"""The smallest mass splitting that a range may reach."""

MIXING_RANGE = (0.001, MAXIMAL_MIXING)
"""The mixings of an analysis, unless it sets others. Beyond, the fourth state is mostly active."""

_ROUNDING = 1e-6
_DRAWN_SHARE = 0.03  # Of a range that starts at 0, at least this much is drawn.


@dataclass(frozen=True)
class Parameter:
    """One parameter of a model, where a plain (low, high) does not say enough.

    Args:
        low, high: its default range. One above 0 is logarithmic.
        limits: the values that a point or another range may have. Default: the default range,
            with the value of no oscillation.
        is_bounded: whether fits stop at `low`, and do not go on to a value of 0 at the null.
        heading: its name in tables, with its unit.
        label: its name on figures, in matplotlib's mathtext.

    >>> Parameter(10, 1e5, limits=(1, 1e12), heading="sigma_x [fm]").high
    100000.0
    """

    low: float
    high: float
    _: KW_ONLY
    limits: tuple[float, float] | None = None
    is_bounded: bool = False
    heading: str = ""
    label: str = ""


DM2 = Parameter(
    *DM2_RANGE_EV2,
    limits=(0, MAX_DM2_EV2),
    heading="dm2 [eV^2]",
    label=r"$\Delta m^2_{41}$ [eV$^2$]",
)
UE4 = Parameter(*MIXING_RANGE, limits=(0, 1), heading="|Ue4|", label=r"$|U_{e4}|$")
UMU4 = Parameter(*MIXING_RANGE, limits=(0, 1), heading="|Umu4|", label=r"$|U_{\mu4}|$")
USUAL_PARAMETERS = {"dm2": DM2, "ue4": UE4, "umu4": UMU4}
"""Parameters with these names have this meaning in every model."""


@dataclass(frozen=True)
class Range:
    """Where an analysis lets one parameter go. Its ends are equal if the parameter is held."""

    name: str
    low: float
    """Where maps and default priors start."""
    high: float
    lowest: float
    """Where fits stop: at `low`, or below it at the value of no oscillation."""
    null: float
    """Its value at the point of no oscillation."""
    is_log: bool
    heading: str
    label: str

    @classmethod
    def of(cls, name: str, parameter: Parameter, null: float | None) -> Self:
        """The default range. `null` is None for a parameter that does nothing without mixing."""
        is_log = parameter.low > 0 or name in USUAL_PARAMETERS
        if null is None and name in MIXINGS:
            null = 0.0
        is_bounded = parameter.is_bounded or parameter.low == parameter.high
        reaches_null = null == 0 and parameter.low >= 0 and not is_bounded
        usual_low = USUAL_PARAMETERS[name].low if name in USUAL_PARAMETERS else parameter.low
        low = parameter.low or min(usual_low, _DRAWN_SHARE * parameter.high)
        if null is None:
            middle = math.sqrt(low * parameter.high) if is_log else (low + parameter.high) / 2
            null = min(max(1.0, low), parameter.high) if name == "dm2" else middle
        lowest = 0.0 if reaches_null else low
        return cls(
            name,
            low,
            parameter.high,
            lowest,
            null,
            is_log,
            parameter.heading or name,
            parameter.label,
        )

    @property
    def is_free(self) -> bool:
        """Whether a fit can move it."""
        return self.lowest < self.high

    @property
    def resting(self) -> float:
        """Its value where nothing else is said: the one nearest to no oscillation."""
        return min(max(self.null, self.lowest), self.high)

    def held_at(self, value: float) -> Self:
        """The range of this one value."""
        return replace(self, low=value, high=value, lowest=value)

    def narrowed(self, low: float, high: float) -> Self:
        """Another range. One that starts no higher than this one reaches as far down."""
        if low == high:
            return self.held_at(low)
        reaches_down = self.lowest < self.low and low <= self.low
        if self.is_log and low <= 0:
            if not reaches_down:
                raise InputError(f"the range of {self.name} is logarithmic, so it cannot reach 0")
            low = min(self.low, _DRAWN_SHARE * high)
        return replace(self, low=low, high=high, lowest=self.lowest if reaches_down else low)

    def joined(self, other: "Range") -> Self:
        """The least range that also holds another."""
        lowest = min(self.lowest, other.lowest)
        low = min(self.low, other.low)
        if self.is_log and other.is_log and low <= 0:
            low = max(self.low, other.low)
        is_log = self.is_log and low > 0
        return replace(self, low=low, high=max(self.high, other.high), lowest=lowest, is_log=is_log)

    def holds(self, values: ArrayLike) -> Bool[np.ndarray, "..."]:
        """Which values a fit can reach, to within rounding."""
        values = np.asarray(values)
        is_above = values >= self.lowest - _ROUNDING * abs(self.lowest)
        return is_above & (values <= self.high + _ROUNDING * abs(self.high))

    def steps(self, count: int) -> Float[np.ndarray, " steps"]:
        """Even steps from `low` to `high` on its own scale, or its one value."""
        if not self.is_free:
            return np.array([self.low])
        return (np.geomspace if self.is_log else np.linspace)(self.low, self.high, count)

    def __str__(self) -> str:
        if not self.is_free:
            return f"{self.name} = {self.low:g}"
        return f"{self.name} from {self.lowest:g} to {self.high:g}"


def checked_ends(name: str, given: object) -> tuple[float, float]:
    """A range that is given as (low, high), or as the one value of a fixed parameter."""
    ends = own_array(f"the range of {name}", given)
    if ends.shape not in ((), (2,)) or not np.isfinite(ends).all():
        raise InputError(f"the range of {name} must be (low, high) or one value, not {given!r}")
    low, high = np.broadcast_to(ends, 2).tolist()
    if low > high:
        raise InputError(f"the range of {name} must rise, but it is ({low:g}, {high:g})")
    return low, high
