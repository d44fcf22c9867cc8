"""The distribution of delta chi2 at some tested points, as sums of the trials' weights."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.frequentist.significance import is_sound_mean_weight

BINS = 1024
_ROOT_STEP = 0.01  # Bins are even in the root of delta chi2. The last holds all beyond 104.

PerPoint = Float[np.ndarray, " points"]


def bin_of(delta_chi2: Float[Array | np.ndarray, "..."]) -> Int[Array | np.ndarray, "..."]:
    """The bin that holds each value."""
    return (delta_chi2.clip(min=0) ** 0.5 / _ROOT_STEP).clip(max=BINS - 1).astype(np.int32)


class Quantiles(NamedTuple):
    """The critical values of one level."""

    critical: PerPoint
    error: PerPoint
    """Its Monte Carlo error."""
    worth: PerPoint
    """How many plain trials would measure it as precisely."""


class Histograms(NamedTuple):
    """Sums over the trials, of the weights and of their squares. Plain trials weigh 1."""

    beyond: Float[np.ndarray, "points bins+1 2"]
    """Over those from each bin upwards."""
    totals: Float[np.ndarray, "points 2"]
    """Over all of them, where `beyond` may be estimated from a sample."""
    trials: PerPoint

    @classmethod
    def of(
        cls,
        sums: Float[np.ndarray, "points bins 2"],
        totals: Float[np.ndarray, "points 2"],
        trials: int,
    ) -> Self:
        """From the sums within each bin."""
        beyond = np.zeros((len(sums), BINS + 1, 2))
        np.cumsum(sums[:, ::-1], axis=1, dtype=float, out=beyond[:, -2::-1])
        return cls(beyond, totals.astype(float), np.full(len(sums), float(trials)))

    @classmethod
    def of_plain(cls, delta_chi2: Float[np.ndarray, "points trials"]) -> Self:
        """Those of trials that were thrown at the points themselves."""
        points, trials = delta_chi2.shape
        cells = bin_of(np.nan_to_num(delta_chi2)) + BINS * np.arange(points)[:, None]
        counts = np.bincount(cells.ravel(), minlength=points * BINS).reshape(points, BINS, 1)
        return cls.of(counts.repeat(2, axis=-1), np.full((points, 2), trials), trials)

    def plus(self, more_trials: Self, at: Bool[np.ndarray, " points"]) -> Self:
        """With further trials at some of the points."""
        total = jax.tree.map(np.copy, self)
        for sums, more in zip(total, more_trials, strict=True):
            sums[at] += more
        return total

    @property
    def mean_weight(self) -> PerPoint:
        """It is 1 if the trials follow the likelihood that weighs them, and reach the point."""
        return self.totals[:, 0] / self.trials

    @property
    def has_sound_weights(self) -> Bool[np.ndarray, " points"]:
        """Whether the mean weight is 1 within its error."""
        variance = (self.totals[:, 1] / self.trials - self.mean_weight**2).clip(min=0)
        return is_sound_mean_weight(self.mean_weight, np.sqrt(variance / self.trials))

    def share_from(self, first_bin: Int[np.ndarray, " points"]) -> tuple[PerPoint, PerPoint]:
        """The probability from a bin upwards, and its error."""
        share, square = (self.beyond[np.arange(len(first_bin)), first_bin].T) / self.trials
        return share, np.sqrt((square - share**2).clip(min=0) / self.trials)

    def quantiles(self, level: float, is_discrete: bool) -> Quantiles:
        """The critical values. Counts can tie, so for them each is the upper end of its bin."""
        tail = np.full(len(self.trials), 1 - level)
        root, square = self._crossing(tail)
        variance = (square - tail**2).clip(min=1e-300) / self.trials
        is_measured = (square > tail**2) & (root < BINS - 1)
        worth = np.where(is_measured, level * tail / variance, 0)
        error = np.minimum(np.sqrt(variance), 0.9 * tail)
        high, low = (self._crossing(tail + sign * error)[0] for sign in (-1, 1))
        critical = (_ROOT_STEP * (np.ceil(root) if is_discrete else root)) ** 2
        return Quantiles(critical, _ROOT_STEP**2 * (high**2 - low**2) / 2, worth)

    def _crossing(self, tail: PerPoint) -> tuple[PerPoint, PerPoint]:
        """Where, in bins, that probability is left, and the mean squared weight beyond there."""
        points, wanted = np.arange(len(tail)), tail * self.trials
        last = np.zeros(len(tail), int)
        for step in BINS >> np.arange(1, BINS.bit_length()):
            last += step * (self.beyond[points, last + step, 0] >= wanted)
        here, after = self.beyond[points, last], self.beyond[points, last + 1]
        share = ((here[:, 0] - wanted) / (here[:, 0] - after[:, 0]).clip(min=1e-300)).clip(0, 1)
        return last + share, (here[:, 1] + share * (after[:, 1] - here[:, 1])) / self.trials
