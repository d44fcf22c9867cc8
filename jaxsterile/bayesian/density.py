"""A posterior on a grid of cells that follow its mass: for regions, marginals and plots."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxsterile.bayesian.priors import log10_of
from jaxsterile.oscillation import Channel, Plane, Sterile
from jaxsterile.runs.checks import checked_level

Values = Float[np.ndarray, " points"]


def weighted_quantiles(values: Values, weights: Values, shares: np.ndarray) -> np.ndarray:
    """The values below which these shares of the weight lie."""
    distinct, which = np.unique(values, return_inverse=True)
    mass = np.bincount(which, weights)
    return np.interp(shares, (np.cumsum(mass) - mass / 2) / mass.sum(), distinct)


def following_edges(
    log10: Values, weights: Values, bounds: Float[np.ndarray, " 2"], cells: int
) -> Float[np.ndarray, " cells+1"]:
    """Edges across the bounds. A share is spread evenly, and the rest follows the mass."""
    shares = np.linspace(0, 1, 201)
    quantiles = weighted_quantiles(log10, weights, np.clip(shares, 1e-5, 1 - 1e-5))
    room = 0.2 * np.ptp(quantiles)
    support = np.clip([quantiles[0] - room, quantiles[-1] + room], *bounds)
    at = np.unique(np.r_[bounds, support, quantiles])
    blend = 0.2 * np.interp(at, bounds, [0, 1]) + 0.4 * np.interp(at, support, [0, 1])
    blend += 0.4 * np.interp(at, quantiles, shares)
    return np.interp(np.linspace(blend[0], blend[-1], cells + 1), blend, at)


@dataclass(frozen=True, eq=False)
class Density:
    """The probability of each cell. Densities are per unit of log10 dm2 and of log10 mixing."""

    dm2_edges: Float[np.ndarray, " dm2+1"]
    mixing_edges: Float[np.ndarray, " mixing+1"] = field(metadata={"formerly": "ue4_edges"})
    mass: Float[np.ndarray, "dm2 mixing"]
    channel: Channel | None = None
    """That of the plane, where it is a marginal of three parameters."""

    @classmethod
    def of_draws(
        cls, log10: Float[np.ndarray, "draws 2"], weights: Values, edges: list[np.ndarray]
    ) -> Self:
        """A histogram over edges in log10, smoothed by about one cell."""
        counts = np.histogramdd(log10, edges, weights=weights)[0]
        area = np.outer(*map(np.diff, edges))
        mass = area * ndimage.gaussian_filter(counts, 1) / ndimage.gaussian_filter(area, 1)
        return cls(10 ** edges[0], 10 ** edges[1], mass / mass.sum())

    def refilled(self, point: Sterile, weights: Float[np.ndarray, "..."]) -> Self:
        """The marginal of other weighted points, in the same cells."""
        assert self.channel is not None
        edges = [np.log10(self.dm2_edges), np.log10(self.mixing_edges)]
        log10 = np.clip(
            log10_of(point, Plane(self.channel)), *np.transpose([e[[0, -1]] for e in edges])
        )
        return replace(
            self.of_draws(log10.reshape(-1, 2), weights.ravel(), edges), channel=self.channel
        )

    @property
    def dm2(self) -> Float[np.ndarray, " dm2"]:
        """The cells' middles, in eV^2."""
        return np.sqrt(self.dm2_edges[:-1] * self.dm2_edges[1:])

    @property
    def mixing(self) -> Float[np.ndarray, " mixing"]:
        """The cells' middles."""
        return np.sqrt(self.mixing_edges[:-1] * self.mixing_edges[1:])

    @property
    def values(self) -> Float[np.ndarray, "dm2 mixing"]:
        """The density in each cell."""
        return self.mass / np.outer(
            np.diff(np.log10(self.dm2_edges)), np.diff(np.log10(self.mixing_edges))
        )

    def threshold(self, level: float) -> float:
        """The density above which this share of the probability lies."""
        order = np.argsort(-self.values, axis=None)
        last = np.cumsum(self.mass.flat[order]).searchsorted(checked_level(level))
        return float(self.values.flat[order.take(last, mode="clip")])
