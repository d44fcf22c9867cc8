"""Arithmetic that does not depend on the device's defaults."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Tree = TypeVar("Tree")


def for_tracing(tree: Tree) -> Tree:
    """The pytree with copies of its NumPy arrays.

    JAX remembers the precision at which a trace first captured a NumPy array, and then fails on
    that array when x64 is switched. A fresh copy has no such history.
    """
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def matmul(left: ArrayLike, right: ArrayLike) -> Float[Array, "..."]:
    """A matrix product at full precision. By default a GPU would round the factors to TF32."""
    return jnp.matmul(left, right, precision="highest")
