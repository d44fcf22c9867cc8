"""The lowest chi2 at a given dm2 and amplitude, over the mixing that the amplitude leaves free."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxsterile.kernel.angles import coordinate_of, sine_and_cosine
from jaxsterile.kernel.fitter import Batch, Kernel, Statistics
from jaxsterile.oscillation import Sterile

_BRANCHES = 4
_QUICK, _THOROUGH = (7, 6), (13, 7)  # On each branch: even nodes, and then refinements.
_GOLDEN = 0.382
_SMALLEST_STEP = 0.02  # Of the bracket.
_TIE_CHI2 = 2e-3  # Where a large mixing is no better than this, the small one is kept.


class _Bracket(NamedTuple):
    """Three places along a curve, with the lowest value at the middle one."""

    places: Array
    values: Array


def profile(
    kernel: Kernel,
    statistics: Statistics,
    dm2: Batch,
    amplitude: Batch,
    channel: Int[Array, ""],
    *,
    is_thorough: bool = False,
) -> tuple[Batch, Sterile]:
    """Each data set's lowest objective, and its point. `channel` is a position in `CHANNELS`."""
    count, refinements = _THOROUGH if is_thorough else _QUICK

    def on_branch(branch: Array) -> tuple[Batch, Batch]:
        def objective(along: Batch) -> Batch:
            signals = jax.vmap(kernel.signal)(_on_curve(dm2, amplitude, channel, branch, along))
            return jax.vmap(kernel.objective)(statistics, signals)

        def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            places, values = state
            nodes = jnp.linspace(0, 1, count, dtype=jnp.float32)
            along = jnp.where(number < len(nodes), nodes[number], _proposal(_bracket(*state)))
            return places.at[number].set(along), values.at[number].set(objective(along))

        blank = jnp.full((count + refinements, len(dm2)), jnp.inf, jnp.float32)
        found = _bracket(*jax.lax.fori_loop(0, len(blank), step, (blank, blank)))
        return found.values[1], found.places[1]

    values, places = jax.lax.map(on_branch, jnp.arange(_BRANCHES))
    branch = (values + _TIE_CHI2 * jnp.arange(_BRANCHES)[:, None]).argmin(axis=0)
    along = jnp.take_along_axis(places, branch[None], axis=0)[0]
    return values.min(axis=0), _on_curve(dm2, amplitude, channel, branch, along)


def _on_curve(dm2: Batch, amplitude: Batch, channel: Array, branch: Array, along: Batch) -> Sterile:
    """The points with an amplitude, in branches that each hold one minimum as a rule.

    Disappearance fixes one mixing, small or large, and the other runs over half its range.
    Appearance fixes their product, and the larger of them runs up to maximal mixing or beyond it.
    """
    amplitude, (is_second, is_beyond) = jnp.clip(amplitude, 1e-30, 1), jnp.divmod(branch, 2)
    small = amplitude / (2 + 2 * jnp.sqrt(1 - amplitude))
    own, room = jnp.where(is_second, 1 - small, small), jnp.where(is_second, small, 1 - small)
    other = room * sine_and_cosine((is_beyond + along) / 2)[0] ** 2

    end = jnp.where(is_beyond, 1 - small, jnp.sqrt(amplitude) / 2)
    last = coordinate_of(jnp.sqrt(end), jnp.sqrt(1 - end))
    larger = sine_and_cosine(0.5 + along * (last - 0.5))[0] ** 2
    pair = jnp.stack([larger, jnp.minimum(amplitude / 4 / larger, 1)])
    pair = jnp.where(is_second, pair[::-1], pair)
    squares = jnp.array([(own, other), (other, own), pair])[channel]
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
