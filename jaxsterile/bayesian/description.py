"""From what a method found to a whole result."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxsterile.bayesian.density import Density, following_edges
from jaxsterile.bayesian.predictive import predictive_checks
from jaxsterile.bayesian.priors import Prior, point_at
from jaxsterile.bayesian.result import Nuisance, Posterior, Weighted
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance

Log10 = Float[np.ndarray, "... 2"]


class Found(NamedTuple):
    """What a method hands back, in (log10 dm2, log10 ue4)."""

    nodes: Log10
    weights: Float[np.ndarray, "..."]
    draws: Log10
    diagnostics: dict[str, float]
    log_bayes_factor: float | None = None
    nuisances: tuple[Nuisance, ...] = ()
    peak: Log10 | None = None
    """Without it, the MAP is the densest cell."""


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
    """The result. Its density is `log_density` on a grid, or else a histogram of the draws."""
    nodes, weights = found.nodes.reshape(-1, 2), found.weights.ravel()
    edges = [
        following_edges(values, weights, bounds, count)
        for values, bounds, count in zip(nodes.T, prior.log10_bounds.T, cells, strict=True)
    ]
    centres = np.stack(np.meshgrid(*((e[:-1] + e[1:]) / 2 for e in edges), indexing="ij"), -1)
    if log_density is None:
        density = Density.of_draws(nodes, weights, edges)
    else:
        log_mass = log_density(centres) + np.log(np.outer(*map(np.diff, edges)))
        density = Density(10 ** edges[0], 10 ** edges[1], special.softmax(log_mass))
    peak = centres.reshape(-1, 2)[density.values.argmax()] if found.peak is None else found.peak

    with jax.enable_x64(True):
        draws = point_at(found.draws.reshape(-1, 2), prior.plane)
        best = point_at(peak, prior.plane)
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
            density_log_prior=np.asarray(prior.log_prob(point_at(centres, prior.plane))),
            data=data,
            provenance=provenance,
        )


def _weighted(log10: Log10, weights: np.ndarray, prior: Prior) -> Weighted:
    point = point_at(log10, prior.plane)
    return Weighted.at(point, weights / weights.sum(), np.asarray(prior.log_prob(point)))
