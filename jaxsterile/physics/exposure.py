"""Where and at which energies the events of each bin happen.

Baselines and energies are kept apart, since a model may depend on more than their ratio.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Float

from jaxsterile.physics.histograms import LogHistogram

Share = Callable[[Float[np.ndarray, "*energies"]], Float[np.ndarray, "*energies"]]
"""A factor on each event's weight, given its energy in MeV."""

Steps = TypeVar("Steps", np.ndarray, Array)

SLICE_STEP = 0.15
"""In ln E. It serves the package's own models."""


class Reach(NamedTuple):
    """The lowest and the highest values at which there are events."""

    energy_mev: tuple[float, float]
    l_over_e: tuple[float, float]
    """In m/MeV."""


class Exposure(ABC):
    """The weights of some bins over L and E."""

    @abstractmethod
    def l_over_e(self, share: Share = np.ones_like) -> LogHistogram:
        """The distribution of L/E in m/MeV, with a row for each bin."""

    @property
    @abstractmethod
    def energy_range_mev(self) -> tuple[float, float]:
        """The lowest and the highest true energy."""

    @property
    def is_simulated(self) -> bool:
        """Whether it holds single events of a simulation, and so has their statistical noise."""
        return False

    @cached_property
    def reach(self) -> Reach:
        """Where a model must be sound to serve it."""
        low_mev, high_mev = map(float, self.energy_range_mev)
        ratios = self.l_over_e().centres.tolist()
        return Reach((low_mev, high_mev), (ratios[0], ratios[-1]))

    @cached_property
    def digest(self) -> str:
        """A hash of each bin's L/E and of the energies at each, rounded so that machines agree."""
        l_over_e = self.l_over_e()
        digest = hashlib.sha256(repr((l_over_e.first_cell, l_over_e.weights.shape)).encode())
        for each in (l_over_e, self.l_over_e(np.log)):
            below = np.cumsum(each.weights, axis=1) / l_over_e.totals[:, None]
            digest.update(np.rint(below * 2**20).astype("<i8").tobytes())
        return digest.hexdigest()

    def slice_energies_mev(self, step: float = SLICE_STEP) -> Float[np.ndarray, " slices"]:
        """Those of `slices`."""
        return np.exp(self._nodes(step))

    def slices(self, step: float = SLICE_STEP) -> list[tuple[float, LogHistogram]]:
        """Energies in MeV, `step` apart in ln E, each with its share of `l_over_e`.

        Summing over them interpolates any smooth function of ln E by cubics.
        """
        nodes = self._nodes(step)
        return [(float(np.exp(node)), self.l_over_e(_CubicShare(node, step))) for node in nodes]

    def _nodes(self, step: float) -> Float[np.ndarray, " slices"]:
        first, last = np.floor(np.log(self.energy_range_mev) / step).astype(int)
        return np.arange(first - 1, last + 3) * step


@dataclass(frozen=True)
class Independent(Exposure):
    """Baselines in metres that do not depend on the energies in MeV. Rows broadcast."""

    baselines: LogHistogram
    energies: LogHistogram

    def l_over_e(self, share: Share = np.ones_like) -> LogHistogram:
        weights = self.energies.weights * share(self.energies.centres)
        return self.baselines.over(LogHistogram(self.energies.first_cell, weights))

    @property
    def energy_range_mev(self) -> tuple[float, float]:
        return self.energies.centres[0], self.energies.centres[-1]


@dataclass(frozen=True)
class Events(Exposure):
    """The weighted events of one bin. The three arrays broadcast."""

    baseline_m: Float[np.ndarray, "..."]
    energy_mev: Float[np.ndarray, "..."]
    weights: Float[np.ndarray, "..."]

    def l_over_e(self, share: Share = np.ones_like) -> LogHistogram:
        weights = self.weights * share(self.energy_mev)
        return LogHistogram.from_samples(self.baseline_m / self.energy_mev, weights)

    @property
    def energy_range_mev(self) -> tuple[float, float]:
        return self.energy_mev.min(), self.energy_mev.max()


class SimulatedEvents(Events):
    """Events that were drawn at random, and are no nodes of an integral."""

    @property
    def is_simulated(self) -> bool:
        return True


@dataclass(frozen=True)
class Stacked(Exposure):
    """The rows of several exposures in order, or the combinations of them that `matrix` makes."""

    parts: Sequence[Exposure]
    matrix: Float[np.ndarray, "bins rows"] | None = None

    def l_over_e(self, share: Share = np.ones_like) -> LogHistogram:
        rows = LogHistogram.stack([part.l_over_e(share) for part in self.parts])
        return rows if self.matrix is None else rows.mix(self.matrix)

    @property
    def energy_range_mev(self) -> tuple[float, float]:
        lows, highs = zip(*(part.energy_range_mev for part in self.parts), strict=True)
        return min(lows), max(highs)

    @property
    def is_simulated(self) -> bool:
        return any(part.is_simulated for part in self.parts)


@dataclass(frozen=True)
class AtOneBaseline(Exposure):
    """A release that gives L/E itself. The energies follow from the nominal baseline."""

    ratios: LogHistogram
    baseline_m: float

    def l_over_e(self, share: Share = np.ones_like) -> LogHistogram:
        weights = self.ratios.weights * share(self.baseline_m / self.ratios.centres)
        return LogHistogram(self.ratios.first_cell, weights)

    @property
    def energy_range_mev(self) -> tuple[float, float]:
        return self.baseline_m / self.ratios.centres[-1], self.baseline_m / self.ratios.centres[0]


@dataclass(frozen=True)
class _CubicShare:
    """The weight of one node in Lagrange interpolation through the four nearest."""

    log_energy: float
    step: float

    def __call__(
        self, energy_mev: Float[np.ndarray, "*energies"]
    ) -> Float[np.ndarray, "*energies"]:
        return cubic_share(abs(np.log(energy_mev) - self.log_energy) / self.step)


def cubic_share(steps: Steps) -> Steps:
    """The weight of a node that is so many steps away."""
    where = steps.__array_namespace__().where
    inner = (steps + 1) * (steps - 1) * (steps - 2) / 2
    outer = -(steps - 1) * (steps - 2) * (steps - 3) / 6
    return where(steps < 1, inner, where(steps < 2, outer, 0.0))
