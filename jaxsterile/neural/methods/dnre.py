"""Direct ratio estimation: a classifier d(x, theta, theta') of which point the data came from.

Cobb et al., "Direct Amortized Likelihood Ratio Estimation". Its logit is f(theta) - f(theta'),
which gives it the antisymmetry of a true log-ratio. The rival theta' is uniform on the unit cube:
drawn from the prior, it would hardly ever come near a sharp posterior.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.network import Condition, Head, Network, Sizes, nearness
from jaxsterile.neural.summary import KNOTS, Place, Scalar
from jaxsterile.runs.precision import matmul

_RIVALS = 7
_LATTICES = {1: (8 * KNOTS,), 2: (2 * KNOTS, 40), 3: (KNOTS, 16, 16), 4: (KNOTS, 12, 12, 12)}
_OCTAVES = np.array([3, 6, 12], np.float32)


class RatioClassifier(Network):
    """The classifier, and the posterior that follows from it."""

    epochs = 130
    most_parameters = max(_LATTICES)  # A lattice normalises it.

    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        super().__init__(sizes, rngs)
        inputs = sizes.channels + sizes.parameters * (1 + 2 * len(_OCTAVES))
        self.head = Head(sizes.width, inputs, [*[sizes.width // 2] * 3, 1], rngs)

    def log_density(self, condition: Condition, unit: Place) -> Scalar:
        """f."""
        u, phases = unit[0], (unit[:, None] * _OCTAVES).ravel()
        inputs = jnp.concatenate(
            [condition.near(u), 4 * unit - 2, jnp.sin(phases), jnp.cos(phases)]
        )
        along_dm2 = matmul(nearness(u), condition.logits)
        return along_dm2 + 4 * self.head(condition.embedding, inputs)[0]

    def logit(self, condition: Condition, point: Place, rival: Place) -> Scalar:
        """ln(d / (1 - d))."""
        return self.log_density(condition, point) - self.log_density(condition, rival)

    def loss(self, key: PRNGKeyArray, condition: Condition, unit: Place) -> Scalar:
        """Binary cross-entropy. The swapped pair, with label 0, has the same."""
        rivals = jax.random.uniform(key, (_RIVALS, self.parameters))
        logits = jax.vmap(self.logit, (None, None, 0))(condition, unit, rivals)
        return jax.nn.softplus(-logits).mean()

    def log_normaliser(self, condition: Condition) -> Scalar:
        """The posterior is the harmonic mean of the ratios to M rivals, here an even lattice."""
        values = self._on_lattice(condition)
        return jax.nn.logsumexp(values) - np.log(values.size)

    def sample(
        self, key: PRNGKeyArray, condition: Condition, count: int
    ) -> Float[Array, "count parameters"]:
        """A cell of the lattice by its weight, and a uniform point within it."""
        choose, place = jax.random.split(key)
        weights = jax.nn.softmax(self._on_lattice(condition).ravel())
        lattice = _LATTICES[self.parameters]
        cells = jnp.unravel_index(
            jax.random.choice(choose, len(weights), (count,), p=weights), lattice
        )
        within = jax.random.uniform(place, (count, self.parameters))
        return (jnp.stack(cells, 1) + within) / np.array(lattice)

    def _on_lattice(self, condition: Condition) -> Float[Array, "u others"]:
        axes = ((jnp.arange(steps) + 0.5) / steps for steps in _LATTICES[self.parameters])
        places = jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1)
        rows = places.reshape(len(places), -1, self.parameters)
        return jax.lax.map(jax.vmap(partial(self.log_density, condition)), rows, batch_size=4)


NETWORK = RatioClassifier
