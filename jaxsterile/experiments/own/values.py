"""Numbers that remember where they came from, so that an error can say where it is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn, Self

import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.runs.checks import own_array

MOST_BINS = 4000


@dataclass(frozen=True, eq=False)
class Values:
    """Finite numbers. `origin` names them all, and `place` the one at an index."""

    array: np.ndarray
    origin: str
    place: Callable[..., str]
    may_be_infinite: bool = False
    """True for edges, since an overflow bin has no end."""

    def __post_init__(self) -> None:
        is_open_end = np.isposinf(self.array) & self.may_be_infinite
        self.require(np.isfinite(self.array) | is_open_end, "must be a finite number")

    @classmethod
    def given(cls, origin: str, numbers: object, *, may_be_infinite: bool = False) -> Self:
        """A copy of numbers that were typed or passed in."""
        array = own_array(origin, numbers)

        def place(*at: int) -> str:
            return origin + (str(list(at)) if array.ndim else "")

        return cls(array, origin, place, may_be_infinite)

    def require(self, holds: ArrayLike, rule: str) -> Self:
        """Refuse the first number that breaks a rule."""
        if not np.all(holds):
            at = tuple(np.argwhere(~np.broadcast_to(holds, self.array.shape))[0].tolist())
            raise InputError(f"{self.place(*at)} {rule}, but is {self.array[at]:g}")
        return self

    def refuse(self, reason: str) -> NoReturn:
        """Refuse them all."""
        raise InputError(f"{self.origin} {reason}")

    def for_bins(self, bins: int) -> "Values":
        """One for each bin. A single number serves them all."""
        if self.array.ndim == 0:
            return replace(self, array=np.full(bins, self.array), place=lambda _: self.place())
        if self.array.shape != (bins,):
            shape = " x ".join(map(str, self.array.shape))
            self.refuse(f"has {shape} values, but there are {bins} bins")
        return self

    def times(self, factor: ArrayLike) -> "Values":
        """In another unit."""
        return replace(self, array=self.array * np.asarray(factor))

    def part(self, start: int, stop: int) -> "Values":
        """A run of them."""
        return replace(self, array=self.array[start:stop], place=lambda i: self.place(start + i))


def check_bin_count(count: int, origin: str) -> None:
    """Refuse too many bins, before any work on them."""
    if not 1 <= count <= MOST_BINS:
        raise InputError(f"{origin} gives {count:,} bins, but there may be 1 to {MOST_BINS:,}")
