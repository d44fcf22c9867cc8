"""Tempered sequential Monte Carlo over the model's parameters, with the pulls marginalised.

Each population is tempered from a proposal that it scouts for itself. Tempered from the prior, too
few particles meet a sharp peak before it takes over, and the evidence scatters by whole nats.
"""

import math
from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.hmc import HMCState
from blackjax.mcmc.nuts import NUTSInfo
from blackjax.smc import adaptive_tempered, resampling, tempered
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import special

from jaxsterile.bayesian.chains import Chains
from jaxsterile.bayesian.coordinates import site_names
from jaxsterile.bayesian.jumps import Jumps, LogDensity, coordinates_at, log_prior_at, point_of
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.scouting import scout
from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.workers import in_threads

_PARTICLES = 2048
_FEWEST_POPULATIONS = 4
_SURVIVAL = 0.6  # The share of effective particles that each drop in temperature leaves.
_JUMP_TRIES = 3
_MOST_DOUBLINGS = 2
_ACCEPTANCE = 0.9
_FINAL_STAGES = 2  # At the posterior itself, to even out the weights and separate the copies.
_MOST_STAGES = 100
_NOTHING = -1e12  # In place of -inf, which a power of 0 would turn into NaN.


def run_smc(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    prior: Prior,
    key: PRNGKeyArray,
    effective_samples: int,
    progress: bool,
) -> tuple[Chains, float, float]:
    """Independent populations as chains, and the log-evidence with its standard error."""

    def population(number: int) -> tuple[np.ndarray, float, int, int]:
        with jax.enable_x64(True):  # The setting is per thread.
            search, start, steps = jax.random.split(jax.random.fold_in(key, number), 3)
            origin = scout(experiment, data, prior, search)
            state = tempered.init(origin.sample(start, _PARTICLES))
            state = state._replace(tempering_param=np.zeros(()))
            step_size = np.array(0.3)
            log_evidence = 0.0
            divergences = final_stages = 0
            for stage in range(_MOST_STAGES):
                if state.tempering_param >= 1 - 1e-12:
                    final_stages += 1
                state, step_size, increment, diverged = _stage(
                    experiment,
                    data,
                    prior,
                    origin,
                    jax.random.fold_in(steps, stage),
                    state,
                    step_size,
                )
                log_evidence += float(increment)
                divergences += int(diverged)
                if final_stages == _FINAL_STAGES:
                    draws = np.asarray(coordinates_at(prior, state.particles)[0])
                    return draws.T, log_evidence, divergences, stage + 1
        raise ConvergenceError(f"smc did not reach the posterior in {_MOST_STAGES} stages")

    count = max(math.ceil(2 * effective_samples / _PARTICLES), _FEWEST_POPULATIONS)
    runs = []
    with progress_bar("SMC populations", count, show=progress) as advance:
        for run in in_threads(population, range(count)):
            runs.append(run)
            advance(1)
    draws, log_evidences, divergences, stages = map(np.array, zip(*runs, strict=True))
    # Resampling keeps relatives side by side, so autocorrelation counts them as it should.
    by_name = dict(zip(site_names(prior.chart), draws.swapaxes(0, 1), strict=True))
    chains = Chains(by_name, int(divergences.sum()), int(stages.sum()) * _PARTICLES, len(by_name))
    log_evidence = special.logsumexp(log_evidences) - math.log(count)
    return chains, float(log_evidence), float(log_evidences.std(ddof=1) / math.sqrt(count))


@partial(jax.jit, static_argnums=2)
def _stage(
    experiment: Experiment,
    data: Array,
    prior: Prior,
    origin: Jumps,
    key: PRNGKeyArray,
    state: tempered.TemperedSMCState,
    step_size: Array,
) -> tuple[tempered.TemperedSMCState, Array, Array, Array]:
    """Resample, move every particle by a jump and a NUTS trajectory, and lower the temperature."""
    fit, step = jax.random.split(key)
    jumps = Jumps.around(fit, state.particles, state.weights)

    def log_ratio(position: Array) -> Array:
        log_likelihood = experiment.log_likelihood(point_of(prior, position), data)
        log_prior = jnp.maximum(log_prior_at(prior, position), _NOTHING)
        return log_likelihood + log_prior - origin.log_prob(position)

    # The mean curvature sets the scale. The particles' spread would measure the islands' distance.
    tempered_slope = jax.grad(lambda z: origin.log_prob(z) + state.tempering_param * log_ratio(z))
    slopes = jax.vmap(tempered_slope)(jumps.centres)
    inverse_mass = jnp.linalg.inv(matmul(slopes.T, slopes) / len(slopes))
    nuts = blackjax.nuts.build_kernel()

    def move(
        key: PRNGKeyArray, resting: HMCState, log_density: LogDensity
    ) -> tuple[HMCState, NUTSInfo]:
        jump, travel = jax.random.split(key)
        landed = jumps.jump(jump, resting.position, log_density, _JUMP_TRIES)
        start = blackjax.nuts.init(landed, log_density)
        return nuts(travel, start, log_density, step_size, inverse_mass, _MOST_DOUBLINGS)

    def at_rest(position: Array, _: LogDensity) -> HMCState:
        # `move` jumps first, so the density and the slope here would never be used.
        return HMCState(position, jnp.zeros(()), jnp.zeros_like(position))

    kernel = adaptive_tempered.build_kernel(
        origin.log_prob, log_ratio, move, at_rest, resampling.systematic, _SURVIVAL
    )
    state, info = kernel(step, state, 1, {})
    moves: NUTSInfo = info.update_info
    step_size *= jnp.exp(2 * (moves.acceptance_rate.mean() - _ACCEPTANCE))
    return state, step_size, jnp.asarray(info.log_likelihood_increment), moves.is_divergent.sum()
