"""A job's calls on the workers of a Dask cluster. Nothing here imports Dask until it is used."""

import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from jaxsterile.errors import InputError, JaxsterileError

if TYPE_CHECKING:
    import distributed

_Job = Callable[[int], np.ndarray]

_CONNECTION_SECONDS = 10
_CALLS_A_THREAD = 3
_FEWEST_WAITING = 8


@contextmanager
def connected(address: str) -> Iterator["distributed.Client"]:
    """A client of the scheduler at this address."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs Dask: pip install 'jaxsterile[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"no Dask scheduler answers at {address!r}") from None
    with client:
        yield client


def on_cluster(
    client: "distributed.Client", job: _Job, starts: Iterable[int]
) -> Iterator[np.ndarray]:
    """`map(job, starts)`. The scheduler repeats what a lost worker was doing."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    name = f"jaxsterile-{uuid.uuid4().hex}"
    # As a task, and not scattered, the job can be sent again after every worker has been lost.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = client.submit(_unwrapped, _Parcel(job), key=name)
    pending: deque[distributed.Future[np.ndarray]] = deque()
    most_waiting = _FEWEST_WAITING
    try:
        for number, start in enumerate(starts):
            if number % most_waiting == 0:  # Workers may come and go.
                most_waiting = max(
                    _CALLS_A_THREAD * sum(client.nthreads().values()), _FEWEST_WAITING
                )
            pending.append(client.submit(_called, sent, start, key=(f"{name}-call", start)))
            while len(pending) > most_waiting:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except (KilledWorker, CancelledError) as error:
        raise JaxsterileError(f"the cluster could not finish the run: {error}") from error


class _Parcel:
    """Hides a job from Dask, which would otherwise take its fields apart."""

    def __init__(self, job: _Job) -> None:
        self.job = job


def _unwrapped(parcel: _Parcel) -> _Job:
    return parcel.job


def _called(job: _Job, start: int) -> np.ndarray:
    return job(start)
