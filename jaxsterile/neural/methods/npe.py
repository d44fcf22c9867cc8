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
from jaxsterile.neural.summary import KNOTS, Scalar

_FREE_BINS, _MIXING_BINS = 6, 12
_SMALLEST = 1e-6


class SplineFlow(Network):
    """Each spline is a distribution function: of u, and of v given u."""

    epochs = 130

    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        super().__init__(sizes, rngs)
        self.free = linear(sizes.width, 3 * _FREE_BINS + 1, rngs, gain=0.01)
        outputs = 3 * _MIXING_BINS + 1
        self.head = Head(sizes.width, sizes.channels + 2, [sizes.width, sizes.width, outputs], rngs)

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

    def _along_mixing(self, condition: Condition, u: Scalar) -> distrax.Bijector:
        inputs = jnp.r_[condition.near(u), 4 * u - 2, jnp.tanh(8 * u - 4)]
        return _spline(self.head(condition.embedding, inputs))

    def log_density(self, condition: Condition, u: Scalar, v: Scalar) -> Scalar:
        """The slopes of both distribution functions."""
        u, v = (jnp.clip(each, _SMALLEST, 1 - _SMALLEST) for each in (u, v))
        first = self._along_dm2(condition).forward_log_det_jacobian(u)
        return first + self._along_mixing(condition, u).forward_log_det_jacobian(v)

    def loss(self, key: PRNGKeyArray, condition: Condition, u: Scalar, v: Scalar) -> Scalar:
        """Maximum likelihood."""
        return -self.log_density(condition, u, v)

    def sample(
        self, key: PRNGKeyArray, condition: Condition, count: int
    ) -> Float[Array, "count 2"]:
        """Invert both distribution functions."""

        def one(uniform: Array) -> Array:
            u = self._along_dm2(condition).inverse(uniform[0])
            return jnp.array([u, self._along_mixing(condition, u).inverse(uniform[1])])

        return jax.vmap(one)(jax.random.uniform(key, (count, 2)))


def _spline(parameters: Array) -> distrax.RationalQuadraticSpline:
    return distrax.RationalQuadraticSpline(
        parameters, 0.0, 1.0, min_bin_size=10 * _SMALLEST, min_knot_slope=_SMALLEST
    )


NETWORK = SplineFlow
