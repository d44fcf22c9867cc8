"""Maps from a range of one parameter onto (0, 1) that magnify where its posterior lies."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.bayesian.windows import LogDensity, window_of
from jaxsterile.neural.summary import Scalar

_RAMPS = 32
_EVEN_SHARE = 0.06  # Of a `Ramps`, in case the density that it follows is wrong.


class Warp(NamedTuple):
    """Maps a range onto (0, 1): linearly within `width` of `centre`, and logarithmically beyond."""

    centre: Scalar
    width: Scalar
    ends: Float[Array, " 2"]

    @classmethod
    def around(cls, centre: Scalar, width: Scalar, bounds: Array | np.ndarray) -> Self:
        """The warp of the range `bounds`."""
        centre, width = jnp.clip(centre, *bounds), jnp.maximum(width, 2e-5)
        return cls(centre, width, jnp.arcsinh((bounds - centre) / width))

    def forward(self, value: Array) -> Array:
        """From the range to (0, 1)."""
        return (jnp.arcsinh((value - self.centre) / self.width) - self.ends[0]) / jnp.ptp(self.ends)

    def inverse(self, unit: Array) -> Array:
        """From (0, 1) to the range."""
        return self.centre + self.width * jnp.sinh(self.ends[0] + unit * jnp.ptp(self.ends))

    def log_slope(self, value: Array) -> Array:
        """The log of the derivative of `forward`."""
        return -jnp.log(jnp.hypot(self.width, value - self.centre) * jnp.ptp(self.ends))


class Ramps(NamedTuple):
    """A warp, and then the distribution function of a density that is linear between nodes."""

    warp: Warp
    heights: Float[Array, " nodes"]

    @classmethod
    def following(
        cls, log_density: LogDensity, bounds: Array | np.ndarray, widening: Scalar
    ) -> Self:
        """The map that makes uniform a blend of this density and one of `widening` its variance."""
        bottom, top, *_ = window_of(log_density, *bounds)
        centre, width = top - jnp.minimum((top - bottom) / 2, 0.4), (top - bottom) / 6
        warp = Warp.around(centre, jnp.minimum(width, 0.3), bounds)
        at = warp.inverse(jnp.linspace(0, 1, _RAMPS + 1))
        both = jax.vmap(log_density)(at) / jnp.array([1, widening])[:, None]
        heights = jax.nn.softmax(both - warp.log_slope(at)).sum(axis=0)
        heights /= jnp.mean(heights[:-1] + heights[1:]) / 2
        return cls(warp, (1 - _EVEN_SHARE) * heights + _EVEN_SHARE)

    def forward(self, value: Scalar) -> tuple[Scalar, Scalar]:
        """The place of a value in (0, 1), and the log of the slope there."""
        position = self.warp.forward(value) * _RAMPS
        cell = jnp.clip(position.astype(jnp.int32), 0, _RAMPS - 1)
        t, low = position - cell, self.heights[cell]
        height = low + t * (self.heights[cell + 1] - low)
        unit = self._ends[cell] + t * (low + height) / (2 * _RAMPS)
        return unit, jnp.log(height) + self.warp.log_slope(value)

    def inverse(self, unit: Scalar) -> tuple[Scalar, Scalar]:
        """The value at a place in (0, 1), and the log of the slope of `forward` there."""
        cell = jnp.clip(jnp.sum(self._ends <= unit) - 1, 0, _RAMPS - 1)
        area, low = (unit - self._ends[cell]) * _RAMPS, self.heights[cell]
        height = jnp.sqrt(jnp.maximum(low**2 + 2 * area * (self.heights[cell + 1] - low), 1e-4))
        value = self.warp.inverse((cell + 2 * area / (low + height)) / _RAMPS)
        return value, jnp.log(height) + self.warp.log_slope(value)

    @property
    def _ends(self) -> Float[Array, " nodes"]:
        return jnp.pad(jnp.cumsum(self.heights[:-1] + self.heights[1:]) / (2 * _RAMPS), (1, 0))
