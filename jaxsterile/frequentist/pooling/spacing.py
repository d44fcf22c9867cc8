"""Points spread evenly by how well an experiment can tell them apart."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from jaxsterile.kernel.terms.term import Rough

Places = Float[np.ndarray, "points 2"]
"""Rows and columns of a scan. They need not be whole."""

_CANDIDATES, _CHANGES_CHI2 = 4096, (0.01, 1.0)
_FEWEST_MEMBERS = 16
# Members much closer than the noise would crowd where signals fan out, and starve the rest.
_MEMBER_SIGMAS = 1.4


class Signals(NamedTuple):
    """`separation_chi2` of many points, arranged so that one product gives a row of it."""

    left: Float[np.ndarray, "points rank"]
    right: Float[np.ndarray, "points rank"]
    own: Float[np.ndarray, " points"]

    @classmethod
    def of(cls, rough: Rough) -> Self:
        """They are centred, since a strong signal would round their differences away."""
        slopes, asimov = (np.asarray(x - x.mean(axis=0)) for x in (rough.slopes, rough.asimov))
        own = np.einsum("pr,pr->p", slopes, asimov)
        return cls(np.hstack([slopes, asimov]), np.hstack([asimov, slopes]), own)

    def chi2_from(self, point: int, others: slice = slice(None)) -> Float[np.ndarray, " others"]:
        """The chi2 between one point and others."""
        return (self.left[others] @ self.right[point] - self.own[others] - self.own[point]) / 2


def candidates_of(
    delta_chi2: Float[np.ndarray, "rows columns"], highest_chi2: float
) -> Int[np.ndarray, "points 2"]:
    """Places of a scan to choose members from. Few are where chi2 is flat: those are all alike."""
    places = np.argwhere(is_low := delta_chi2 < highest_chi2)
    changes = ndimage.morphological_gradient(delta_chi2, size=3)[is_low].clip(*_CHANGES_CHI2)
    keys = np.random.default_rng(0).exponential(size=len(places)) / changes
    keys[delta_chi2[is_low].argmin()] = 0
    return places[np.argsort(keys)[:_CANDIDATES]]


def spread_about(
    signals: Signals, is_core: Bool[np.ndarray, " points"], reach_sigmas: float, most: int
) -> Int[np.ndarray, " chosen"]:
    """Points that evenly cover a core, and whatever lies within reach of it."""
    _, from_core_chi2 = _covering(signals, is_core, most)
    chosen, _ = _covering(signals, is_core | (from_core_chi2 < reach_sigmas**2), most)
    return chosen


def _covering(
    signals: Signals, is_wanted: Bool[np.ndarray, " points"], most: int
) -> tuple[Int[np.ndarray, " chosen"], Float[np.ndarray, " points"]]:
    """Wanted points, each the farthest from those before; and every point's chi2 from the nearest.

    Their number is a power of two, so that they can take equal turns in any chunk of trials.
    """
    most = min(most, 1 << int(is_wanted.sum()).bit_length() - 1)
    chosen: list[int] = []
    gaps_chi2 = np.full(len(is_wanted), np.inf)
    while len(chosen) < most:
        farthest = int(np.where(is_wanted, gaps_chi2, -np.inf).argmax())
        is_whole_turn = len(chosen) >= _FEWEST_MEMBERS and len(chosen).bit_count() == 1
        if is_whole_turn and gaps_chi2[farthest] < _MEMBER_SIGMAS**2:
            break
        chosen.append(farthest)
        gaps_chi2 = np.minimum(gaps_chi2, signals.chi2_from(farthest))
        gaps_chi2[farthest] = -np.inf
    return np.array(chosen), gaps_chi2


def edge_of(margins: Float[np.ndarray, "curves rows columns"]) -> Int[np.ndarray, "points 2"]:
    """The places, by rows, that are allowed and next to one that is excluded.

    Where there is no edge, noise in the critical values could still make one at the closest place.
    """
    is_excluded = np.pad(margins > 0, ((0, 0), (1, 1), (1, 1)))
    is_beside = is_excluded[:, :-2, 1:-1] | is_excluded[:, 2:, 1:-1]
    is_beside |= is_excluded[:, 1:-1, :-2] | is_excluded[:, 1:-1, 2:]
    is_edge = (is_beside & (margins <= 0)).any(axis=0)
    if not is_edge.any():
        is_edge.flat[abs(margins).min(axis=0).argmin()] = True
    return np.argwhere(is_edge)


def nodes_along(
    signals: Signals,
    places: Places,
    taken: int,
    sigmas: float,
    steps: tuple[float, float],
    is_outermost: Bool[np.ndarray, " points"],
) -> tuple[Bool[np.ndarray, " taken"], Int[np.ndarray, " new"]]:
    """Which earlier nodes are still near an edge, and which of its points must be nodes too.

    Args:
        signals, places: the earlier nodes, and then the edge's points by rows.
        taken: the number of earlier nodes.
        sigmas, steps: how far a point may be from its node, in signal and in rows and columns.
        is_outermost: where the scan ends. Only a node that is there too can serve such a point.
    """
    rows = places[taken:, 0]
    gaps, nearest = np.ones(len(places)), np.full(len(places), -1)

    def serve_from(node: int) -> None:
        first, last = taken + rows.searchsorted(places[node, 0] + steps[0] * np.array([-1, 1]))
        near = slice(first, last)
        in_steps = (abs(places[near] - places[node]) / steps).max(axis=1)
        own = np.maximum(signals.chi2_from(node, near) / sigmas**2, in_steps**2)
        own = np.where(is_outermost[near] > is_outermost[node], np.inf, own)
        nearest[near] = np.where(own < gaps[near], node, nearest[near])
        gaps[near] = np.minimum(own, gaps[near])

    for node in range(taken):
        serve_from(node)
    new = []
    for point in range(taken, len(places)):
        if nearest[point] < 0:
            new.append(point)
            serve_from(point)
    return np.isin(np.arange(taken), nearest), np.array(new, int) - taken
