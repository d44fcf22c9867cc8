"""The points that a pool tests: where they lie on a scan, and what was measured there."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsterile.frequentist.pooling.histograms import Histograms
from jaxsterile.frequentist.pooling.spacing import Places

SCOUT = 0.0
"""The level of a node that is on no contour. Such nodes show where the contours are."""

Choice = Bool[np.ndarray, " nodes"] | Int[np.ndarray, " chosen"]


class Sites(NamedTuple):
    """Points to be tested."""

    places: Places
    rows: Float[np.ndarray, "nodes parameters"]
    level: Float[np.ndarray, " nodes"]
    """That of the contour on which each was put, or `SCOUT`."""

    def only(self, chosen: Choice) -> Self:
        """Some of them."""
        return jax.tree.map(lambda values: values[chosen], self)

    def at_most(self, count: int) -> Self:
        """So many, evenly spread among them."""
        total = len(self.level)
        return self.only(np.linspace(0, total - 1, min(count, total)).astype(int))

    def joined(self, *others: Self) -> Self:
        """These, and then others."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), self, *others)


class Nodes(NamedTuple):
    """Tested points."""

    sites: Sites
    is_plain: Bool[np.ndarray, " nodes"]
    histograms: Histograms

    @classmethod
    def of_plain(cls, sites: Sites, delta_chi2: Iterable[Float[np.ndarray, "some trials"]]) -> Self:
        """From trials that were thrown at the points themselves, some points at a time."""
        parts = map(Histograms.of_plain, delta_chi2)
        histograms = jax.tree.map(lambda *each: np.concatenate(each), *parts)
        return cls(sites, np.ones(len(sites.level), bool), histograms)

    def only(self, chosen: Choice) -> Self:
        """Some of them."""
        return jax.tree.map(lambda values: values[chosen], self)

    def joined(self, others: Self) -> Self:
        """These, and then others."""
        return jax.tree.map(lambda *both: np.concatenate(both), self, others)
