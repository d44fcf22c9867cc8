"""Where on a scan a pool's members and its tested points go."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.spatial import KDTree

from jaxsterile.frequentist.neyman import FeldmanCousins
from jaxsterile.frequentist.planes import Axes
from jaxsterile.frequentist.pooling.nodes import SCOUT, Nodes, Sites
from jaxsterile.frequentist.pooling.spacing import (
    Places,
    Signals,
    candidates_of,
    edge_of,
    nodes_along,
    spread_about,
)
from jaxsterile.frequentist.significance import wilks_critical_value
from jaxsterile.kernel import Kernel
from jaxsterile.kernel.search.sampler import Sampler
from jaxsterile.physics import Plane, Point
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.checks import level_of_sigmas

_LOOK_ELSEWHERE_CHI2 = 3.0
_MOST_GRID_STEPS = 32
_FAR_CHI2 = 1e30
_CANDIDATES_IN_CORES, _SCOUTED_IN_CORES = 6.0, 1.5  # As factors in delta chi2.


class Sizes(NamedTuple):
    """How finely a scan is covered."""

    most_members: int
    node_sigmas: float
    """How far, in signal, a point of a contour may be from its node."""
    node_shares: tuple[float, float]
    """The same, as shares of the scan's rows and of its columns."""
    most_plain_nodes: int


_QUICK = Sizes(1024, 0.4, (1 / 80, 1 / 25), 256)
_SLOW = Sizes(256, 0.7, (1 / 30, 1 / 12), 64)


class Surface(NamedTuple):
    """The delta chi2 of one or more data sets over a scan."""

    plane: Plane
    axes: Axes
    points: Point
    delta_chi2: Float[np.ndarray, "curves dm2 mixing"]


@dataclass(frozen=True)
class Siting:
    """For a pool that serves levels up to `sigmas`."""

    kernel: Kernel
    surface: Surface
    sigmas: int

    @property
    def sizes(self) -> Sizes:
        """Those that suit the speed of the fits."""
        return _QUICK if self.kernel.is_quick_plane else _SLOW

    @property
    def scan_shape(self) -> list[int]:
        """Its rows and its columns."""
        return list(self.surface.delta_chi2.shape[1:])

    @cached_property
    def sampler(self) -> Sampler:
        """It gives the signals of points."""
        return Sampler(self.kernel.terms, self.kernel.chart.space, self.kernel.is_general)

    def points(self, rows: Float[np.ndarray, "points parameters"]) -> Point:
        """The points of some sites."""
        return point_from_rows(self.surface.points.names, rows)

    def at(self, places: Int[np.ndarray, "points 2"], level: float = SCOUT) -> Sites:
        """Some of the scan's own points."""
        values = [np.asarray(each)[*places.T] for each in self.surface.points.broadcast().values]
        return Sites(places.astype(float), np.column_stack(values), np.full(len(places), level))

    def nodes_of(self, grid: FeldmanCousins) -> Nodes:
        """The points of a grid of plain trials, or some of them if it is fine."""
        some = slice(None, None, -(-max(grid.trials.point.shape) // _MOST_GRID_STEPS))
        steps = [
            np.interp(own[some], axis, range(len(axis)))
            for own, axis in zip((grid.dm2, grid.mixing), self.surface.axes, strict=True)
        ]
        places = np.stack(np.meshgrid(*steps, indexing="ij"), axis=-1).reshape(-1, 2)
        points = jax.tree.map(lambda values: values[some, some], grid.trials.point.broadcast())
        sites = Sites(places, points.rows(), np.full(len(places), SCOUT))
        return Nodes.of_plain(sites, list(grid.trials.delta_chi2[some, some]))

    def lowest(self) -> Sites:
        """The scan's best fit."""
        return self.at(np.argwhere(self._heights == 0)[:1])

    def member_places(self) -> Int[np.ndarray, "members 2"]:
        """Over all that the contours may hold, and as far again: their tails' trials lie there."""
        near = candidates_of(self._heights, _CANDIDATES_IN_CORES * self._core_chi2)
        is_core = self._heights[tuple(near.T)] < self._core_chi2
        signals, reach_sigmas = self._signals(self.at(near)), self._core_chi2**0.5
        return near[spread_about(signals, is_core, reach_sigmas, self.sizes.most_members)]

    def is_worth_scouting(self, sites: Sites) -> Bool[np.ndarray, " nodes"]:
        """Whether a contour may pass nearby."""
        heights = ndimage.map_coordinates(self._heights, sites.places.T, order=1, mode="nearest")
        return heights < _SCOUTED_IN_CORES * self._core_chi2

    def along_contour(
        self, level: float, critical: Float[np.ndarray, "dm2 mixing"], earlier: Sites
    ) -> tuple[Bool[np.ndarray, " earlier"], Sites]:
        """Which of a level's earlier sites are still on its contour, and the new ones it needs."""
        edge = self.at(edge_of(self._delta_chi2 - critical), level)
        both, last = earlier.joined(edge), np.subtract(self.scan_shape, 1)
        is_needed, new = nodes_along(
            self._signals(both),
            both.places,
            len(earlier.places),
            self.sizes.node_sigmas,
            self._steps,
            is_outermost=(((both.places == 0) | (both.places == last)) & (last > 0)).any(axis=1),
        )
        return is_needed, edge.only(new)

    def is_beside(self, places: Places, others: Places) -> Bool[np.ndarray, " points"]:
        """Whether any of the others is as near as a contour's nodes are to each other."""
        gaps, _ = KDTree(others / self._steps).query(places / self._steps, p=np.inf)
        return gaps < 1

    @property
    def _steps(self) -> tuple[float, float]:
        rows, columns = np.multiply(self.sizes.node_shares, self.scan_shape)
        return max(rows, 1), max(columns, 1)

    @cached_property
    def _delta_chi2(self) -> Float[np.ndarray, "curves dm2 mixing"]:
        """Where a model has no chi2, no region holds it."""
        return np.fmin(self.surface.delta_chi2, _FAR_CHI2)

    @cached_property
    def _heights(self) -> Float[np.ndarray, "dm2 mixing"]:
        """Above the lowest on the scan, which a very strong signal's best fit may lie below."""
        lowest = self._delta_chi2.min(axis=0)
        return lowest - lowest.min()

    @property
    def _core_chi2(self) -> float:
        """About the highest that a contour can be."""
        return wilks_critical_value(level_of_sigmas(self.sigmas)) + _LOOK_ELSEWHERE_CHI2

    def _signals(self, sites: Sites) -> Signals:
        return Signals.of(self.sampler(self.points(sites.rows)))
