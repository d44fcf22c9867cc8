"""Searches that take different numbers of steps, run side by side."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

MOST_STEPS = 60
_QUEUE_SHARE = 4  # Each round serves this fraction of a batch.


class Search(Protocol):
    """A pytree of arrays, which all start with the same axes."""

    @property
    def converged(self) -> Bool[Array, "*searches"]: ...
    @property
    def steps(self) -> Int[Array, "*searches"]: ...


Inputs = TypeVar("Inputs")
Searches = TypeVar("Searches", bound=Search)


def in_queue(
    step: Callable[[Inputs, Searches], Searches],
    inputs: Inputs,
    start: Searches,
    review: Callable[[Searches], Searches] | None = None,
) -> Searches:
    """Step every search until it has converged or used up its steps.

    The searches are (problems, starts), and `inputs` have a row for each problem. Most searches
    take few steps and a few take many, so the unfinished ones wait in a queue. None depends on
    another problem's. A `review` sees all searches of a problem and may end some, so with one they
    take each step together.
    """
    problems, starts = start.converged.shape
    size = max(problems // _QUEUE_SHARE, starts)

    def by_problem(searches: Searches) -> Searches:
        return jax.tree.map(lambda x: x.reshape(problems, starts, *x.shape[1:]), searches)

    def in_one_row(searches: Searches) -> Searches:
        return jax.tree.map(lambda x: x.reshape(problems * starts, *x.shape[2:]), searches)

    def waiting(searches: Searches) -> Bool[Array, " searches"]:
        return ~searches.converged & (searches.steps < MOST_STEPS)

    def serve(searches: Searches) -> Searches:
        chosen = waiting(searches)
        if review is not None:
            has_room = jnp.cumsum(chosen.reshape(problems, starts).sum(axis=1)) <= size
            chosen &= jnp.repeat(has_room, starts)
        (served,) = jnp.nonzero(chosen, size=size, fill_value=problems * starts)
        current = jax.tree.map(lambda x: x.at[served].get(mode="clip"), searches)
        own_inputs = jax.tree.map(lambda x: x.at[served // starts].get(mode="clip"), inputs)
        stepped = step(own_inputs, current)
        searches = jax.tree.map(
            lambda old, new: old.at[served].set(new, mode="drop"), searches, stepped
        )
        return searches if review is None else in_one_row(review(by_problem(searches)))

    return by_problem(jax.lax.while_loop(lambda s: waiting(s).any(), serve, in_one_row(start)))
