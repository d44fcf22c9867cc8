"""Measure the figures of docs/statistics.md. The tests run the same checks with fewer trials.

python scripts/validate.py
"""

import argparse

import brute_force
import jax
import jax.numpy as jnp
import numpy as np

import jaxsterile as js
from jaxsterile.experiments.files import Release
from jaxsterile.frequentist import wilks_critical_value
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.searching import fit_each
from jaxsterile.physics import DM2_RANGE_EV2

AMPLITUDE_RANGES = {"null-like": (4e-6, 0.03), "between": (0.03, 1.0), "full mixing": (1.0, 1.0)}
# None is a node of the 50 x 50 grid.
COVERAGE_POINTS = js.Sterile(
    dm2=np.array([0.05, 0.9, 2.6, 14.5, 55.0, 1.3]),
    ue4=np.array([0.0041, 0.031, 0.09, 0.32, 0.2, 0.25]),
)


def fast_delta_chi2(experiment: js.Experiment, points: js.Sterile, data: np.ndarray) -> np.ndarray:
    """The kernel's delta chi2 of each full data array at its own point."""
    fits, tested = fit_each(compile_kernel(experiment), data, points)
    return np.maximum(tested.objective - fits.objective, 0)


def kernel_errors(experiment: js.Experiment, trials: int) -> dict[str, np.ndarray]:
    """The kernel's delta chi2 less that of brute force, for pseudoexperiments in each range."""
    generator = np.random.default_rng(1)
    logs = [generator.uniform(*np.log(each), trials) for each in AMPLITUDE_RANGES.values()]
    at = np.c_[generator.uniform(*np.log(DM2_RANGE_EV2), 3 * trials), np.exp(np.concatenate(logs))]
    points = js.Sterile.from_amplitude(np.exp(at[:, 0]), at[:, 1])
    data = np.asarray(experiment.simulate(jax.random.key(1), points), float)
    exact = brute_force.chi2(experiment, at, data) - brute_force.lowest_chi2(experiment, data, at)
    errors = fast_delta_chi2(experiment, points, data) - exact
    return dict(zip(AMPLITUDE_RANGES, np.split(errors, 3), strict=True))


def coverage(
    experiment: js.Experiment, construction: js.FeldmanCousins, point: js.Sterile, trials: int
) -> tuple[float, float]:
    """How often the 90% regions by trials and by Wilks hold the point, in fresh full data."""
    points = js.Sterile(np.full(trials, point.dm2), np.full(trials, point.ue4))
    key = jax.random.fold_in(jax.random.key(2), jnp.float32(point.dm2).view(jnp.uint32))
    delta_chi2 = fast_delta_chi2(experiment, points, np.asarray(experiment.simulate(key, points)))
    by_trials = np.mean(delta_chi2 <= construction.critical_values(0.9, at=point))
    return float(by_trials), float(np.mean(delta_chi2 <= wilks_critical_value(0.9)))


def stereo_critical_values(stride: int, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """Our 95% critical values and the collaboration's, at every `stride`-th node of their map."""
    path = Release.named("stereo_maps").fetch() / "Stereo_Chi2CritMap.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=13, max_rows=9000).reshape(90, 100, 3)
    amplitude, dm2, official = table[::stride, ::stride].T
    points = js.Sterile.from_amplitude(dm2, amplitude)
    ours = js.run_trials(js.load("stereo"), points, trials=trials).critical_values(0.95)
    return ours.ravel(), official.ravel()


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="seven")
    parser.add_argument(
        "--kernel-trials", type=int, default=5000, help="against brute force, in each range"
    )
    parser.add_argument("--grid", type=int, help="points along each axis of the construction")
    parser.add_argument("--trials", type=int, help="at each of them")
    parser.add_argument("--coverage-trials", type=int, default=20_000, help="at each chosen point")
    parser.add_argument("--random-trials", type=int, default=10_000, help="at each random point")
    parser.add_argument(
        "--stereo-stride", type=int, default=1, help="between the nodes of STEREO's map"
    )
    parser.add_argument("--stereo-trials", type=int, default=2000, help="at each node")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print every comparison."""
    experiment = js.load(options.experiment)
    for name, errors in kernel_errors(experiment, options.kernel_trials).items():
        within, worst = np.mean(abs(errors) < 0.05), abs(errors).max()
        print(f"{name}: {within:.2%} within 0.05 of brute force; worst {worst:.3f}")

    construction = js.feldman_cousins(experiment, grid=options.grid, trials=options.trials)
    for dm2, ue4 in zip(COVERAGE_POINTS.dm2, COVERAGE_POINTS.ue4, strict=True):
        by_trials, by_wilks = coverage(
            experiment, construction, js.Sterile(dm2, ue4), options.coverage_trials
        )
        print(f"90% coverage at ({dm2}, {ue4}): trials {by_trials:.1%}, Wilks {by_wilks:.1%}")

    anywhere = js.Prior.log_uniform().sample(jax.random.key(3), 100)
    fresh = np.asarray(
        js.run_trials(experiment, anywhere, trials=options.random_trials, seed=1).delta_chi2
    )
    covered = np.mean(fresh <= construction.critical_values(0.9, at=anywhere)[:, None], axis=1)
    print(
        f"at 100 random points: mean {covered.mean():.1%}, standard deviation {covered.std():.1%}, "
        f"from {covered.min():.1%} to {covered.max():.1%}"
    )

    ours, official = stereo_critical_values(options.stereo_stride, options.stereo_trials)
    print(
        f"STEREO's critical values: median |difference| {np.median(abs(ours - official)):.2f}, "
        f"median difference {np.median(ours - official):.2f}, "
        f"correlation {np.corrcoef(ours, official)[0, 1]:.3f}"
    )


if __name__ == "__main__":
    main(parse_options())
