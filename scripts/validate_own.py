"""Check the fit of counts, of pulls on them, and of each channel against a float64 grid.

python scripts/validate_own.py
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import jaxsterile as js
from jaxsterile.frequentist.chi2 import exact_chi2
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.searching import fit_each

EXAMPLES = Path(__file__).parents[1] / "data" / "examples"


def cases() -> dict[str, js.Experiment]:
    """Experiments that take each of the kernel's paths."""
    karmen = js.load(EXAMPLES / "karmen.toml")
    edges = np.linspace(300, 1500, 13)
    beam = {"baseline_m": 600, "baseline_spread_m": 20, "resolution_constant": 0.1}
    falling = np.geomspace(400, 40, 12)
    return {
        "few counts": js.Experiment([replace(karmen.measurements[0], pulls=())]),
        "few counts, a pull": karmen,
        "many counts, pulls": js.from_arrays(
            "many",
            channel="mue",
            edges_mev=edges,
            statistics="poisson",
            events=1e5,
            background=falling,
            pulls={"flux": (0.1, "signal"), "background": (0.1, "background")},
            **beam,
        ),
        "counts, free normalisation": js.from_arrays(
            "free",
            channel="mumu",
            edges_mev=edges,
            statistics="poisson",
            prediction=10 * falling,
            free_normalisation=True,
            **beam,
        ),
        "60 normal bins, a relative pull": js.from_arrays(
            "normal",
            channel="mumu",
            edges_mev=np.linspace(300, 1500, 61),
            errors=0.05,
            pulls={"flux": 0.1},
            **beam,
        ),
    }


def errors(experiment: js.Experiment, trials: int) -> tuple[np.ndarray, np.ndarray, int]:
    """How far the kernel's minimum lies above a grid's, its value's error, and its failures."""
    space = experiment.space
    (plane,) = space.planes
    generator = np.random.default_rng(0)
    amplitude = np.exp(generator.uniform(np.log(1e-5), 0, trials))
    dm2 = np.exp(generator.uniform(-4.6, 4.6, trials))
    points = space.on_plane(plane, dm2, plane.mixing_of(amplitude)).broadcast()
    data = np.asarray(experiment.simulate(jax.random.key(0), points), float)

    fits, at_truth = fit_each(compile_kernel(experiment), data, points)
    delta_chi2 = at_truth.objective - fits.objective

    mixing = plane.mixing_of(np.r_[0, np.geomspace(2e-5, 1, 63)])
    grid = space.on_plane(plane, np.geomspace(0.01, 100, 250)[:, None], mixing)
    with jax.enable_x64(True):
        tested = np.asarray(experiment.chi2(points, data))
        reached = np.asarray(experiment.chi2(fits.point.broadcast(), data))
    lowest = np.minimum([exact_chi2(experiment, x, grid).min() for x in data], tested)
    return reached - lowest, delta_chi2 - (tested - reached), int(np.sum(~fits.converged))


def main() -> None:
    """Print a line for each case."""
    experiments = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=experiments, default=list(experiments))
    parser.add_argument("--trials", type=int, default=500, help="of each case")
    options = parser.parse_args()
    for name in options.cases:
        missed, misjudged, failed = errors(experiments[name], options.trials)
        print(
            f"{name}: {np.mean(missed < 0.05):.1%} within 0.05 of "
            f"the grid (worst {missed.max():.3f}); "
            f"values within {abs(misjudged).max():.3f}; {failed} did not converge",
            flush=True,
        )


if __name__ == "__main__":
    main()
