"""Newton's method in dm2 and two mixing coordinates, within a box where the parabola is trusted."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.candidates import Candidates
from jaxsterile.kernel.polish import Fits
from jaxsterile.kernel.queue import in_queue
from jaxsterile.oscillation import LOG_DM2_RANGE

# A step that promises less chi2 than this is taken on trust, and is the last.
_LAST_GAIN, _LAST_GAIN_AT_THE_BOX = 0.02, 0.001
_HOPE = 12  # A search may yet gain this many times what its next step promises.
_SMALLEST_BOX = 0.05  # Of a coordinate near 0, at full reach.
_UNIT_SQUARE = np.array([(0, 1), (0, 1)])
# Each coordinate of a step ends on the box's lower side, inside it, or on its upper side.
_SIDES = np.array(list(itertools.product((0, -1, 1), repeat=3))).reshape(3, 9, 3).mT[..., None]

Batch = Float[Array, " batch"]


class Expansion(NamedTuple):
    """A function and its derivatives."""

    value: Batch
    slopes: list[Batch]
    bends: list[list[Batch]]


class _Search(NamedTuple):
    position: list[Batch]
    """The lowest point so far: ln dm2 and the two coordinates."""
    around: Expansion
    step: list[Batch]
    promised: Batch
    reach: Batch
    """The size of the box, as a share of the largest."""
    node_spacing: Batch
    sheet: Int[Array, " batch"]
    converged: Bool[Array, " batch"]
    steps: Int[Array, " batch"]


def expansion(function: Callable[..., Batch], at: Sequence[Batch]) -> Expansion:
    """The first and second derivatives of a function that acts on each member of a batch."""
    pairs = list(itertools.combinations_with_replacement(range(len(at)), 2))

    def along(first: Array, second: Array) -> tuple[Batch, Batch, Batch]:
        def tangents(direction: Array) -> list[Batch]:
            return [jnp.full_like(x, share) for x, share in zip(at, direction, strict=True)]

        (value, slope), (_, bend) = jax.jvp(
            lambda *x: jax.jvp(function, list(x), tangents(first)), list(at), tangents(second)
        )
        return value, slope, bend

    value, slopes, bends = jax.vmap(along)(*np.eye(len(at), dtype=np.float32)[np.transpose(pairs)])
    numbers = range(len(at))
    return Expansion(
        value[0],
        [slopes[pairs.index((i, i))] for i in numbers],
        [[bends[pairs.index((min(i, j), max(i, j)))] for j in numbers] for i in numbers],
    )


def polish_jointly(
    expand: Callable[[Array, Array, Sequence[Batch]], Expansion],
    statistics: Float[Array, "batch rank"],
    candidates: Candidates,
    wanted: Bool[Array, "batch count"],
    *,
    limits: Float[np.ndarray, "2 2"] = _UNIT_SQUARE,
    longest_step: float | None = None,
    gives_up: bool = False,
) -> Fits:
    """Descend from the wanted candidates. The others end with an infinite objective.

    `limits` are the ranges of the two coordinates. Without a `longest_step`, theirs are relative.
    With `gives_up`, a search ends once it has no hope of being the lowest.
    """
    ranges = np.array([LOG_DM2_RANGE, *limits], np.float32)
    zeros = jnp.zeros_like(candidates.log_dm2)
    start = _Search(
        position=[candidates.log_dm2, *candidates.coordinates],
        around=Expansion(zeros + jnp.inf, [zeros] * 3, [[zeros] * 3] * 3),
        step=[zeros] * 3,
        promised=zeros,
        reach=zeros + 1,
        node_spacing=candidates.node_spacing,
        sheet=candidates.sheet,
        converged=~wanted,
        steps=zeros.astype(jnp.int32),
    )

    def step(data: Array, search: _Search) -> _Search:
        tried = list(map(jnp.add, search.position, search.step))
        return _next(search, tried, expand(data, search.sheet, tried), ranges, longest_step)

    done = in_queue(step, statistics, start, _without_hopeless if gives_up else None)
    log_dm2, *coordinates = (
        x + dx * done.converged for x, dx in zip(done.position, done.step, strict=True)
    )
    objective = done.around.value - done.promised * done.converged
    return Fits(objective, log_dm2, done.sheet, tuple(coordinates), done.converged)


def _without_hopeless(searches: _Search) -> _Search:
    value = searches.around.value
    gap = value - value.min(axis=1, keepdims=True)
    is_hopeless = (searches.steps > 0) & (gap > _HOPE * searches.promised + _LAST_GAIN)
    return searches._replace(converged=searches.converged | is_hopeless)


def _next(
    search: _Search,
    tried: list[Batch],
    found: Expansion,
    ranges: Float[np.ndarray, "3 2"],
    longest_step: float | None,
) -> _Search:
    """Keep the step if it led down, resize the box by how well it was foreseen, and plan one."""
    gain = search.around.value - found.value
    position, around = jax.tree.map(
        lambda new, old: jnp.where(gain > 0, new, old),
        (tried, found),
        (search.position, search.around),
    )
    length = (
        abs(jnp.stack(search.step)) / _box(search.position, search.node_spacing, longest_step)
    ).max(axis=0)
    reach = jnp.where(gain > 0.75 * search.promised, jnp.minimum(2 * search.reach, 1), search.reach)
    reach = jnp.where(gain > 0.25 * search.promised, reach, length / 3)

    box, here = reach * _box(position, search.node_spacing, longest_step), jnp.stack(position)
    low, high = jnp.maximum(ranges[:, :1] - here, -box), jnp.minimum(ranges[:, 1:] - here, box)
    step, promised = _lowest_in_box(around, low, high)
    is_short = (abs(step) < box / 3).all(axis=0)
    return search._replace(
        position=position,
        around=around,
        step=list(step),
        promised=promised,
        reach=reach,
        converged=promised < jnp.where(is_short, _LAST_GAIN, _LAST_GAIN_AT_THE_BOX),
        steps=search.steps + 1,
    )


def _box(
    position: list[Batch], node_spacing: Batch, longest_step: float | None
) -> Float[Array, "3 batch"]:
    """The longest steps. Appearance measures a product of mixings, so theirs are relative."""
    sides = (longest_step + 0 * x if longest_step else _SMALLEST_BOX + x / 2 for x in position[1:])
    return jnp.stack([node_spacing, *sides])


def _lowest_in_box(
    around: Expansion, low: Float[Array, "3 batch"], high: Float[Array, "3 batch"]
) -> tuple[Float[Array, "3 batch"], Batch]:
    """The step to the parabola's minimum, and its gain. Trying every face is right at saddles."""
    # In a loop, or XLA would compute the parabola anew for every face.
    found = jax.lax.map(partial(_on_faces, around, low, high), _SIDES)
    *steps, gains = (each.reshape(-1, low.shape[1]) for each in found)
    best = jnp.argmax(gains, axis=0)[None]
    *step, gain = (jnp.take_along_axis(each, best, axis=0)[0] for each in (*steps, gains))
    return jnp.stack(step), jnp.maximum(gain, 0)


