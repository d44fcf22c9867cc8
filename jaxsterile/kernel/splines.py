"""A small bicubic spline of vectors, with its derivatives."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.interpolate import make_interp_spline

from jaxsterile.kernel.axis import Axis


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

    def derivatives(self, a: Array, b: Array, order: int) -> Float[Array, "order+1 order+1 rank"]:
        """Entry (i, j) is differentiated i times in the first number and j times in the second."""
        (row, along_a), (column, along_b) = self.first.weights(a), self.second.weights(b)
        shape = 4, 4, self.coefficients.shape[-1]
        stencil = jax.lax.dynamic_slice(self.coefficients, (row, column, 0 * row), shape)
        strips: Any = sum(along_a[: order + 1, k, None, None] * stencil[k] for k in range(4))
        return jnp.asarray(
            sum(along_b[: order + 1, k, None] * strips[:, None, k] for k in range(4))
        )
