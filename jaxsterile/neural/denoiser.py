"""The network that flow matching and the score model share, and the density of its ODE.

Both work on z, the unit cube's coordinates made standard normal, blurred to
`signal * z + noise * epsilon` with signal^2 + noise^2 = 1.
"""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy import special, stats
from jaxtyping import Array, PRNGKeyArray
from scipy.stats import norm

from jaxsterile.neural.network import Condition, Head, Network, Sizes
from jaxsterile.neural.summary import KNOT_POSITIONS, KNOTS, Place, Scalar
from jaxsterile.runs.precision import matmul

Field = Callable[[Scalar, Place], Place]

_BLURS = 4  # For each simulation in each step.
_TOLERANCE = 5e-4
_MOST_STEPS = 1024
_CENTRES = norm.ppf(KNOT_POSITIONS).astype(np.float32)
_VARIANCES = ((0.6 / KNOTS / norm.pdf(_CENTRES)) ** 2).astype(np.float32)


class Denoiser(Network):
    """A network that says how blurred data depart from a standard normal distribution."""

    def __init__(self, sizes: Sizes, rngs: nnx.Rngs) -> None:
        super().__init__(sizes, rngs)
        hidden = [3 * sizes.width // 4] * 3
        self.head = Head(
            sizes.width,
            sizes.channels + 5 + 2 * sizes.parameters,
            [*hidden, sizes.parameters],
            rngs,
        )

    def departure(
        self, condition: Condition, blurred: Place, signal: Scalar, noise: Scalar
    ) -> Place:
        """The mean of z - epsilon * signal / noise, given the blurred point.

        Along dm2 it corrects that of a normal mixture at the knots, which can hold many islands.
        """
        variances = signal**2 * _VARIANCES + noise**2
        offsets = blurred[0] - signal * _CENTRES
        shares = jax.nn.softmax(
            condition.logits - (offsets**2 / variances + jnp.log(variances)) / 2
        )
        along = jnp.sum(shares * (_CENTRES + signal * (_VARIANCES - 1) * offsets / variances))
        extras = [signal, noise, jnp.log(noise + 0.03) / 2, noise * along, matmul(shares, _CENTRES)]
        inputs = [
            blurred,
            jnp.tanh(2 * blurred),
            jnp.array(extras),
            matmul(shares, condition.knots),
        ]
        return (2 * self.head(condition.embedding, jnp.concatenate(inputs))).at[0].add(along)


def mean_over_blurs(
    key: PRNGKeyArray, loss: Callable[[Scalar, Place], Scalar], parameters: int
) -> Scalar:
    """The mean of `loss(time, epsilon)`, with times spread over (0, 1)."""
    normals = jax.random.normal(key, (_BLURS, 1 + parameters))
    times = (jnp.arange(_BLURS) + special.ndtr(normals[:, 0])) / _BLURS
    return jax.vmap(loss)(times, normals[:, 1:]).mean()


def to_normal(unit: Place) -> Place:
    """The z of a point of the unit cube."""
    return special.ndtri(jnp.clip(unit, 1e-6, 1 - 1e-6))


def solve(field: Callable[[Any, Array], Array], start: float, end: float, state: Array) -> Array:
    """The end of one path of an ODE, or NaN if the solver fails."""
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, state, _: field(time, state)),
        diffrax.Tsit5(),
        start,
        end,
        (end - start) / 20,
        state,
        stepsize_controller=diffrax.PIDController(rtol=_TOLERANCE, atol=_TOLERANCE),
        adjoint=diffrax.ForwardMode(),
        max_steps=_MOST_STEPS,
        throw=False,
    )
    return jnp.where(solution.result == diffrax.RESULTS.successful, solution.ys[0], jnp.nan)


def log_density_by_ode(field: Field, data_time: float, noise_time: float, z: Place) -> Scalar:
    """The density on the unit cube, with the exact divergence along the path to the noise."""

    def with_divergence(time: Scalar, state: Array) -> Array:
        velocity, along = jax.linearize(lambda point: field(time, point), state[:-1])
        return jnp.append(velocity, jnp.trace(jax.vmap(along)(jnp.eye(len(z)))))

    end = solve(with_divergence, data_time, noise_time, jnp.append(z, 0))
    return jnp.sum(stats.norm.logpdf(end[:-1]) - stats.norm.logpdf(z)) + end[-1]
