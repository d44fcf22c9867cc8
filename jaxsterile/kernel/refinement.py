"""From the starts of a coarse scan to the minima themselves."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jaxsterile.kernel.chart import Chart
from jaxsterile.kernel.terms.term import PointAt, Statistics, Term
from jaxsterile.numerics.newton import Expansion, Minima, Starts, Vectors, minimise
from jaxsterile.physics import Point

LONGEST_STEP = 0.55
"""In the coordinates of a `Chart`."""
LONGEST_STRIDE = 3
"""In nodes of the coarse scan."""


class Candidates(NamedTuple):
    """Where a coarse scan would have searches start."""

    position: Float[Array, "batch count dimensions"]
    node_spacing: Float[Array, "batch count"]
    is_wanted: Bool[Array, "batch count"]


class Refinement(eqx.Module):
    """A local search. Its positions have the scan's coordinates along their last axis."""

    @abstractmethod
    def point(self, position: Float[Array, "*batch dimensions"]) -> Point:
        """The points at these positions."""

    @abstractmethod
    def position(self, point: Point) -> Float[Array, "*batch dimensions"]:
        """The inverse of `point`."""

    @abstractmethod
    def refine(
        self,
        terms: Sequence[Term],
        statistics: Sequence[Statistics],
        candidates: Candidates,
        to_beat: Float[Array, " batch"] | None = None,
    ) -> Minima:
        """Descend from the wanted positions. Those that cannot beat `to_beat` may stop early."""


class BoxNewton(Refinement):
    """The bounded Newton method, on the sum of any terms."""

    chart: Chart = eqx.field(static=True)
    has_curved_valleys: bool = eqx.field(static=True)
    """Those of very strong signals are so narrow that their curvature matters."""

    def point(self, position: Float[Array, "*batch dimensions"]) -> Point:
        return self.chart.point(jnp.moveaxis(position, -1, 0))

    def position(self, point: Point) -> Float[Array, "*batch dimensions"]:
        return jnp.moveaxis(jnp.asarray(self.chart.coordinates_of(point)), 0, -1)

    def refine(
        self,
        terms: Sequence[Term],
        statistics: Sequence[Statistics],
        candidates: Candidates,
        to_beat: Float[Array, " batch"] | None = None,
    ) -> Minima:
        position, node_spacing, is_wanted = candidates
        stride = jnp.minimum(LONGEST_STRIDE * node_spacing, LONGEST_STEP)
        longest = jnp.full_like(position, LONGEST_STEP).at[..., 0].set(stride)

        def expand(own: Sequence[Statistics], at: Vectors) -> Expansion:
            return expand_sum(terms, own, Partial(self.chart.point), at)

        starts = Starts(position, longest, is_wanted)
        return minimise(
            expand,
            statistics,
            starts,
            self.chart.bounds,
            to_beat,
            has_curved_valleys=self.has_curved_valleys,
        )


def expand_sum(
    terms: Sequence[Term], statistics: Sequence[Statistics], point_at: PointAt, at: Vectors
) -> Expansion:
    """The whole objective, with its derivatives."""
    each = [term.expand(own, point_at, at) for term, own in zip(terms, statistics, strict=True)]
    return jax.tree.map(lambda *parts: sum(parts), *each)
