"""A user's systematic errors as pulls."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.experiments.measurement import Pull
from jaxsterile.experiments.own.covariance import (
    PerBin,
    check_not_counted_twice,
    check_semi_definite,
    checked_covariance,
    modes_of,
)
from jaxsterile.experiments.own.values import Values

Target = Literal["total", "signal", "background", "absolute"]
TARGETS = ("total", "signal", "background", "absolute")

MOST_PULLS = 200
_LARGEST_POISSON_PULL = 0.5


class Shift(NamedTuple):
    """One sigma of a pull: a fraction of its target, or else `absolute`, in the data's units."""

    name: str
    size: Values
    target: Target

    def pull(self, background: PerBin, unit: float) -> Pull:
        """The pull on data that are kept in `unit`, as `background` is."""
        size = self.size.for_bins(len(background))
        if self.target == "absolute":
            return Pull(self.name, size.array / unit)
        size.require(abs(size.array) < 1, "is a fraction such as 0.05 or '5%', and must be below 1")
        if self.target == "background":
            return Pull(self.name, size.array * background)
        spared = background if self.target == "signal" and background.any() else None
        return Pull(self.name, size.array, True, offset=spared)


def pulls_of_covariance(name: str, matrix: Values, null: PerBin, observed: PerBin) -> list[Pull]:
    """The systematic covariance of counts, as a relative pull for each of its modes."""
    covariance = checked_covariance(matrix, len(null))
    has_events = np.outer(null > 0, null > 0)
    matrix.require(has_events | (covariance == 0), "is of a bin without events, so it must be 0")
    counted = [("the variances of the counts", each) for each in (null, observed)]
    check_not_counted_twice(matrix, covariance, counted)
    check_semi_definite(matrix, covariance, np.diag(covariance))
    fractional = covariance / np.where(has_events, np.outer(null, null), 1)
    return [Pull(f"{name}_mode{k}", mode, True) for k, mode in enumerate(modes_of(fractional), 1)]


def check_poisson_pulls(where: str, pulls: Sequence[Pull], null: PerBin) -> None:
    """Refuse more or larger pulls than counts can take."""
    if len(pulls) > MOST_PULLS:
        raise InputError(
            f"{where}: Poisson data may have {MOST_PULLS} pulls and modes of a "
            f"covariance, not {len(pulls)}: use Gaussian statistics"
        )
    variance = np.zeros_like(null)
    for pull in pulls:
        if not pull.relative and (moved := (null == 0) & (pull.shift != 0)).any():
            raise InputError(
                f"{where}: the pull {pull.name!r} moves bin {moved.argmax() + 1}, which has no "
                "events without oscillation"
            )
        variance += (pull.shift if pull.relative else pull.shift / np.where(null, null, 1)) ** 2
    if (spread := np.sqrt(variance)).max() > _LARGEST_POISSON_PULL:
        raise InputError(
            f"{where}: the systematic error of bin {spread.argmax() + 1} is {spread.max():.0%}, "
            f"and for Poisson data may be {_LARGEST_POISSON_PULL:.0%}: use Gaussian statistics"
        )
