"""What every coarse scan provides."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.terms.term import Statistics, Term

Projections = list[Float[Array, "batch nodes"]]
"""The overlap of each data set with a few templates at every node."""


class CoarseScan(eqx.Module):
    """A rough chi2 at dense nodes of the first coordinate, at its best over the others.

    A *branch* is a part of the other coordinates that has minima of its own, such as large mixings.
    """

    nodes: Float[np.ndarray, " nodes"]

    @property
    def spacings(self) -> Float[Array, " nodes"]:
        """The distance between nodes, at each."""
        return jnp.asarray(jnp.gradient(self.nodes))

    def hopeful(self) -> Self | None:
        """The same scan with each value lowered by how far it may err, if that is uneven."""
        return None

    @abstractmethod
    def project(self, terms: Sequence[Term], statistics: Sequence[Statistics]) -> Projections:
        """All that depends on the data."""

    @abstractmethod
    def profile(self, projections: Projections) -> Float[Array, "batch branches nodes"]:
        """The lowest rough chi2 at each node, less that of no oscillation."""

    @abstractmethod
    def best_others(
        self,
        projections: Projections,
        branch: Int[Array, "batch count"],
        node: Int[Array, "batch count"],
    ) -> Float[Array, "batch count dimensions-1"]:
        """Where that is reached, at some nodes."""
