"""One axis of a cubic spline, with its knots placed where the function needs them."""

import math
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage
from scipy.interpolate import BSpline, make_interp_spline

_FEWEST_CELLS = 8
_CUBIC_ERROR = 1 / 384  # Of a cubic spline, per step^4 and per unit of the fourth derivative.


def spread_nodes(cells_per_step: Float[np.ndarray, " probes"]) -> Float[np.ndarray, " nodes"]:
    """Positions along a probe grid, from end to end, with about this density of cells."""
    density = np.maximum(cells_per_step, _FEWEST_CELLS / (len(cells_per_step) - 1))
    cells = np.r_[0, np.cumsum((density[1:] + density[:-1]) / 2)]
    return np.interp(
        np.linspace(0, cells[-1], int(np.ceil(cells[-1])) + 1), cells, range(len(cells))
    )


def stretched(shares: Float[np.ndarray, " n"], knee: float | None) -> Float[np.ndarray, " n"]:
    """Even steps from 0 to 1, made logarithmic above `knee`."""
    return shares if knee is None else np.minimum(knee * np.sinh(shares * np.arcsinh(1 / knee)), 1)


def along_both(
    rows: Float[np.ndarray, "new_m m"],
    columns: Float[np.ndarray, "new_n n"],
    grid: Float[np.ndarray, "m n rank"],
) -> Float[np.ndarray, "new_m new_n rank"]:
    """Apply one matrix to each axis of a grid of vectors."""
    return columns @ np.tensordot(rows, grid, axes=1)


def difference_sizes(
    values: Float[np.ndarray, "probes others rank"], order: int
) -> Float[np.ndarray, "probes others"]:
    """The length of the differences of some order along a probe grid, at every probe."""
    sizes = np.linalg.norm(np.diff(values, order, axis=0), axis=-1)
    return np.pad(sizes, ((order // 2, order - order // 2), (0, 0)), mode="edge")


class Axis(eqx.Module):
    """Cells whose edges are points of an even probe grid, so that finding a cell is a look-up."""

    nodes: Float[np.ndarray, " nodes"]
    """Where the spline is given its values."""
    edges: Float[np.ndarray, " edges"]
    cell_of_step: Int[np.ndarray, " steps"]
    basis: Float[np.ndarray, "cells 4 4"]
    """The four B-splines of each cell, as powers of the position within it."""
    knee: float | None = eqx.field(static=True, default=None)
    """Where the probes, if they were `stretched`, turn logarithmic."""

    @staticmethod
    def can_follow(values: Float[np.ndarray, "probes others rank"], tolerance: float) -> bool:
        """Whether the probes are dense enough for `following`."""
        return bool(_CUBIC_ERROR * difference_sizes(values, 4).max() < tolerance)

    @classmethod
    def following(
        cls,
        probes: Float[np.ndarray, " probes"],
        values: Float[np.ndarray, "probes others rank"],
        tolerance: float,
        knee: float | None = None,
    ) -> Self:
        """An axis on which a spline through these values is within about `tolerance`."""
        density = (_CUBIC_ERROR * difference_sizes(values, 4).max(axis=1) / tolerance) ** 0.25
        density = ndimage.maximum_filter1d(density, max(len(probes) // 400, 3))
        nodes = probes[np.unique(np.rint(spread_nodes(density)).astype(int))]
        return cls.through(probes, nodes, knee)

    @classmethod
    def through(
        cls,
        probes: Float[np.ndarray, " probes"],
        nodes: Float[np.ndarray, " nodes"],
        knee: float | None = None,
    ) -> Self:
        """An axis with nodes at some of the probes."""
        # A spline is least accurate in its two end cells, so they get a node more.
        nodes = np.union1d(nodes, [nodes[:2].mean(), nodes[-2:].mean()])

        knots = make_interp_spline(nodes, nodes).t
        edges = knots[3:-3]
        within = (np.arange(4) + 0.5) / 4
        at = (edges[:-1, None] + np.diff(edges)[:, None] * within).ravel()
        samples = BSpline.design_matrix(at, knots, 3).data.reshape(-1, 4, 4)
        basis = np.linalg.solve(np.vander(within, increasing=True), samples)
        cell_of_step = edges.searchsorted((probes[:-1] + probes[1:]) / 2) - 1
        return cls(nodes, edges, cell_of_step.astype(np.int32), basis, knee)

    def spline(self) -> BSpline:
        """The spline through each node's unit vector, which makes interpolation a matrix."""
        return make_interp_spline(self.nodes, np.eye(len(self.nodes)))

    def locate(
        self, value: Float[Array, "*batch"]
    ) -> tuple[Int[Array, "*batch"], Float[Array, "*batch"], Float[Array, "*batch"]]:
        """The cell of a value, how far through the cell it lies, and the cell's width."""
        edges = jnp.asarray(self.edges)
        steps = len(self.cell_of_step)
        share = (value - edges[0]) / (edges[-1] - edges[0])
        if self.knee is not None:
            share = jnp.arcsinh(share / self.knee) / math.asinh(1 / self.knee)
        step = (share * steps).astype(jnp.int32)
        cell = jnp.asarray(self.cell_of_step)[jnp.clip(step, 0, steps - 1)]
        width = edges[cell + 1] - edges[cell]
        return cell, (value - edges[cell]) / width, width

    def weights(self, value: Float[Array, ""]) -> tuple[Int[Array, ""], Float[Array, "3 4"]]:
        """The cell of a value, and its four B-splines there with their two derivatives."""
        cell, t, width = self.locate(value)
        c0, c1, c2, c3 = jnp.asarray(self.basis)[cell]
        values = c0 + t * (c1 + t * (c2 + t * c3))
        slopes = c1 + t * (2 * c2 + 3 * t * c3)
        curvatures = 2 * c2 + 6 * t * c3
        return cell, jnp.stack([values, slopes / width, curvatures / width**2])
