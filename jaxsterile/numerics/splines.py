"""Cubic splines: on even nodes, and of two numbers."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.interpolate import make_interp_spline

from jaxsterile.numerics.axis import Axis
from jaxsterile.numerics.linalg import summed


def uniform_basis(position: Float[Array, ""]) -> tuple[Int[Array, ""], list[Float[Array, ""]]]:
    """For a position counted in even nodes: the first of its four B-splines, and their values."""
    node = jnp.floor(position).astype(jnp.int32)
    t = position - node
    sixths = (1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 3 * (t + t**2 - t**3) + 1, t**3
    return node - 1, [each / 6 for each in sixths]


def smooth_step(x: Float[np.ndarray, " n"], low: float, high: float) -> Float[np.ndarray, " n"]:
    """The cubic that rises from 0 at `low` to 1 at `high`, and is level at both."""
    share = np.clip((x - low) / (high - low), 0, 1)
    return share**2 * (3 - 2 * share)


def spline_coefficients(axis: Axis, values: np.ndarray, along: int = 0) -> np.ndarray:
    """The B-spline through values at an axis's nodes."""
    return np.moveaxis(make_interp_spline(axis.nodes, values, axis=along).c, 0, along)


class Bicubic(eqx.Module):
    """A function of two numbers."""

    first: Axis
    second: Axis
    coefficients: Float[np.ndarray, "first second rank"]

    @classmethod
    def through(cls, first: Axis, second: Axis, values: Float[np.ndarray, "m n rank"]) -> Self:
        """The spline through values at the axes' nodes."""
        return cls(
            first, second, spline_coefficients(second, spline_coefficients(first, values), 1)
        )

    def __call__(self, a: Float[Array, ""], b: Float[Array, ""]) -> Float[Array, " rank"]:
        (row, along_a) = self.first.weights(a)
        (column, along_b) = self.second.weights(b)
        shape = 4, 4, self.coefficients.shape[-1]
        stencil = jax.lax.dynamic_slice(self.coefficients, (row, column, 0 * row), shape)
        strip = summed(along_a[0, k] * stencil[k] for k in range(4))
        return summed(along_b[0, k] * strip[k] for k in range(4))
