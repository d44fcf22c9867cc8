"""Measure the checks of pooled critical values in docs/statistics.md.

python scripts/validate_pool.py [EXPERIMENTS] [--plane NAME]

Data sets are thrown across the range, and each is fitted as a user would. At places drawn along
their contours, fresh pseudoexperiments from `simulate` show how often a region would hold the
truth.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxsterile as js
from jaxsterile.frequentist.grids import checked_worth
from jaxsterile.frequentist.planes import chosen_plane, is_profiled
from jaxsterile.frequentist.pooling.levels import Precision, checked_pooled_levels
from jaxsterile.frequentist.pooling.spacing import edge_of
from jaxsterile.frequentist.regions import Regions, find_regions
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.profiling import Place, profile
from jaxsterile.physics import Plane, Point
from jaxsterile.runs.checks import level_in_words
from jaxsterile.runs.runner import Runner
from jaxsterile.runs.workers import in_chunks

LEVELS = checked_pooled_levels([0.9, 0.95, "3sigma"])
# As dm2 in eV^2, |U_e4| and |U_mu4|. Their contours reach every edge of the range.
TRUTHS = [(1.0, 0.0, 0.0), (0.02, 0.65, 0.3), (1.3, 0.15, 0.1), (80.0, 0.6, 0.05), (7.0, 0.3, 0.1)]
SHARE_ON_THE_EDGE = 0.2


@partial(jax.jit, static_argnums=3)
def _statistic(kernel: Kernel, data: jax.Array, point: Point, plane: Plane | None) -> jax.Array:
    statistics = kernel.statistics(data)
    tested = kernel.tested(statistics, point)
    here = tested.objective
    if plane is not None:
        place = Place(tested.point.get("dm2", 1.0), plane.mixing(tested.point))
        here = jnp.minimum(here, profile(kernel, statistics, place, plane=plane).objective)
    return here - kernel.fit(statistics, tested.point).objective


def fresh_statistics(
    experiment: js.Experiment, plane: Plane, point: Point, trials: int, seed: int
) -> np.ndarray:
    """The delta chi2 of whole pseudoexperiments, each with a fit and a profile of its own."""
    kernel, profiled = compile_kernel(experiment), plane if is_profiled(experiment, plane) else None
    points = jax.tree.map(lambda value: np.full(trials, value), point)
    data = np.asarray(experiment.simulate(jax.random.key(seed), points))
    return in_chunks(
        lambda chunk: _statistic(kernel, chunk, point, profiled), data, 512, x64=kernel.is_general
    )


def regions_of(
    experiment: js.Experiment, plane: Plane, truth: Point, worth: int | None, seed: int
) -> Regions:
    """Those of a pseudoexperiment, with a pool of their own."""
    data = np.asarray(experiment.simulate(jax.random.key(seed), truth))
    grid, worth = checked_worth(experiment, None, worth, fewest=50)
    campaign, minima = Campaign(Runner(progress=False), seed), js.best_fit(experiment, data)
    return find_regions(campaign, "", experiment, minima, plane, Precision(LEVELS, worth, grid))


def places_along(regions: Regions, count: int, seed: int) -> Iterator[tuple[int, int]]:
    """Rows and columns on the contours. Some are where those meet the edge of the range."""
    margins = np.array([regions.delta_chi2 - regions.critical_values(each) for each in LEVELS])
    places = np.random.default_rng(seed).permutation(edge_of(margins))
    is_outermost = ((places == 0) | (places == np.subtract(margins.shape[1:], 1))).any(axis=1)
    outermost = places[is_outermost][: round(SHARE_ON_THE_EDGE * count)]
    yield from map(tuple, np.vstack([outermost, places[~is_outermost]])[:count])


def coverage(
    experiment: js.Experiment, regions: Regions, places: int, trials: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """As (places, levels): the coverage, and its error from both the pool and the fresh trials."""
    critical = np.stack([regions.critical_values(level) for level in LEVELS], axis=-1)
    scan, covered, errors = regions.scan, [], []
    points, levels = scan.points.broadcast(), np.array(LEVELS)
    for number, place in enumerate(places_along(regions, places, seed)):
        point = jax.tree.map(lambda values, place=place: values[place], points)
        fresh = fresh_statistics(experiment, scan.plane, point, trials, 1000 * (seed + 1) + number)
        covered.append(np.mean(fresh[:, None] <= critical[place], axis=0))
        worths = np.array([np.median(contour.worth) for contour in regions.contours])
        errors.append(np.sqrt(levels * (1 - levels) * (1 / trials + 1 / worths)))
    return np.array(covered), np.array(errors)


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote for two parameters."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", nargs="?", default="seven")
    parser.add_argument("--plane")
    parser.add_argument("--data-sets", type=int, default=len(TRUTHS))
    parser.add_argument("--places", type=int, default=20, help="on the contours of each")
    parser.add_argument("--trials", type=int, default=20_480, help="fresh ones at each place")
    parser.add_argument("--worth", type=int, help="of each pooled critical value")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the coverage at each level, and how it scatters against its Monte Carlo error."""
    experiment = js.load(options.experiment)
    plane, found = chosen_plane(experiment, options.plane), []
    for seed, (dm2, ue4, umu4) in enumerate(TRUTHS[: options.data_sets]):
        regions = regions_of(experiment, plane, js.Sterile(dm2, ue4, umu4), options.worth, seed)
        print(*regions.calibrations[0].lines(), "", sep="\n", flush=True)
        found.append(coverage(experiment, regions, options.places, options.trials, seed))
    covered, errors = map(np.concatenate, zip(*found, strict=True))
    for level, own, error in zip(LEVELS, covered.T, errors.T, strict=True):
        pulls = (own - level) / error
        print(
            f"{level_in_words(level)} at {len(own)} points: mean {own.mean():.3%}, from "
            f"{own.min():.2%} to {own.max():.2%}; in errors, rms {np.sqrt(np.mean(pulls**2)):.2f}, "
            f"from {pulls.min():.1f} to {pulls.max():.1f}"
        )


if __name__ == "__main__":
    js.cache_compiled_code()
    main(parse_options())
