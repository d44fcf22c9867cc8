"""One data set's exact posterior: quadratures of rising effort, until two agree in every figure."""

import math

import numpy as np
from jaxtyping import Int

from jaxsterile.bayesian.coordinates import coordinates_of, point_at
from jaxsterile.bayesian.density import Density, cell_of, following_edges
from jaxsterile.bayesian.description import CHAINS, Found, evaluated, histograms
from jaxsterile.bayesian.exact import quadratures_of
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.quadrature import Bins, Integral, Quadrature, log_null, log_posteriors
from jaxsterile.bayesian.result import is_one_plane, middles_of
from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment

LARGEST_CHANGES = {"log_evidence_change": 0.01, "marginal_change": 0.025, "plane_change": 0.05}
"""From one effort to the next. The last two are total variations, over these many cells:"""
_MARGINAL_CELLS = 50
_PLANE_GROUPS = (30, 10)

_WHOLE_PLANE_CELLS = (600, 200)
_LARGEST_ALIASING = 0.02
_NODES_A_SAMPLE = 4
_MOST_STORED_NODES = 2**18


def converged(
    experiment: Experiment, data: Bins, prior: Prior, samples: int, seed: int, progress: bool
) -> Found:
    """The posterior of a rescaled experiment. Call it under `jax.enable_x64`."""
    fault = ""
    for quadrature in quadratures_of(experiment, prior):
        first, *others = quadrature.efforts
        coarse = quadrature.integrate(data, first)
        for effort in others:
            if not quadrature.trusts(coarse):
                fault = f"only {coarse.effective_nodes:.0f} of {len(coarse.nodes)} nodes count"
                break
            nodes = max(effort.nodes, 1 << (_NODES_A_SAMPLE * samples - 1).bit_length())
            label = "Weighting the nodes" if progress else None
            fine = quadrature.integrate(data, effort._replace(nodes=nodes), label)
            densities = _densities(quadrature, data, fine)
            changes = _changes(quadrature, data, coarse, fine, densities)
            fault = "; ".join(
                f"{name} is {changes[name]:.3f}, above {largest}"
                for name, largest in LARGEST_CHANGES.items()
                if not changes[name] <= largest
            )
            if not fault and fine.effective_nodes < 1.1 * samples:
                fault = f"{fine.effective_nodes:.0f} effective nodes for {samples} samples"
            if not fault:
                return _found(quadrature, data, fine, densities, changes, samples, seed)
            coarse = fine
    raise ConvergenceError(
        f"the quadrature did not converge ({fault}): narrow the ranges, smooth the prior, "
        "or use the method 'smc'"
    )


def _log_evidence(quadrature: Quadrature, data: Bins, integral: Integral) -> float:
    height = log_posteriors(quadrature.experiment, data, quadrature.prior, integral.peak.place)
    return float(height) - integral.peak.log_density


def _densities(quadrature: Quadrature, data: Bins, integral: Integral) -> list[Density]:
    prior = quadrature.prior
    if is_one_plane(prior.chart):
        (histogram,) = histograms(prior, integral.nodes, integral.weights, _WHOLE_PLANE_CELLS)
        middles = coordinates_of(middles_of(histogram, prior.chart), prior.chart)
        density = evaluated(histogram, log_posteriors(quadrature.experiment, data, prior, middles))
        # A ridge that is narrower than the cells would show as a chain of false islands.
        if density.distance(histogram, (_WHOLE_PLANE_CELLS[0], 1)) <= _LARGEST_ALIASING:
            return [density]
    point = point_at(integral.nodes, prior.chart)
    found = histograms(prior, integral.nodes, integral.weights)
    return [each.filled_without_noise(point, integral.weights) for each in found]


def _changes(
    quadrature: Quadrature, data: Bins, coarse: Integral, fine: Integral, densities: list[Density]
) -> dict[str, float]:
    prior = quadrature.prior
    marginals = []
    for k, ends in enumerate(prior.bounds.T):
        edges = following_edges(fine.nodes[:, k], fine.weights, ends, _MARGINAL_CELLS, is_log=False)
        first, second = (
            np.bincount(cell_of(each.nodes[:, k], edges), each.weights, _MARGINAL_CELLS)
            for each in (coarse, fine)
        )
        marginals.append(float(abs(first - second).sum() / 2))
    point = point_at(coarse.nodes, prior.chart)
    planes = [d.distance(d.filled(point, coarse.weights), _PLANE_GROUPS) for d in densities]
    before, after = (_log_evidence(quadrature, data, each) for each in (coarse, fine))
    return {
        "log_evidence_change": abs(after - before),
        "marginal_change": max(marginals),
        "plane_change": max(planes),
    }


def _found(
    quadrature: Quadrature,
    data: Bins,
    integral: Integral,
    densities: list[Density],
    changes: dict[str, float],
    samples: int,
    seed: int,
) -> Found:
    chosen, effective = _chosen(integral, samples, seed)
    null = log_null(quadrature.experiment, data, quadrature.prior)
    # The first 2^k points of a Sobol set are as even as the whole.
    kept = slice(_MOST_STORED_NODES)
    return Found(
        nodes=integral.nodes[kept],
        weights=integral.weights[kept],
        draws=integral.nodes[chosen.reshape(CHAINS, -1)],
        peak=integral.peak.place,
        densities=densities,
        diagnostics={
            "nodes": len(integral.nodes),
            "effective_nodes": integral.effective_nodes,
            "effective_samples": effective,
            **changes,
        },
        log_bayes_factor=_log_evidence(quadrature, data, integral) - null,
    )


def _chosen(integral: Integral, samples: int, seed: int) -> tuple[Int[np.ndarray, " draws"], float]:
    """Enough nodes to be worth `samples` independent draws despite any repeats, and their worth."""
    count = samples
    while True:
        count = math.ceil(count / CHAINS) * CHAINS
        chosen = integral.choose(np.random.default_rng(seed), count)
        effective = float(count**2 / np.sum(np.bincount(chosen) ** 2))
        if effective >= samples:
            return chosen, effective
        count = math.ceil(1.02 * count * samples / effective)
