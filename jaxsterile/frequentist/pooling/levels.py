"""Which pool serves a confidence level, and how precisely it must."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.frequentist.significance import trials_needed, two_sided_sigma
from jaxsterile.runs.checks import checked_levels, level_of_sigmas

USUAL_LEVELS = (0.9, 0.95, 0.99)
MOST_SIGMAS = 5

_FIRST_POOL_SIGMAS = 3
_OTHER_LEVELS = (0.5, 0.68, 0.8, 0.999)
_MOST_TRIALS_ON_THE_GRID = 512  # They are just enough for 99%.


class Precision(NamedTuple):
    """What is asked of the contours of one plane."""

    levels: Sequence[float]
    """Rising."""
    trials: int
    """How many plain trials each critical value is to be worth."""
    grid: int
    """The steps each way of the grid of plain trials that checks the pool."""

    @property
    def trials_on_the_grid(self) -> int:
        """At each of its points."""
        return min(self.trials, _MOST_TRIALS_ON_THE_GRID)


def sigmas_of(level: float) -> float:
    """A level in standard deviations, two-sided."""
    return two_sided_sigma(math.log1p(-level))


def pool_sigmas(level: float) -> int:
    """The highest level of the pool that serves this one. Far tails need wider mixtures."""
    return max(math.ceil(sigmas_of(level) - 0.01), _FIRST_POOL_SIGMAS)


def checked_pooled_levels(levels: Iterable[float | str] | float | str) -> list[float]:
    """Levels that a pool can serve, each once and rising."""
    chosen = checked_levels(levels)
    if pool_sigmas(chosen[-1]) > MOST_SIGMAS:
        raise InputError(f"a level can be {MOST_SIGMAS}sigma at most, not {chosen[-1]}")
    return chosen


def worth_needed(trials: int, level: float) -> int:
    """A level beyond 99% needs as many trials in its tail as that one has."""
    return max(round(trials * max(1, 0.01 / (1 - level))), trials_needed(level))


def ladder(levels: Iterable[float], sigmas: int) -> list[float]:
    """The levels at which a result keeps critical values. Others are interpolated."""
    even = map(level_of_sigmas, np.arange(1, 10 * (sigmas + 1) + 1) / 10)
    return sorted({*levels, *even, *USUAL_LEVELS, *_OTHER_LEVELS})
