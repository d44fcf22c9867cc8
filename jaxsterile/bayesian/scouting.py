"""Finding a posterior's islands from the prior, by importance sampling at falling temperatures."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxsterile.bayesian.coordinates import coordinates_of
from jaxsterile.bayesian.jumps import Jumps, Position, log_prior_at, point_of, position_of
from jaxsterile.bayesian.priors import Prior
from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.frequentist.minima import best_fit
from jaxsterile.physics import NULL

_SCOUTS = 8192
_SURVIVAL = 0.05
_GREED = 0.15
_POWERS = np.geomspace(1e-12, 1, 97)
_COLD_ROUNDS = 3
_MOST_ROUNDS = 60
_STRONG_NATS = 100.0  # Beyond it, a peak may be narrow enough for all the scouts to miss it.
_MISSED_NATS = 10.0

Bins = Float[np.ndarray, " bins"]


class _Round(NamedTuple):
    """A proposal, fresh scouts from it, and how those of the round before have fared."""

    jumps: Jumps
    scouts: Float[Array, "scouts parameters"]
    log_proposal: Float[Array, " scouts"]
    is_cold: Bool[Array, ""]
    """Whether they supported the posterior itself."""
    best_log_likelihood: Float[Array, ""]


def scout(experiment: Experiment, data: Bins, prior: Prior, key: PRNGKeyArray) -> Jumps:
    """A proposal that covers the posterior. For a strong signal it must reach the best fit."""
    scouts = position_of(prior, coordinates_of(prior.sample(key, _SCOUTS), prior.chart))
    log_prior = jax.vmap(partial(log_prior_at, prior))(scouts)
    found = _cooled(experiment, data, prior, key, scouts, log_prior)
    gain = found.best_log_likelihood - experiment.log_likelihood(NULL, data)
    if found.is_cold and gain < _STRONG_NATS:
        return found.jumps

    best = _best_position(experiment, data, prior)
    needed = experiment.log_likelihood(point_of(prior, best), data) - _MISSED_NATS
    if not np.isfinite(log_prior_at(prior, best)):
        needed = -np.inf
    if not (found.is_cold and found.best_log_likelihood >= needed):
        around = Jumps.at_every_scale(best)
        scouts = around.sample(key, _SCOUTS)
        found = _cooled(experiment, data, prior, key, scouts, jax.vmap(around.log_prob)(scouts))
    # A prior of the user's may rightly keep the posterior from the best fit.
    is_missed = prior.name == "log_uniform" and found.best_log_likelihood < needed
    if is_missed or not found.is_cold:
        raise ConvergenceError(
            "the posterior is too narrow to be found within the prior: narrow the ranges "
            "around the best fit, with within or --range"
        )
    return found.jumps


def _best_position(experiment: Experiment, data: Bins, prior: Prior) -> Position:
    with jax.enable_x64(False):
        point = best_fit(experiment, data).point
    return position_of(prior, np.clip(coordinates_of(point, prior.chart), *prior.bounds))


def _cooled(
    experiment: Experiment,
    data: Bins,
    prior: Prior,
    key: PRNGKeyArray,
    scouts: Array,
    log_proposal: Array,
) -> _Round:
    """The round at which the posterior itself has been supported a few times, or else the last."""
    cold_rounds = 0
    for number in range(_MOST_ROUNDS):
        own_key = jax.random.fold_in(key, number)
        found = _round(experiment, data, prior, own_key, scouts, log_proposal)
        scouts, log_proposal = found.scouts, found.log_proposal
        if found.is_cold:
            cold_rounds += 1
        if cold_rounds == _COLD_ROUNDS:
            break
    return found


@partial(jax.jit, static_argnums=2)
def _round(
    experiment: Experiment,
    data: Array,
    prior: Prior,
    key: PRNGKeyArray,
    scouts: Array,
    log_proposal: Array,
) -> _Round:
    """Fit a proposal at the highest power of the likelihood that the scouts support, and redraw."""
    log_base = jax.vmap(partial(log_prior_at, prior))(scouts) - log_proposal
    log_likelihood = jax.lax.map(
        lambda position: experiment.log_likelihood(point_of(prior, position), data),
        scouts,
        batch_size=experiment.points_at_a_time,
    )
    weights = jax.nn.softmax(log_base + _POWERS[:, None] * log_likelihood, axis=1)
    survival = 1 / jnp.sum(weights**2, axis=1) / _SCOUTS
    is_supported = survival >= jnp.minimum(_SURVIVAL, survival.max())
    coldest = jnp.where(is_supported, jnp.arange(len(_POWERS)), 0).max()
    fit, draw = jax.random.split(key)
    # Some kernels go to the best scouts so far: a sharp peak has no weight while it is hot.
    jumps = Jumps.around(fit, scouts, (1 - _GREED) * weights[coldest] + _GREED * weights[-1])
    fresh = jumps.sample(draw, _SCOUTS)
    best = jnp.where(jnp.isfinite(log_base), log_likelihood, -jnp.inf).max()
    return _Round(jumps, fresh, jax.vmap(jumps.log_prob)(fresh), is_supported[-1], best)
