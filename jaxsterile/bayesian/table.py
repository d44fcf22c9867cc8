"""A table's log-likelihood ratio to no oscillation, anywhere in its plane, as a polynomial."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.terms.features import Features
from jaxsterile.kernel.terms.strength import Strength
from jaxsterile.kernel.terms.surface import cell_distances
from jaxsterile.kernel.terms.table import TableTerm
from jaxsterile.numerics.axis import Axis, along_both
from jaxsterile.numerics.linalg import summed
from jaxsterile.physics import Point
from jaxsterile.runs.precision import matmul

Spline = Float[Array, "dm2 strength"]
Row = Float[Array, "strength_cells 7"]


class LikelihoodTable(eqx.Module):
    """A `TableTerm` with the pulls marginalised. Build and use it under `jax.enable_x64`.

    Work is done once a data set (`project`), once a mass splitting (`row`) and once a point.
    """

    bins: Int[np.ndarray, " bins"]
    features: Features
    log_dm2: Axis
    strength_axis: Axis
    slopes: Float[np.ndarray, "dm2 strength rank"]
    """The spline of what multiplies the statistics."""
    constants: Float[np.ndarray, "dm2_cells 7 strength_cells 7"]
    """-|s|^2 / 2 in each cell, as powers of the position within it."""
    strength: Strength = eqx.field(static=True)

    @classmethod
    def of(cls, term: TableTerm) -> Self:
        """The table of a kernel's term."""
        term = jax.tree.map(widened, term)
        surface = term.surface
        positions = surface.positions
        log_dm2, strength = surface.log_dm2, surface.strength
        _, squares = cell_distances(
            log_dm2, strength, surface.coefficients[..., :positions], from_corner=False
        )
        slopes = surface.coefficients.copy()
        slopes[..., positions:] *= -0.5

        points = term.strength.point(np.exp(log_dm2.nodes)[:, None], strength.nodes)
        log_det = np.reshape(_log_dets(term, points.reshape(-1)), (*points.shape, 1))
        log_det = along_both(log_dm2.spline().c, strength.spline().c, log_det - log_det[0, 0])
        slopes[..., positions] -= log_det[..., 0] / 2  # That statistic is always 1.
        constants = -squares.swapaxes(1, 2) / 2
        return cls(term.bins, term.features, log_dm2, strength, slopes, constants, term.strength)

    @property
    def strongest_sigmas(self) -> float:
        """Roughly, the largest signal that it holds."""
        return float(np.sqrt(2 * abs(self.constants[:, 0, :, 0]).max()))

    def project(self, data: Float[Array, " all_bins"]) -> Spline:
        """The part that depends on the data, as a spline."""
        return matmul(self.slopes, self.features.statistics(data[self.bins]))

    def row(self, projected: Spline, log_dm2: Float[Array, ""]) -> Row:
        """The log-likelihood ratio at one mass splitting: a polynomial in each cell of strength."""
        cell, t, _ = self.log_dm2.locate(log_dm2)
        along = jnp.polyval(jnp.asarray(self.log_dm2.basis)[cell, ::-1], t)
        spline = summed(along[k] * projected[cell + k] for k in range(4))
        basis = jnp.asarray(self.strength_axis.basis)
        linear = summed(basis[..., k] * spline[k : k + len(basis), None] for k in range(4))
        constants = summed(jnp.asarray(self.constants)[cell, k] * t**k for k in range(7))
        return constants + jnp.pad(linear, ((0, 0), (0, 3)))

    def evaluate(self, row: Row, point: Point) -> Float[Array, ""]:
        """The log-likelihood ratio at a point of a row."""
        cell, v, _ = self.strength_axis.locate(jnp.asarray(self.strength.of(point)))
        total = row[cell, 6]
        for power in reversed(range(6)):
            total = total * v + row[cell, power]
        return total


def widened(leaf: Array | np.ndarray | float) -> np.ndarray:
    """A table in float64, or an index as it is."""
    array = np.asarray(leaf)
    return array.astype(float) if array.dtype.kind == "f" else array


@jax.jit
def _log_dets(term: TableTerm, points: Point) -> Float[Array, " points"]:
    return jax.vmap(term.log_det)(points)
