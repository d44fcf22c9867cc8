"""Numbers that remember where they came from, so that an error can say where it is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError

MOST_BINS = 4000


@dataclass(frozen=True, eq=False)
class Values:
    """Finite numbers. `origin` names them all, and `place` the one at an index."""

    array: np.ndarray
    origin: str
    place: Callable[..., str]

    def __post_init__(self) -> None:
        self.require(np.isfinite(self.array), "must be a finite number")

    @classmethod
    def given(cls, origin: str, numbers: Any) -> Self:
        """Numbers that were typed or passed in."""
        try:
            array = np.asarray(numbers, float)
        except (TypeError, ValueError):
            raise InputError(f"{origin} must be numbers") from None
        return cls(array, origin, lambda *at: origin + (str(list(at)) if array.ndim else ""))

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
            return Values(np.full(bins, self.array), self.origin, lambda _: self.place())
        if self.array.shape != (bins,):
            shape = " x ".join(map(str, self.array.shape))
            self.refuse(f"has {shape} values, but there are {bins} bins")
        return self

    def times(self, factor: ArrayLike) -> "Values":
        """In another unit."""
        return Values(self.array * np.asarray(factor), self.origin, self.place)

    def part(self, start: int, stop: int) -> "Values":
        """A run of them."""
        return Values(self.array[start:stop], self.origin, lambda i: self.place(start + i))


def check_bin_count(count: int, origin: str) -> None:
    """Refuse too many bins, before any work on them."""
    if not 1 <= count <= MOST_BINS:
        raise InputError(f"{origin} gives {count:,} bins, but there may be 1 to {MOST_BINS:,}")
