"""A pool against plain trials at the same points."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxsterile.frequentist.pooling.histograms import Histograms, bin_of
from jaxsterile.frequentist.significance import trials_needed

_LEVEL = 0.9
_SIGMAS, _ROUNDING = 5.0, 0.005


@dataclass(frozen=True)
class CrossCheck:
    """The share of plain trials beyond the pool's 90% values, and what the pool expects there."""

    points: int
    share: float
    expected: float
    error: float
    """That of their difference."""

    @classmethod
    def of(cls, plain: Histograms, pooled: Histograms, tie_chi2: float) -> Self | None:
        """It is None if the pool reaches none of the points."""
        found = pooled.quantiles(_LEVEL, is_discrete=False)
        if not (is_used := found.worth >= trials_needed(_LEVEL)).any():
            return None
        first_bin = np.asarray(bin_of(found.critical + tie_chi2))
        first_bin += tie_chi2 > 0
        expected, errors = (each[is_used].mean() for each in pooled.share_from(first_bin))
        counted, _ = plain.share_from(first_bin)
        # The points share the pool's trials, so its errors do not average out.
        error = np.hypot(np.sqrt(expected / plain.trials[is_used].sum()), errors)
        share = counted[is_used].mean()
        return cls(int(is_used.sum()), float(share), float(expected), float(error))

    @property
    def has_passed(self) -> bool:
        """Whether the two agree."""
        return abs(self.share - self.expected) < _SIGMAS * self.error + _ROUNDING

    def __str__(self) -> str:
        return (
            f"{self.share:.1%} of plain trials are in a tail where the pool expects "
            f"{self.expected:.1%} +- {self.error:.1%}"
        )
