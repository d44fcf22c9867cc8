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
) -> Any:
    """Step every search until it has `converged` or used up its `steps`. Fields are (batch, count).

    Most take few steps and a few take many, so the unfinished ones wait in a queue. No search
    depends on its neighbours in the batch.
    """
    batch, count = start.converged.shape

    def waiting(searches: Any) -> Array:
        return ~searches.converged & (searches.steps < MOST_STEPS)

    def serve(searches: Any) -> Any:
        size = max(batch // _QUEUE_SHARE, count)
        (served,) = jnp.nonzero(waiting(searches), size=size, fill_value=batch * count)
        current = jax.tree.map(lambda field: field.at[served].get(mode="clip"), searches)
        stepped = step(statistics.at[served // count].get(mode="clip"), current)
        return jax.tree.map(
            lambda old, new: old.at[served].set(new, mode="drop"), searches, stepped
        )

    done = jax.lax.while_loop(lambda s: waiting(s).any(), serve, jax.tree.map(jnp.ravel, start))
    return jax.tree.map(lambda field: field.reshape(batch, count), done)
