"""Running one compiled function over more work than fits in a call."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.linalg  # noqa: F401 - JAX factorises with its library, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

from jaxsterile.runs.progress import progress_bar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS = 16

_libraries = cache(ThreadpoolController)


def in_threads(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """`map`, with a task on every core and only a few more waiting.

    XLA spreads small operations poorly over cores. Independent calls from threads fill them.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MOST_THREADS)
    pending: deque[Future[Result]] = deque()
    # The linear-algebra library's own threads would spin against these, and slow them tenfold.
    with _libraries().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_chunks(
    function: Callable[[Any], Any],
    batch: Any,
    size: int = 2048,
    *,
    x64: bool | None = None,
    progress: str | None = None,
) -> Any:
    """Apply a batched function to a pytree of arrays, a chunk at a time on every core.

    It returns NumPy arrays. The last chunk is padded, so the function compiles once whatever the
    batch's length. `x64` defaults to the caller's precision, and `progress` labels a progress bar.
    """
    length = len(jax.tree.leaves(batch)[0])
    is_x64 = jax.dtypes.canonicalize_dtype(float) == np.float64 if x64 is None else x64

    def one(start: int) -> Any:
        rows = np.minimum(np.arange(start, start + size), length - 1)
        with jax.enable_x64(is_x64):  # The setting is per thread.
            return jax.device_get(function(jax.tree.map(itemgetter(rows), batch)))

    with progress_bar(progress or "", length, show=bool(progress)) as advance:
        results = [one(0)]  # Alone, so that it compiles once.
        advance(min(size, length))
        if length > size:
            for number, result in enumerate(in_threads(one, range(size, length, size)), 1):
                results.append(result)
                advance(min(size, length - number * size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *results)
