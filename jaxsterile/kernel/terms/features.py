"""An experiment's chi2, split into a vector for the data and a vector for the point.

    chi2(point; x) = |y(x) - s(point)|^2 + w(x) . g(point) + (a term without the point)

The first term covers blocks with a fixed covariance, in whitened coordinates. The second covers
the rest, through their sufficient statistics. Both are cut to the rank that the model needs.
`statistics` is (y, w) and `signal` is (s, g). The first entry of w is always 1.
"""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.blocks.block import Block
from jaxsterile.experiments.blocks.gaussian import GaussianBlock
from jaxsterile.experiments.blocks.poisson import PoissonBlock, deviance
from jaxsterile.kernel.terms.strength import Strength
from jaxsterile.numerics.linalg import leading_basis
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import matmul

Vector = Float[Array, " rank"]
BilinearBlock = GaussianBlock | PoissonBlock

_TYPICAL_DATA_SETS = 4096
_MOST_BINS_IN_PRODUCTS = 40  # The statistics of normal data grow as the square of the bins.


class Features(eqx.Module):
    """The two maps, from data and from points, into one space of low rank."""

    fixed_blocks: tuple[GaussianBlock, ...]
    other_blocks: tuple[BilinearBlock, ...]
    position_basis: Float[np.ndarray, "free positions"]
    statistic_map: Float[np.ndarray, "terms weights"]
    coefficient_map: Float[np.ndarray, "terms weights"]

    @classmethod
    def uncompressed(
        cls, experiment: Experiment, strength: Strength, log_dm2_range: tuple[float, float]
    ) -> Self:
        """Features of full rank, scaled so that an error in `signal` is a typical one in chi2."""
        fixed, other = sorted_blocks(experiment)
        typical = _typical_terms(other, strength, log_dm2_range)
        # A Cholesky factor leaves the first weight 1, and makes the others uncorrelated.
        root = linalg.cholesky(typical.T @ typical / len(typical), lower=True)
        free = sum(len(block.whiten) for block in fixed)
        return cls(fixed, other, np.eye(free), linalg.inv(root).T, root)

    def compressed(
        self, signals: Float[np.ndarray, "points rank"], tolerance: float
    ) -> tuple["Features", Float[np.ndarray, "rank new_rank"]]:
        """Features that keep these signals within `tolerance`, and the projection onto them."""
        positions = leading_basis(signals[:, : self.positions], tolerance)
        weights = linalg.block_diag(1, leading_basis(signals[:, self.positions + 1 :], tolerance))
        features = Features(
            self.fixed_blocks,
            self.other_blocks,
            self.position_basis @ positions,
            self.statistic_map @ weights,
            self.coefficient_map @ weights,
        )
        return features, linalg.block_diag(positions, weights)

    @property
    def positions(self) -> int:
        """The length of y and s."""
        return self.position_basis.shape[1]

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `throw` takes for each pseudoexperiment."""
        return self.positions + sum(block.random_numbers for block in self.other_blocks)

    def statistics(self, x: Float[Array, " bins"]) -> Vector:
        """All that a fit needs to know of one data set."""
        y = self._position([block.whitened(x[block.bins]) for block in self.fixed_blocks])
        return jnp.concatenate([y, self._weights([x[block.bins] for block in self.other_blocks])])

    def signal(self, point: Point) -> Vector:
        """All that a fit needs to know of one point."""
        s = self._position([block.whitened(block.expected(point)) for block in self.fixed_blocks])
        terms = [_coefficients(block, point) for block in self.other_blocks]
        constant = sum((each[:1] for each in terms), jnp.zeros(1))
        g = matmul(jnp.concatenate([constant, *(each[1:] for each in terms)]), self.coefficient_map)
        return jnp.concatenate([s, g])

    def asimov_weights(self, point: Point) -> Float[Array, " weights"]:
        """w of the point's own Asimov data. Their y is the point's s."""
        return self._weights([block.expected(point) for block in self.other_blocks])

    def throw(
        self, point: Point, signal: Vector, normals: Float[Array, " random_numbers"]
    ) -> Vector:
        """The statistics of a pseudoexperiment, distributed as those of `Experiment.simulate`.

        Whitened noise is isotropic, so only the directions that a fit can see are drawn.
        """
        counts = [self.positions, *(block.random_numbers for block in self.other_blocks)]
        noise, *shares = jnp.split(normals, np.cumsum(counts)[:-1])
        data = [b.realise(point, share) for b, share in zip(self.other_blocks, shares, strict=True)]
        return jnp.concatenate([signal[: self.positions] + noise, self._weights(data)])

    def _position(self, whitened: Sequence[Array]) -> Float[Array, " positions"]:
        return matmul(jnp.concatenate([jnp.zeros(0), *whitened]), self.position_basis)

    def _weights(self, data: Sequence[Array]) -> Float[Array, " weights"]:
        return matmul(_terms(self.other_blocks, data), self.statistic_map)


def is_bilinear(block: Block) -> bool:
    """Whether a block's chi2 is a product of data and point, with few and smooth factors."""
    if isinstance(block, GaussianBlock):
        return block.has_fixed_covariance or len(block.bins) <= _MOST_BINS_IN_PRODUCTS
    return isinstance(block, PoissonBlock) and not block.pull_names and not block.lacks_background


