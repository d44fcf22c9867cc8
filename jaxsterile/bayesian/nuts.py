"""NUTS on a NumPyro model, with a jump in the oscillation parameters before every trajectory."""

from collections.abc import Callable
from typing import NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.hmc import HMCState
from blackjax.mcmc.nuts import NUTSInfo
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import constrain_fn, potential_energy

from jaxsterile.bayesian.chains import Chains, checks_after, faults
from jaxsterile.bayesian.coordinates import site_names
from jaxsterile.bayesian.jumps import Jumps, LogDensity
from jaxsterile.bayesian.numpyro_model import Model, pulls_in_vectors
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.scouting import scout
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.runs.progress import progress_bar

_CHAINS = 16
_ROUND = 50  # Iterations in one compiled call.
_WARM_UP_ROUNDS = 5
_MOST_DRAWS_PER_EFFECTIVE = 20
_JUMP_TRIES = 15
_ACCEPTANCE = 0.95
_MOST_DOUBLINGS = 5

_History = tuple[Array, Array, Array]
"""Positions, the slopes there, and which moves diverged."""


class _Tuning(NamedTuple):
    jumps: Jumps
    inverse_mass: Float[Array, "parameters parameters"]
    step_size: Float[Array, ""]
    learning_rate: Float[Array, ""]


