"""Small matrices in large batches, and low-rank bases."""

from collections.abc import Iterable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxsterile.runs.precision import matmul

Matrix = Float[Array, "n n"]

_LARGEST_WRITTEN_OUT = 8


def summed(terms: Iterable[Array]) -> Array:
    """A short sum, written out so that it fuses."""
    return reduce(jnp.add, terms)


def times(matrix: Float[Array, "m n"], vector: Float[Array, " n"]) -> Float[Array, " m"]:
    """A small product, which in a batch is quicker than a library call."""
    return jnp.sum(matrix * vector, axis=-1)


def gram(rows: Float[Array, "n columns"]) -> Matrix:
    """The product of every pair of rows."""
    if len(rows) > _LARGEST_WRITTEN_OUT:
        return matmul(rows, rows.T)
    return jnp.sum(rows[:, None] * rows, axis=-1)


@jax.custom_jvp
def inverse_root(matrix: Matrix) -> Matrix:
    """The lower triangle W with W^T W = `matrix`^-1. It has batches, and any derivative."""
    if len(matrix) > _LARGEST_WRITTEN_OUT:
        return _inverse_root_by_library(matrix)
    size = len(matrix)
    rows = jnp.hstack([matrix, jnp.eye(size, dtype=matrix.dtype)])
    index = np.arange(size)[:, None]
    for k in range(size):
        pivot = rows[k] * jax.lax.rsqrt(rows[k, k])
        eliminated = rows - pivot[:size, None] * pivot
        rows = jnp.where(index == k, pivot, jnp.where(index > k, eliminated, rows))
    return rows[:, size:]


@inverse_root.defjvp
def _inverse_root_jvp(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
    root = inverse_root(*primals)
    return root, -matmul(_lower_half(root, tangents[0]), root)


def log_det_of(root: Matrix) -> Float[Array, ""]:
    """ln det of the matrix whose `inverse_root` this is."""
    return -2 * jnp.sum(jnp.log(jnp.diag(root)))


# One matrix at a time: on a CPU, batched factorisations side by side can deadlock JAX's threads.
cholesky = jax.custom_jvp(sequential_vmap(jnp.linalg.cholesky))


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
    root = cholesky(*primals)
    return root, matmul(root, _lower_half(inverse_root(*primals), tangents[0]))


@sequential_vmap
def _inverse_root_by_library(matrix: Matrix) -> Matrix:
    root = jnp.linalg.cholesky(matrix)
    return solve_triangular(root, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def _lower_half(whiten: Matrix, change: Matrix) -> Matrix:
    whitened = matmul(matmul(whiten, change), whiten.T)
    return jnp.tril(whitened) - jnp.diag(jnp.diag(whitened)) / 2


def leading_basis(
    rows: Float[np.ndarray, "rows columns"], tolerance: float
) -> Float[np.ndarray, "columns rank"]:
    """The fewest principal directions that leave no row more than `tolerance` outside them."""
    if not rows.shape[1]:
        return np.zeros((0, 0))
    basis = np.linalg.eigh(rows.T @ rows)[1]
    left_out = np.sqrt(np.cumsum((rows @ basis) ** 2, axis=1)).max(axis=0)
    basis = basis[:, left_out > tolerance][:, ::-1]
    # Trials are thrown in this basis, so its signs must not be left to the linear-algebra library.
    return basis * np.sign(np.cos(np.arange(len(basis))) @ basis)


def leading_directions(
    rows: Float[np.ndarray, "rows columns"], count: int
) -> Float[np.ndarray, "columns count"]:
    """A few principal directions, the largest first, by subspace iteration."""
    columns = rows.shape[1]
    if columns <= 2 * count + 8:
        basis = np.eye(columns)
    else:
        basis = np.cos(np.outer(np.arange(columns), 1 + np.arange(count + 4)))
        for _ in range(3):
            basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    within = rows @ basis
    return (basis @ np.linalg.eigh(within.T @ within)[1])[:, : -count - 1 : -1]
