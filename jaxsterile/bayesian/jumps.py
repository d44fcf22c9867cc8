"""Long jumps between the islands of a posterior, which NUTS alone never makes.

Positions are the logits of the coordinates within the prior's ranges. The proposal is learnt from a
cloud of particles, and a Metropolis-type step keeps the target exact whatever it is.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.bayesian.coordinates import Coordinates, point_at
from jaxsterile.bayesian.priors import Prior
from jaxsterile.physics import Point

Position = Float[Array, " parameters"]
Positions = Float[Array, "*batch parameters"]
LogDensity = Callable[[Array], Float[Array, ""]]

_CENTRES = 96
_NEIGHBOUR_SHARE = 48  # Each kernel takes its shape from one in this many particles.
_WIDENING = 2.0
_ANYWHERE = 0.15  # The share of proposals that is uniform over the ranges.


def coordinates_at(prior: Prior, position: Positions) -> tuple[Positions, Float[Array, "*batch"]]:
    """The coordinates of these positions, and the log of the Jacobian."""
    coordinates, log_jacobian = prior.from_unit(jax.nn.sigmoid(position))
    return coordinates, log_jacobian + _log_uniform(position)


def point_of(prior: Prior, position: Positions) -> Point:
    """The points at these positions."""
    return point_at(coordinates_at(prior, position)[0], prior.chart)


def position_of(prior: Prior, coordinates: Coordinates) -> Positions:
    """The positions of these coordinates. Those on an edge are moved just inside."""
    return jax.scipy.special.logit(jnp.clip(prior.to_unit(coordinates), 1e-10, 1 - 1e-10))


def log_prior_at(prior: Prior, position: Position) -> Float[Array, ""]:
    """The prior's density per unit of position."""
    coordinates, log_jacobian = coordinates_at(prior, position)
    return prior.log_prob(point_at(coordinates, prior.chart)) + log_jacobian


class Jumps(NamedTuple):
    """A mixture of normal kernels, each shaped like the cloud around it, and a uniform part."""

    centres: Float[Array, "centres parameters"]
    roots: Float[Array, "centres parameters parameters"]
    """The Cholesky factors of the kernels' covariances."""

    @classmethod
    def around(
        cls,
        key: PRNGKeyArray,
        particles: Float[Array, "particles parameters"],
        weights: Float[Array, " particles"],
    ) -> Self:
        """The proposal for a weighted cloud."""
        centres = jax.random.choice(key, particles, (_CENTRES,), p=weights)
        # Quartiles, since a few far particles must not set the scale of a narrow peak.
        scale = jnp.diff(jnp.quantile(particles, jnp.array([0.25, 0.75]), axis=0), axis=0)[0] + 1e-9
        offsets = particles - centres[:, None]
        distances = jnp.sum((offsets / scale) ** 2, axis=-1)
        _, nearest = jax.lax.top_k(-distances, len(particles) // _NEIGHBOUR_SHARE)
        near = jnp.take_along_axis(offsets, nearest[..., None], axis=1)
        covariances = near.mT @ near / near.shape[1] + jnp.diag((1e-4 * scale) ** 2)
        return cls(centres, _WIDENING * jnp.linalg.cholesky(covariances))

    @classmethod
    def at_every_scale(cls, centre: Position) -> Self:
        """The proposal for a peak whose width is unknown."""
        scales = jnp.geomspace(1e-7, 1, _CENTRES)
        return cls(jnp.tile(centre, (_CENTRES, 1)), scales[:, None, None] * jnp.eye(len(centre)))

    @property
    def uniform_numbers(self) -> int:
        """How many make one proposal."""
        return 2 + self.centres.shape[1]

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count parameters"]:
        """Independent proposals."""
        return self.spread(jax.random.uniform(key, (count, self.uniform_numbers), minval=1e-12))

    def spread(self, uniform: Float[Array, "count numbers"]) -> Float[Array, "count parameters"]:
        """The proposals that these uniform numbers stand for."""
        kernel = (uniform[:, 0] * _CENTRES).astype(int)
        normal = jax.scipy.special.ndtri(uniform[:, 2:])
        near = self.centres[kernel] + jnp.sum(self.roots[kernel] * normal[:, None], axis=-1)
        return jnp.where(uniform[:, 1:2] < _ANYWHERE, jax.scipy.special.logit(uniform[:, 2:]), near)

    def log_prob(self, position: Position) -> Float[Array, ""]:
        """The proposal's density."""
        offset = position - self.centres
        roots = self.roots
        whitened: list[Array] = []
        log_scales = jnp.full(_CENTRES, math.log((1 - _ANYWHERE) / _CENTRES))
        for k in range(len(position)):  # Forward substitution, written out so that it fuses.
            known = sum(roots[:, k, j] * each for j, each in enumerate(whitened))
            whitened.append((offset[:, k] - known) / roots[:, k, k])
            log_scales -= jnp.log(math.sqrt(2 * math.pi) * roots[:, k, k])
        near = jax.nn.logsumexp(log_scales - sum(each**2 for each in whitened) / 2)
        return jnp.logaddexp(near, math.log(_ANYWHERE) + _log_uniform(position))

    def jump(
        self, key: PRNGKeyArray, position: Array, log_density: LogDensity, tries: int
    ) -> Array:
        """Choose among staying and `tries` proposals for the first coordinates, by weight."""
        propose, choose = jax.random.split(key)
        own = self.centres.shape[1]
        options = jnp.tile(position, (tries + 1, 1)).at[1:, :own].set(self.sample(propose, tries))
        log_weights = jax.vmap(log_density)(options) - jax.vmap(self.log_prob)(options[:, :own])
        return options[jax.random.categorical(choose, log_weights)]


def _log_uniform(position: Positions) -> Float[Array, "*batch"]:
    return jnp.sum(jax.nn.log_sigmoid(position) + jax.nn.log_sigmoid(-position), axis=-1)
