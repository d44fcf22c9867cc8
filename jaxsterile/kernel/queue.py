"""Searches that take different numbers of steps, run side by side."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

MOST_STEPS = 60
_QUEUE_SHARE = 4  # Each round serves this fraction of a batch.


def in_queue(
    step: Callable[[Float[Array, "served rank"], Any], Any],
    statistics: Float[Array, "batch rank"],
    start: Any,
    review: Callable[[Any], Any] | None = None,
) -> Any:
    """Step every search until it has `converged` or used up its `steps`. Fields are (batch, count).

    Most take few steps and a few take many, so the unfinished ones wait in a queue. No search
    depends on its neighbours in the batch. So with a `review`, which sees all searches of a data
    set and may end some, those take each step together.
    """
    batch, count = start.converged.shape

    def by_data_set(field: Array) -> Array:
        return field.reshape(batch, count)

    def waiting(searches: Any) -> Array:
        return ~searches.converged & (searches.steps < MOST_STEPS)

    def serve(searches: Any) -> Any:
        size = max(batch // _QUEUE_SHARE, count)
        chosen = waiting(searches)
        if review is not None:
            fits = jnp.cumsum(chosen.reshape(batch, count).sum(axis=1)) <= size
            chosen &= jnp.repeat(fits, count)
        (served,) = jnp.nonzero(chosen, size=size, fill_value=batch * count)
        current = jax.tree.map(lambda field: field.at[served].get(mode="clip"), searches)
        stepped = step(statistics.at[served // count].get(mode="clip"), current)
        searches = jax.tree.map(
            lambda old, new: old.at[served].set(new, mode="drop"), searches, stepped
        )
        if review is None:
            return searches
        return jax.tree.map(jnp.ravel, review(jax.tree.map(by_data_set, searches)))

    done = jax.lax.while_loop(lambda s: waiting(s).any(), serve, jax.tree.map(jnp.ravel, start))
    return jax.tree.map(by_data_set, done)
