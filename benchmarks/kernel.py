"""Throwing and fitting the real likelihood, against iminuit and batched NumPy, in one run.

    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/kernel.py [EXPERIMENTS]

It runs on JAX's default device. The baselines always run on the CPU.
"""

import argparse
import json
import os
import platform
import resource
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from minuit_baseline import MinuitFitter, even_starts
from numpy_baseline import NumpyKernel
from threadpoolctl import threadpool_info

import jaxsterile as js
from jaxsterile.frequentist.grids import grid_axes
from jaxsterile.frequentist.trials import throw_and_fit, thrown
from jaxsterile.kernel import Kernel, compile_kernel, stream
from jaxsterile.kernel.searching import fit_each
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.workers import in_threads

MISSED_BY = 0.05
STARTS = (25, 50, 100, 200, 400)


def seconds(work: Callable[[], object]) -> float:
    """The wall-clock time of some work."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def grid_points(experiment: js.Experiment, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Points over the same range as the default fit's."""
    dm2, ue4 = np.meshgrid(*grid_axes(experiment.space, experiment.space.planes[0], grid))
    return dm2.ravel(), ue4.ravel()


def throwing_rates(experiment: js.Experiment, kernel: Kernel) -> dict[str, float]:
    """Pseudoexperiments a second: as the kernel throws them, and as full data arrays."""
    shape = stream.call_shape()
    ones = np.ones(shape, np.float32)
    call = stream.Packets(
        js.Sterile(ones, 0.1 * ones, 0 * ones),
        np.ones((*shape, 2), np.uint32),
        ones.astype(np.uint32),
    )
    reduced = jit_for_throughput(lambda k, c: jax.lax.map(lambda b: thrown(k, b)[0], c))
    size = ones.size * stream.PACKET
    points = js.Sterile(np.ones(size), 0.1)
    rates = {}
    for name, work in {
        "thrown_per_second": lambda: reduced(kernel, call),
        "simulated_in_full_per_second": lambda: experiment.simulate(jax.random.key(0), points),
    }.items():
        seconds(work)
        rates[name] = 100 * size / seconds(lambda w=work: list(in_threads(seconds, [w] * 100)))
    return rates


def product_rate(size: int | None) -> float:
    """The device's float32 matrix product, in operations a second."""
    size = size or (3072 if jax.default_backend() == "cpu" else 16384)
    matrix, product = jnp.ones((size, size), jnp.float32), jax.jit(matmul)
    return 2 * size**3 / min(seconds(lambda: product(matrix, matrix)) for _ in range(6))


def product_operations(kernel: Kernel) -> int:
    """The operations of one fit that are matrix products."""
    templates = kernel.scan.templates
    tables = (*templates.bases, *templates.shapes, kernel.terms[0].features.statistic_map)
    return 2 * sum(table.size for table in tables)


def against_numpy(
    experiment: js.Experiment, kernel: Kernel, *, grid: int, trials: int, rounds: int
) -> dict[str, object]:
    """Both rates, in alternating rounds so that a busy machine slows both alike."""
    baseline = NumpyKernel(kernel)
    dm2, ue4 = grid_points(experiment, grid)
    prepared = baseline.prepare(dm2, ue4)
    fast = jax.jit(lambda k, thrown, at: k.delta_chi2(thrown, k.tested(thrown, at))[0])
    gaps = []
    for i in range(0, len(prepared), 13):
        statistics = baseline.throw(prepared[i], trials, np.random.default_rng(i))
        ours = fast(kernel, (statistics,), js.Sterile(dm2[i], ue4[i]))
        gaps.append(baseline.delta_chi2(statistics, prepared[i][0], 128) - ours)
    if (differing := float(np.mean(np.abs(np.concatenate(gaps)) > MISSED_BY))) > 1e-3:
        sys.exit(f"the NumPy baseline is not the same fit: {differing:.2%} of trials differ")

    settings = [(b, t) for b in (64, 128, 256, 1000) for t in {1, os.cpu_count() or 1}]
    best = min(
        settings, key=lambda each: seconds(lambda: baseline.run(prepared[::7], trials, *each))
    )
    rates = np.array(
        [
            [
                len(dm2) * trials / seconds(work)
                for work in (
                    lambda: js.run_trials(
                        experiment, js.Sterile(dm2, ue4), trials=trials, progress=False
                    ),
                    lambda: baseline.run(prepared, trials, *best),
                )
            ]
            for _ in range(rounds)
        ]
    )
    return {
        "fits_per_second": np.median(rates[:, 0]),
        "fits_per_second_range": [rates[:, 0].min(), rates[:, 0].max()],
        "numpy_fits_per_second": np.median(rates[:, 1]),
        "numpy_block_and_threads": best,
        "numpy_blas": [each.get("architecture") for each in threadpool_info()],
        "times_numpy": np.median(rates[:, 0] / rates[:, 1]),
    }


