"""Arithmetic that does not depend on the device's defaults."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Tree = TypeVar("Tree")

# An environment that was made for an earlier release may still hold one of these.
if jaxlib.__version__ in ("0.10.2", "0.11.0"):
    raise ImportError(
        f"jaxlib {jaxlib.__version__} adds large batches wrongly on a CPU: "
        "install jaxsterile again, which replaces it"
    )


def for_tracing(tree: Tree) -> Tree:
    """The pytree with copies of its NumPy arrays.

    JAX remembers the precision at which a trace first captured a NumPy array, and then fails on
    that array when x64 is switched. A fresh copy has no such history.
    """
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def matmul(left: ArrayLike, right: ArrayLike) -> Float[Array, "..."]:
    """A matrix product at full precision. By default a GPU would round the factors to TF32."""
    return jnp.matmul(left, right, precision="highest")
