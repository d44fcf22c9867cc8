"""The blocks of an experiment as one compiled function of many points and many data sets."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.experiments.blocks.block import Bins, Block, Scalar
from jaxsterile.physics import Point

Blocks = tuple[Block, ...]
Data = Float[Array, "*batch bins"]


@jax.jit
def expected(blocks: Blocks, points: Point) -> Data:
    """The predictions."""

    def one(point: Point) -> Bins:
        return _joined(blocks, [block.expected(point) for block in blocks])

    return _over_points(one, "->(n)", points)


@jax.jit
def fitted(blocks: Blocks, points: Point, data: Data) -> Data:
    """The predictions at the best pulls and normalisations."""

    def one(point: Point, x: Bins) -> Bins:
        return _joined(blocks, [block.fitted(point, x[block.bins]) for block in blocks])

    return _over_points(one, ",(n)->(n)", points, data)


def realise(blocks: Blocks, point: Point, normals: Float[Array, " random_numbers"]) -> Bins:
    """The pseudoexperiment at one point that these standard normal numbers stand for."""
    counts = [block.random_numbers for block in blocks]
    shares = zip(blocks, jnp.split(normals, np.cumsum(counts)[:-1]), strict=True)
    return _joined(blocks, [block.realise(point, share) for block, share in shares])


@jax.jit
def simulate(blocks: Blocks, key: PRNGKeyArray, points: Point) -> Data:
    """A pseudoexperiment for each point."""
    count = sum(block.random_numbers for block in blocks)
    # Always float32, so that a key gives the same pseudoexperiment with and without x64.
    normals = jax.random.normal(key, (*points.shape, count), jnp.float32)
    return _over_points(partial(realise, blocks), ",(r)->(n)", points, normals.astype(float))


@jax.jit
def chi2(blocks: Blocks, points: Point, data: Data) -> Float[Array, "*batch"]:
    """The sum of the blocks' chi2."""

    def one(point: Point, x: Bins) -> Scalar:
        return sum((block.chi2(point, x[block.bins]) for block in blocks), jnp.zeros(()))

    return _over_points(one, ",(n)->()", points, data)


@jax.jit
def log_likelihood(blocks: Blocks, points: Point, data: Data) -> Float[Array, "*batch"]:
    """The sum of the blocks' log-likelihoods."""

    def one(point: Point, x: Bins) -> Scalar:
        return sum((block.log_likelihood(point, x[block.bins]) for block in blocks), jnp.zeros(()))

    return _over_points(one, ",(n)->()", points, data)


def _over_points(
    function: Callable[..., Array], signature: str, points: Point, *arrays: Array
) -> Array:
    """Broadcast a function of one point. `signature` covers the other arguments and the result."""
    values, structure = jax.tree.flatten(points)
    count = len(values)

    def flat(*arguments: Array) -> Array:
        return function(jax.tree.unflatten(structure, arguments[:count]), *arguments[count:])

    broadcast = jnp.vectorize(flat, signature=",".join(["()"] * count) + signature)
    return broadcast(*(jnp.asarray(value, float) for value in values), *arrays)


def _joined(blocks: Blocks, parts: Sequence[Array]) -> Bins:
    """The blocks' bins in the order of the data array."""
    order = jnp.argsort(jnp.concatenate([block.bins for block in blocks]))
    return jnp.concatenate(parts)[order]
