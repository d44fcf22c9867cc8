"""The Bayesian analysis of one data set: run a method, check it, and describe what it found."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.bayesian import numpyro_model
from jaxsterile.bayesian.convergence import converged
from jaxsterile.bayesian.coordinates import site_names
from jaxsterile.bayesian.description import Found, densities_of_draws, described
from jaxsterile.bayesian.exact import check_can_integrate
from jaxsterile.bayesian.numpyro_model import Model
from jaxsterile.bayesian.peaks import densest, refined_peak
from jaxsterile.bayesian.priors import Prior, checked_prior
from jaxsterile.bayesian.quadrature import Bins, log_null, log_posteriors
from jaxsterile.bayesian.result import Nuisance, Posterior, checked_samples, prior_settings
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.experiments.units import rescaled
from jaxsterile.frequentist.minima import check_some_point_is_near
from jaxsterile.runs.checks import checked_seed

if TYPE_CHECKING:
    from jaxsterile.bayesian.chains import Chains

METHODS = ("exact", "nuts", "smc")

_LARGEST_EVIDENCE_ERROR = 0.2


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
    checked_experiment(experiment).space.check_has_freedom("a posterior")
    if method.lower() == "exact":
        check_can_integrate(experiment)
    prior = checked_prior(prior, experiment.space)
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
    model: Model | None = None,
    progress: bool = True,
) -> Posterior:
    """The posterior of the experiment's free parameters.

    A run that does not converge raises `ConvergenceError`.

    Args:
        experiment: its model and ranges are those of the analysis.
        data: in the unit and the order of `experiment.observed`, which is the default.
        method: `"exact"`, a quadrature of up to four free parameters; or `"nuts"` or `"smc"`.
        prior: a `Prior`, or `"log_uniform"` or `"flat_amplitude"` over the experiment's ranges.
        samples: the effective samples to reach, from 1,000 to 200,000.
        seed: that of the draws.
        model: a NumPyro model for `nuts`. It calls `jaxsterile.bayesian.model` with the same
            experiment, prior and data, and adds to it.
        progress: whether to show progress bars.

    >>> import jaxsterile as js
    >>> result = js.posterior(js.load("gallium"))  # doctest: +SKIP
    >>> round(result.probability(lambda point: point.dm2 > 10), 1)  # doctest: +SKIP
    0.5
    """
    provenance = posterior_provenance(
        experiment, data, method=method, prior=prior, samples=samples, seed=seed
    )
    method, samples, seed = (provenance.settings[name] for name in ("method", "samples", "seed"))
    prior = checked_prior(prior, experiment.space)
    if model is not None:
        if method != "nuts":
            raise InputError(f"a model of your own needs the method 'nuts', not {method!r}")
        named = {"model": getattr(model, "__name__", "custom")}
        provenance = replace(provenance, settings=provenance.settings | named)
    check_some_point_is_near(experiment, data)
    x = one_data_set(experiment, data)

    with jax.enable_x64(True):
        problem = experiment.rescaled, rescaled(x, experiment.units), prior
        if method == "exact":
            found = converged(*problem, samples, seed, progress)
        elif method == "smc":
            found = _by_smc(*problem, samples, seed, progress)
        else:
            found = _by_nuts(*problem, samples, seed, progress, model)
    return described(found, prior, x, provenance, experiment)


def _by_nuts(
    experiment: Experiment,
    x: Bins,
    prior: Prior,
    samples: int,
    seed: int,
    progress: bool,
    own_model: Model | None,
) -> Found:
    from jaxsterile.bayesian.nuts import run_nuts  # BlackJAX and NumPyro are slow to import.

    built_in = partial(numpyro_model.model, experiment, prior, x)
    if own_model is not None:
        numpyro_model.check_extends(own_model, built_in, prior)
    key = jax.random.key(seed)
    chains = run_nuts(own_model or built_in, experiment, x, prior, key, samples, progress)
    found = _of_chains("nuts", chains, prior, samples)
    # The other parameters of a user's model can only be summed out by the draws.
    return _with_own_peak(found, experiment, x, prior) if own_model is None else found


def _by_smc(
    experiment: Experiment, x: Bins, prior: Prior, samples: int, seed: int, progress: bool
) -> Found:
    from jaxsterile.bayesian.smc import run_smc

    key = jax.random.key(seed)
    chains, log_evidence, error = run_smc(experiment, x, prior, key, samples, progress)
    found = _of_chains("smc", chains, prior, samples)
    if not error <= _LARGEST_EVIDENCE_ERROR:
        raise ConvergenceError(
            f"smc did not converge: its log-evidence is uncertain by {error:.2f}"
        )
    return _with_own_peak(found, experiment, x, prior)._replace(
        log_bayes_factor=log_evidence - log_null(experiment, x, prior),
        diagnostics=found.diagnostics | {"log_evidence_error": error},
    )


def _of_chains(method: str, chains: "Chains", prior: Prior, samples: int) -> Found:
    from jaxsterile.bayesian.chains import faults

    diagnostics = chains.diagnostics()
    if problems := faults(diagnostics, samples):
        raise ConvergenceError(
            f"{method} did not converge ({'; '.join(problems)}): "
            "ask for more samples, or use the method 'exact'"
        )
    others = dict(chains.draws)
    draws = np.stack([others.pop(name) for name in site_names(prior.chart)], axis=-1)
    weights = np.ones(draws.shape[:-1])
    return Found(
        nodes=draws,
        weights=weights,
        draws=draws,
        peak=densest(draws, weights),
        densities=densities_of_draws(prior, draws),
        diagnostics=diagnostics,
        nuisances=tuple(Nuisance(name, values) for name, values in others.items()),
    )


def _with_own_peak(found: Found, experiment: Experiment, x: Bins, prior: Prior) -> Found:
    """With the MAP of the posterior density itself."""
    cloud = found.draws.reshape(-1, len(prior.ranges))
    log_posterior = log_posteriors(experiment, x, prior, cloud)
    return found._replace(peak=refined_peak(experiment, x, prior, cloud, log_posterior)[0])
