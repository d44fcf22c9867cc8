"""The Bayesian analysis of one data set: run a method, check it, and describe what it found."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray
from scipy import stats

from jaxsterile.bayesian import numpyro_model
from jaxsterile.bayesian.description import Found, Log10, described
from jaxsterile.bayesian.exact import MOST_NODES, ExactPosterior
from jaxsterile.bayesian.priors import Prior, checked_prior, log10_of, point_at
from jaxsterile.bayesian.quadrature import Cells
from jaxsterile.bayesian.result import Nuisance, Posterior, checked_samples, prior_settings
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, chart_for, one_data_set
from jaxsterile.frequentist.minima import check_some_point_is_near
from jaxsterile.oscillation import NULL
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.workers import in_threaded_chunks

if TYPE_CHECKING:
    from jaxsterile.bayesian.chains import Chains

METHODS = ("exact", "nuts", "smc")

_RESOLUTIONS = (2, 4, 8)
_LARGEST_CHANGE = 0.01  # Of the log-evidence, when the quadrature's resolution doubles.
_LARGEST_EVIDENCE_ERROR = 0.2
_EXACT_CHAINS, _EXACT_NODES = 4, 2**16
_EXACT_CELLS, _SAMPLED_CELLS = (600, 200), (150, 40)


def posterior_provenance(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    method: str,
    prior: Prior | str,
    samples: int,
    seed: int,
) -> Provenance:
    """What `posterior` would record, checked."""
    if str(method).lower() not in METHODS:
        raise InputError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    prior = checked_prior(prior, chart_for(experiment, "a posterior"))
    one_data_set(experiment, data)
    return Provenance.of(
        experiment,
        data,
        method=method.lower(),
        prior=prior_settings(prior),
        samples=checked_samples(samples),
        seed=checked_seed(seed),
    )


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

    `samples` is the number of effective samples to reach. `model` is a NumPyro model for `nuts`:
    it calls `jaxsterile.bayesian.model` with the same experiment, prior and data, and adds to it.
    A run that does not converge raises `ConvergenceError`.
    """
    provenance = posterior_provenance(
        experiment, data, method=method, prior=prior, samples=samples, seed=seed
    )
    method, prior = provenance.settings["method"], checked_prior(prior, provenance.chart)
    if model is not None:
        if method != "nuts":
            raise InputError(f"a model of your own needs the method 'nuts', not {method!r}")
        named = {"model": getattr(model, "__name__", "custom")}
        provenance = replace(provenance, settings=provenance.settings | named)
    samples, seed = provenance.settings["samples"], provenance.settings["seed"]
    check_some_point_is_near(experiment, data)
    x = one_data_set(experiment, data)

    size = 2048 if experiment.is_tabulable_plane else 128

    def log_posterior(log10: Log10) -> np.ndarray:
        def chunk(log10: Log10) -> jax.Array:
            point = point_at(log10, prior.chart)
            return experiment.log_likelihood(point, x) + prior.log_prob(point)

        return in_threaded_chunks(
            chunk, log10.reshape(-1, log10.shape[-1]), size, x64=True
        ).reshape(log10.shape[:-1])

    with jax.enable_x64(True):
        key = jax.random.key(seed)
        if method == "exact" and not experiment.is_tabulable_plane:
            found = _by_guided_quadrature(experiment, x, prior, seed, samples, progress)
        elif method == "exact":
            found = _by_quadrature(experiment, x, prior, key, samples)
        elif method == "smc":
            found = _by_smc(experiment, x, prior, key, samples, progress)
        else:
            built_in = partial(numpyro_model.model, experiment, prior, x)
            if model is not None:
                numpyro_model.check_extends(model, built_in, prior)
            found = _by_nuts(model or built_in, experiment, x, prior, key, samples, progress)

        # The other parameters of a user's model can only be summed out by the histogram.
        if found.peak is None and model is None:
            draws = found.draws.reshape(-1, len(prior.ranges))
            found = found._replace(peak=draws[log_posterior(draws).argmax()])
        return described(
            found,
            prior,
            x,
            provenance,
            experiment=experiment,
            log_density=log_posterior if method == "exact" else None,
            cells=_EXACT_CELLS if method == "exact" else _SAMPLED_CELLS,
        )


