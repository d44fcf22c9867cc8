"""From what a method found to a whole result."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxsterile.bayesian.density import Density, following_edges
from jaxsterile.bayesian.predictive import predictive_checks
from jaxsterile.bayesian.priors import Prior, log10_of, point_at
from jaxsterile.bayesian.result import Nuisance, Posterior, Weighted
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.oscillation import Plane, Volume

Log10 = Float[np.ndarray, "... parameters"]

_FEWEST_NODES_A_CELL = 4
_PRIOR_NODES = 32


class Found(NamedTuple):
    """What a method hands back, in log10 of the parameters."""

    nodes: Log10
    weights: Float[np.ndarray, "..."]
    draws: Log10
    diagnostics: dict[str, float]
    log_bayes_factor: float | None = None
    nuisances: tuple[Nuisance, ...] = ()
    peak: Log10 | None = None
    """Without it, the MAP is the densest cell, or for three parameters the median."""


def described(
    found: Found,
    prior: Prior,
    data: Float[np.ndarray, " bins"],
    provenance: Provenance,
    *,
    experiment: Experiment | None,
    log_density: Callable[[Log10], np.ndarray] | None,
    cells: tuple[int, int],
) -> Posterior:
    """The result. In a plane its density is any `log_density` on a grid, and else a histogram."""
    nodes, weights = found.nodes.reshape(-1, len(prior.ranges)), found.weights.ravel()
    if prior.chart == Volume():
        (density, *others), log_prior = (
            _marginals(nodes, weights, prior),
            prior.tabulated(prior.lattice(_PRIOR_NODES)),
        )
        peak = np.median(nodes, axis=0) if found.peak is None else found.peak
    else:
        others, edges = [], _edges(nodes, weights, prior.log10_bounds, cells)
        centres = np.stack(np.meshgrid(*((e[:-1] + e[1:]) / 2 for e in edges), indexing="ij"), -1)
        if log_density is None:
            density = Density.of_draws(nodes, weights, edges)
        else:
            log_mass = log_density(centres) + np.log(np.outer(*map(np.diff, edges)))
            density = Density(10 ** edges[0], 10 ** edges[1], special.softmax(log_mass))
        peak = centres.reshape(-1, 2)[density.values.argmax()] if found.peak is None else found.peak
        log_prior = prior.tabulated(point_at(centres, prior.chart))

    with jax.enable_x64(True):
        draws = point_at(found.draws.reshape(-1, nodes.shape[1]), prior.chart)
        best = point_at(peak, prior.chart)
        return Posterior(
            method=provenance.settings["method"],
            map_dm2=float(best.dm2),
            map_ue4=float(best.ue4),
            map_umu4=float(best.umu4),
            log_bayes_factor=found.log_bayes_factor,
            diagnostics=found.diagnostics,
            nodes=_weighted(found.nodes, found.weights, prior),
            draws=_weighted(found.draws, np.ones(found.draws.shape[:-1]), prior),
            nuisances=found.nuisances,
            checks=() if experiment is None else predictive_checks(experiment, data, draws),
            density=density,
            density_log_prior=log_prior,
            other_densities=tuple(others),
            data=data,
            provenance=provenance,
        )


def _edges(
    nodes: Log10, weights: np.ndarray, bounds: np.ndarray, cells: tuple[int, int]
) -> list[np.ndarray]:
    along = zip(nodes.T, bounds.T, cells, strict=True)
    return [following_edges(values, weights, ends, count) for values, ends, count in along]


def _marginals(nodes: Log10, weights: np.ndarray, prior: Prior) -> list[Density]:
    """The density in each plane, with that of appearance first."""
    columns = int(np.clip(np.sqrt(len(nodes) / _FEWEST_NODES_A_CELL / 6), 30, 70))
    found = []
    for plane in (Plane("mue"), Plane("ee"), Plane("mumu")):
        log10, bounds = (
            log10_of(point_at(x, prior.chart), plane) for x in (nodes, prior.log10_bounds)
        )
        edges = _edges(log10, weights, bounds, (6 * columns, columns))
        found.append(replace(Density.of_draws(log10, weights, edges), channel=plane.channel))
    return found


def _weighted(log10: Log10, weights: np.ndarray, prior: Prior) -> Weighted:
    point = point_at(log10, prior.chart)
    return Weighted.at(point, weights / weights.sum(), np.asarray(prior.log_prob(point)))
