"""Finding where a density lives along one mixing, however narrow it is there.

The coordinate is log10 of the mixing. Applied within itself, this follows slanted ridges.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

NEGLIGIBLE_NATS = 14.0
NOTHING = -1e30  # In place of -inf, which would turn differences into NaN.

_CROWDING_DECADES = 0.2  # A peak lies about this far below the top of its window, or closer.
_NODES, _SEARCHES = 8, 3
_ZOOM_NODES, _ZOOMS = 7, 5

Scalar = Float[Array, ""]
LogDensity = Callable[[Scalar], Scalar]


class Window(NamedTuple):
    """The range outside which a density is negligible, and rough figures of it."""

    bottom: Scalar
    top: Scalar
    peak: Scalar
    log_integral: Scalar


def crowded(bottom: Any, top: Any, shares: Array) -> tuple[Array, Array]:
    """Places that crowd towards the top as `shares` run from 0 to 1, and their slope."""
    stretch = jnp.log1p((top - bottom) / _CROWDING_DECADES)
    below = _CROWDING_DECADES * jnp.exp(stretch * (1 - shares))
    return top + _CROWDING_DECADES - below, below * stretch


def window_of(log_density: LogDensity, low: Any, high: Any, searches: int = _SEARCHES) -> Window:
    """Narrow a range in a few searches. A peak that is still too sharp is taken as a parabola."""
    shares, index = jnp.linspace(0, 1, _NODES), jnp.arange(_NODES)

    def search(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        at, slopes = crowded(state[0], state[1], shares)
        values = jnp.maximum(jax.vmap(log_density)(at), NOTHING)
        matters = values >= values.max() - NEGLIGIBLE_NATS
        bottom = jnp.where(at < jnp.where(matters, at, jnp.inf).min(), at, at[0]).max()
        top = jnp.where(at > jnp.where(matters, at, -jnp.inf).max(), at, at[-1]).min()
        return bottom, top, at, slopes, values

    start = (*jnp.array([low, high], shares.dtype), shares, shares, shares)
    bottom, top, at, slopes, values = jax.lax.fori_loop(0, searches, search, start)
    widths = slopes / (_NODES - 1) / (1 + (index % (_NODES - 1) == 0))
    by_sum = jax.nn.logsumexp(values + jnp.log(widths))

    middle = jnp.clip(values.argmax(), 1, _NODES - 2)
    (a, b, c), (f, g, h) = ([x[middle + k] for k in (-1, 0, 1)] for x in (at, values))
    rise, bend = (
        (g - f) / (b - a),
        jnp.maximum(((g - f) / (b - a) - (h - g) / (c - b)) / (c - a), 1e-6),
    )
    peak = jnp.clip((a + b) / 2 + rise / (2 * bend), a, c)
    height, slope = (
        f + (peak - a) * (rise - bend * (peak - b)),
        abs(rise - bend * (2 * peak - a - b)),
    )
    reach = 2 * NEGLIGIBLE_NATS / (slope + jnp.sqrt(slope**2 + 4 * bend * NEGLIGIBLE_NATS))
    is_sharp = (reach < c - a) & (jnp.minimum(f, h) > NOTHING / 2) & (top - bottom < 1.01 * (c - a))
    return Window(
        jnp.where(is_sharp, jnp.maximum(peak - 1.3 * reach, bottom), bottom),
        jnp.where(is_sharp, jnp.minimum(peak + 1.3 * reach, top), top),
        jnp.where(is_sharp, peak, at[values.argmax()]),
        jnp.where(is_sharp, height - jnp.log(slope + jnp.sqrt(bend / math.pi)), by_sum),
    )


def highest(
    log_density: Callable[[Scalar], tuple[Scalar, Any]],
    centre: Any,
    reach: Any,
    low: Any,
    high: Any,
) -> tuple[Scalar, Any]:
    """Zoom in on a maximum near `centre`. The function, like this, gives a value and extras."""
    offsets = jnp.linspace(-1, 1, _ZOOM_NODES)

    def zoom(centre: Scalar, step: Array) -> tuple[Scalar, tuple[Scalar, Any]]:
        at = jnp.clip(centre + offsets * reach / 3.0**step, low, high)
        found = jax.vmap(log_density)(at)
        best = found[0].argmax()
        return at[best], jax.tree.map(lambda each: each[best], found)

    return jax.tree.map(lambda each: each[-1], jax.lax.scan(zoom, centre, jnp.arange(_ZOOMS))[1])
