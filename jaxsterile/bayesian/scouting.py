"""Finding a posterior's islands from the prior, by importance sampling at falling temperatures."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsterile.bayesian.coordinates import coordinates_of
from jaxsterile.bayesian.jumps import Jumps, log_prior_at, point_of, position_of
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.quadrature import Bins, log_null, log_posteriors
from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.frequentist.minima import best_fit

_SCOUTS = 8192
_KEPT = 2048
_SURVIVAL = 0.05
_GREED = 0.15
_POWERS = np.geomspace(1e-12, 1, 97)
_LEAST_COOLING = 2  # Steps among those, in each round.
_COLD_ROUNDS = 3
_MOST_ROUNDS = 60
_STRONG_NATS = 100.0  # Beyond it, a peak may be narrow enough for all the scouts to miss it.
_MISSED_NATS = 10.0


class _Round(NamedTuple):
    """A proposal, fresh scouts from it, and how those of the round before have fared."""

    jumps: Jumps
    scouts: Float[Array, "scouts parameters"]
    log_proposal: Float[Array, " scouts"]
    step: Int[Array, ""]
    """Which of the powers of the likelihood the proposal follows."""
    is_cold: Bool[Array, ""]
    """Whether they supported the posterior itself."""
    best_log_posterior: Float[Array, ""]


def scout(experiment: Experiment, data: Bins, prior: Prior, key: PRNGKeyArray) -> Jumps:
    """A proposal that covers the posterior. For a strong signal it must reach the best fit."""
    scouts = position_of(prior, coordinates_of(prior.sample(key, _SCOUTS), prior.chart))
    log_prior = jax.vmap(partial(log_prior_at, prior))(scouts)
    found = _cooled(experiment, data, prior, key, scouts, log_prior)
    gain = found.best_log_posterior - log_null(experiment, data, prior)
    if found.is_cold and gain < _STRONG_NATS:
        return found.jumps

    with jax.enable_x64(False):
        point = best_fit(experiment, data).point
    best = np.clip(coordinates_of(point, prior.chart), *prior.bounds)
    needed = log_posteriors(experiment, data, prior, best) - _MISSED_NATS
    if not (found.is_cold and found.best_log_posterior >= needed):
        around = Jumps.at_every_scale(position_of(prior, best))
        scouts = around.sample(key, _SCOUTS)
        found = _cooled(experiment, data, prior, key, scouts, jax.vmap(around.log_prob)(scouts))
    if not (found.is_cold and found.best_log_posterior >= needed):
        raise ConvergenceError(
            "the posterior is too narrow to be found within the prior: narrow the ranges "
            "around the best fit, with within or --range"
        )
    return found.jumps


def _cooled(
    experiment: Experiment,
    data: Bins,
    prior: Prior,
    key: PRNGKeyArray,
    scouts: Array,
    log_proposal: Array,
) -> _Round:
    """The round at which the posterior itself has been supported a few times, or else the last."""
    cold_rounds = step = 0
    for number in range(_MOST_ROUNDS):
        own_key = jax.random.fold_in(key, number)
        found = _round(experiment, data, prior, own_key, scouts, log_proposal, step)
        step = int(found.step)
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
    step: int,
) -> _Round:
    """Fit a proposal at the highest power of the likelihood that the scouts support, and redraw."""
    log_base = jax.vmap(partial(log_prior_at, prior))(scouts) - log_proposal
    log_likelihood = jax.lax.map(
        lambda position: experiment.log_likelihood(point_of(prior, position), data),
        scouts,
        batch_size=experiment.points_at_a_time,
    )
    log_weights = jax.nn.log_softmax(log_base + _POWERS[:, None] * log_likelihood, axis=1)
    weights = jnp.exp(log_weights)
    survival = 1 / jnp.sum(weights**2, axis=1) / _SCOUTS
    is_supported = survival >= jnp.minimum(_SURVIVAL, survival.max())
    coldest = jnp.where(is_supported, jnp.arange(len(_POWERS)), 0).max()
    # A needle on a plateau would otherwise hold the temperature where both count.
    coldest = jnp.clip(coldest, step + _LEAST_COOLING, len(_POWERS) - 1)
    keep, fit, draw = jax.random.split(key, 3)
    # Some kernels go to the best scouts so far: a sharp peak has no weight while it is hot.
    blend = (1 - _GREED) * weights[coldest] + _GREED * weights[-1]
    # Kernels take their shapes from the weightier scouts, or else no narrow valley would show.
    keys = jnp.logaddexp(log_weights[coldest], log_weights[-1]) + jax.random.gumbel(
        keep, (_SCOUTS,)
    )
    _, kept = jax.lax.top_k(keys, _KEPT)
    jumps = Jumps.around(fit, scouts[kept], blend[kept] / blend[kept].sum())
    fresh = jumps.sample(draw, _SCOUTS)
    best = jnp.max(log_likelihood + prior.log_prob(point_of(prior, scouts)))
    return _Round(jumps, fresh, jax.vmap(jumps.log_prob)(fresh), coldest, is_supported[-1], best)
