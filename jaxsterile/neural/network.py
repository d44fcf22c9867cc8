"""What every estimator's network has: an encoder of the summary, and a density on the cube."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.summary import KNOT_POSITIONS, KNOTS, Context, Place, Scalar
from jaxsterile.physics.model import MOST_PARAMETERS
from jaxsterile.runs.precision import matmul

_KNOT_WIDTH = 16
# Smooth shapes for the logits. A free one for each knot puts ripples on a flat posterior.
_WAVES = np.cos(np.pi * np.arange(1, 9)[:, None] * KNOT_POSITIONS).astype(np.float32) / 2


class Sizes(NamedTuple):
    """A summary's features and channels, the units in a hidden layer, and the parameters."""

    features: int
    channels: int
    width: int
    parameters: int


class Condition(NamedTuple):
    """One data set, encoded."""

    embedding: Float[Array, " embedding"]
    logits: Float[Array, " knots"]
    """The weight of each step in the first coordinate, as the network has learnt it."""
    knots: Float[Array, "knots channels"]

    def near(self, u: Scalar) -> Float[Array, " channels"]:
        """The knots' channels, interpolated."""
        return matmul(nearness(u), self.knots)


def nearness(u: Scalar) -> Float[Array, " knots"]:
    """The weights of linear interpolation between the knots."""
    within = jnp.clip(u, KNOT_POSITIONS[0], KNOT_POSITIONS[-1])
    return jax.nn.relu(1 - KNOTS * jnp.abs(within - KNOT_POSITIONS))


def linear(inputs: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0) -> nnx.Linear:
    """A layer at full precision."""

    def weights(key: PRNGKeyArray, shape: Sequence[int], dtype: object = None) -> Array:
        # In NumPy, since JAX would compile its generator anew for every shape.
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return jax.device_put(generator.normal(0, gain / inputs**0.5, shape).astype(np.float32))

    return nnx.Linear(inputs, outputs, kernel_init=weights, precision="highest", rngs=rngs)


class Head(nnx.Module):
    """A perceptron of the embedding and of more inputs. Its output starts near zero."""

    def __init__(self, embedding: int, inputs: int, sizes: list[int], rngs: nnx.Rngs) -> None:
        # Apart, so that the embedding's share is computed once for all of a data set's points.
        self.from_embedding = linear(embedding, sizes[0], rngs)
        self.from_inputs = linear(inputs, sizes[0], rngs)
        self.hidden = nnx.List([linear(*pair, rngs) for pair in pairwise(sizes[:-1])])
        self.out = linear(sizes[-2], sizes[-1], rngs, gain=0.01)

    def __call__(self, embedding: Array, inputs: Array) -> Array:
        values = jax.nn.silu(self.from_embedding(embedding) + self.from_inputs(inputs))
        for layer in self.hidden:
            values += jax.nn.silu(layer(values))
        return self.out(values)


class Network(nnx.Module):
    """A conditional density on the unit cube, whose first axis is u. Methods act on one example."""

    epochs: ClassVar[int]
    """The default length of training."""
    most_parameters: ClassVar[int] = MOST_PARAMETERS

    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        self.parameters = sizes.parameters
        self.first = linear(sizes.features, sizes.width, rngs)
        self.second = linear(sizes.width, sizes.width, rngs)
        self.waves = linear(sizes.width, len(_WAVES), rngs, gain=0.01)
        self.each_logit = Head(sizes.width, sizes.channels, [_KNOT_WIDTH, _KNOT_WIDTH, 1], rngs)

    def condition(self, context: Context) -> Condition:
        """Encode a summary."""
        embedding = jax.nn.silu(self.first(context.features))
        embedding += jax.nn.silu(self.second(embedding))
        logits = matmul(self.waves(embedding), _WAVES)
        logits += 4 * self.each_logit(embedding, context.knots)[:, 0]
        return Condition(embedding, logits, context.knots)

    @abstractmethod
    def loss(self, key: PRNGKeyArray, condition: Condition, unit: Place) -> Scalar:
        """What training minimises, for a simulation at this place."""

    @abstractmethod
    def log_density(self, condition: Condition, unit: Place) -> Scalar:
        """The log-density plus `log_normaliser`. It is NaN where a solver fails."""

    def log_normaliser(self, condition: Condition) -> Scalar:
        """The log of the integral of the density as `log_density` gives it."""
        return jnp.zeros(())

    @abstractmethod
    def sample(
        self, key: PRNGKeyArray, condition: Condition, count: int
    ) -> Float[Array, "count parameters"]:
        """Independent draws."""
