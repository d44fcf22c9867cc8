"""Arithmetic that does not depend on the device's defaults."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def matmul(left: ArrayLike, right: ArrayLike) -> Float[Array, "..."]:
    """A matrix product at full precision. By default a GPU would round the factors to TF32."""
    return jnp.matmul(left, right, precision="highest")