def _on_faces(
    around: Expansion, low: Array, high: Array, sides: Int[Array, "3 faces 1"]
) -> list[Float[Array, "faces batch"]]:
    """The three components of the step to each face's stationary point, and its gain."""
    slopes, bends, is_free, axes = around.slopes, around.bends, sides == 0, range(3)
    held = [jnp.where(sides[i] < 0, low[i], high[i]) * ~is_free[i] for i in axes]
    matrix = [[jnp.where(is_free[i] & is_free[j], bends[i][j], i == j) for j in axes] for i in axes]
    pushes = [
        jnp.where(is_free[i], -slopes[i] - sum(bends[i][j] * held[j] for j in axes), held[i])
        for i in axes
    ]
    cofactors = [
        [
            matrix[i - 2][j - 2] * matrix[i - 1][j - 1]
            - matrix[i - 2][j - 1] * matrix[i - 1][j - 2]
            for j in axes
        ]
        for i in axes
    ]
    determinant = sum(matrix[0][j] * cofactors[0][j] for j in axes)
    solved = (sum(cofactors[i][j] * pushes[j] for j in axes) / determinant for i in axes)
    steps = [jnp.clip(jnp.nan_to_num(x), low[i], high[i]) for i, x in enumerate(solved)]
    gains = -sum(
        steps[i] * (slopes[i] + sum(bends[i][j] * steps[j] for j in axes) / 2) for i in axes
    )
    return [*steps, jnp.asarray(gains)]
