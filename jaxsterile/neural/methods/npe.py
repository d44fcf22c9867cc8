"""Neural posterior estimation with an autoregressive spline flow.

Durkan et al., "Neural Spline Flows".
"""

import math

import distrax
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.network import Condition, Head, Network, Sizes, linear
from jaxsterile.neural.summary import KNOTS, Place, Scalar

_FREE_BINS, _MIXING_BINS = 6, 12
_SMALLEST = 1e-6


class SplineFlow(Network):
    """Each spline is a distribution function: of u, and of each other axis given those before."""

    epochs = 130

    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        super().__init__(sizes, rngs)
        self.free = linear(sizes.width, 3 * _FREE_BINS + 1, rngs, gain=0.01)
        outputs = 3 * _MIXING_BINS + 1

        def head(before: int) -> Head:
            inputs = sizes.channels + 2 * before
            return Head(sizes.width, inputs, [sizes.width, sizes.width, outputs], rngs)

        # Files hold the weights under these names.
        if sizes.parameters >= 2:
            self.head = head(1)
        if sizes.parameters >= 3:
            self.last = head(2)
        self.further = nnx.List([head(before) for before in range(3, sizes.parameters)])

    def _along_dm2(self, condition: Condition) -> distrax.Bijector:
        """One spline with a bin for each knot, then one with free bins that can be narrower."""
        heights = KNOTS * jax.nn.softmax(condition.logits) + KNOTS * _SMALLEST
        padded = jnp.pad(heights, 1, mode="edge")
        # The harmonic mean of the neighbours' heights keeps the density from rippling.
        slopes = 2 / (1 / padded[:-1] + 1 / padded[1:])
        # Distrax applies a softplus that is shifted to be 1 at 0.
        unconstrained = slopes + jnp.log(-jnp.expm1(-slopes)) - math.log(math.e - 1)
        even_widths = 0 * condition.logits  # XLA is slow to fold a batch of constants.
        knotted = jnp.concatenate([even_widths, condition.logits, unconstrained])
        return distrax.Chain([_spline(self.free(condition.embedding)), _spline(knotted)])

    def _along(self, condition: Condition, before: list[Scalar]) -> distrax.Bijector:
        """The distribution function of the next coordinate."""
        if not before:
            return self._along_dm2(condition)
        shapes = [shape for x in before for shape in (4 * x - 2, jnp.tanh(8 * x - 4))]
        if len(before) > 2:
            head = self.further[len(before) - 3]
        else:
            head = self.head if len(before) == 1 else self.last
        return _spline(head(condition.embedding, jnp.r_[condition.near(before[0]), *shapes]))

    def log_density(self, condition: Condition, unit: Place) -> Scalar:
        """The slopes of all distribution functions."""
        at = list(jnp.clip(unit, _SMALLEST, 1 - _SMALLEST))
        each = (
            self._along(condition, at[:k]).forward_log_det_jacobian(x) for k, x in enumerate(at)
        )
        return sum(each, jnp.zeros(()))

    def loss(self, key: PRNGKeyArray, condition: Condition, unit: Place) -> Scalar:
        """Maximum likelihood."""
        return -self.log_density(condition, unit)

    def sample(
        self, key: PRNGKeyArray, condition: Condition, count: int
    ) -> Float[Array, "count parameters"]:
        """Invert the distribution functions."""

        def one(uniform: Array) -> Array:
            drawn: list[Scalar] = []
            for each in uniform:
                drawn.append(self._along(condition, drawn).inverse(each))
            return jnp.array(drawn)

        return jax.vmap(one)(jax.random.uniform(key, (count, self.parameters)))


def _spline(parameters: Array) -> distrax.RationalQuadraticSpline:
    return distrax.RationalQuadraticSpline(
        parameters, 0.0, 1.0, min_bin_size=10 * _SMALLEST, min_knot_slope=_SMALLEST
    )


NETWORK = SplineFlow
