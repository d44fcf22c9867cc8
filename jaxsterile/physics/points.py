"""A point of a model: the values of its parameters, by name."""

import math
from collections.abc import Sequence
from typing import Self, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.runs.checks import own_array

MAX_DM2_EV2 = 1000.0
"""The largest mass splitting at which an experiment can be evaluated."""

MAXIMAL_MIXING = 1 / math.sqrt(2)

MIXINGS = ("ue4", "umu4")
"""In any model, parameters with these names are |U_e4| and |U_mu4|."""

Value = float | Float[Array, "..."] | Float[np.ndarray, "..."]

_STERILE_NAMES = ("dm2", *MIXINGS)
_UNITARITY_ROUNDING = 1e-6  # It lets both mixings be maximal in float32.


def checked_value(name: str, value: ArrayLike, low: float, high: float) -> Value:
    """Refuse a value outside [low, high]. Traced values cannot be looked at, and pass."""
    if isinstance(value, jax.core.Tracer):
        return value
    numbers = own_array(name, value)
    outside = ~((numbers >= low) & (numbers <= high))
    if outside.any():
        raise InputError(
            f"{name} must lie between {low:g} and {high:g}, not {numbers[outside][0]:g}"
        )
    return numbers if numbers.ndim else float(numbers)


def amplitude_of(mixing: Value) -> Value:
    """The amplitude of disappearance, 4 |U|^2 (1 - |U|^2)."""
    return 4 * mixing**2 * (1 - mixing**2)


def mixing_of(amplitude: Value) -> Value:
    """The mixing of at most 1/sqrt(2) that has this amplitude of disappearance."""
    # Equal to sqrt((1 - sqrt(1 - amplitude)) / 2), which loses small amplitudes to rounding.
    cosine = cast(Value, abs(1 - amplitude)) ** 0.5
    return (amplitude / (2 + 2 * cosine)) ** 0.5


