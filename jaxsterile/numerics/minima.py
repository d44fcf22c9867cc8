"""The lowest local minima of many sampled curves."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

FAR = np.float32(1e30)
"""In place of infinity, which would turn differences into NaN."""
_TINY = 1e-20


class LocalMinima(NamedTuple):
    """Lowest first. The depth is huge where there are not so many."""

    node: Int[Array, "batch count"]
    shift: Float[Array, "batch count"]
    """From the node to the vertex of a parabola, in nodes."""
    depth: Float[Array, "batch count"]


def lowest_minima(curves: Float[Array, "batch nodes"], count: int) -> LocalMinima:
    """The `count` lowest local minima of each row."""
    padded = jnp.pad(curves, ((0, 0), (1, 1)), constant_values=FAR)
    before, after = padded[:, :-2], padded[:, 2:]
    is_minimum = (curves <= before) & (curves < after)
    depth, _ = _vertex(before, curves, after)
    node, depth = _lowest(jnp.where(is_minimum, depth, FAR), count)
    _, shift = _vertex(at_nodes(padded, node), at_nodes(curves, node), at_nodes(padded, node + 2))
    return LocalMinima(node, shift, depth)


def lowest_of_bands(
    curves: Float[Array, "batch nodes"], band: Int[Array, " nodes"], bands: int
) -> LocalMinima:
    """The lowest node of each row within each band, whether it is a local minimum or an edge."""
    in_band = jnp.where(band == jnp.arange(bands)[:, None], curves[:, None], FAR)
    lowest = _lowest(in_band.reshape(-1, len(band)), 1)
    node, depth = (each.reshape(-1, bands) for each in lowest)
    return LocalMinima(node, jnp.zeros_like(depth), depth)


def at_nodes(
    values: Float[Array, "batch nodes"], node: Int[Array, "batch count"]
) -> Float[Array, "batch count"]:
    """Each row's values at its own nodes."""
    return jnp.take_along_axis(values, node, axis=1, mode="promise_in_bounds")


def _vertex(before: Array, middle: Array, after: Array) -> tuple[Array, Array]:
    """The lowest value of the parabola through three nodes, and its shift from the middle one."""
    curvature = before - 2 * middle + after
    is_parabola = (curvature > 1e-6) & (curvature < FAR / 2)
    shift = jnp.where(is_parabola, (before - after) / (2 * curvature), 0)
    return middle - shift * (before - after) / 4, shift


def _lowest(
    values: Float[Array, "batch nodes"], count: int
) -> tuple[Int[Array, "batch count"], Float[Array, "batch count"]]:
    """The positions and values of the lowest entries of each row.

    Each entry's position is written into its last bits, so a plain minimum finds both. On a CPU
    that is ten times faster than `argmin` or `top_k`.
    """
    mask = (1 << values.shape[1].bit_length()) - 1
    integer = jnp.int64 if values.dtype == jnp.float64 else jnp.int32
    # A tagged zero would be flushed as a denormal number.
    bits = jnp.where(abs(values) < _TINY, _TINY, values).view(integer)
    tagged = (bits & ~mask | jnp.arange(values.shape[1], dtype=integer)).view(values.dtype)
    found = [tagged.min(axis=1)]
    while len(found) < count:
        found.append(jnp.where(tagged > found[-1][:, None], tagged, jnp.inf).min(axis=1))
    lowest = jnp.stack(found, axis=1)
    return (lowest.view(integer) & mask).astype(jnp.int32), lowest
