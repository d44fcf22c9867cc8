"""p-values and critical values, by Wilks' theorem and by counting trials."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from scipy import special, stats

from jaxsterile.errors import InputError
from jaxsterile.runs.checks import checked_level, level_in_words

_FEWEST_TRIALS_IN_TAIL = 5
_INTERVAL = 0.95
_SMALLEST_P = 1e-300
_MEAN_WEIGHT_SIGMAS, _MEAN_WEIGHT_ROUNDING = 5.0, 1e-3


def two_sided_sigma(log_p: float) -> float:
    """The deviation that a normal variable exceeds, either way, with probability exp(log_p).

    >>> round(two_sided_sigma(math.log(0.0027)), 2)
    3.0
    """
    return abs(float(special.ndtri_exp(log_p - math.log(2))))


def wilks_critical_value(level: float | str, degrees_of_freedom: int = 2) -> float:
    """The quantile of the chi2 distribution.

    >>> round(wilks_critical_value(0.95), 2)
    5.99
    """
    return float(stats.chi2.ppf(checked_level(level), degrees_of_freedom))


def trials_needed(level: float) -> int:
    """The fewest trials that support a confidence level: five must lie on each side of it."""
    level = checked_level(level)
    return math.ceil(_FEWEST_TRIALS_IN_TAIL / min(level, 1 - level) - 1e-6)


def check_supported(level: float, trials: int) -> None:
    """Refuse a confidence level that so few trials cannot measure."""
    if trials < (needed := trials_needed(level)):
        raise InputError(
            f"a confidence level of {level_in_words(level)} needs at least {needed:,} trials a "
            f"point, but there are {trials:,}"
        )


def is_sound_mean_weight(mean: ArrayLike, error: ArrayLike) -> Bool[np.ndarray, "..."]:
    """Whether the mean weight of some trials is 1 within its error, as it must be."""
    allowed = _MEAN_WEIGHT_SIGMAS * np.asarray(error) + _MEAN_WEIGHT_ROUNDING
    return abs(np.asarray(mean) - 1) < allowed


def critical_value(
    delta_chi2: Float[np.ndarray, "*points trials"], level: float
) -> Float[np.ndarray, "*points"]:
    """The lowest of the values that a fresh trial stays within with probability `level` or more."""
    trials = delta_chi2.shape[-1]
    check_supported(level := checked_level(level), trials)
    rank = math.ceil(level * (trials + 1) - 1e-6) - 1
    return np.partition(delta_chi2, rank)[..., rank].astype(float)


@dataclass(frozen=True)
class WilksPValue:
    """What delta chi2 would mean if it followed the chi2 distribution."""

    p: float
    sigma: float
    """Two-sided. It stays finite where `p` underflows."""

    @classmethod
    def of(cls, delta_chi2: float, degrees_of_freedom: int = 2) -> Self:
        """The p-value of a delta chi2."""
        half, order = delta_chi2 / 2, degrees_of_freedom / 2
        if (p := float(special.gammaincc(order, max(half, 0)))) > _SMALLEST_P:
            return cls(p, two_sided_sigma(math.log(p)))
        return cls(p, two_sided_sigma((order - 1) * math.log(half) - half - math.lgamma(order)))

    def __str__(self) -> str:
        return f"p = {self.p:.2g}, {self.sigma:.2f} sigma (two-sided)"


@dataclass(frozen=True)
class TrialsPValue:
    """`k` of `n` trials reached the observed delta chi2."""

    k: int
    n: int
    p: float
    """(k + 1) / (n + 1), which counts the data as a trial. For k = 0, the upper limit.
    For weighted trials, the mean weight of those that reached the data."""
    p_low: float
    p_high: float
    """The 95% Clopper-Pearson interval, one-sided for k = 0; for weighted trials, a normal one."""
    sigma: float
    """Two-sided."""
    is_bound: bool
    """No trial reached the data, so `p` is an upper and `sigma` a lower limit."""
    method: str = "plain"
    """Or `importance sampling`."""

    @classmethod
    def from_weights(cls, k: int, n: int, log_p: float, relative_error: float) -> Self:
        """The p-value of weighted trials. `sigma` stays right where `p` would underflow."""
        p, width = max(math.exp(log_p), _SMALLEST_P), stats.norm.isf((1 - _INTERVAL) / 2)
        low, high = (min(p * math.exp(sign * width * relative_error), 1.0) for sign in (-1, 1))
        return cls(k, n, p, low, high, two_sided_sigma(log_p), False, "importance sampling")

    @classmethod
    def from_counts(cls, k: int, n: int) -> Self:
        """The p-value of `k` trials out of `n`."""
        test = stats.binomtest(k, n, alternative="two-sided" if k else "less")
        low, high = map(float, test.proportion_ci(_INTERVAL))
        p = (k + 1) / (n + 1) if k else high
        return cls(k, n, p, low, high, two_sided_sigma(math.log(p)), is_bound=k == 0)

    def __str__(self) -> str:
        counts = f"{self.k:,} of {self.n:,} {'weighted ' * (self.method != 'plain')}trials"
        if self.is_bound:
            return f"p < {self.p:.2g}, over {self.sigma:.2f} sigma (two-sided); {counts}, 95% limit"
        return (
            f"p = {self.p:.2g}, {self.sigma:.2f} sigma (two-sided); "
            f"{counts}, 95% interval {self.p_low:.3g} to {self.p_high:.3g}"
        )
