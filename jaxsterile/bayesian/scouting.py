"""Finding a posterior's islands from the prior, by importance sampling at falling temperatures."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.bayesian.jumps import Jumps, log_prior_at, point_of, position_of
from jaxsterile.bayesian.priors import Prior
from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment

_SCOUTS = 8192
_SURVIVAL = 0.05
_GREED = 0.15
_POWERS = np.geomspace(1e-7, 1, 57)
_COLD_ROUNDS, _MOST_ROUNDS = 3, 60


def scout(
    experiment: Experiment, data: Float[np.ndarray, " bins"], prior: Prior, key: PRNGKeyArray
) -> Jumps:
    """A proposal that covers the posterior."""
    scouts = position_of(prior, prior.sample(key, _SCOUTS))
    log_proposal, cold_rounds = jax.vmap(partial(log_prior_at, prior))(scouts), 0
    for number in range(_MOST_ROUNDS):
        jumps, scouts, log_proposal, is_cold = _round(
            experiment, data, prior, jax.random.fold_in(key, number), scouts, log_proposal
        )
        if (cold_rounds := cold_rounds + int(is_cold)) == _COLD_ROUNDS:
            return jumps
    raise ConvergenceError("the sampler found no starting points: use the method 'exact'")


@partial(jax.jit, static_argnums=2)
def _round(
    experiment: Experiment,
    data: Array,
    prior: Prior,
    key: PRNGKeyArray,
    scouts: Array,
    log_proposal: Array,
) -> tuple[Jumps, Array, Array, Array]:
    """Fit a proposal at the highest power of the likelihood that the scouts support, and redraw."""
    log_base = jax.vmap(partial(log_prior_at, prior))(scouts) - log_proposal
    log_likelihood = experiment.log_likelihood(point_of(prior, scouts), data)
    weights = jax.nn.softmax(log_base + _POWERS[:, None] * log_likelihood, axis=1)
    survival = 1 / jnp.sum(weights**2, axis=1) / _SCOUTS
    is_supported = survival >= jnp.minimum(_SURVIVAL, survival.max())
    coldest = jnp.where(is_supported, jnp.arange(len(_POWERS)), 0).max()
    fit, draw = jax.random.split(key)
    # Some kernels go to the best scouts so far: a sharp peak has no weight while it is hot.
    jumps = Jumps.around(fit, scouts, (1 - _GREED) * weights[coldest] + _GREED * weights[-1])
    scouts = jumps.sample(draw, _SCOUTS)
    return jumps, scouts, jax.vmap(jumps.log_prob)(scouts), is_supported[-1]
