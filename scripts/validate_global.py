"""Measure the checks of docs/three_parameters.md. The tests run some with fewer trials.

python scripts/validate_global.py [releases | kernel | coverage | posterior]
"""

import argparse
from collections.abc import Callable
from functools import partial

import brute_force_3d
import jax
import numpy as np
from scipy import optimize, special
from scipy.interpolate import RegularGridInterpolator

import jaxsterile as js
from jaxsterile.experiments.files import Release
from jaxsterile.frequentist.chi2 import exact_chi2
from jaxsterile.frequentist.planes import plane_trials
from jaxsterile.frequentist.significance import critical_value
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.profiling import Place, Section, profile
from jaxsterile.kernel.searching import fit_each
from jaxsterile.physics import CHANNELS, Plane
from jaxsterile.runs.runner import Runner
from jaxsterile.runs.workers import in_chunks

BEST_FIT = (13.4, 0.321, 0.0627)
COVERAGE_POINTS = [BEST_FIT, (1.3, 0.1, 0.1), (0.3, 0.02, 0.02)]
CHECKS = ("releases", "kernel", "coverage", "posterior")
MINOS_DM2 = (0.02, 0.05, 0.1, 0.5, 1, 3, 10, 30, 100)
CURVE_NODES, NODE_TRIALS = 10, 512


def miniboone_against_its_surface(stride: int = 1) -> np.ndarray:
    """Our -2 ln L less the official, at the nodes within 30 of the minimum."""
    (file,) = (release := Release.named("miniboone_surface")).sha256
    table = np.loadtxt(release.fetch() / file, skiprows=1)
    dm2, amplitude, official = table[table[:, 2] < table[:, 2].min() + 30][::stride].T
    miniboone, plane = js.load("miniboone"), Plane("mue")
    points = miniboone.space.on_plane(plane, dm2, plane.mixing_of(amplitude))
    return exact_chi2(miniboone, miniboone.measurements[0].observed, points) - official


def minos_limits(dm2: float) -> tuple[float, float]:
    """Our 90% limit on sin^2 theta24 at the official critical values, and the official limit."""
    import uproot

    with uproot.open(Release.named("minos").fetch() / "dataRelease.root") as file:
        critical, *edges = file["dm241vsth24_UpValuesFC90CL"].to_numpy()
        squares, masses = np.log(file["minosPlus90CL_0"].values())
    centres = [np.convolve(np.log(each), [0.5, 0.5], "valid") for each in edges]
    at, minos = RegularGridInterpolator(centres, critical), js.load("minos")

    def margin(log_angle: float) -> float:
        point = js.Sterile(dm2, 0.0, np.sin(np.exp(log_angle)))
        return float(minos.chi2(point) - minos.chi2(js.NULL) - at((log_angle, np.log(dm2))))

    ours = np.sin(np.exp(optimize.brentq(margin, np.log(0.02), np.log(0.4), xtol=1e-4))) ** 2
    side = masses - np.log(dm2)
    k = np.flatnonzero(side[:-1] * side[1:] <= 0)
    crossings = squares[k] + (squares[k + 1] - squares[k]) * side[k] / (side[k] - side[k + 1])
    return float(ours), float(np.exp(crossings.min()))


def loosening_by_log_det(dm2: float) -> float:
    """MINOS's limit at a delta of 4.61 in -2 `log_likelihood`, over that in `chi2`."""
    minos = js.load("minos")

    def limit(statistic: Callable[[js.Sterile], jax.Array]) -> float:
        squares = np.geomspace(1e-4, 0.4, 512)
        rise = statistic(js.Sterile(dm2, 0.0, squares**0.5)) - statistic(js.NULL)
        return float(squares[np.asarray(rise) < 4.61][-1])

    return limit(lambda point: -2 * minos.log_likelihood(point)) / limit(minos.chi2)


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
        "--stride", type=int, default=1, help="between the nodes of MiniBooNE's surface"
    )
    parser.add_argument("--minos-dm2", nargs="+", type=float, default=MINOS_DM2, help="in eV^2")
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
    if "releases" in checks:
        errors = miniboone_against_its_surface(options.stride)
        print(f"MiniBooNE: rms {np.sqrt(np.mean(errors**2)):.3f} over {len(errors)} nodes")
        ratios = {m: np.divide(*minos_limits(m)) for m in options.minos_dm2}
        print("MINOS, our limit over the official:", {m: round(r, 3) for m, r in ratios.items()})
        print("With ln det V:", {m: round(loosening_by_log_det(m), 2) for m in (1, 10, 100)})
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
