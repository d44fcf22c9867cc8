"""The coarse scan of any kernel: at every node, a net of knots over the other coordinates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.search.scan import CoarseScan, Projections
from jaxsterile.kernel.terms.term import Statistics, Term
from jaxsterile.numerics.minima import FAR, at_nodes
from jaxsterile.runs.precision import matmul

KNOTS_A_STEP = 8


class NetScan(CoarseScan):
    """The rough chi2 at each knot is `loadings` . (the projections on the node's templates, 1)."""

    templates: Float[np.ndarray, "templates rank nodes"]
    knots: Float[np.ndarray, "branches knots dimensions-1"]
    loadings: Float[np.ndarray | Array, "branches nodes knots templates+1"]
    doubts_chi2: Float[np.ndarray, "branches nodes knots"] | None
    """How far too high each may be, where a covariance varies."""

    def hopeful(self) -> Self | None:
        if self.doubts_chi2 is None:
            return None
        return replace(self, loadings=jnp.asarray(self.loadings).at[..., -1].add(-self.doubts_chi2))

    def project(self, terms: Sequence[Term], statistics: Sequence[Statistics]) -> Projections:
        pairs = zip(terms, statistics, strict=True)
        rough = jnp.hstack([term.rough_statistics(own) for term, own in pairs])
        return [matmul(rough, template) for template in self.templates]

    def profile(self, projections: Projections) -> Float[Array, "batch branches nodes"]:
        by_node = jnp.stack(projections).transpose(2, 0, 1)
        found = jax.lax.map(lambda loadings: _lowest_over_net(loadings, by_node), self.loadings)
        return found.transpose(2, 0, 1)

    def best_others(
        self,
        projections: Projections,
        branch: Int[Array, "batch count"],
        node: Int[Array, "batch count"],
    ) -> Float[Array, "batch count dimensions-1"]:
        overlaps = [at_nodes(each, node)[..., None] for each in projections]
        loadings = jnp.moveaxis(jnp.asarray(self.loadings)[branch, node], -1, 0)
        return jnp.asarray(self.knots)[branch, _chi2(loadings, overlaps).argmin(axis=-1)]


def _chi2(loadings: Float[Array, "templates+1 ..."], overlaps: Sequence[Array]) -> Array:
    return reduce(jnp.add, map(jnp.multiply, loadings, overlaps), loadings[-1])


def _lowest_over_net(
    loadings: Float[Array, "nodes knots templates+1"],
    projections: Float[Array, "nodes templates batch"],
) -> Float[Array, "nodes batch"]:
    def at_node(tables: tuple[Array, Array]) -> Float[Array, " batch"]:
        own_loadings, overlaps = tables[0], list(tables[1])

        def lower(lowest: Array, knots: Array) -> tuple[Array, None]:
            for knot in knots:
                value = _chi2(knot, overlaps)
                lowest = jnp.where(value < lowest, value, lowest)
            return lowest, None

        steps = own_loadings.reshape(-1, KNOTS_A_STEP, len(overlaps) + 1)
        return jax.lax.scan(lower, jnp.full_like(overlaps[0], FAR), steps)[0]

    # A CPU is six times faster with one node at a time, which stays in its nearest cache.
    together = None if jax.default_backend() == "cpu" else len(loadings)
    return jax.lax.map(at_node, (loadings, projections), batch_size=together)
