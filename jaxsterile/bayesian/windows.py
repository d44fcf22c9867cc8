"""Finding where a density lives along one mixing, however narrow it is there.

The coordinate is log10 of the mixing. Applied within itself, this follows slanted ridges.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

SEARCHES = 3
"""Enough for signals of up to about a hundred standard deviations."""
NEGLIGIBLE_NATS = 14.0
NOTHING = -1e30  # In place of -inf, which would turn differences into NaN.

_CROWDING_DECADES = 0.2  # A peak lies about this far below the top of its window, or closer.
_NODES = 8
_ZOOM_NODES = 7

Scalar = Float[Array, ""]
LogDensity = Callable[[Scalar], Scalar]
End = Scalar | float
Peak = tuple[Scalar, Float[Array, " parameters"]]
"""A log-density, and the place where it is reached."""


class Window(NamedTuple):
    """The range outside which a density is negligible, and rough figures of it."""

    bottom: Scalar
    top: Scalar
    peak: Scalar
    log_integral: Scalar


def crowded(bottom: End, top: End, shares: Array) -> tuple[Array, Array]:
    """Places that crowd towards the top as `shares` run from 0 to 1, and their slope."""
    stretch = jnp.log1p((top - bottom) / _CROWDING_DECADES)
    below = _CROWDING_DECADES * jnp.exp(stretch * (1 - shares))
    return top + _CROWDING_DECADES - below, below * stretch


def window_of(log_density: LogDensity, low: End, high: End, searches: int = SEARCHES) -> Window:
    """Narrow a range in a few searches. A peak that is still too sharp is taken as a parabola."""
    shares = jnp.linspace(0, 1, _NODES)

    def search(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        at, slopes = crowded(state[0], state[1], shares)
        values = jnp.maximum(jax.vmap(log_density)(at), NOTHING)
        matters = values >= values.max() - NEGLIGIBLE_NATS
        bottom = jnp.where(at < jnp.where(matters, at, jnp.inf).min(), at, at[0]).max()
        top = jnp.where(at > jnp.where(matters, at, -jnp.inf).max(), at, at[-1]).min()
        return bottom, top, at, slopes, values

    start = (*jnp.array([low, high], shares.dtype), shares, shares, shares)
    bottom, top, at, slopes, values = jax.lax.fori_loop(0, searches, search, start)
    trapezoid = jnp.array([0.5, *[1.0] * (_NODES - 2), 0.5], shares.dtype) / (_NODES - 1)
    by_sum = jax.nn.logsumexp(values + jnp.log(slopes * trapezoid))

    # The parabola through the highest node and its neighbours, (a, f), (b, g) and (c, h).
    middle = jnp.clip(values.argmax(), 1, _NODES - 2)
    a, b, c = (at[middle + k] for k in (-1, 0, 1))
    f, g, h = (values[middle + k] for k in (-1, 0, 1))
    rise = (g - f) / (b - a)
    curvature = jnp.maximum((rise - (h - g) / (c - b)) / (c - a), 1e-6)
    peak = jnp.clip((a + b) / 2 + rise / (2 * curvature), a, c)
    height = f + (peak - a) * (rise - curvature * (peak - b))
    slope = abs(rise - curvature * (2 * peak - a - b))
    reach = 2 * NEGLIGIBLE_NATS / (slope + jnp.sqrt(slope**2 + 4 * curvature * NEGLIGIBLE_NATS))
    is_sharp = (reach < c - a) & (jnp.minimum(f, h) > NOTHING / 2) & (top - bottom < 1.01 * (c - a))
    return Window(
        jnp.where(is_sharp, jnp.maximum(peak - 1.3 * reach, bottom), bottom),
        jnp.where(is_sharp, jnp.minimum(peak + 1.3 * reach, top), top),
        jnp.where(is_sharp, peak, at[values.argmax()]),
        jnp.where(is_sharp, height - jnp.log(slope + jnp.sqrt(curvature / math.pi)), by_sum),
    )


def highest(
    best_at: Callable[[Scalar], Peak], centre: Scalar, reach: End, ends: Array, zooms: int
) -> Peak:
    """Zoom in on a maximum near `centre`. The function may itself maximise over other things."""
    offsets = jnp.linspace(-1, 1, _ZOOM_NODES)

    def zoom(centre: Scalar, step: Array) -> tuple[Scalar, Peak]:
        at = jnp.clip(centre + offsets * reach / 3.0**step, *ends)
        values, places = jax.vmap(best_at)(at)
        best = values.argmax()
        return at[best], (values[best], places[best])

    found: Peak = jax.lax.scan(zoom, centre, jnp.arange(zooms))[1]
    return found[0][-1], found[1][-1]