def sorted_blocks(
    experiment: Experiment,
) -> tuple[tuple[GaussianBlock, ...], tuple[BilinearBlock, ...]]:
    """The blocks with a fixed covariance, and the others."""
    fixed, others = [], []
    for block in experiment.blocks:
        assert isinstance(block, BilinearBlock)
        if isinstance(block, GaussianBlock) and block.has_fixed_covariance:
            fixed.append(block)
        else:
            others.append(block)
    return tuple(fixed), tuple(others)


def _sufficient(block: BilinearBlock, x: Float[Array, " bins"]) -> Float[Array, " terms"]:
    """T(x) in chi2 = T(x) . coefficients(point), after a first entry of 1.

    For counts it is each bin's excess. For normal data it is the whitened data and their products.
    """
    if isinstance(block, PoissonBlock):
        used = np.array(block.used_bins)
        null = block.null_shape[used]
        return (x[used] - null) / null**0.5
    whitened = block.whitened(x)
    row, column = np.triu_indices(len(whitened))
    return jnp.concatenate([whitened, whitened[row] * whitened[column]])


def _coefficients(block: BilinearBlock, point: Point) -> Float[Array, " terms+1"]:
    """The factors of 1 and of `_sufficient`."""
    expected = block.expected(point)
    if isinstance(block, PoissonBlock):
        used = np.array(block.used_bins)
        null, expected = jnp.asarray(block.null_shape)[used], expected[used]
        slopes = -2 * jnp.log(expected / null) * null**0.5
        return jnp.concatenate([deviance(null, expected)[None], slopes])
    precision, mean = block.precision(expected), block.whitened(expected)
    linear = matmul(precision, mean)
    row, column = np.triu_indices(len(mean))
    quadratic = precision[row, column] * np.where(row == column, 1.0, 2.0)
    return jnp.concatenate([jnp.sum(mean * linear)[None], -2 * linear, quadratic])


def _terms(blocks: Sequence[BilinearBlock], data: Sequence[Array]) -> Float[Array, " terms"]:
    return jnp.concatenate([jnp.ones(1), *map(_sufficient, blocks, data)])


def _typical_terms(
    blocks: tuple[BilinearBlock, ...], strength: Strength, log_dm2_range: tuple[float, float]
) -> Float[np.ndarray, "data_sets terms"]:
    """The statistics of pseudoexperiments from all over the plane."""
    if not blocks:
        return np.ones((1, 1))
    generator = np.random.default_rng(0)
    count = max(_TYPICAL_DATA_SETS, 3 * sum(len(block.bins) for block in blocks))
    dm2 = np.exp(generator.uniform(*log_dm2_range, count))
    points = strength.point(dm2, generator.uniform(size=count)).broadcast()
    normals = [generator.normal(size=(count, block.random_numbers)) for block in blocks]
    return np.asarray(_thrown_terms(blocks, points, normals))


@jit_for_one_run
def _thrown_terms(
    blocks: tuple[BilinearBlock, ...], points: Point, normals: Sequence[Array]
) -> Float[Array, "data_sets terms"]:
    def one(point: Point, normals: Sequence[Array]) -> Array:
        return _terms(blocks, [b.realise(point, n) for b, n in zip(blocks, normals, strict=True)])

    return jax.vmap(one)(points, normals)