def against_minuit(experiment: js.Experiment, kernel: Kernel, trials: int) -> dict[str, object]:
    """The rate of iminuit with the fewest starts that miss under 1% of the minima."""
    generator = np.random.default_rng(0)
    points = js.Sterile(*(generator.choice(axis, trials) for axis in grid_points(experiment, 50)))
    data = experiment.simulate(jax.random.key(0), points)
    found = fit_each(kernel, np.asarray(data), points)[0].point
    lowest, data = np.array(experiment.chi2(found, data)), np.asarray(data)

    with jax.default_device(jax.devices("cpu")[0]):
        fitter, missed = MinuitFitter(jax.device_get(experiment)), {}
        for count in STARTS:
            misses, spent, done = 0, 0.0, 0
            with progress_bar(f"iminuit, {count} starts", trials) as advance:
                while done < trials and misses < 0.01 * trials:
                    reached, times = fitter.minima(data[done], even_starts(count))
                    misses += int(reached.min() > lowest[done] + MISSED_BY)
                    spent, done = spent + times.sum(), done + 1
                    advance(1)
            missed[count] = f"{misses} of {done}"
            if misses < 0.01 * trials:
                break
    return {
        "iminuit_missed": missed,
        "iminuit_starts": count,
        "iminuit_fits_per_second": done / spent,
    }


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", default=["seven"])
    parser.add_argument("--grid", type=int, default=20, help="points along each axis")
    parser.add_argument("--trials", type=int, default=1000, help="at each point")
    parser.add_argument("--rounds", type=int, default=5, help="of timing against NumPy")
    parser.add_argument("--minuit-trials", type=int, default=200, help="at each number of starts")
    parser.add_argument("--product-size", type=int, help="rows of the timed matrix product")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Run everything, and print the figures as JSON."""
    os.environ["JAXSTERILE_CACHE"] = "off"  # Building the tables is timed.
    experiment = js.load(*options.experiments)
    figures: dict = {
        "experiments": experiment.names,
        "device": jax.devices()[0].device_kind,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, JAX {jax.__version__}",
        "table_seconds": seconds(lambda: compile_kernel(experiment)),
    }
    kernel = compile_kernel(experiment)
    figures["compile_seconds"] = seconds(
        stream.TrialsJob(throw_and_fit, kernel, 1, js.Sterile(0.5, 0.5), 0).prepare
    )
    js.feldman_cousins(experiment, grid=options.grid, trials=options.trials)
    unit = 1 if sys.platform == "darwin" else 1024
    figures["peak_memory_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    figures |= throwing_rates(experiment, kernel)
    figures |= against_numpy(
        experiment, kernel, grid=options.grid, trials=options.trials, rounds=options.rounds
    )
    figures["product_gflops"] = (peak := product_rate(options.product_size)) / 1e9
    figures["share_of_product_rate"] = (
        figures["fits_per_second"] * product_operations(kernel) / peak
    )
    figures |= against_minuit(experiment, kernel, options.minuit_trials)
    figures["times_iminuit"] = figures["fits_per_second"] / figures["iminuit_fits_per_second"]
    print(json.dumps(figures, indent=2, default=float))


if __name__ == "__main__":
    main(parse_options())
