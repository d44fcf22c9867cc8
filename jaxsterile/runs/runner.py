"""Where a long job's chunks are computed and kept: here or on a cluster, in a store or not."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Protocol, Union

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.runs.cluster import connected, on_cluster
from jaxsterile.runs.paths import checked_path
from jaxsterile.runs.store import RunIdentity, StoreFolder, open_store
from jaxsterile.runs.workers import in_threads

if TYPE_CHECKING:
    import distributed

Store = str | PathLike[str] | None
Client = Union[str, "distributed.Client", None]
"""A Dask client, or the address of a scheduler."""


class Job(Protocol):
    """An endless row of records. Each depends on its number alone."""

    @property
    def size(self) -> int:
        """How many records a call gives."""

    @property
    def dtype(self) -> np.dtype:
        """That of a record."""

    def prepare(self) -> None:
        """Do what need not be timed."""

    def __call__(self, start: int) -> np.ndarray:
        """The records from `start`."""


@dataclass(frozen=True)
class Runner:
    """How the trials of one analysis are run."""

    progress: bool = True
    store: StoreFolder | None = None
    client: "distributed.Client | None" = None

    def chunks(
        self, name: str, job: Job, records: int, first: int = 0
    ) -> Iterator[tuple[np.ndarray, float]]:
        """A job's records in order, with each chunk's seconds. A store knows it by `name`.

        They go from `first`, where an earlier call has ended, up to `records`.
        """

        def wanted_part(
            start: int, chunk: np.ndarray, seconds: float
        ) -> Iterator[tuple[np.ndarray, float]]:
            if len(wanted := chunk[max(first - start, 0) : records - start]):
                yield wanted, seconds * len(wanted) / len(chunk)

        log = self.store.log(name, job.dtype) if self.store else None
        done = 0
        for chunk, seconds in log.chunks() if log else ():
            yield from wanted_part(done, chunk, seconds)
            done += len(chunk)
            if done >= records:
                return

        starts = range(done if log else first, records, job.size)
        if self.client is None:
            job.prepare()
            fresh = in_threads(job, starts)
        else:
            fresh = on_cluster(self.client, job, starts)
        last = time.perf_counter()
        for start, chunk in zip(starts, fresh, strict=True):
            now = time.perf_counter()
            seconds = now - last
            last = now
            if log:
                log.append(chunk, seconds)
            yield from wanted_part(start, chunk, seconds)

    def once(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that later trials depend on. A resumed run gets the very same one."""
        return self.store.array(name, compute) if self.store else compute()


@contextmanager
def running(
    identity: RunIdentity, progress: bool, store: Store, client: Client
) -> Iterator[Runner]:
    """A runner, which holds any store and any connection until the block ends."""
    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(connected(client))
        elif client is not None and not hasattr(client, "nthreads"):
            raise InputError(f"client must be a Dask client or an address, not {client!r}")
        folder = None
        if store is not None:
            folder = stack.enter_context(open_store(checked_path("store", store), identity))
        yield Runner(progress, folder, client)
