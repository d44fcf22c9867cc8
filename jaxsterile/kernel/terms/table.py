"""The term of blocks that depend on dm2 and one strength: a spline of their signal."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments.blocks.gaussian import GaussianBlock
from jaxsterile.kernel.terms.features import Features
from jaxsterile.kernel.terms.strength import Strength
from jaxsterile.kernel.terms.surface import Surface, expanded_through
from jaxsterile.kernel.terms.term import Comparison, PointAt, Rough, Scalar, Statistics, Term
from jaxsterile.numerics.newton import Batch, Expansion, Vectors
from jaxsterile.physics import Point
from jaxsterile.runs.precision import matmul

Vector = Float[Array, " rank"]


class NullNoise(NamedTuple):
    """Without oscillation, the weights among the statistics are `centre + colour @ normal`."""

    centre: Float[np.ndarray, " weights"]
    colour: Float[np.ndarray, "weights weights"]
    whiten: Float[np.ndarray, "weights weights"]

    @classmethod
    def of(cls, features: Features) -> Self:
        """The blocks' own statistics are about standard normal there, but for the first."""
        centre, mixed = np.split(np.asarray(features.statistic_map, float), [1])
        variances, axes = np.linalg.eigh(mixed.T @ mixed)
        colour = axes * np.sqrt(np.maximum(variances, 0))
        return cls(centre[0], colour, np.linalg.pinv(colour, 1e-6))


class TableTerm(Term):
    """Its statistics and its signal are those of `Features`."""

    features: Features
    surface: Surface
    null_noise: NullNoise
    strength: Strength = eqx.field(static=True)

    @property
    def random_numbers(self) -> int:
        return self.features.random_numbers

    @property
    def is_position(self) -> Bool[np.ndarray, " rank"]:
        """Which statistics enter the objective as a squared distance, and not as a product."""
        return np.arange(self.surface.coefficients.shape[-1]) < self.surface.positions

    def signal(self, point: Point) -> Vector:
        """The spline at one point."""
        return self.surface.signal(*self._place(point))

    def log_det(self, point: Point) -> Scalar:
        """All of -2 ln L that depends on the point and is not chi2."""
        normal = (b for b in self.features.other_blocks if isinstance(b, GaussianBlock))
        return sum((b.log_det_of_pulls(b.expected(point)) for b in normal), jnp.zeros(()))

    def statistics(self, data: Float[Array, "batch all_bins"]) -> Statistics:
        return jax.vmap(self.features.statistics)(data[:, self.bins])

    def throw(self, point: Point, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        return jax.vmap(self.features.throw, (None, None, 0))(point, self.signal(point), normals)

    def objective(self, statistics: Vector, point: Point) -> Scalar:
        signal = self.signal(point)
        return jnp.sum(jnp.where(self.is_position, (statistics - signal) ** 2, statistics * signal))

    def compare(self, statistics: Statistics, points: Point) -> Comparison:
        # Measured from amid the data, the squares of a strong signal stay small.
        centre = jnp.where(self.is_position, statistics.mean(axis=0), 0)
        signals, statistics = jax.vmap(self.signal)(points) - centre, statistics - centre
        chi2 = matmul(statistics, jnp.where(self.is_position, -2 * signals, signals).T)
        chi2 += self._squared_position(signals) + self._squared_position(statistics)[:, None]
        return chi2, chi2 + jax.vmap(self.log_det)(points)

    def expand(self, statistics: Statistics, point_at: PointAt, at: Vectors) -> Expansion:
        return expanded_through(
            lambda log_dm2, strength: self.surface.expand(statistics, log_dm2, strength),
            lambda at: self._place(point_at(at)),
            at,
        )

    def rough_statistics(
        self, statistics: Float[Array, "*batch rank"]
    ) -> Float[Array, "*batch rank"]:
        position, weights = jnp.split(statistics, [self.surface.positions], axis=-1)
        whitened = matmul(weights - self.null_noise.centre, self.null_noise.whiten.T)
        return jnp.concatenate([position, whitened], axis=-1)

    def rough(self, point: Point) -> Rough:
        position, factors = jnp.split(self.signal(point), [self.surface.positions])
        slopes = jnp.concatenate([-2 * position, matmul(factors, self.null_noise.colour)])
        constant = jnp.sum(position**2) + jnp.sum(factors * self.null_noise.centre)
        asimov = jnp.concatenate([position, self.features.asimov_weights(point)])
        return Rough(slopes, constant, self.rough_statistics(asimov))

    def _place(self, point: Point) -> tuple[Batch, Batch]:
        return jnp.log(point["dm2"]), jnp.asarray(self.strength.of(point))

    def _squared_position(self, vectors: Float[Array, "count rank"]) -> Float[Array, " count"]:
        return jnp.sum(vectors[:, : self.surface.positions] ** 2, axis=1)
