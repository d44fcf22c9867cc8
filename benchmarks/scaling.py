"""Time and memory against trials and bins, the cache, and one core against two Dask workers.

python benchmarks/scaling.py

Each case runs in a new process. The part on workers needs Linux.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import numpy as np

import jaxsterile as js
from jaxsterile.kernel import compile_kernel

DEFAULT_TRIALS = 1000


def trials(factor: int) -> dict[str, float]:
    """The default grid of `best`, into a store."""
    with tempfile.TemporaryDirectory() as store:
        result = js.feldman_cousins(
            js.load("best"), trials=factor * DEFAULT_TRIALS, store=store, progress=False
        )
        result.critical_values(0.95)
    return {"fitting_seconds": result.trials.seconds}


def bins(count: int) -> dict[str, float]:
    """A reactor detector of ten segments, whose spectra are cut ever finer."""
    start, edges = time.perf_counter(), np.linspace(1, 7, count // 10 + 1)
    experiment = js.from_arrays(
        "segments",
        channel="ee",
        edges_mev=np.tile(np.c_[edges[:-1], edges[1:]], (10, 1)),
        baseline_m=np.repeat(np.linspace(7, 10, 10), count // 10),
        baseline_spread_m=0.2,
        flux={"U235": 1.0},
        energy_offset_mev=0.782,
        resolution_at_1_mev=0.05,
        events=2e5,
        errors="statistical",
        free_normalisation=True,
    )
    loaded = time.perf_counter()
    compile_kernel(experiment)
    built = time.perf_counter()
    result = js.feldman_cousins(experiment, grid=20, progress=False)
    return {
        "loading_seconds": loaded - start,
        "table_seconds": built - loaded,
        "fitting_seconds": result.trials.seconds,
    }


def start_up(_: int) -> dict[str, float]:
    """From nothing to the first trials of `nue`."""
    js.cache_compiled_code()
    js.run_trials(js.load("nue"), progress=False)
    return {}


def workers(count: int) -> dict[str, float]:
    """Two million fits of `nue`: on one pinned core, or on workers that have a core each."""
    with ExitStack() as stack:
        client, nue, cores = None, js.load("nue"), sorted(os.sched_getaffinity(0))
        if count > 1:
            from distributed import Client, LocalCluster

            cluster = LocalCluster(
                n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
            for core, address in zip(cores, client.nthreads(), strict=False):
                client.run(os.sched_setaffinity, 0, {core}, workers=[address])
        # The first run lets every worker compile.
        for trials in (1024, 5120):
            run = js.feldman_cousins(nue, grid=20, trials=trials, client=client, progress=False)
    return {"fits_per_second": run.trials.total / run.trials.seconds}


def main() -> None:
    """Run every case."""
    cases = [
        ("start_up", 0),
        ("start_up", 1),
        *(("trials", n) for n in (1, 10, 100)),
        ("bins", 300),
        ("bins", 3000),
        ("workers", 1),
        ("workers", 2),
    ]
    with tempfile.TemporaryDirectory() as cache:
        for name, size in cases:
            pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] * (
                (name, size) == ("workers", 1)
            )
            start = time.perf_counter()
            figures = subprocess.check_output(
                [*pinned, sys.executable, __file__, name, str(size)],
                env=os.environ | {"JAXSTERILE_CACHE": cache},
                text=True,
            )
            print(name, size, f"{time.perf_counter() - start:.1f} s", figures.strip(), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        figures = globals()[sys.argv[1]](int(sys.argv[2]))
        unit = 1 if sys.platform == "darwin" else 1024
        figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
        print(json.dumps({name: round(value, 2) for name, value in figures.items()}))
    else:
        main()
