"""The log-likelihood ratio to no oscillation, anywhere in the plane, as a polynomial."""

from functools import reduce
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import TabulableBlock
from jaxsterile.kernel.axis import Axis, along_both
from jaxsterile.kernel.building import tables_of
from jaxsterile.kernel.features import Features
from jaxsterile.kernel.surface import cell_distances
from jaxsterile.kernel.surrogate import needing_surrogates, stabilised, surrogate_of
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import matmul

Spline = Float[Array, "dm2 amplitude"]
Row = Float[Array, "amplitude_cells 7"]


class _Correction(eqx.Module):
    """What an experiment's log-likelihood has beyond its surrogate's, as a spline."""

    experiment: Experiment
    surrogate: Experiment
    is_root: Bool[np.ndarray, " bins"]
    nodes: Sterile
    to_spline: tuple[Float[np.ndarray, "dm2 dm2"], Float[np.ndarray, "amplitude amplitude"]]

    def __call__(self, data: Float[Array, " bins"]) -> Spline:
        rows, columns = self.to_spline
        excess = self.experiment.log_likelihood(self.nodes, data)
        excess -= self.surrogate.log_likelihood(self.nodes, stabilised(data, self.is_root))
        return matmul(matmul(rows, (excess - excess[0]).reshape(len(rows), -1)), columns.T)


class LikelihoodTable(eqx.Module):
    """A kernel's surface with the pulls marginalised. Build and use it under `jax.enable_x64`.

    Work is done once a data set (`project`), once a mass splitting (`row`) and once an amplitude.
    """

    features: Features
    log_dm2: Axis
    amplitude: Axis
    slopes: Float[np.ndarray, "dm2 amplitude rank"]
    """The spline of what multiplies the statistics."""
    constants: Float[np.ndarray, "dm2_cells 7 amplitude_cells 7"]
    """-|s|^2 / 2 in each cell, as powers of the position within it."""
    correction: _Correction | None

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        """The table of an experiment."""
        (part,) = jax.tree.map(widened, tables_of(experiment, with_screen=False).parts)
        surface, positions = part.surface, part.surface.positions
        axes = surface.log_dm2, surface.amplitude
        _, squares = cell_distances(*axes, surface.coefficients[..., :positions], from_corner=False)
        slopes = surface.coefficients.copy()
        slopes[..., positions:] *= -0.5

        dm2, amplitude = np.meshgrid(np.exp(axes[0].nodes), axes[1].nodes, indexing="ij")
        points = experiment.space.point(dm2.ravel(), 0, [amplitude.ravel()])
        points = jax.tree.map(lambda field: np.broadcast_to(field, dm2.size), points)
        log_det = np.reshape(_log_dets(part.features.other_blocks, points), (*dm2.shape, 1))
        log_det = along_both(axes[0].spline().c, axes[1].spline().c, log_det - log_det[0, 0])
        slopes[..., positions] -= log_det[..., 0] / 2  # That statistic is always 1.
        correction = None
        if needing_surrogates(experiment):
            to_spline = axes[0].spline().c, axes[1].spline().c
            correction = _Correction(experiment, *surrogate_of(experiment), points, to_spline)
        constants = -squares.swapaxes(1, 2) / 2
        return jax.device_put(cls(part.features, *axes, slopes, constants, correction))

    def project(self, data: Float[Array, " bins"]) -> Spline:
        """The part that depends on the data, as a spline."""
        if self.correction is None:
            return matmul(self.slopes, self.features.statistics(data))
        statistics = self.features.statistics(stabilised(data, self.correction.is_root))
        return matmul(self.slopes, statistics) + self.correction(data)

    def row(self, projected: Spline, log_dm2: Float[Array, ""]) -> Row:
        """The log-likelihood ratio at one mass splitting: a polynomial in each amplitude cell."""
        cell, t, _ = self.log_dm2.locate(log_dm2)
        along = jnp.polyval(jnp.asarray(self.log_dm2.basis)[cell, ::-1], t)
        spline = reduce(jnp.add, (along[k] * projected[cell + k] for k in range(4)))
        basis = jnp.asarray(self.amplitude.basis)
        linear = reduce(
            jnp.add, (basis[..., k] * spline[k : k + len(basis), None] for k in range(4))
        )
        constants = sum(jnp.asarray(self.constants)[cell, k] * t**k for k in range(7))
        return constants + jnp.pad(linear, ((0, 0), (0, 3)))

    def evaluate(self, row: Row, amplitude: Float[Array, "..."]) -> Float[Array, "..."]:
        """The log-likelihood ratio along a row."""
        cell, v, _ = self.amplitude.locate(amplitude)
        total = row[cell, 6]
        for power in reversed(range(6)):
            total = total * v + row[cell, power]
        return total


def widened(leaf: Array) -> np.ndarray:
    """A table in float64, or an index as it is."""
    return np.asarray(leaf, float if leaf.dtype.kind == "f" else None)


@jax.jit
def _log_dets(blocks: tuple[TabulableBlock, ...], points: Sterile) -> Float[Array, " points"]:
    return jax.vmap(lambda point: sum((b.log_det(point) for b in blocks), jnp.zeros(())))(points)
