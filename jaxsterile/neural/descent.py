"""Gradient descent on a network's loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.examples import EPOCH, Examples
from jaxsterile.neural.inference import Engine
from jaxsterile.neural.summary import Scalar
from jaxsterile.runs.compiling import jit_for_throughput

BATCH = 256
STEPS = EPOCH // BATCH
PEAK_RATE = 3e-3

# Without decay the weights keep the noise of early steps, which puts ripples on a flat posterior.
_DECAY = 0.1

State = tuple[nnx.State, optax.OptState]

OPTIMISER = optax.chain(
    optax.clip_by_global_norm(2.0), optax.scale_by_adam(b2=0.99), optax.add_decayed_weights(_DECAY)
)


def _learning_rates(done: int, epochs: int, peak: float) -> Float[Array, " steps"]:
    """For the steps of one of so many epochs: a short warm-up, then a cosine down to zero."""
    step = done * STEPS + np.arange(STEPS) + 0.5
    warm_up = optax.linear_schedule(0.0, 1.0, STEPS)
    return warm_up(step) * optax.cosine_decay_schedule(peak, epochs * STEPS)(step)


def _mean_loss(engine: Engine, key: PRNGKeyArray, examples: Examples) -> Scalar:
    network = engine.network

    def one(key: PRNGKeyArray, example: Examples) -> Scalar:
        condition = network.condition(example.context)
        if len(example.unit) == 1:
            return network.loss(key, condition, example.unit[0])
        # The atomic loss of Greenberg et al., "Automatic Posterior Transformation for
        # Likelihood-Free Inference", is right whatever proposed the points. It fixes only ratios
        # among them, so the simulations from the prior also keep their ordinary loss.
        log_density = jax.vmap(lambda at: network.log_density(condition, at))(example.unit)
        atomic = -jax.nn.log_softmax(log_density - example.log_prior)[0]
        return atomic - example.is_from_prior * log_density[0]

    return jax.vmap(one)(jax.random.split(key, len(examples.unit)), examples).mean()


mean_loss = jax.jit(_mean_loss)


@jit_for_throughput
def _steps(
    engine: Engine,
    moments: optax.OptState,
    key: PRNGKeyArray,
    examples: Examples,
    order: Array,
    rates: Array,
) -> tuple[nnx.State, optax.OptState, Scalar]:
    """Go once through an epoch's examples: the new weights and moments, and the mean loss."""

    def step(state: State, inputs: tuple[Array, Array, Array]) -> tuple[State, Scalar]:
        weights, moments = state
        key, rows, rate = inputs
        batch = jax.tree.map(lambda field: field[rows], examples)
        loss, slopes = jax.value_and_grad(lambda w: _mean_loss(engine.with_weights(w), key, batch))(
            weights
        )
        moves, moments = OPTIMISER.update(slopes, moments, weights)
        return (jax.tree.map(lambda w, move: w - rate * move, weights, moves), moments), loss

    inputs = jax.random.split(key, STEPS), order.reshape(STEPS, BATCH), rates
    (weights, moments), losses = jax.lax.scan(step, (engine.weights, moments), inputs)
    return weights, moments, jnp.mean(losses)


def one_epoch(
    engine: Engine,
    moments: optax.OptState,
    examples: Examples,
    seeds: list[int],
    number: int,
    epochs: int,
    peak_rate: float,
) -> tuple[Engine, optax.OptState, float]:
    """Epoch `number` of a schedule of `epochs`: the new engine and moments, and the mean loss."""
    generator = np.random.default_rng(seeds)
    key = jax.random.key(generator.integers(2**31))
    order = generator.permutation(EPOCH)
    rates = _learning_rates(number, epochs, peak_rate)
    weights, moments, loss = _steps(engine, moments, key, examples, order, rates)
    return engine.with_weights(weights), moments, float(loss)
