"""Where and at which energies the events of each bin happen.

Baselines and energies are kept apart, since a model may depend on more than their ratio.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxsterile.physics.histograms import LogHistogram

Share = Callable[[Float[np.ndarray, "*energies"]], Float[np.ndarray, "*energies"]]
"""A factor on each event's weight, given its energy in MeV."""

_SLICE_STEP = 0.15  # In ln E.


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

    def slices(self) -> list[tuple[float, LogHistogram]]:
        """Energies in MeV, each with its share of `l_over_e`.

        Summing over them interpolates any smooth function of ln E by cubics.
        """
        first, last = np.floor(np.log(self.energy_range_mev) / _SLICE_STEP).astype(int)
        nodes = np.arange(first - 1, last + 3) * _SLICE_STEP
        return [(float(np.exp(node)), self.l_over_e(_CubicShare(node))) for node in nodes]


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

    def __call__(
        self, energy_mev: Float[np.ndarray, "*energies"]
    ) -> Float[np.ndarray, "*energies"]:
        steps = abs(np.log(energy_mev) - self.log_energy) / _SLICE_STEP
        inner = (steps + 1) * (steps - 1) * (steps - 2) / 2
        outer = -(steps - 1) * (steps - 2) * (steps - 3) / 6
        return np.select([steps < 1, steps < 2], [inner, outer])