def _by_quadrature(
    experiment: Experiment, x: np.ndarray, prior: Prior, key: PRNGKeyArray, samples: int
) -> Found:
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
    evenly = stats.qmc.Sobol(3, seed=0).random(_EXACT_NODES)
    drawn = exact.sample(key, -(-samples // _EXACT_CHAINS) * _EXACT_CHAINS, x)
    return Found(
        nodes=np.asarray(jax.jit(Cells.spread)(cells, evenly)),
        weights=np.ones(_EXACT_NODES),
        draws=log10_of(drawn, prior.chart).reshape(_EXACT_CHAINS, -1, 2),
        diagnostics={"cells": cells.y.size, "log_evidence_change_on_doubling": change},
        log_bayes_factor=log_ratio,
        peak=log10_of(peak, prior.chart),
    )


def _by_guided_quadrature(
    experiment: Experiment, x: np.ndarray, prior: Prior, seed: int, samples: int, progress: bool
) -> Found:
    exact = ExactPosterior(experiment, prior, progress=progress)
    found = exact.integral(x, MOST_NODES // 8)
    for resolution in _RESOLUTIONS[:2]:
        exact.resolution, coarser = resolution, found.log_bayes_factor
        found = exact.integral(
            x, max(MOST_NODES * resolution // 2, 1 << (4 * samples).bit_length())
        )
        if (change := abs(found.log_bayes_factor - coarser)) < _LARGEST_CHANGE:
            break
    else:
        raise ConvergenceError(f"the quadrature still changes by {change:.3f}: smooth the prior")
    draws = found.sample(np.random.default_rng(seed), -(-samples // _EXACT_CHAINS) * _EXACT_CHAINS)
    return Found(
        nodes=found.nodes,
        weights=found.weights,
        draws=draws.reshape(_EXACT_CHAINS, -1, draws.shape[-1]),
        diagnostics={
            "nodes": len(found.nodes),
            "effective_nodes": float(1 / np.sum(found.weights**2)),
            "log_evidence_change_on_doubling": change,
        },
        log_bayes_factor=found.log_bayes_factor,
        peak=found.peak,
    )


def _by_nuts(
    model: Callable[[], Any],
    experiment: Experiment,
    x: np.ndarray,
    prior: Prior,
    key: PRNGKeyArray,
    samples: int,
    progress: bool,
) -> Found:
    from jaxsterile.bayesian.nuts import run_nuts  # BlackJAX and NumPyro are slow to import.

    return _converged(
        "nuts", run_nuts(model, experiment, x, prior, key, samples, progress), prior, samples
    )


def _by_smc(
    experiment: Experiment,
    x: np.ndarray,
    prior: Prior,
    key: PRNGKeyArray,
    samples: int,
    progress: bool,
) -> Found:
    from jaxsterile.bayesian.smc import run_smc

    chains, log_evidence, error = run_smc(experiment, x, prior, key, samples, progress)
    found = _converged("smc", chains, prior, samples)
    if not error <= _LARGEST_EVIDENCE_ERROR:
        raise ConvergenceError(
            f"smc did not converge: its log-evidence is uncertain by {error:.2f}"
        )
    return found._replace(
        log_bayes_factor=log_evidence - float(experiment.log_likelihood(NULL, x)),
        diagnostics=found.diagnostics | {"log_evidence_error": error},
    )


def _converged(method: str, chains: "Chains", prior: Prior, samples: int) -> Found:
    from jaxsterile.bayesian.chains import faults

    diagnostics = chains.diagnostics()
    if problems := faults(diagnostics, samples):
        raise ConvergenceError(
            f"{method} did not converge ({'; '.join(problems)}): "
            "ask for more samples, or use the method 'exact'"
        )
    others = dict(chains.draws)
    draws = np.stack([others.pop(name) for name in numpyro_model.parameter_sites(prior)], axis=-1)
    nuisances = tuple(Nuisance(name, values) for name, values in others.items())
    return Found(draws, np.ones(draws.shape[:-1]), draws, diagnostics, None, nuisances)
