"""How well one posterior does on test simulations, and how near it is to a reference."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import spatial, stats

from jaxsterile.bayesian.coordinates import coordinates_of, point_at
from jaxsterile.bayesian.priors import Prior
from jaxsterile.neural.simulations import Batch
from jaxsterile.physics import Point, Space
from jaxsterile.physics.points import MIXINGS
from jaxsterile.runs.checks import checked_level

FOLDS = 5
SIGNAL_LOG10_UE4 = -0.7
"""With a mixing above it a signal should be found, and the MAP's error is measured."""

_RANK_DRAWS = 63  # With the truth, a power of two.
_CELLS = 2500

PerTest = Float[np.ndarray, " tests"]


class Posteriors(Protocol):
    """What can be scored: an `Estimator`, an `ExactPosterior`, or a `PriorAlone`."""

    def log_prob(self, point: Point, data: ArrayLike | None = None) -> np.ndarray: ...
    def sample(self, key: PRNGKeyArray, count: int, data: ArrayLike | None = None) -> Point: ...
    def map(self, data: ArrayLike | None = None) -> Point: ...


@dataclass(frozen=True)
class PriorAlone:
    """The estimator that ignores the data. Its ranks are perfect, so other scores must fail it."""

    prior: Prior

    def log_prob(self, point: Point, data: ArrayLike | None = None) -> np.ndarray:
        """The prior's log-density."""
        return np.asarray(self.prior.log_prob(point), float)

    def sample(self, key: PRNGKeyArray, count: int, data: ArrayLike | None = None) -> Point:
        """Draws from the prior."""
        shape = (*np.shape(0 if data is None else data)[:-1], count)
        drawn = coordinates_of(self.prior.sample(key, int(np.prod(shape))), self.prior.chart)
        return point_at(drawn.reshape(*shape, -1), self.prior.chart)

    def map(self, data: ArrayLike | None = None) -> Point:
        """The densest of some draws, since a flat prior has no peak."""
        drawn = self.sample(jax.random.key(0), _RANK_DRAWS, data)
        best = self.log_prob(drawn).argmax(axis=-1)[..., None, None]
        coordinates = np.take_along_axis(coordinates_of(drawn, self.prior.chart), best, axis=-2)
        return point_at(coordinates[..., 0, :], self.prior.chart)


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of each test simulation, in the prior's coordinates."""

    log_scores: PerTest
    ranks: PerTest
    """The share of draws that are denser than the truth, with ties broken at random."""
    map_errors: PerTest
    """Squared. It is NaN where the true signal is weak."""

    @classmethod
    def of(cls, posteriors: Posteriors, key: PRNGKeyArray, tests: Batch, space: Space) -> Self:
        """Score a posterior."""
        drawn = coordinates_of(posteriors.sample(key, _RANK_DRAWS, tests.data), space)
        points = point_at(np.concatenate([tests.coordinates[:, None], drawn], axis=1), space)
        truth, others = np.split(posteriors.log_prob(points, tests.data[:, None]), [1], axis=1)
        within = np.random.default_rng(np.asarray(jax.random.key_data(key))).uniform(
            size=len(truth)
        )
        ranks = (others > truth).sum(axis=1) + within * (1 + (others == truth).sum(axis=1))

        map_errors = np.full(len(truth), np.nan)
        mixings = tests.coordinates[:, np.isin(space.free_names, MIXINGS)]
        is_signal = np.full(len(truth), True)
        if mixings.size:
            is_signal = mixings.max(axis=1) > SIGNAL_LOG10_UE4
        if is_signal.any():
            peaks = coordinates_of(posteriors.map(tests.data[is_signal]), space)
            map_errors[is_signal] = np.sum((peaks - tests.coordinates[is_signal]) ** 2, axis=1)
        return cls(truth[:, 0], ranks / (_RANK_DRAWS + 1), map_errors)

    def coverage(self, level: float) -> float:
        """How often the highest-density region of this level holds the truth.

        Args:
            level: the region's probability, such as 0.9.

        >>> Scores(np.zeros(2), np.array([0.2, 0.95]), np.zeros(2)).coverage(0.9)
        0.5
        """
        return float(np.mean(self.ranks <= checked_level(level)))

    def summary(self) -> dict[str, Any]:
        """The means, and the Kolmogorov-Smirnov test of uniform ranks."""
        errors = self.map_errors[~np.isnan(self.map_errors)]
        test = stats.kstest(self.ranks, "uniform")
        return {
            "log_score": float(self.log_scores.mean()),
            "map_error": float(errors.mean()) if errors.size else None,
            "rank_ks": float(test.statistic),
            "rank_p": float(test.pvalue),
        }

    def folds(self) -> list["Scores"]:
        """The tests in five parts."""
        fields = self.log_scores, self.ranks, self.map_errors
        return list(map(Scores, *(np.array_split(field, FOLDS) for field in fields)))


def mean_and_spread(folds: list[Scores]) -> dict[str, dict[str, float]]:
    """The mean of each score over folds, and its standard deviation."""
    summaries = [fold.summary() for fold in folds]
    columns = {name: [each[name] for each in summaries] for name in summaries[0]}
    return {
        name: {"mean": float(np.mean(values)), "std": float(np.std(values, ddof=1))}
        for name, values in columns.items()
        if None not in values
    }


def total_variation(prior: Prior, first: Point, second: Point) -> float:
    """Half the summed difference of two sets of draws, over about 2,500 even cells of the prior."""
    low, high = prior.bounds
    edges = list(np.linspace(low - 1e-6, high + 1e-6, round(_CELLS ** (1 / len(low))) + 1).T)
    counts = [
        np.histogramdd(coordinates_of(each, prior.chart).reshape(-1, len(low)), edges)[0]
        for each in (first, second)
    ]
    return float(abs(counts[0] / counts[0].sum() - counts[1] / counts[1].sum()).sum() / 2)


def two_sample_accuracy(first: Point, second: Point, space: Space) -> float:
    """How often a nearest-neighbour classifier tells two equally large sets of draws apart.

    0.5 means that it cannot. Each half is tested on the other, so a chain's repeats cannot help it.
    """
    flat = -1, len(space.free)
    sets = np.stack([coordinates_of(each, space).reshape(flat) for each in (first, second)], axis=1)
    ranked = stats.rankdata(sets.reshape(flat), axis=0).reshape(sets.shape)
    halves = [half.reshape(flat) for half in np.array_split(ranked, 2)]
    right = []
    for known, unknown in (halves, halves[::-1]):
        _, nearest = spatial.KDTree(known).query(unknown, k=int(np.sqrt(len(known))) | 1)
        right.append(((nearest % 2).mean(axis=1) > 0.5) == np.arange(len(unknown)) % 2)
    return float(np.concatenate(right).mean())
