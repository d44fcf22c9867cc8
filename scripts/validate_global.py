"""Measure the checks of docs/three_parameters.md. The tests run some with fewer trials.

python scripts/validate_global.py [kernel | coverage | posterior]
"""

import argparse
from functools import partial

import brute_force_3d
import jax
import numpy as np
from scipy import special

import jaxsterile as js
from jaxsterile.frequentist.planes import plane_trials
from jaxsterile.frequentist.significance import critical_value
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.profiling import Place, Section, profile
from jaxsterile.kernel.searching import fit_each
from jaxsterile.physics import CHANNELS, Plane
from jaxsterile.runs.runner import Runner
from jaxsterile.runs.workers import in_chunks

BEST_FIT = (41.7, 0.153, 0.113)
COVERAGE_POINTS = [BEST_FIT, (1.3, 0.1, 0.1), (0.3, 0.02, 0.02)]
CHECKS = ("kernel", "coverage", "posterior")
CURVE_NODES, NODE_TRIALS = 10, 512


def kernel_errors(experiment: js.Experiment, rows: np.ndarray) -> np.ndarray:
    """The kernel's delta chi2 less that of brute force, for a pseudoexperiment at each row.

    Brute force also descends from the truth and from the kernel's answer, so it is never beaten.
    """
    kernel, truth = compile_kernel(experiment), js.Sterile(*rows.T)
    data = np.asarray(experiment.simulate(jax.random.key(1), truth), float)
    fits, tested = fit_each(kernel, data, truth)
    lowest = brute_force_3d.lowest_chi2(experiment, data, truth, fits.point.broadcast())
    exact = brute_force_3d.chi2(experiment, brute_force_3d.place(truth), data) - lowest
    return np.maximum(tested.objective - fits.objective, 0) - exact


def truths(trials: int) -> np.ndarray:
    """So many rows each of no oscillation, of the best fit of `all`, and from the prior."""
    anywhere = 10 ** np.random.default_rng(0).uniform(
        [-2, -3, -3], [2, -0.151, -0.151], (trials, 3)
    )
    return np.vstack([np.tile([1.0, 0, 0], (trials, 1)), np.tile(BEST_FIT, (trials, 1)), anywhere])


@partial(jax.jit, static_argnums=3)
def _profiled(kernel: Kernel, data: jax.Array, place: Place, plane: Plane) -> tuple:
    found = profile(kernel, kernel.statistics(data), place, plane=plane)
    place = place._replace(is_large=found.is_large)
    return found.objective, Section(kernel.chart, plane).point(place, found.at.T)


def coverage(
    experiment: js.Experiment, row: tuple, plane: Plane, trials: int, node_trials: int = NODE_TRIALS
) -> tuple[float, float]:
    """How often the 90% regions by trials and by Wilks hold the true dm2 and amplitude.

    Every pseudoexperiment has a construction of its own, thrown at the third parameter that fits
    it best. The nearest of a few such points, spread over those found, stands in for that.
    """
    kernel, truth = compile_kernel(experiment), js.Sterile(*np.tile(row, (trials, 1)).T)
    data = np.asarray(experiment.simulate(jax.random.key(2), truth))
    fits, at_truth = fit_each(kernel, data, truth)
    lowest, best = in_chunks(
        lambda chunk: _profiled(kernel, chunk[0], Place(*chunk[1:]), plane),
        (data, truth.dm2, plane.mixing(truth)),
        256,
        x64=kernel.is_general,
    )
    statistic = np.maximum(np.minimum(lowest, at_truth.objective) - fits.objective, 0)

    free = best.umu4 if plane.channel == "ee" else best.ue4
    groups = np.array_split(np.argsort(free), CURVE_NODES)
    middles = [group[len(group) // 2] for group in groups]
    # Trials depend on their point, so equal ones are parted by a trifle.
    dm2 = row[0] * (1 + 1e-6 * np.arange(CURVE_NODES))
    nodes = js.Sterile(dm2, best.ue4[middles], best.umu4[middles])
    thrown = plane_trials(Campaign(Runner(False), 0), "", experiment, plane, nodes, node_trials)
    critical = critical_value(thrown.delta_chi2[...], 0.9) + thrown.provenance.tie_chi2
    covered = sum(np.sum(statistic[group] <= c) for group, c in zip(groups, critical, strict=True))
    return covered / trials, float(np.mean(statistic <= js.frequentist.wilks_critical_value(0.9)))


def on_a_lattice(
    experiment: js.Experiment, prior: js.Prior, nodes: int
) -> tuple[float, np.ndarray]:
    """The log Bayes factor and each node's probability, by the midpoint rule in all parameters."""
    points = prior.lattice(nodes)
    with jax.enable_x64(True):
        log_ratio = experiment.log_likelihood(points) - experiment.log_likelihood(js.NULL)
        log_prior = np.asarray(prior.log_prob(points))
    log_mass = np.asarray(log_ratio) + special.log_softmax(log_prior)
    return float(special.logsumexp(log_mass)), special.softmax(log_mass)


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=", ".join(CHECKS))
    parser.add_argument("--experiment", default="all")
    parser.add_argument(
        "--kernel-trials", type=int, default=256, help="against brute force, of each kind"
    )
    parser.add_argument(
        "--coverage-trials", type=int, default=4096, help="at each point, in each plane"
    )
    parser.add_argument(
        "--node-trials", type=int, default=NODE_TRIALS, help="for each critical value"
    )
    parser.add_argument("--samples", type=int, default=4000, help="of each posterior")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown checks {sorted(unknown)}: choose from {', '.join(CHECKS)}")
    return options


def main(options: argparse.Namespace) -> None:
    """Print the named comparisons, or all of them."""
    checks = options.checks
    everything = js.load(options.experiment)
    if "kernel" in checks:
        errors = np.split(kernel_errors(everything, truths(options.kernel_trials)), 3)
        for name, each in zip(("null", "best fit", "prior"), errors, strict=True):
            print(f"{name}: {np.mean(abs(each) < 0.1):.1%} within 0.1; worst {abs(each).max():.2f}")
    for row in COVERAGE_POINTS if "coverage" in checks else []:
        for channel in CHANNELS:
            by_trials, by_wilks = coverage(
                everything, row, Plane(channel), options.coverage_trials, options.node_trials
            )
            print(f"90% coverage at {row} in {channel}: {by_trials:.1%}, Wilks {by_wilks:.1%}")
    for method in ("exact", "smc") if "posterior" in checks else []:
        print(js.posterior(everything, method=method, samples=options.samples))


if __name__ == "__main__":
    js.cache_compiled_code()
    main(parse_options())
