"""The kernel against brute force, for random experiments of any strength.

python scripts/validate_kernel.py [--experiments N] [--trials N]
"""

import argparse
import time
from collections.abc import Callable

import jax
import numpy as np

import jaxsterile as js
from jaxsterile.frequentist.chi2 import exact_chi2
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.searching import fit_each

GEOMETRIES = {
    "ee": {
        "edges_mev": np.linspace(1, 7, 9),
        "baseline_m": 10,
        "baseline_spread_m": 0.4,
        "flux": {"U235": 1},
        "energy_offset_mev": 0.782,
        "resolution_at_1_mev": 0.1,
    },
    "mumu": {"edges_mev": np.linspace(300, 1500, 9), "baseline_m": 600, "resolution_constant": 0.1},
    "mue": {
        "edges_mev": np.linspace(20, 52, 9),
        "baseline_m": 30,
        "baseline_spread_m": 2,
        "resolution_constant": 0.07,
    },
}
STATISTICS = ("poisson", "gaussian")
PULLS = {
    "none": {},
    "rate": {"rate": 0.1},
    "shape": {"rate": 0.1, "tilt": np.linspace(-0.05, 0.05, 8)},
}
DM2_NODES = 600


def experiment(channel: str, statistics: str, pulls: str, events: float) -> js.Experiment:
    """Eight bins of about `events` each. Appearance has that many at full conversion."""
    signal = events * np.linspace(1.3, 0.7, 8)
    background = np.full(8, min(max(1e-3 * events, 0.01), 1e3)) if channel == "mue" else None
    return js.from_arrays(
        channel,
        channel=channel,
        **GEOMETRIES[channel],
        prediction=signal,
        background=background,
        statistics=statistics,
        errors="statistical" if statistics == "gaussian" else None,
        pulls=PULLS[pulls],
    )


def zoomed(function: Callable, centre: np.ndarray, reach: float, ends: tuple, steps: int) -> tuple:
    """The places and values of many minima along one axis, by grids that close in on each."""
    offsets = np.linspace(-1, 1, 5)
    for _ in range(steps):
        at = np.clip(centre[..., None] + reach * offsets, *ends)
        values = function(at)
        centre = np.take_along_axis(at, values.argmin(axis=-1)[..., None], -1)[..., 0]
        reach /= 2
    return centre, values.min(axis=-1)


def brute_force(model: js.Experiment, data: np.ndarray) -> float:
    """The lowest chi2 over dm2 and one amplitude, from nothing but values of the chi2."""
    plane = model.space.planes[0]
    log_dm2_ends, log_amplitude_ends = np.log([0.01, 100]), (np.log(1e-12), 0.0)

    def chi2(log_dm2: np.ndarray, log_amplitude: np.ndarray) -> np.ndarray:
        mixing = plane.mixing_of(np.exp(log_amplitude))
        return exact_chi2(model, data, model.space.on_plane(plane, np.exp(log_dm2), mixing))

    def profile(log_dm2: np.ndarray, steps: int) -> np.ndarray:
        grid = np.linspace(*log_amplitude_ends, 29)
        start = grid[chi2(log_dm2[..., None], grid).argmin(axis=-1)]
        along = lambda at: chi2(log_dm2[..., None], at)  # noqa: E731
        return zoomed(along, start, 1.0, log_amplitude_ends, steps)[1]

    # Enough halvings to come within a tenth of a standard deviation.
    steps = int(np.log2(1 + np.abs(data).sum()) / 2) + 6
    nodes = np.linspace(*log_dm2_ends, DM2_NODES)
    values = profile(nodes, steps)
    padded = np.pad(values, 1, constant_values=np.inf)
    minima = np.flatnonzero((values <= padded[:-2]) & (values <= padded[2:]))
    starts = nodes[minima[values[minima].argsort()[:6]]]
    reach = nodes[1] - nodes[0]
    return zoomed(lambda at: profile(at, steps), starts, reach, log_dm2_ends, steps - 3)[1].min()


def misses(model: js.Experiment, trials: int, seed: int) -> np.ndarray:
    """Brute force's delta chi2 less the kernel's, at the null and at points all over the plane."""
    generator, plane = np.random.default_rng(seed), model.space.planes[0]
    amplitude = 10 ** generator.uniform(-4, 0, trials)
    amplitude[0] = 0
    points = model.space.on_plane(
        plane, 10 ** generator.uniform(-2, 2, trials), plane.mixing_of(amplitude)
    )
    with jax.enable_x64(True):
        data = np.asarray(model.simulate(seed, points))
        at_truth = np.asarray(model.chi2(points, data))
        fits, tested = fit_each(compile_kernel(model), data, points)
        claimed = np.maximum(tested.objective - fits.objective, 0)
        # Where the kernel does better than brute force, its own point must bear that out.
        at_fits = np.asarray(model.chi2(fits.point.broadcast(), data))
    lowest = np.min([[brute_force(model, x) for x in data], at_fits, at_truth], axis=0)
    return np.where(fits.converged, at_truth - lowest - claimed, np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=36)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator, every = np.random.default_rng(options.seed), []
    for number in range(options.experiments):
        kind = [generator.choice(list(each)) for each in (GEOMETRIES, STATISTICS, PULLS)]
        events = 10 ** generator.uniform(-2, 9)
        start = time.perf_counter()
        model = experiment(*map(str, kind), events)
        route = "general" if compile_kernel(model).is_general else "tuned"
        seconds = time.perf_counter() - start
        every.append(abs(misses(model, options.trials, number)))
        print(
            f"{' '.join(kind):22}{events:9.2g} events  {route:8}built in {seconds:4.1f} s  "
            f"largest miss {every[-1].max():.3f}",
            flush=True,
        )
    print(f"Within 0.1: {np.mean(np.array(every) < 0.1):.1%}; largest miss {np.max(every):.2f}")


if __name__ == "__main__":
    main()
