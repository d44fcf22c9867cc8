"""From what a method found to a whole result."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxsterile.bayesian.coordinates import Coordinates, point_at
from jaxsterile.bayesian.density import Density
from jaxsterile.bayesian.predictive import predictive_checks
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.result import (
    Nuisance,
    Posterior,
    Weighted,
    is_one_plane,
    lattice_nodes,
    middles_of,
)
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import for_tracing

CHAINS = 4
"""Independent draws are laid out as so many chains, for ArviZ."""

_CELLS_OF_DRAWS = (150, 40)
_ROWS_A_COLUMN = 3
_NODES_A_CELL = 4
_FEWEST_COLUMNS = 40
_MOST_COLUMNS = 100
_CELLS_ALONE = 200  # Along the one axis of a plane that is free.


class Found(NamedTuple):
    """What a method hands back, in the coordinates of the prior."""

    nodes: Coordinates
    weights: Float[np.ndarray, "*batch"]
    draws: Float[np.ndarray, "chains draws parameters"]
    peak: Float[np.ndarray, " parameters"]
    densities: list[Density]
    diagnostics: dict[str, float]
    log_bayes_factor: float | None = None
    nuisances: tuple[Nuisance, ...] = ()


def described(
    found: Found,
    prior: Prior,
    data: Float[np.ndarray, " bins"],
    provenance: Provenance,
    experiment: Experiment | None,
) -> Posterior:
    """The result. Without an experiment it has no predictive checks."""
    density, *others = found.densities
    if is_one_plane(prior.chart):
        on_cells = middles_of(density, prior.chart)
    else:
        on_cells = prior.lattice(lattice_nodes(prior.chart))
    with jax.enable_x64(True):
        draws = point_at(found.draws.reshape(-1, len(prior.ranges)), prior.chart)
        peak = jax.tree.map(float, point_at(found.peak, prior.chart))
        return Posterior(
            method=provenance.settings["method"],
            map=peak,
            log_bayes_factor=found.log_bayes_factor,
            diagnostics=found.diagnostics | log_det_gain(experiment, peak),
            nodes=_weighted(found.nodes, found.weights, prior),
            draws=_weighted(found.draws, np.ones(found.draws.shape[:-1]), prior),
            nuisances=found.nuisances,
            checks=() if experiment is None else predictive_checks(experiment, data, draws),
            density=density,
            density_log_prior=prior.tabulated(on_cells),
            other_densities=tuple(others),
            data=data,
            provenance=provenance,
        )


def log_det_gain(experiment: Experiment | None, peak: Point) -> dict[str, float]:
    """What ln L gains at the peak by the ln det V that chi2 leaves out, if there is any."""
    if experiment is None:
        return {}
    if not any(m.varying and not m.varying.chi2_has_log_det for m in experiment.measurements):
        return {}

    def left_out(experiment: Experiment, point: Point) -> Array:
        return jnp.array([block.log_det(point)[1] for block in experiment.blocks]).sum()

    points = jax.tree.map(lambda *both: np.array(both, float), experiment.space.null, peak)
    at_null, at_peak = jit_for_one_run(jax.vmap(left_out, (None, 0)))(
        for_tracing(experiment.rescaled), points
    )
    return {"log_det_gain": float(at_null - at_peak) / 2}


def histograms(
    prior: Prior, nodes: Coordinates, weights: np.ndarray, cells: tuple[int, int] | None = None
) -> list[Density]:
    """One for each plane, by default with as many cells as the weights can fill."""
    weights = weights.ravel() / weights.sum()
    if cells is None:
        affordable = np.sqrt(1 / np.sum(weights**2) / _NODES_A_CELL / _ROWS_A_COLUMN)
        columns = int(np.clip(affordable, _FEWEST_COLUMNS, _MOST_COLUMNS))
        cells = _ROWS_A_COLUMN * columns, columns if prior.chart.dm2.is_free else _CELLS_ALONE
    point = point_at(nodes.reshape(len(weights), -1), prior.chart)
    with jax.enable_x64(True):
        return [
            Density.following(plane, prior, point, weights, cells) for plane in prior.chart.planes
        ]


def densities_of_draws(prior: Prior, draws: Coordinates) -> list[Density]:
    """The density in each plane, from a few thousand draws."""
    found = histograms(prior, draws, np.ones(draws.shape[:-1]), _CELLS_OF_DRAWS)
    return [each.denoised_as_draws() for each in found]


def evaluated(histogram: Density, log_density: Float[np.ndarray, "dm2 mixing"]) -> Density:
    """The same cells, with the density that was found at their middles."""
    return replace(histogram, mass=special.softmax(log_density + np.log(histogram.areas)))


def _weighted(coordinates: Coordinates, weights: np.ndarray, prior: Prior) -> Weighted:
    point = point_at(coordinates, prior.chart)
    return Weighted(point, weights / weights.sum(), prior.tabulated(point))
