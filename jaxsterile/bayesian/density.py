"""A posterior in one plane, on cells that follow its mass: for regions, marginals and plots."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.bayesian.priors import Prior
from jaxsterile.physics import Plane, Point
from jaxsterile.physics.points import MAXIMAL_MIXING
from jaxsterile.runs.checks import checked_level

Values = Float[np.ndarray, " points"]
Edges = Float[np.ndarray, " cells+1"]
Table = Float[np.ndarray, "dm2 mixing"]

_SMALLEST_MIXING = 1e-8
_CORNER_STEPS = 3
_RESTORATIONS = 6
_WIDTHS = (8.0, 4.0, 2.0, 1.0)  # In cells.
_NOISE_REACH = 4  # A scale's noise is averaged over so many of its widths.
_NOISE_MARGIN = 1.2  # That average is itself uncertain.


def weighted_quantiles(values: Values, weights: Values, shares: np.ndarray) -> np.ndarray:
    """The values below which these shares of the weight lie."""
    distinct, which = np.unique(values, return_inverse=True)
    mass = np.bincount(which, weights)
    return np.interp(shares, (np.cumsum(mass) - mass / 2) / mass.sum(), distinct)


def following_edges(
    values: Values, weights: Values, ends: Float[np.ndarray, " 2"], cells: int, *, is_log: bool
) -> Edges:
    """Edges from end to end. A share is spread evenly, and the rest follows the mass."""
    if ends[0] == ends[1]:
        return np.array(ends, float)
    values = np.clip(values, *ends)
    at_ends = np.log10(ends) if is_log else ends
    at_values = np.log10(values) if is_log else values
    shares = np.linspace(0, 1, 1001)
    quantiles = weighted_quantiles(at_values, weights, np.clip(shares, 1e-5, 1 - 1e-5))
    # All the mass but 1e-5 at each end, and then all but 1e-3, where the outer contours lie.
    support, bulk = (
        np.clip([low - room * (high - low), high + room * (high - low)], *at_ends)
        for low, high, room in ((*quantiles[[0, -1]], 0.2), (*quantiles[[1, -2]], 0.05))
    )
    at = np.unique(np.r_[at_ends, support, bulk, quantiles])
    evenly = ((0.15, at_ends), (0.15, support), (0.4, bulk))
    blend = 0.3 * np.interp(at, quantiles, shares)
    for share, span in evenly:
        blend += share * np.interp(at, span, [0, 1])
    edges = np.interp(np.linspace(blend[0], blend[-1], cells + 1), blend, at)
    return 10**edges if is_log else edges


def cell_of(values: Values, edges: Edges) -> np.ndarray:
    """The cell of each value. One beyond an end counts in the outer cell."""
    return np.clip(edges.searchsorted(values) - 1, 0, len(edges) - 2)


def widths_of(edges: Edges, *, is_log: bool) -> Values:
    """In decades, or on a linear scale in the parameter's own unit. One fixed value has 1."""
    if edges[0] == edges[-1]:
        return np.ones(1)
    return np.diff(np.log10(edges) if is_log else edges)


