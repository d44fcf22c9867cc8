"""The signal over the whole plane as a bicubic spline, and chi2 with its derivatives from it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from jaxsterile.numerics.axis import Axis, along_both
from jaxsterile.numerics.linalg import summed
from jaxsterile.numerics.newton import Batch, Expansion, Vectors, expansion
from jaxsterile.runs.precision import matmul


class Quadratic(NamedTuple):
    """The objective and its derivatives in u = ln dm2 and the strength a."""

    value: Batch
    du: Batch
    da: Batch
    duu: Batch
    dua: Batch
    daa: Batch

    def moved(self, du: Batch, da: Batch) -> Batch:
        """The parabola's value at these offsets."""
        second_order = self.duu * du**2 + 2 * self.dua * du * da + self.daa * da**2
        return self.value + self.du * du + self.da * da + second_order / 2


def expanded_through(
    around: Callable[[Batch, Batch], Quadratic],
    place_at: Callable[[Vectors], tuple[Batch, Batch]],
    at: Vectors,
) -> Expansion:
    """A function of two numbers, with its derivatives in the coordinates that those depend on."""
    centre = [jnp.broadcast_to(each, at.shape[1:]) for each in place_at(at)]
    parabola = around(*centre)
    return expansion(lambda at: parabola.moved(*map(jnp.subtract, place_at(at), centre)), at)


class Surface(eqx.Module):
    """Within a cell, |y - s|^2 is expanded about a nearby anchor.

    That keeps float32 accurate where chi2 of the null is 10^5, and it leaves 16 dot products as
    all the work that depends on the data.
    """

    log_dm2: Axis
    strength: Axis
    coefficients: Float[np.ndarray, "dm2 strength rank"]
    anchors: Float[np.ndarray, "dm2_cells strength_cells rank"]
    """The position at each cell's lower corner, padded with zeros."""
    distances: Float[np.ndarray, "dm2_cells strength_cells 7 7"]
    """|s - anchor|^2 in each cell, as powers of the position within it."""
    positions: int = eqx.field(static=True)

    @classmethod
    def through(
        cls,
        log_dm2: Axis,
        strength: Axis,
        signals: Float[np.ndarray, "dm2 strength rank"],
        positions: int,
    ) -> Self:
        """The spline through signals at the axes' nodes."""
        coefficients = along_both(log_dm2.spline().c, strength.spline().c, signals)
        corners, distances = cell_distances(
            log_dm2, strength, coefficients[..., :positions], from_corner=True
        )
        anchors = np.pad(corners, ((0, 0), (0, 0), (0, signals.shape[-1] - positions)))
        return cls(log_dm2, strength, coefficients, anchors, distances, positions)

    def signal(
        self, log_dm2: Float[Array, ""], strength: Float[Array, ""]
    ) -> Float[Array, " rank"]:
        """The spline at one point."""
        row, (along_t, *_) = self.log_dm2.weights(log_dm2)
        column, (along_v, *_) = self.strength.weights(strength)
        return matmul(jnp.outer(along_t, along_v).ravel(), self._stencil(row, column))

    def _stencil(self, row: Int[Array, ""], column: Int[Array, ""]) -> Float[Array, "16 rank"]:
        rank = self.coefficients.shape[-1]
        corner = (row, column, jnp.zeros_like(row))
        return jax.lax.dynamic_slice(self.coefficients, corner, (4, 4, rank)).reshape(16, rank)

    def expand(
        self, statistics: Float[Array, "batch rank"], log_dm2: Batch, strength: Batch
    ) -> Quadratic:
        """The objective of each data set around its own point."""
        row, t, width = self.log_dm2.locate(log_dm2)
        column, v, height = self.strength.locate(strength)
        is_position = np.arange(statistics.shape[1]) < self.positions

        offset = statistics - jnp.asarray(self.anchors)[row, column]
        slope = jnp.where(is_position, -2 * offset, offset)
        corner = jnp.sum(jnp.where(is_position, offset * (2 * statistics - offset), 0), axis=1)
        # In parts, so that the gathered rows stay in the cache.
        dots = jax.lax.map(
            lambda each: matmul(self._stencil(*each[:2]), each[2]).reshape(4, 4),
            (row, column, slope),
            batch_size=max(len(row) // 8, 16),
        )

        # From here on the batch is the last axis, along which the CPU vectorises.
        along_t, along_v = _powers(t), _powers(v)
        basis_t = _product(along_t[:, :4], _batch_last(jnp.asarray(self.log_dm2.basis)[row]))
        basis_v = _product(along_v[:, :4], _batch_last(jnp.asarray(self.strength.basis)[column]))
        distances = _batch_last(jnp.asarray(self.distances)[row, column])
        total = _bilinear(basis_t, _batch_last(dots), basis_v) + _bilinear(
            along_t, distances, along_v
        )
        return Quadratic(
            value=corner + total[0, 0],
            du=total[1, 0] / width,
            da=total[0, 1] / height,
            duu=total[2, 0] / width**2,
            dua=total[1, 1] / (width * height),
            daa=total[0, 2] / height**2,
        )


def cell_distances(
    log_dm2: Axis,
    strength: Axis,
    coefficients: Float[np.ndarray, "dm2 strength positions"],
    *,
    from_corner: bool,
) -> tuple[
    Float[np.ndarray, "dm2_cells strength_cells positions"],
    Float[np.ndarray, "dm2_cells strength_cells 7 7"],
]:
    """A spline's value at each cell's lower corner, and its squared distance from that or 0."""
    cells, positions = (len(log_dm2.basis), len(strength.basis)), coefficients.shape[-1]
    corners, distances = np.zeros((*cells, positions)), np.zeros((*cells, 7, 7))
    for column, strength_basis in enumerate(strength.basis):
        strip = strength_basis @ coefficients[:, column : column + 4]
        windows = np.stack([strip[row : row + cells[0]] for row in range(4)], axis=1)
        powers = log_dm2.basis @ windows.reshape(cells[0], 4, 4 * positions)
        powers = powers.reshape(cells[0], 16, positions)
        corners[:, column] = powers[:, 0]
        powers[:, 0] *= not from_corner
        products = (powers @ powers.swapaxes(1, 2)).reshape(-1, 4, 4, 4, 4)
        for p, q in np.ndindex(4, 4):
            distances[:, column, p : p + 4, q : q + 4] += products[:, p, q]
    return corners, distances


def _powers(t: Batch) -> Float[Array, "3 7 batch"]:
    """t^0 to t^6, and their first and second derivatives."""
    order, power = np.ogrid[:3, :7]
    exponent = (power - order)[..., None]
    result = jnp.asarray(special.perm(power, order)[..., None], t.dtype)
    for step in range(6):
        result = result * jnp.where(exponent > step, t, 1)
    return result


def _batch_last(matrices: Float[Array, "batch m n"]) -> Float[Array, "m n batch"]:
    return jnp.moveaxis(matrices, 0, -1)


def _product(
    left: Float[Array, "m k batch"], right: Float[Array, "k n batch"]
) -> Float[Array, "m n batch"]:
    """Tiny matrix products, written out so that they fuse."""
    return summed(left[:, k, None] * right[None, k] for k in range(len(right)))


def _bilinear(
    left: Float[Array, "m k batch"],
    middle: Float[Array, "k l batch"],
    right: Float[Array, "n l batch"],
) -> Float[Array, "m n batch"]:
    return _product(_product(left, middle), right.swapaxes(0, 1))