def run_nuts(
    model: Model,
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    prior: Prior,
    key: PRNGKeyArray,
    effective_samples: int,
    progress: bool,
) -> Chains:
    """Sample until the chains have converged, or until it is clear that they will not."""
    log_density, constrain, size = _flattened(model, prior, pulls_in_vectors(experiment))
    scout_key, start_key, key = jax.random.split(key, 3)
    jumps = scout(experiment, data, prior, scout_key)
    others = jax.random.uniform(start_key, (_CHAINS, size - len(prior.ranges)), minval=-1)
    positions = jnp.hstack([jumps.centres[:_CHAINS], others])
    local = jnp.median(jnp.sum(jumps.roots**2, axis=-1), axis=0)
    tuning = _Tuning(
        jumps, jnp.diag(jnp.r_[local, jnp.ones(others.shape[1])]), jnp.array(0.1), jnp.array(1.0)
    )
    advance_chains = _round(log_density)

    with progress_bar("Warming up NUTS", _WARM_UP_ROUNDS, show=progress) as advance:
        for number in range(_WARM_UP_ROUNDS):
            positions, tuning, (_, slopes, _) = advance_chains(
                jax.random.fold_in(key, number), positions, tuning
            )
            if number < _WARM_UP_ROUNDS - 1:
                tuning = tuning._replace(inverse_mass=_inverse_fisher(slopes[_ROUND // 5 :]))
            tuning = tuning._replace(learning_rate=jnp.array(1.0) / (number + 2))
            advance(1)

    tuning = tuning._replace(learning_rate=tuning.learning_rate * 0)
    kept: list[dict[str, np.ndarray]] = []
    divergences = 0
    shown = 0
    most_draws = _MOST_DRAWS_PER_EFFECTIVE * effective_samples
    with progress_bar("Effective samples", effective_samples, show=progress) as advance:
        for rounds in checks_after(effective_samples, most_draws, _CHAINS * _ROUND):
            while len(kept) < rounds:
                round_key = jax.random.fold_in(key, _WARM_UP_ROUNDS + len(kept))
                positions, tuning, history = advance_chains(round_key, positions, tuning)
                visited, _, diverged = history
                kept.append(constrain(visited))
                divergences += int(diverged.sum())
            draws = {name: np.concatenate([each[name] for each in kept]).T for name in kept[0]}
            chains = Chains(draws, divergences, len(kept) * _ROUND * _CHAINS, len(prior.ranges))
            if not faults(diagnostics := chains.diagnostics(), effective_samples):
                break
            reached = int(
                np.clip(np.nan_to_num(diagnostics["effective_samples"]), 0, effective_samples)
            )
            advance(reached - shown)
            shown = reached
    return chains


def _flattened(
    model: Model, prior: Prior, entry_names: dict[str, tuple[str, ...]]
) -> tuple[LogDensity, Callable[[Array], dict[str, np.ndarray]], int]:
    """The model's density over one unconstrained vector, which starts with the prior's own."""
    sites: dict[str, dict] = {}

    def start() -> dict[str, Array]:
        trace = handlers.trace(handlers.seed(model, 0)).get_trace()
        sites.update(
            {k: v for k, v in trace.items() if v["type"] == "sample" and not v["is_observed"]}
        )
        if discrete := [name for name, site in sites.items() if site["fn"].support.is_discrete]:
            raise InputError(f"NUTS cannot sample the discrete parameter {discrete[0]!r}")
        return {
            name: biject_to(site["fn"].support).inv(site["value"]) for name, site in sites.items()
        }

    shapes = jax.eval_shape(start)
    names = list(dict.fromkeys([*site_names(prior.chart), *sites]))
    vector, unravel = ravel_pytree([jnp.zeros(shapes[name].shape) for name in names])

    def unconstrained(position: Array) -> dict[str, Array]:
        return dict(zip(names, unravel(position), strict=True))

    def log_density(position: Array) -> Array:
        return -potential_energy(model, (), {}, unconstrained(position))

    values = jax.jit(jax.vmap(jax.vmap(lambda z: constrain_fn(model, (), {}, unconstrained(z)))))

    def entry_name(site: str, index: tuple[int, ...]) -> str:
        if site in entry_names:
            return entry_names[site][index[0]]
        return f"{site}{list(index)}" if index else site

    def constrain(positions: Array) -> dict[str, np.ndarray]:
        arrays = jax.device_get(values(positions))
        return {
            entry_name(name, index): arrays[name][:, :, *index]
            for name in names
            for index in np.ndindex(arrays[name].shape[2:])
        }

    return log_density, constrain, len(vector)


def _round(
    log_density: LogDensity,
) -> Callable[[PRNGKeyArray, Array, _Tuning], tuple[Array, _Tuning, _History]]:
    """A compiled round of iterations of all chains, which also adapts their common step size."""
    nuts = blackjax.nuts.build_kernel()

    def move(key: PRNGKeyArray, position: Array, tuning: _Tuning) -> tuple[HMCState, NUTSInfo]:
        jump, travel = jax.random.split(key)
        state = blackjax.nuts.init(
            tuning.jumps.jump(jump, position, log_density, _JUMP_TRIES), log_density
        )
        return nuts(
            travel, state, log_density, tuning.step_size, tuning.inverse_mass, _MOST_DOUBLINGS
        )

    def iteration(
        carry: tuple[Array, _Tuning], key: PRNGKeyArray
    ) -> tuple[tuple[Array, _Tuning], _History]:
        positions, tuning = carry
        state, info = jax.vmap(move, (0, 0, None))(
            jax.random.split(key, _CHAINS), positions, tuning
        )
        change = jnp.exp(2 * tuning.learning_rate * (info.acceptance_rate.mean() - _ACCEPTANCE))
        tuning = tuning._replace(step_size=tuning.step_size * change)
        return (state.position, tuning), (state.position, state.logdensity_grad, info.is_divergent)

    @jax.jit
    def run(
        key: PRNGKeyArray, positions: Array, tuning: _Tuning
    ) -> tuple[Array, _Tuning, _History]:
        (positions, tuning), history = jax.lax.scan(
            iteration, (positions, tuning), jax.random.split(key, _ROUND)
        )
        return positions, tuning, history

    return run


def _inverse_fisher(
    slopes: Float[Array, "draws chains parameters"],
) -> Float[Array, "parameters parameters"]:
    """The inverse of the mean curvature. A covariance would measure the islands' distance."""
    flat = np.asarray(slopes).reshape(-1, slopes.shape[-1])
    fisher = flat.T @ flat / len(flat)
    return jnp.asarray(np.linalg.inv(fisher + 1e-3 * np.diag(np.diag(fisher))))
