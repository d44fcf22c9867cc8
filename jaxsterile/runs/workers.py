"""Running one compiled function over more work than fits in a call."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from operator import itemgetter
from typing import TypeVar, overload

import jax
import numpy as np
import scipy.linalg  # noqa: F401 - JAX factorises with its library, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

from jaxsterile.runs.progress import progress_bar

Task = TypeVar("Task")
Answer = TypeVar("Answer")
Batch = TypeVar("Batch")

_MOST_THREADS = 16

_libraries = cache(ThreadpoolController)


def in_threads(function: Callable[[Task], Answer], tasks: Iterable[Task]) -> Iterator[Answer]:
    """`map`, with a task on every core and only a few more waiting.

    XLA spreads small operations poorly over cores. Independent calls from threads fill them.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MOST_THREADS)
    pending: deque[Future[Answer]] = deque()
    # The linear-algebra library's own threads would spin against these, and slow them tenfold.
    with _libraries().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@overload
def in_chunks(
    function: Callable[[Batch], jax.Array],
    batch: Batch,
    size: int = ...,
    *,
    x64: bool | None = ...,
    progress: str | None = ...,
) -> np.ndarray: ...


@overload
def in_chunks(
    function: Callable[[Batch], Answer],
    batch: Batch,
    size: int = ...,
    *,
    x64: bool | None = ...,
    progress: str | None = ...,
) -> Answer: ...


def in_chunks(
    function: Callable[[Batch], Answer],
    batch: Batch,
    size: int = 2048,
    *,
    x64: bool | None = None,
    progress: str | None = None,
) -> Answer | np.ndarray:
    """Apply a batched function to a pytree of arrays, a chunk at a time on every core.

    The answer is the function's pytree, of NumPy arrays as long as the batch.

    Args:
        function: from a chunk of the batch to a pytree of arrays with the same leading axis.
        batch: a pytree of arrays with one leading axis.
        size: the rows of a chunk. The last is padded, so the function compiles once.
        x64: whether to run in float64. Default: the caller's precision.
        progress: the label of a progress bar. Default: no bar.

    >>> in_chunks(lambda chunk: 2 * chunk, np.arange(5), size=2)
    array([0, 2, 4, 6, 8])
    """
    length = len(jax.tree.leaves(batch)[0])
    if x64 is None:
        x64 = jax.dtypes.canonicalize_dtype(float) == np.float64

    def answer_from(start: int) -> Answer:
        rows = np.minimum(np.arange(start, start + size), length - 1)
        with jax.enable_x64(x64):  # The setting is per thread.
            return jax.device_get(function(jax.tree.map(itemgetter(rows), batch)))

    with progress_bar(progress or "", length, show=bool(progress)) as advance:
        answers = [answer_from(0)]  # Alone, so that it compiles once.
        advance(min(size, length))
        if later_starts := range(size, length, size):
            later_answers = in_threads(answer_from, later_starts)
            for start, answer in zip(later_starts, later_answers, strict=True):
                answers.append(answer)
                advance(min(size, length - start))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *answers)
