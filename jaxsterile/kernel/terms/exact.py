"""The term that can hold any block: it calls the block's own chi2."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.blocks.block import Block
from jaxsterile.experiments.blocks.coupled import CoupledBlock
from jaxsterile.experiments.blocks.means import Means
from jaxsterile.experiments.blocks.varying import VaryingBlock
from jaxsterile.kernel.terms.approximation import Approximation
from jaxsterile.kernel.terms.term import (
    Comparison,
    PointAt,
    Rough,
    Scalar,
    Statistics,
    Term,
    expansion_of,
)
from jaxsterile.numerics.newton import Expansion, Vectors
from jaxsterile.physics import Point


class ExactTerm(Term):
    """Its statistics are the data themselves."""

    block: Block
    approximation: Approximation | None
    """None for a block without data."""

    @classmethod
    def of(cls, experiment: Experiment, block: Block) -> Self:
        """The term of one of the experiment's blocks."""
        measurements = experiment.measurements_of(block)
        channels = dict.fromkeys(c for each in measurements for c in each.prediction.channels)
        approximation = None
        if isinstance(block, Means):
            approximation = Approximation.of(block, measurements, experiment.space.null)
        return cls(block.bins, tuple(channels), block, approximation)

    @property
    def random_numbers(self) -> int:
        return self.block.random_numbers

    @property
    def is_costly(self) -> bool:
        return self.block.is_costly

    @property
    def has_varying_covariance(self) -> bool:
        noises = self.block.noises if isinstance(self.block, CoupledBlock) else (self.block,)
        return any(isinstance(each, VaryingBlock) for each in noises)

    def statistics(self, data: Float[Array, "batch all_bins"]) -> Statistics:
        return data[:, self.bins]

    def throw(self, point: Point, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        return jax.vmap(self.block.realise, (None, 0))(point, normals)

    def objective(self, statistics: Float[Array, " size"], point: Point) -> Scalar:
        return self.block.chi2(point, statistics)

    def is_solved(self, statistics: Float[Array, " size"], point: Point) -> Bool[Array, ""]:
        return self.block.is_solved(point, statistics)

    def compare(self, statistics: Statistics, points: Point) -> Comparison:
        chi2, log_likelihood = jax.lax.map(lambda at: self.block.of_many(at, statistics), points)
        return chi2.T, -2 * log_likelihood.T

    def expand(self, statistics: Statistics, point_at: PointAt, at: Vectors) -> Expansion:
        return expansion_of(self.block.local_chi2, point_at, at, statistics)

    def rough_statistics(self, statistics: Statistics) -> Float[Array, "batch rank"]:
        if self.approximation is None or not isinstance(self.block, Means):
            return statistics
        return jax.vmap(self.approximation.statistics)(jax.vmap(self.block.shape)(statistics))

    def rough(self, point: Point) -> Rough:
        if self.approximation is None:
            nothing = jnp.zeros(0)
            return Rough(nothing, self.block.chi2(point, nothing), nothing)
        return self.approximation.rough(self.block.expected(point))
