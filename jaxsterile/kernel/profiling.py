"""The lowest chi2 at a given dm2 and amplitude, over the mixing that the amplitude leaves free."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsterile.kernel.angles import sine_and_cosine
from jaxsterile.kernel.fitter import Batch, Kernel, Statistics
from jaxsterile.oscillation import Sterile

_NODES = np.linspace(0, 1, 11, dtype=np.float32)
_REFINEMENTS = 7
_GOLDEN = 0.382
_SMALLEST_STEP = 0.02  # Of the bracket.
_TIE_CHI2 = 2e-3  # Where a large mixing is no better than this, the small one is kept.


class _Bracket(NamedTuple):
    """Three places along a curve, with the lowest value at the middle one."""

    places: Array
    values: Array


def profile(
    kernel: Kernel, statistics: Statistics, dm2: Batch, amplitude: Batch, channel: Int[Array, ""]
) -> tuple[Batch, Sterile]:
    """Each data set's lowest objective, and its point. `channel` is a position in `CHANNELS`."""

    def on_branch(is_large: Array) -> tuple[Batch, Batch]:
        def objective(along: Batch) -> Batch:
            signals = jax.vmap(kernel.signal)(_on_curve(dm2, amplitude, channel, is_large, along))
            return jax.vmap(kernel.objective)(statistics, signals)

        def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            places, values = state
            nodes = jnp.asarray(_NODES)
            along = jnp.where(number < len(nodes), nodes[number], _proposal(_bracket(*state)))
            return places.at[number].set(along), values.at[number].set(objective(along))

        blank = jnp.full((len(_NODES) + _REFINEMENTS, len(dm2)), jnp.inf, jnp.float32)
        found = _bracket(*jax.lax.fori_loop(0, len(blank), step, (blank, blank)))
        return found.values[1], found.places[1]

    (small, large), places = jax.lax.map(on_branch, jnp.array([False, True]))
    is_large = large < small - _TIE_CHI2
    along = jnp.where(is_large, places[1], places[0])
    return jnp.minimum(small, large), _on_curve(dm2, amplitude, channel, is_large, along)


def _on_curve(
    dm2: Batch, amplitude: Batch, channel: Array, is_large: Array, along: Batch
) -> Sterile:
    """The points with an amplitude. They form two branches, each with `along` from 0 to 1.

    Disappearance fixes one mixing, small or large. Appearance fixes their product.
    """
    amplitude = jnp.clip(amplitude, 1e-30, 1)
    small = amplitude / (2 + 2 * jnp.sqrt(1 - amplitude))
    own, room = jnp.where(is_large, 1 - small, small), jnp.where(is_large, small, 1 - small)
    other = room * sine_and_cosine(along)[0] ** 2
    middle = jnp.sqrt(amplitude) / 2
    tilt = ((1 - small) / middle) ** jnp.where(is_large, -along, along)
    squares = jnp.array([(own, other), (other, own), (middle * tilt, middle / tilt)])[channel]
    return Sterile(dm2, *jnp.sqrt(jnp.minimum(squares, 1)))


def _bracket(places: Array, values: Array) -> _Bracket:
    """The lowest place so far, between its neighbours. An end is its own neighbour."""

    def taken(index: Array) -> tuple[Batch, ...]:
        return tuple(jnp.take_along_axis(each, index[None], 0)[0] for each in (places, values))

    best = values.argmin(axis=0)
    offsets, sides = places - taken(best)[0], []
    for sign in (-1, 1):
        gaps = jnp.where((sign * offsets > 0) & jnp.isfinite(places), sign * offsets, jnp.inf)
        sides.append(jnp.where(jnp.isfinite(gaps.min(axis=0)), gaps.argmin(axis=0), best))
    return _Bracket(*map(jnp.stack, zip(*map(taken, (sides[0], best, sides[1])), strict=True)))


def _proposal(bracket: _Bracket) -> Batch:
    """The vertex of the parabola, or a golden section where that would hardly move."""
    (low, middle, high), (before, lowest, after) = bracket
    left, right = middle - low, high - middle
    falls, rises = right * (before - lowest), left * (after - lowest)
    shift = (right * falls - left * rises) / (2 * (falls + rises))
    golden = _GOLDEN * jnp.where(right > left, right, -left)
    nudge = jnp.sign(golden) * _SMALLEST_STEP * (high - low)
    shift = jnp.where(abs(shift) > abs(nudge), shift, nudge)
    return middle + jnp.where(falls + rises > 0, shift, golden)
