"""Time and memory against trials and bins, the cache, and one core against two Dask workers.

python benchmarks/scaling.py

Each case runs in a new process. The part on workers needs Linux.
"""

import argparse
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

WARM_UP_TRIALS = 1024


def trials(factor: int, options: argparse.Namespace) -> dict[str, float]:
    """The default grid of `best`, into a store."""
    with tempfile.TemporaryDirectory() as store:
        result = js.feldman_cousins(
            js.load("best"),
            grid=options.store_grid,
            trials=factor * options.trials,
            store=store,
            progress=False,
        )
        result.critical_values(0.95)
    return {"fitting_seconds": result.trials.seconds}


def bins(count: int, options: argparse.Namespace) -> dict[str, float]:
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
    result = js.feldman_cousins(
        experiment, grid=options.grid, trials=options.trials, progress=False
    )
    return {
        "loading_seconds": loaded - start,
        "table_seconds": built - loaded,
        "fitting_seconds": result.trials.seconds,
    }


def start_up(_: int, options: argparse.Namespace) -> dict[str, float]:
    """From nothing to the first trials."""
    js.cache_compiled_code()
    js.run_trials(js.load(options.experiment), progress=False)
    return {}


def workers(count: int, options: argparse.Namespace) -> dict[str, float]:
    """Fits on one pinned core, or on workers that have a core each."""
    with ExitStack() as stack:
        client = None
        experiment = js.load(options.experiment)
        cores = sorted(os.sched_getaffinity(0))
        if count > 1:
            from distributed import Client, LocalCluster

            cluster = LocalCluster(
                n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
            for core, address in zip(cores, client.nthreads(), strict=False):
                client.run(os.sched_setaffinity, 0, {core}, workers=[address])
        # The first run lets every worker compile.
        for trials in (WARM_UP_TRIALS, options.worker_trials):
            run = js.feldman_cousins(
                experiment, grid=options.grid, trials=trials, client=client, progress=False
            )
    return {"fits_per_second": run.trials.total / run.trials.seconds}


CASES = {"start_up": start_up, "trials": trials, "bins": bins, "workers": workers}


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, help="run only this, in this process")
    parser.add_argument("size", nargs="?", type=int, default=1, help="of that case")
    parser.add_argument("--experiment", default="seven", help="for the start-up and the workers")
    parser.add_argument("--trials", type=int, default=1000, help="at each point")
    parser.add_argument(
        "--factors", nargs="+", type=int, default=[1, 10, 100], help="on the stored trials"
    )
    parser.add_argument(
        "--store-grid", type=int, help="points along each axis, for the stored trials"
    )
    parser.add_argument(
        "--grid", type=int, default=20, help="the same, for the bins and the workers"
    )
    parser.add_argument("--bins", nargs="+", type=int, default=[300, 3000], help="multiples of 10")
    parser.add_argument("--worker-trials", type=int, default=5120, help="at each point")
    return parser.parse_args()


def run_one(options: argparse.Namespace) -> None:
    """Print the figures of one case as JSON."""
    figures = CASES[options.case](options.size, options)
    unit = 1 if sys.platform == "darwin" else 1024
    figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


def run_all(options: argparse.Namespace) -> None:
    """Run every case in a new process, with the same options."""
    cases = [
        ("start_up", 0),
        ("start_up", 1),
        *(("trials", factor) for factor in options.factors),
        *(("bins", count) for count in options.bins),
        ("workers", 1),
        ("workers", 2),
    ]
    with tempfile.TemporaryDirectory() as cache:
        for name, size in cases:
            command = [sys.executable, __file__, name, str(size), *sys.argv[1:]]
            if (name, size) == ("workers", 1):
                command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
            start = time.perf_counter()
            figures = subprocess.check_output(
                command, env=os.environ | {"JAXSTERILE_CACHE": cache}, text=True
            )
            print(name, size, f"{time.perf_counter() - start:.1f} s", figures.strip(), flush=True)


if __name__ == "__main__":
    chosen = parse_options()
    if chosen.case:
        run_one(chosen)
    else:
        run_all(chosen)
