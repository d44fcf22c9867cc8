"""Neural posterior score estimation, with a variance-preserving diffusion.

Sharrock et al., "Sequential Neural Score Estimation". Time runs from the posterior at 0 to noise at
1, by dz = -rate z / 2 dt + sqrt(rate) dW.
"""

import math
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import lineax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.neural.denoiser import Denoiser, log_density_by_ode, mean_over_blurs, to_normal
from jaxsterile.neural.network import Condition
from jaxsterile.neural.summary import Place, Scalar

_LAST_ANGLE = 0.998 * math.pi / 2  # The rate is infinite where no signal at all is left.
_SDE_STEPS = 100
_SDE_START = 0.02  # Before it the SDE is stiff, and it forgets where it started anyway.


class ScoreModel(Denoiser):
    """The slope of the blurred posterior's log-density."""

    epochs = 260

    def score(self, condition: Condition, time: Scalar, point: Place) -> Place:
        """The slope at one time."""
        signal, noise = _schedule(time)
        return signal * self.departure(condition, point, signal, noise) - point

    def loss(self, key: PRNGKeyArray, condition: Condition, unit: Place) -> Scalar:
        """Denoising score matching, weighted so that every time counts alike."""
        z = to_normal(unit)

        def error(time: Scalar, epsilon: Place) -> Scalar:
            signal, noise = _schedule(time)
            score = self.score(condition, time, signal * z + noise * epsilon)
            return jnp.sum(((noise * score + epsilon) / signal) ** 2)

        return mean_over_blurs(key, error, len(z))

    def log_density(self, condition: Condition, unit: Place) -> Scalar:
        """By the probability-flow ODE."""

        def flow(time: Scalar, point: Place) -> Place:
            return -_rate(time) / 2 * (point + self.score(condition, time, point))

        return log_density_by_ode(flow, 0.0, 1.0, to_normal(unit))

    def sample(
        self, key: PRNGKeyArray, condition: Condition, count: int
    ) -> Float[Array, "count parameters"]:
        """By the reverse SDE, in the time that is left."""

        def drift(elapsed: Any, points: Array, _: None) -> Array:
            time = 1 - elapsed
            scores = jax.vmap(self.score, (None, None, 0))(condition, time, points)
            return _rate(time) * (points / 2 + scores)

        def diffusion(elapsed: Any, points: Array, _: None) -> lineax.DiagonalLinearOperator:
            size = jnp.sqrt(jnp.maximum(_rate(1 - elapsed), 0))
            return lineax.DiagonalLinearOperator(jnp.full_like(points, size))

        start, path = jax.random.split(key)
        brownian = diffrax.UnsafeBrownianPath(
            (count, self.parameters), path
        )  # Safe with fixed steps.
        solution = diffrax.diffeqsolve(
            diffrax.MultiTerm(diffrax.ODETerm(drift), diffrax.ControlTerm(diffusion, brownian)),
            diffrax.Heun(),
            _SDE_START,
            1.0,
            1 / _SDE_STEPS,
            jax.random.normal(start, (count, self.parameters)),
            adjoint=diffrax.ForwardMode(),
        )
        return jax.scipy.special.ndtr(solution.ys[0])


def _schedule(time: Scalar) -> tuple[Scalar, Scalar]:
    return jnp.cos(_LAST_ANGLE * time), jnp.sin(_LAST_ANGLE * time)


def _rate(time: Scalar) -> Scalar:
    return 2 * _LAST_ANGLE * jnp.tan(_LAST_ANGLE * time)


NETWORK = ScoreModel
