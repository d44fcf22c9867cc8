"""An experiment's chi2, split into a vector for the data and a vector for the point.

    chi2(point; x) = |y(x) - s(point)|^2 + w(x) . g(point) + (a term without the point)

The first term covers blocks with a fixed covariance, in whitened coordinates. The second covers
the rest, through their sufficient statistics. Both are cut to the rank that the model needs.
`statistics` is (y, w) and `signal` is (s, g). The first entry of w is always 1.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import TabulableBlock
from jaxsterile.experiments.gaussian import GaussianBlock
from jaxsterile.oscillation import LOG_DM2_RANGE, Space, Sterile
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import matmul

Vector = Float[Array, " rank"]

_TYPICAL_DATA_SETS = 4096


class Features(eqx.Module):
    """The two maps, from data and from points, into one space of low rank."""

    fixed_blocks: tuple[GaussianBlock, ...]
    other_blocks: tuple[TabulableBlock, ...]
    position_basis: Float[np.ndarray, "free positions"]
    statistic_map: Float[np.ndarray, "terms weights"]
    coefficient_map: Float[np.ndarray, "terms weights"]

    @classmethod
    def uncompressed(cls, experiment: Experiment) -> Self:
        """Features of full rank, scaled so that an error in `signal` is a typical one in chi2."""
        fixed, other = sorted_blocks(experiment)
        typical = np.asarray(_typical_terms(other, experiment.space))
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

    def signal(self, point: Sterile) -> Vector:
        """All that a fit needs to know of one point."""
        s = self._position([block.whitened(block.expected(point)) for block in self.fixed_blocks])
        terms = [block.coefficients(point) for block in self.other_blocks]
        constant = sum((each[:1] for each in terms), jnp.zeros(1))
        g = matmul(jnp.concatenate([constant, *(each[1:] for each in terms)]), self.coefficient_map)
        return jnp.concatenate([s, g])

    def asimov_weights(self, point: Sterile) -> Float[Array, " weights"]:
        """w of the point's own Asimov data. Their y is the point's s."""
        return self._weights([block.expected(point) for block in self.other_blocks])

    def throw(
        self, point: Sterile, signal: Vector, normals: Float[Array, " random_numbers"]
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


def sorted_blocks(
    experiment: Experiment,
) -> tuple[tuple[GaussianBlock, ...], tuple[TabulableBlock, ...]]:
    """The blocks with a fixed covariance, and the others."""
    normal = (block for block in experiment.tabulable_blocks if isinstance(block, GaussianBlock))
    return (
        tuple(block for block in normal if block.has_fixed_covariance),
        tuple(block for block in experiment.tabulable_blocks if not block.has_fixed_covariance),
    )


def leading_basis(
    rows: Float[np.ndarray, "rows columns"], tolerance: float
) -> Float[np.ndarray, "columns rank"]:
    """The fewest principal directions that leave no row more than `tolerance` outside them."""
    if not rows.shape[1]:
        return np.zeros((0, 0))
    basis = np.linalg.eigh(rows.T @ rows)[1]
    left_out = np.sqrt(np.cumsum((rows @ basis) ** 2, axis=1)).max(axis=0)
    basis = basis[:, left_out > tolerance][:, ::-1]
    # Trials are thrown in this basis, so its signs must not be left to the linear-algebra library.
    return basis * np.sign(np.cos(np.arange(len(basis))) @ basis)


def _terms(blocks: Sequence[TabulableBlock], data: Sequence[Array]) -> Float[Array, " terms"]:
    terms = [block.statistics(x)[1:] for block, x in zip(blocks, data, strict=True)]
    return jnp.concatenate([jnp.ones(1), *terms])


@partial(jit_for_one_run, static_argnums=1)
def _typical_terms(
    blocks: tuple[TabulableBlock, ...], space: Space
) -> Float[Array, "data_sets terms"]:
    """The statistics of pseudoexperiments from all over the plane."""
    generator = np.random.default_rng(0)
    count = max(_TYPICAL_DATA_SETS, 3 * sum(len(block.bins) for block in blocks))
    dm2 = np.exp(generator.uniform(*LOG_DM2_RANGE, count))
    points = jax.vmap(lambda m, a: space.point(m, 0, [a]))(dm2, generator.uniform(size=count))
    normals = [generator.normal(size=(len(dm2), block.random_numbers)) for block in blocks]

    def one(point: Sterile, normals: Sequence[Any]) -> Array:
        return _terms(blocks, [b.realise(point, n) for b, n in zip(blocks, normals, strict=True)])

    return jax.vmap(one)(points, normals)
