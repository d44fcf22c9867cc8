"""Newton's method within bounds, in any dimension, for many problems and many starts at once.

Each step goes to the lowest point of the local parabola within a box, which shrinks where the
parabola foresees badly. Arrays have the batch last, along which a CPU vectorises.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.numerics.linalg import summed
from jaxsterile.numerics.queue import in_queue

Batch = Float[Array, " batch"]
Vectors = Float[Array, "dimensions batch"]
Inputs = TypeVar("Inputs")

# A step that promises less than this is taken on trust, and is the last. The function is a chi2.
_LAST_GAIN, _LAST_GAIN_AT_THE_BOX = 0.02, 0.001
_MOST_CORRECTIONS = 2
_MOST_GAIN_PER_PROMISE = 12  # A search may yet gain this many times what its next step promises.


class Expansion(NamedTuple):
    """A function and its first two derivatives."""

    value: Batch
    gradient: Vectors
    hessian: Float[Array, "dimensions dimensions batch"]


class Starts(NamedTuple):
    """Where searches begin, several for each problem."""

    position: Float[Array, "problems starts dimensions"]
    longest_step: Float[Array, "problems starts dimensions"]
    is_wanted: Bool[Array, "problems starts"]


class Minima(NamedTuple):
    """Where searches end. The value of one that was not wanted is infinite."""

    value: Float[Array, "problems starts"]
    position: Float[Array, "problems starts dimensions"]
    converged: Bool[Array, "problems starts"]


class _Search(NamedTuple):
    """It has the batch first in the queue, and last during a step."""

    position: Vectors
    """The lowest point so far."""
    around: Expansion
    step: Vectors
    promised: Batch
    longest_step: Vectors
    reach: Batch
    """The size of the box, as a share of the largest."""
    converged: Bool[Array, " batch"]
    steps: Int[Array, " batch"]
    corrections: Int[Array, " batch"] | None
    """Of the present step."""


def expansion(function: Callable[[Vectors], Batch], at: Vectors) -> Expansion:
    """The derivatives of a function that acts on each member of a batch alone."""
    axes = range(len(at))
    pairs = list(itertools.combinations_with_replacement(axes, 2))

    def along(first: Array, second: Array) -> tuple[Batch, Batch, Batch]:
        def with_slope(x: Vectors) -> tuple[Batch, Batch]:
            return jax.jvp(function, (x,), (jnp.broadcast_to(first[:, None], at.shape),))

        direction = jnp.broadcast_to(second[:, None], at.shape)
        (value, slope), (_, curvature) = jax.jvp(with_slope, (at,), (direction,))
        return value, slope, curvature

    firsts, seconds = np.eye(len(at), dtype=at.dtype)[np.transpose(pairs)]
    values, slopes, curvatures = jax.vmap(along)(firsts, seconds)
    pair_of = np.array([[pairs.index((min(i, j), max(i, j))) for j in axes] for i in axes])
    return Expansion(values[0], slopes[np.diag(pair_of)], curvatures[pair_of])


def minimise(
    expand: Callable[[Inputs, Vectors], Expansion],
    inputs: Inputs,
    starts: Starts,
    bounds: Float[np.ndarray, "2 dimensions"],
    to_beat: Float[Array, " problems"] | None = None,
    *,
    has_curved_valleys: bool = False,
) -> Minima:
    """Descend from the wanted starts. `inputs` have a row for each problem.

    A search is given up once it can no longer become its problem's lowest, or beat `to_beat`.
    With `has_curved_valleys`, a step that ends on a valley's wall is corrected and not refused.
    """
    position = starts.position
    bounds = bounds.astype(position.dtype)
    zeros = jnp.zeros_like(position[..., 0])
    start = _Search(
        position=jnp.clip(position, *bounds),
        around=Expansion(
            zeros + jnp.inf, 0 * position, 0 * position[..., None] * position[..., None, :]
        ),
        step=jnp.zeros_like(position),
        promised=zeros,
        longest_step=starts.longest_step,
        reach=zeros + 1,
        converged=~starts.is_wanted,
        steps=zeros.astype(jnp.int32),
        corrections=zeros.astype(jnp.int32) if has_curved_valleys else None,
    )

    def step(own_inputs: Inputs, queued: _Search) -> _Search:
        search = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), queued)
        tried = search.position + search.step
        found = _finite(expand(own_inputs, tried))
        stepped = _next(search, tried, found, bounds)
        if has_curved_valleys:
            corrected, is_better = _corrected(search, tried, found, bounds)
            stepped = stepped._replace(corrections=0 * search.steps)
            stepped = jax.tree.map(partial(jnp.where, is_better), corrected, stepped)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), stepped)

    done = in_queue(step, inputs, start, partial(_pruned, to_beat))
    is_trusted = done.converged & (done.promised < _LAST_GAIN)
    return Minima(
        jnp.where(is_trusted, done.around.value - done.promised, done.around.value),
        jnp.where(is_trusted[..., None], done.position + done.step, done.position),
        done.converged,
    )


def _pruned(to_beat: Float[Array, " problems"] | None, searches: _Search) -> _Search:
    value = searches.around.value
    lowest = value.min(axis=1)
    gap = value - (lowest if to_beat is None else jnp.minimum(lowest, to_beat))[:, None]
    # In a shrunken box the promise says little of what is left to gain.
    possible_gain = _MOST_GAIN_PER_PROMISE * searches.promised / searches.reach + _LAST_GAIN
    is_beaten = (searches.steps > 0) & (gap > possible_gain)
    return searches._replace(converged=searches.converged | is_beaten)


def _next(
    search: _Search, tried: Vectors, found: Expansion, bounds: Float[np.ndarray, "2 dimensions"]
) -> _Search:
    """Keep the step if it led down, resize the box by how well it was foreseen, and plan one."""
    gain = search.around.value - found.value
    position, around = jax.tree.map(
        partial(jnp.where, gain > 0), (tried, found), (search.position, search.around)
    )
    length = (abs(search.step) / search.longest_step).max(axis=0)
    reach = jnp.where(gain > 0.75 * search.promised, jnp.minimum(2 * search.reach, 1), search.reach)
    reach = jnp.where(gain > 0.25 * search.promised, reach, length / 3)

    box = reach * search.longest_step
    step, promised = lowest_in_box(around, *_walls(position, box, bounds))
    is_short = (abs(step) < box / 3).all(axis=0)
    return search._replace(
        position=position,
        around=around,
        step=step,
        promised=promised,
        reach=reach,
        converged=promised < jnp.where(is_short, _LAST_GAIN, _LAST_GAIN_AT_THE_BOX),
        steps=search.steps + 1,
    )


def _corrected(
    search: _Search, tried: Vectors, found: Expansion, bounds: Float[np.ndarray, "2 dimensions"]
) -> tuple[_Search, Bool[Array, " batch"]]:
    """The step with a small one added from its end, and whether that should mend a failed one."""
    assert search.corrections is not None
    box = (abs(search.step) / search.longest_step).max(axis=0) * search.longest_step / 4
    correction, recovered = lowest_in_box(found, *_walls(tried, box, bounds))
    gain = search.around.value - found.value
    promised = gain + recovered
    is_better = (gain < 0) & (promised > 0.5 * search.promised)
    corrected = search._replace(
        step=search.step + correction,
        promised=jnp.minimum(promised, 2 * search.promised),
        steps=search.steps + 1,
        corrections=search.corrections + 1,
    )
    return corrected, is_better & (search.steps > 0) & (search.corrections < _MOST_CORRECTIONS)


def _walls(
    position: Vectors, box: Vectors, bounds: Float[np.ndarray, "2 dimensions"]
) -> tuple[Vectors, Vectors]:
    """The shortest and the longest step in each coordinate."""
    low = jnp.clip(bounds[0, :, None] - position, -box, 0)
    return low, jnp.clip(bounds[1, :, None] - position, 0, box)


def _finite(found: Expansion) -> Expansion:
    """A root has no derivative at 0, and then the search goes on without one."""
    gradient, hessian = (jnp.nan_to_num(x, posinf=0, neginf=0) for x in found[1:])
    return Expansion(found.value, gradient, hessian)


def lowest_in_box(around: Expansion, low: Vectors, high: Vectors) -> tuple[Vectors, Batch]:
    """A step to the bottom of a parabola of any curvature within a box about 0, and its gain.

    Each pass goes along Newton's direction until it meets a wall, and then leaves that coordinate
    there. A last sweep along the axes leaves saddles, and walls that no longer hold.
    """
    hessian = around.hessian

    def gradient_at(step: Vectors) -> Vectors:
        return around.gradient + _times(hessian, step)

    def towards_the_bottom(_: Array, state: tuple[Vectors, Array]) -> tuple[Vectors, Array]:
        step, has_met_wall = state
        gradient = gradient_at(step)
        is_pressed = jnp.where(gradient > 0, step <= low, step >= high)
        direction = _descent(hessian, gradient, is_held=has_met_wall | is_pressed)
        slope = summed(gradient * direction)
        curvature = summed(direction * _times(hessian, direction))
        room = jnp.where(direction > 0, high - step, low - step)
        to_walls = jnp.where(direction != 0, room / direction, jnp.inf)
        length = jnp.minimum(
            to_walls.min(axis=0), jnp.where(curvature > 0, -slope / curvature, jnp.inf)
        )
        length = jnp.where(jnp.isfinite(length) & (slope < 0), length, 0)
        moved = jnp.where(length > 0, step + length * direction, step)
        return jnp.clip(moved, low, high), has_met_wall | (to_walls <= length)

    start = jnp.zeros_like(low), jnp.zeros(low.shape, bool)
    step, _ = jax.lax.fori_loop(0, len(low) + 1, towards_the_bottom, start)
    for axis in range(len(low)):
        slope, curvature = gradient_at(step)[axis], hessian[axis, axis]
        back, forth = low[axis] - step[axis], high[axis] - step[axis]
        is_forth_lower = slope + curvature * (back + forth) / 2 < 0
        to_a_wall = jnp.where(is_forth_lower, forth, back)
        move = jnp.where(curvature > 0, jnp.clip(-slope / curvature, back, forth), to_a_wall)
        is_useful = move * (slope + curvature * move / 2) < 0
        step = step.at[axis].add(jnp.where(is_useful, move, 0))
    gain = -summed(step * (around.gradient + gradient_at(step))) / 2
    return step, jnp.maximum(gain, 0)


def _times(matrix: Float[Array, "dimensions dimensions batch"], vector: Vectors) -> Vectors:
    return summed(matrix[:, k] * vector[k] for k in range(len(vector)))


def _descent(
    hessian: Float[Array, "dimensions dimensions batch"],
    gradient: Vectors,
    is_held: Bool[Array, "dimensions batch"],
) -> Vectors:
    """Newton's direction in the free coordinates, with every curvature taken as positive."""
    axes, rounding = range(len(gradient)), 8 * jnp.finfo(gradient.dtype).eps
    rows = [[jnp.where(is_held[i] | is_held[j], i == j, hessian[i, j]) for j in axes] for i in axes]
    pushes = list(jnp.where(is_held, 0, -gradient))
    factors, pivots = {}, []
    for k in axes:  # Elimination, written out so that it fuses.
        smallest = rounding * abs(hessian[k, k]) + 1e-12
        pivots.append(jnp.where(abs(rows[k][k]) > smallest, rows[k][k], smallest))
        for i in axes[k + 1 :]:
            factors[i, k] = rows[i][k] / pivots[k]
            pushes[i] -= factors[i, k] * pushes[k]
            rows[i] = [
                own - factors[i, k] * above for own, above in zip(rows[i], rows[k], strict=True)
            ]
    direction = [push / abs(pivot) for push, pivot in zip(pushes, pivots, strict=True)]
    for k in reversed(axes):
        for i in axes[k + 1 :]:
            direction[k] -= factors[i, k] * direction[i]
    return jnp.stack(direction)
