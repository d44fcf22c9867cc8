"""Flow matching, on straight paths from noise at time 0 to the posterior at time 1.

Dax et al., "Flow Matching for Scalable Simulation-Based Inference".
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.denoiser import (
    Denoiser,
    log_density_by_ode,
    mean_over_blurs,
    solve,
    to_normal,
)
from jaxsterile.neural.network import Condition
from jaxsterile.neural.summary import Place, Scalar


class FlowMatching(Denoiser):
    """A velocity field that carries a standard normal distribution onto the posterior."""

    epochs = 260

    def velocity(self, condition: Condition, time: Scalar, point: Place) -> Place:
        """The mean of z - epsilon where `time * z + (1 - time) * epsilon` is this point."""
        size = jnp.hypot(time, 1 - time)
        signal, noise, blurred = time / size, (1 - time) / size, point / size
        departure = self.departure(condition, blurred, signal, noise)
        return (signal - noise) * blurred + (signal + noise) * noise * departure

    def loss(self, key: PRNGKeyArray, condition: Condition, unit: Place) -> Scalar:
        """The squared error of the velocity."""
        z = to_normal(unit)

        def error(time: Scalar, epsilon: Place) -> Scalar:
            velocity = self.velocity(condition, time, time * z + (1 - time) * epsilon)
            return jnp.sum((velocity - (z - epsilon)) ** 2)

        return mean_over_blurs(key, error, len(z))

    def log_density(self, condition: Condition, unit: Place) -> Scalar:
        """Follow the flow back to the noise."""
        return log_density_by_ode(partial(self.velocity, condition), 1.0, 0.0, to_normal(unit))

    def sample(
        self, key: PRNGKeyArray, condition: Condition, count: int
    ) -> Float[Array, "count parameters"]:
        """Follow the flow from the noise."""
        flow = partial(solve, partial(self.velocity, condition), 0.0, 1.0)
        return jax.scipy.special.ndtr(
            jax.vmap(flow)(jax.random.normal(key, (count, self.parameters)))
        )


NETWORK = FlowMatching