class Point(eqx.Module):
    """The values of a model's parameters, which are its attributes. `experiment.point` makes one.

    Args:
        **values: each parameter in its own unit. Arrays broadcast against each other, to a batch
            of points. Unlike `experiment.point`, this checks nothing.

    >>> point = Point(dm2=1.4, ue4=0.3, sigma_x_fm=210.0)
    >>> point.sigma_x_fm, round(point.sin2_2theta_ee, 4)
    (210.0, 0.3276)
    """

    names: tuple[str, ...] = eqx.field(static=True)
    values: tuple[Value, ...]

    def __init__(self, **values: ArrayLike) -> None:
        self.names = tuple(values)
        self.values = tuple(values.values())  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Value:
        if name not in ("names", "values") and name in self.names:
            return self[name]
        raise AttributeError(f"this point has no parameter {name!r}")

    def __getitem__(self, name: str) -> Value:
        """A parameter or an amplitude, by name."""
        if name in self.names:
            return self.values[self.names.index(name)]
        return getattr(self, name)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"{type(self).__name__}({values})"

    def as_dict(self) -> dict[str, Value]:
        """The parameters, by name."""
        return dict(zip(self.names, self.values, strict=True))

    @classmethod
    def from_dict(cls, values: dict[str, Value]) -> "Point":
        """The inverse of `as_dict`."""
        return named_point(**values)

    def get(self, name: str, default: float = 0.0) -> Value:
        """A parameter that the model may lack."""
        return self[name] if name in self.names else default

    def replace(self, **values: ArrayLike) -> "Point":
        """The point with other values of some parameters."""
        return named_point(**(self.as_dict() | values))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the batch."""
        return np.broadcast_shapes(*map(np.shape, self.values))

    @property
    def size(self) -> int:
        """How many points the batch holds."""
        return math.prod(self.shape)

    def broadcast(self) -> Self:
        """The batch, with every value in NumPy and of its full shape."""
        return jax.tree.map(
            lambda value: np.broadcast_to(np.asarray(value, float), self.shape), self
        )

    def reshape(self, *shape: int) -> Self:
        """The batch in another shape, in NumPy."""
        return jax.tree.map(lambda value: value.reshape(shape), self.broadcast())

    def rows(self) -> Float[np.ndarray, "points parameters"]:
        """The batch as a table, with a column for each of `names`."""
        return np.stack(self.reshape(-1).values, axis=-1)

    @property
    def sin2_2theta_ee(self) -> Value:
        """The amplitude of electron-neutrino disappearance."""
        return amplitude_of(self.get("ue4"))

    @property
    def sin2_2theta_mumu(self) -> Value:
        """The amplitude of muon-neutrino disappearance."""
        return amplitude_of(self.get("umu4"))

    @property
    def sin2_2theta_mue(self) -> Value:
        """The amplitude of muon-to-electron appearance."""
        return 4 * self.get("ue4") ** 2 * self.get("umu4") ** 2


class Sterile(Point):
    """A point of the 3+1 model.

    Args:
        dm2: the mass splitting in eV^2, from 0 to 1000.
        ue4: |U_e4|.
        umu4: |U_mu4|. The squares of both add up to at most 1.

    Each may be an array. They broadcast against each other, to a batch of points.

    >>> round(Sterile(dm2=13.7, ue4=0.31).sin2_2theta_ee, 3)
    0.347
    """

    def __init__(self, dm2: ArrayLike, ue4: ArrayLike, umu4: ArrayLike = 0.0) -> None:
        self.names = _STERILE_NAMES
        self.values = (
            checked_value("dm2 (eV^2)", dm2, 0, MAX_DM2_EV2),
            checked_value("ue4", ue4, 0, 1),
            checked_value("umu4", umu4, 0, 1),
        )
        check_consistent(self)

    @classmethod
    def from_amplitude(
        cls, dm2: ArrayLike, sin2_2theta_ee: ArrayLike = 0.0, sin2_2theta_mumu: ArrayLike = 0.0
    ) -> Self:
        """The point with these amplitudes of disappearance, and mixings of at most 1/sqrt(2).

        Args:
            dm2: the mass splitting in eV^2.
            sin2_2theta_ee: the amplitude of electron disappearance, from 0 to 1.
            sin2_2theta_mumu: that of muon disappearance.

        >>> round(Sterile.from_amplitude(dm2=13.7, sin2_2theta_ee=1.0).ue4, 4)
        0.7071
        """
        return cls(
            dm2,
            mixing_of(checked_value("sin2_2theta_ee", sin2_2theta_ee, 0, 1)),
            mixing_of(checked_value("sin2_2theta_mumu", sin2_2theta_mumu, 0, 1)),
        )


def check_consistent(point: Point) -> None:
    """Refuse values that do not broadcast, and mixings that break unitarity."""
    shapes = [np.shape(value) for value in point.values]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        names = f"{', '.join(point.names[:-1])} and {point.names[-1]}"
        raise InputError(f"{names} have mismatched shapes {shapes}") from None
    squares = point.get("ue4") ** 2 + point.get("umu4") ** 2
    checked_value("ue4^2 + umu4^2", squares, 0, 1 + _UNITARITY_ROUNDING)


def named_point(**values: ArrayLike) -> Point:
    """A `Sterile` for the parameters of 3+1, and a `Point` for others. Nothing is checked."""
    kind = Sterile if tuple(values) == _STERILE_NAMES else Point
    point = object.__new__(kind)
    object.__setattr__(point, "names", tuple(values))
    object.__setattr__(point, "values", tuple(values.values()))
    return point


def point_from_rows(
    names: Sequence[str], rows: Float[Array | np.ndarray, "*batch parameters"]
) -> Point:
    """The inverse of `Point.rows`."""
    return named_point(**{name: rows[..., column] for column, name in enumerate(names)})


def checked_points(point: object) -> Point:
    """Refuse anything but one or more points."""
    if not isinstance(point, Point):
        raise InputError(
            f"expected a point, Sterile(dm2, ue4) or experiment.point(...), but got {point!r}"
        )
    if not point.size:
        raise InputError("expected one or more points, but the batch is empty")
    return point


NULL = Sterile(dm2=1.0, ue4=0.0)
"""No oscillation, under any model. Without mixing, the mass splitting has no effect."""
