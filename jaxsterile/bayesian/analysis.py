"""The Bayesian analysis of one data set: run a method, check it, and describe what it found."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import special

from jaxsterile.bayesian import numpyro_model
from jaxsterile.bayesian.density import Density, following_edges
from jaxsterile.bayesian.exact import ExactPosterior
from jaxsterile.bayesian.predictive import predictive_checks
from jaxsterile.bayesian.priors import Prior, checked_prior, point_at
from jaxsterile.bayesian.result import Nuisance, Posterior, Weighted, prior_settings
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.oscillation import NULL
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.workers import in_chunks

if TYPE_CHECKING:
    from jaxsterile.bayesian.chains import Chains

METHODS = ("exact", "nuts", "smc")

_RESOLUTIONS = (2, 4, 8)
_LARGEST_CHANGE = 0.01  # Of the log-evidence, when the quadrature's resolution doubles.
_LARGEST_EVIDENCE_ERROR = 0.2
_EXACT_CHAINS = 4
_EXACT_CELLS, _SAMPLED_CELLS = (600, 200), (150, 40)

Log10 = Float[np.ndarray, "... 2"]


class _Found(NamedTuple):
    """What a method hands back, in (log10 dm2, log10 ue4)."""

    nodes: Log10
    weights: Float[np.ndarray, "..."]
    draws: Log10
    diagnostics: dict[str, float]
    log_bayes_factor: float | None
    nuisances: tuple[Nuisance, ...] = ()
    peak: Log10 | None = None


def posterior_settings(
    *, method: str, prior: Prior | str, samples: int, seed: int
) -> dict[str, Any]:
    """The settings of `posterior`, checked."""
    if str(method).lower() not in METHODS:
        raise InputError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    return {
        "method": method.lower(),
        "prior": prior_settings(checked_prior(prior)),
        "samples": checked_count("samples", samples, 1000, 200_000),
        "seed": checked_seed(seed),
    }


def posterior(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    method: str = "exact",
    prior: Prior | str = "log_uniform",
    samples: int = 4000,
    seed: int = 0,
    model: Callable[[], Any] | None = None,
    progress: bool = True,
) -> Posterior:
    """The posterior of `data` (default: the published) by `exact`, `nuts` or `smc`.

    `samples` is the number of effective samples to reach. `model` is a NumPyro model for `nuts` that
    calls `jaxsterile.bayesian.model` with the same experiment, prior and data, and adds to it.
    A run that does not converge raises `ConvergenceError`.
    """
    settings = posterior_settings(method=method, prior=prior, samples=samples, seed=seed)
    method, prior = settings["method"], checked_prior(prior)
    if model is not None:
        if method != "nuts":
            raise InputError(f"a model of your own needs the method 'nuts', not {method!r}")
        settings["model"] = getattr(model, "__name__", "custom")
    provenance = Provenance.of(experiment, data, **settings)
    x = one_data_set(experiment, data)

    def log_posterior(log10: Log10) -> np.ndarray:
        def chunk(log10: Log10) -> jax.Array:
            return experiment.log_likelihood(point_at(log10), x) + prior.log_prob(point_at(log10))

        return in_chunks(chunk, log10.reshape(-1, 2)).reshape(log10.shape[:-1])

    with jax.enable_x64(True):
        key = jax.random.key(seed)
        if method == "exact":
            found = _by_quadrature(experiment, x, prior, key, samples)
        elif method == "smc":
            found = _by_smc(experiment, x, prior, key, samples, progress)
        else:
            built_in = partial(numpyro_model.model, experiment, prior, x)
            found = _by_nuts(model or built_in, experiment, x, prior, key, samples, progress)

        density = _density(found, prior, log_posterior if method == "exact" else None)
        centres = np.log10(np.stack(np.meshgrid(density.dm2, density.ue4, indexing="ij"), -1))
        flat_draws = found.draws.reshape(-1, 2)
        if found.peak is not None:
            peak = found.peak
        elif model is None:
            peak = flat_draws[log_posterior(flat_draws).argmax()]
        else:  # The other parameters of a user's model can only be summed out by the histogram.
            peak = centres.reshape(-1, 2)[density.values.argmax()]
        return Posterior(
            method=method,
            map_dm2=float(10 ** peak[0]),
            map_ue4=float(10 ** peak[1]),
            log_bayes_factor=found.log_bayes_factor,
            diagnostics=found.diagnostics,
            nodes=_weighted(found.nodes, found.weights, prior),
            draws=_weighted(found.draws, np.ones(found.draws.shape[:-1]), prior),
            nuisances=found.nuisances,
            checks=predictive_checks(experiment, x, point_at(flat_draws)),
            density=density,
            density_log_prior=np.asarray(prior.log_prob(point_at(centres))),
            data=x,
            provenance=provenance,
        )


def _by_quadrature(
    experiment: Experiment, x: np.ndarray, prior: Prior, key: PRNGKeyArray, samples: int
) -> _Found:
    exact = ExactPosterior(experiment, prior)
    log_ratio = float(exact.log_bayes_factor(x))
    for resolution in _RESOLUTIONS:
        exact.resolution = resolution
        coarser, log_ratio = log_ratio, float(exact.log_bayes_factor(x))
        if (change := abs(log_ratio - coarser)) < _LARGEST_CHANGE:
            break
    else:
        raise ConvergenceError(f"the quadrature still changes by {change:.3f}: smooth the prior")
    cells, peak = exact.cells(x), exact.map(x)
    drawn = exact.sample(key, -(-samples // _EXACT_CHAINS) * _EXACT_CHAINS, x)
    return _Found(
        nodes=np.stack(np.broadcast_arrays(cells.x[:, None], cells.y), axis=-1),
        weights=special.softmax(cells.log_mass),
        draws=np.log10([drawn.dm2, drawn.ue4]).T.reshape(_EXACT_CHAINS, -1, 2),
        diagnostics={"cells": cells.y.size, "log_evidence_change_on_doubling": change},
        log_bayes_factor=log_ratio,
        peak=np.log10([peak.dm2, peak.ue4]),
    )


def _by_nuts(
    model: Callable[[], Any],
    experiment: Experiment,
    x: np.ndarray,
    prior: Prior,
    key: PRNGKeyArray,
    samples: int,
    progress: bool,
) -> _Found:
    from jaxsterile.bayesian.nuts import run_nuts  # BlackJAX and NumPyro are slow to import.

    return _converged(
        "nuts", run_nuts(model, experiment, x, prior, key, samples, progress), samples
    )


def _by_smc(
    experiment: Experiment,
    x: np.ndarray,
    prior: Prior,
    key: PRNGKeyArray,
    samples: int,
    progress: bool,
) -> _Found:
    from jaxsterile.bayesian.smc import run_smc

    chains, log_evidence, error = run_smc(experiment, x, prior, key, samples, progress)
    found = _converged("smc", chains, samples)
    if not error <= _LARGEST_EVIDENCE_ERROR:
        raise ConvergenceError(
            f"smc did not converge: its log-evidence is uncertain by {error:.2f}"
        )
    return found._replace(
        log_bayes_factor=log_evidence - float(experiment.log_likelihood(NULL, x)),
        diagnostics=found.diagnostics | {"log_evidence_error": error},
    )


def _converged(method: str, chains: "Chains", samples: int) -> _Found:
    from jaxsterile.bayesian.chains import faults

    diagnostics = chains.diagnostics()
    if problems := faults(diagnostics, samples):
        raise ConvergenceError(
            f"{method} did not converge ({'; '.join(problems)}): ask for more samples, or use the method 'exact'"
        )
    others = dict(chains.draws)
    draws = np.stack([others.pop(name) for name in numpyro_model.PARAMETER_SITES], axis=-1)
    nuisances = tuple(Nuisance(name, values) for name, values in others.items())
    return _Found(draws, np.ones(draws.shape[:-1]), draws, diagnostics, None, nuisances)


def _density(
    found: _Found, prior: Prior, log_posterior: Callable[[Log10], np.ndarray] | None
) -> Density:
    """The posterior evaluated on a fine grid, or else a histogram of the draws."""
    nodes, weights = found.nodes.reshape(-1, 2), found.weights.ravel()
    shape = _SAMPLED_CELLS if log_posterior is None else _EXACT_CELLS
    edges = [
        following_edges(values, weights, bounds, cells)
        for values, bounds, cells in zip(nodes.T, prior.log10_bounds.T, shape, strict=True)
    ]
    if log_posterior is None:
        return Density.of_draws(nodes, weights, edges)
    middles = np.meshgrid(*((each[:-1] + each[1:]) / 2 for each in edges), indexing="ij")
    log_mass = log_posterior(np.stack(middles, axis=-1)) + np.log(np.outer(*map(np.diff, edges)))
    return Density(10 ** edges[0], 10 ** edges[1], special.softmax(log_mass))


def _weighted(log10: Log10, weights: np.ndarray, prior: Prior) -> Weighted:
    point = point_at(log10)
    log_prior = np.asarray(prior.log_prob(point))
    return Weighted(
        np.asarray(point.dm2), np.asarray(point.ue4), weights / weights.sum(), log_prior
    )