@dataclass(frozen=True, eq=False)
class Density:
    """The probability of each cell of dm2 and of a plane's mixing, or of its other parameter.

    Densities are per decade of each, or per unit of a parameter with a linear range. A parameter
    that is held fixed has one cell.
    """

    dm2_edges: Float[np.ndarray, " dm2+1"]
    mixing_edges: Float[np.ndarray, " mixing+1"]
    mass: Table
    plane_name: str
    is_log: bool
    """Whether the axis of the mixing is logarithmic."""

    @classmethod
    def following(
        cls, plane: Plane, prior: Prior, point: Point, weights: Values, cells: tuple[int, int]
    ) -> Self:
        """The histogram of weighted points, in so many cells along dm2 and along the mixing."""
        is_log = bool(plane.channel) or prior.chart.range_of(plane.name).is_log
        dm2, mixing = _places(plane, point)
        dm2_ends, mixing_ends = _ends(plane, prior)
        dm2_edges = following_edges(dm2, weights, dm2_ends, cells[0], is_log=True)
        mixing_edges = following_edges(mixing, weights, mixing_ends, cells[1], is_log=is_log)
        empty = cls(dm2_edges, mixing_edges, np.zeros((0, 0)), plane.name, is_log)
        return empty.filled(point, weights)

    def filled(self, point: Point, weights: Float[np.ndarray, "..."]) -> Self:
        """The histogram of other weighted points, in the same cells."""
        dm2, mixing = _places(self.plane, point)
        mass = np.zeros((len(self.dm2_edges) - 1, len(self.mixing_edges) - 1))
        cells = cell_of(dm2, self.dm2_edges), cell_of(mixing, self.mixing_edges)
        np.add.at(mass, cells, weights.ravel())
        return replace(self, mass=mass / mass.sum())

    def denoised(self, restorations: int = _RESTORATIONS, width: float = 1.0) -> Self:
        """The histogram without the noise within about `width` cells.

        Smoothing alone would widen every region. So the result is multiplied, a few times, by the
        smoothed histogram over its own smoothed self, which restores all but the finest detail.
        """
        smoothed = partial(ndimage.gaussian_filter, sigma=width)
        target = smoothed(self.mass)
        mass = self.areas * target / smoothed(self.areas)
        for _ in range(restorations):
            mass *= target / np.maximum(smoothed(mass), 1e-300)
        return replace(self, mass=mass / mass.sum())

    def denoised_as_draws(self) -> Self:
        """The same for a few thousand draws, whose noise more restorations would bring back."""
        return self.denoised(restorations=1)

    def filled_without_noise(self, point: Point, weights: Values) -> Self:
        """The density of a weighted Sobol set, in the same cells, with only its real detail.

        On a plateau, noise would show as islands. So each finer scale takes over where it differs
        by more than its noise, which the two halves of the set measure.
        """
        is_first = np.arange(len(weights)) < len(weights) // 2
        halves = (self.filled(point, weights * is_in) for is_in in (is_first, ~is_first))
        first, second = (
            np.array([half.denoised(width=width).values for width in _WIDTHS]) for half in halves
        )
        values, *finer_scales = (first + second) / 2
        _, *noises = (first - second) / 2
        for finer, noise, width in zip(finer_scales, noises, _WIDTHS[1:], strict=True):
            # In shares of the density, or a peak's noise would hide what has spilt into its tails.
            size = np.maximum(finer + values, 1e-300)
            power, noise_power = (
                ndimage.gaussian_filter((each / size) ** 2, _NOISE_REACH * width)
                for each in (finer - values, noise)
            )
            real_share = 1 - _NOISE_MARGIN * noise_power / np.maximum(power, 1e-300)
            values = values + np.maximum(real_share, 0) * (finer - values)
        mass = values * self.areas
        return replace(self, mass=mass / mass.sum())

    @property
    def plane(self) -> Plane:
        """The plane that it lies in."""
        return Plane(self.plane_name)

    @property
    def dm2(self) -> Float[np.ndarray, " dm2"]:
        """The cells' middles, in eV^2."""
        return np.sqrt(self.dm2_edges[:-1] * self.dm2_edges[1:])

    @property
    def mixing(self) -> Float[np.ndarray, " mixing"]:
        """The cells' middles."""
        low, high = self.mixing_edges[:-1], self.mixing_edges[1:]
        return np.sqrt(low * high) if self.is_log else (low + high) / 2

    @property
    def areas(self) -> Table:
        """Those of the cells."""
        heights = widths_of(self.dm2_edges, is_log=True)
        return np.outer(heights, widths_of(self.mixing_edges, is_log=self.is_log))

    @property
    def values(self) -> Table:
        """The density in each cell."""
        return self.mass / self.areas

    def threshold(self, level: float) -> float:
        """The density above which this share of the probability lies."""
        order = np.argsort(-self.values, axis=None)
        last = np.cumsum(self.mass.flat[order]).searchsorted(checked_level(level))
        return float(self.values.flat[order.take(last, mode="clip")])

    def distance(self, other: "Density", groups: tuple[int, int]) -> float:
        """The total variation from a density on the same cells, over so many groups of them."""
        difference = self.mass - other.mass
        for axis, count in enumerate(groups):
            starts = np.linspace(0, difference.shape[axis], count, endpoint=False).astype(int)
            difference = np.add.reduceat(difference, np.unique(starts), axis=axis)
        return float(abs(difference).sum() / 2)


def _places(plane: Plane, point: Point) -> tuple[Values, Values]:
    """Each point's dm2, and its place along the plane's other axis."""
    dm2 = np.broadcast_to(point.get("dm2", 1.0), point.shape).ravel()
    return dm2, np.broadcast_to(plane.mixing(point), point.shape).ravel()


def _ends(plane: Plane, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """What the prior reaches along both axes of a plane."""
    steps = [np.linspace(0, 1, _CORNER_STEPS)] * len(prior.ranges)
    corners = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, len(steps))
    at = np.asarray(prior.from_unit(jnp.asarray(corners))[0])
    dm2, mixing = _places(plane, point_at(at, prior.chart))
    low, high = mixing.min(), mixing.max()
    if plane.channel and low < high:
        low = max(low, _SMALLEST_MIXING)
        # The amplitude then peaks within the ranges, and not at a corner.
        high = MAXIMAL_MIXING if prior.chart.has_large_mixings else high
    return np.array([dm2.min(), dm2.max()]), np.array([low, high])
