"""Newton's method on the surface, from every candidate that could be the global minimum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.screen import Candidates, E
from jaxsterile.kernel.surface import Quadratic, Surface

_LAST_GAIN = E("LG",0.05)  # A step that promises less chi2 than this is taken on trust, and is the last.
_OFF_THE_FLOOR = 1.0  # With more than this to gain in the amplitude, slopes in dm2 mislead.
_LARGEST_AMPLITUDE_STEP = 0.25
_MOST_STEPS = 60
_QUEUE_SHARE = E("QS",4)


class Search(NamedTuple):
    """The state of a search, and in the end its result."""

    log_dm2: Float[Array, "*searches"]
    amplitude: Float[Array, "*searches"]
    objective: Float[Array, "*searches"]
    converged: Bool[Array, "*searches"]
    steps: Int[Array, "*searches"]
    reach: Float[Array, "*searches"]
    """The longest step allowed in ln dm2. It halves whenever the search turns round."""
    last_step: Float[Array, "*searches"]
    first_reach: Float[Array, "*searches"]


def polish(
    surface: Surface,
    statistics: Float[Array, "batch rank"],
    candidates: Candidates,
    wanted: Bool[Array, "batch count"],
) -> Search:
    """Descend from the wanted candidates. The others end with an infinite objective.

    Most searches take one step and a few take many, so the unfinished ones wait in a queue. No
    search depends on its neighbours in the batch.
    """
    batch, count = wanted.shape
    zeros = jnp.zeros_like(candidates.log_dm2)
    start = Search(
        candidates.log_dm2,
        candidates.amplitude,
        zeros + jnp.inf,
        ~wanted,
        zeros.astype(jnp.int32),
        candidates.node_spacing,
        zeros,
        candidates.node_spacing,
    )

    def waiting(searches: Search) -> Array:
        return ~searches.converged & (searches.steps < _MOST_STEPS)

    def serve(searches: Search) -> Search:
        size = max(batch // _QUEUE_SHARE, count)
        (served,) = jnp.nonzero(waiting(searches), size=size, fill_value=batch * count)
        current = jax.tree.map(lambda field: field.at[served].get(mode="clip"), searches)
        data = statistics.at[served // count].get(mode="clip")
        stepped = _step(surface, current, surface.expand(data, current.log_dm2, current.amplitude))
        return jax.tree.map(lambda old, new: old.at[served].set(new, mode="drop"), searches, stepped)

    done = jax.lax.while_loop(lambda s: waiting(s).any(), serve, jax.tree.map(jnp.ravel, start))
    return jax.tree.map(lambda field: field.reshape(batch, count), done)


def _step(surface: Surface, search: Search, at: Quadratic) -> Search:
    """One Newton step in ln dm2 along the valley floor, on which the amplitude is at its best."""
    daa = jnp.maximum(at.daa, 1e-6)
    lowest = jnp.maximum(-search.amplitude, -_LARGEST_AMPLITUDE_STEP)
    highest = jnp.minimum(1 - search.amplitude, _LARGEST_AMPLITUDE_STEP)

    def amplitude_step(du: Array | float) -> Array:
        return jnp.clip(-(at.da + at.dua * du) / daa, lowest, highest)

    def gain(du: Array | float, da: Array) -> Array:
        second = at.duu * du**2 + 2 * at.dua * du * da + daa * da**2
        return -(at.du * du + at.da * da + second / 2)

    to_floor = amplitude_step(0.0)
    is_on_floor = gain(0.0, to_floor) < _OFF_THE_FLOOR
    turns_round = is_on_floor & ((at.du + at.dua * to_floor) * search.last_step > 0)
    reach = jnp.where(turns_round, jnp.minimum(search.reach, 2 * jnp.abs(search.last_step)) / 2, search.reach)
    edges = surface.log_dm2.edges
    left = jnp.where(is_on_floor, jnp.maximum(edges[0] - search.log_dm2, -reach), 0)
    right = jnp.where(is_on_floor, jnp.minimum(edges[-1] - search.log_dm2, reach), 0)

    # The amplitude ends up free, or on either of its limits. Each case is a parabola in ln dm2.
    du, promised = jnp.zeros_like(daa), gain(0.0, to_floor)
    for slope, bend in (
        (at.du - at.dua * at.da / daa, at.duu - at.dua**2 / daa),
        (at.du + at.dua * lowest, at.duu),
        (at.du + at.dua * highest, at.duu),
    ):
        option = jnp.clip(-slope / jnp.maximum(bend, 1e-6), left, right)
        option_gain = gain(option, amplitude_step(option))
        du = jnp.where(option_gain > promised, option, du)
        promised = jnp.maximum(option_gain, promised)
    da = amplitude_step(du)

    # A long step may lead on to more, so it ends the search only where the floor is flat.
    is_short = (jnp.abs(du) < search.first_reach / 3) & (jnp.abs(da) < _LARGEST_AMPLITUDE_STEP / 3) & (jnp.abs(du) < reach)
    converged = promised < jnp.where(is_short, _LAST_GAIN, _LAST_GAIN / 50)
    return Search(
        search.log_dm2 + du,
        search.amplitude + da,
        at.value - jnp.where(converged, promised, 0),
        converged,
        search.steps + 1,
        reach,
        du,
        search.first_reach,
    )
