"""Cells that follow a posterior, however narrow, with the mass in each.

A first pass over the likelihood's own dm2 nodes shows where the mass is. A second spends its rows
there. Each row finds its own window in the mixing, so slanted and curved ridges cost nothing extra.
Coordinates are x = log10 dm2 and y = log10 mixing.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.windows import NEGLIGIBLE_NATS, NOTHING, crowded
from jaxsterile.kernel import LikelihoodTable
from jaxsterile.kernel.likelihood import Row, Spline
from jaxsterile.oscillation import Plane, Sterile
from jaxsterile.oscillation.parameters import Parameter

ROWS, COLUMNS = 512, 32

_LN_10 = math.log(10)
_SEARCH_NODES, _SEARCHES = 12, 3


class Cells(NamedTuple):
    """The plane cut into rows in x, each with its own cells in y."""

    x_edges: Float[Array, " rows+1"]
    y_edges: Float[Array, "rows columns+1"]
    y: Float[Array, "rows columns"]
    log_density: Float[Array, "rows columns"]
    """The prior times the likelihood ratio to no oscillation, at each cell's node."""
    log_mass: Float[Array, "rows columns"]

    @property
    def x(self) -> Float[Array, " rows"]:
        """The middle of each row."""
        return (self.x_edges[:-1] + self.x_edges[1:]) / 2

    @property
    def log_bayes_factor(self) -> Float[Array, ""]:
        """The log of the total mass."""
        return jax.nn.logsumexp(self.log_mass)

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count 2"]:
        """Independent draws of (x, y)."""
        return self.spread(jax.random.uniform(key, (count, 3)))

    def spread(self, uniform: Float[Array, "count 3"]) -> Float[Array, "count 2"]:
        """Turn uniform numbers into (x, y). In a cell the density is exponential in y."""
        heights = jnp.diff(self.y_edges)
        rise, run = jnp.gradient(jnp.stack([self.log_density, self.y]), axis=2)
        tilts = heights * rise / run
        tilts = jnp.where(jnp.abs(tilts) > 1e-6, jnp.clip(tilts, -4, 4), 1e-6)
        within_row = jax.nn.softmax(self.log_mass + jnp.log(jnp.sinh(tilts / 2) / tilts), axis=1)
        of_row = jax.nn.softmax(jax.nn.logsumexp(self.log_mass, axis=1))
        cumulative = jnp.cumsum(of_row[:, None] * within_row)

        pick, across, up = uniform.T
        cell = jnp.searchsorted(cumulative, pick * cumulative[-1], side="right")
        row, column = jnp.divmod(cell, self.y.shape[1])
        up = jnp.log1p(up * jnp.expm1(tilts[row, column])) / tilts[row, column]
        x = self.x_edges[row] + across * jnp.diff(self.x_edges)[row]
        return jnp.stack([x, self.y_edges[row, column] + up * heights[row, column]], axis=1)


class Integrand(NamedTuple):
    """The unnormalised posterior of one data set."""

    table: LikelihoodTable
    projected: Spline
    prior: Prior

    def cells(self, resolution: int) -> Cells:
        """The quadrature, with `resolution` times the usual rows and columns."""
        low, high = self.prior.log10_bounds[:, 0]
        nodes = jnp.asarray(self.table.log_dm2.nodes) / _LN_10
        steps = np.arange((len(nodes) - 1) * resolution + 1) / resolution
        x = jnp.clip(jnp.interp(steps, jnp.arange(len(nodes)), nodes), low, high)
        log_marginal = jax.nn.logsumexp(self._rows(x, COLUMNS * resolution // 2)[-1], axis=1)
        x_edges = row_edges(x, log_marginal, ROWS * resolution)
        y_edges, y, log_density, log_mass = self._rows(
            (x_edges[:-1] + x_edges[1:]) / 2, COLUMNS * resolution
        )
        return Cells(
            x_edges, y_edges, y, log_density, log_mass + jnp.log(jnp.diff(x_edges))[:, None]
        )

    def peak(self, cells: Cells) -> Float[Array, " 2"]:
        """The (x, y) of highest density, by zooming in on the best cell."""
        row, column = jnp.unravel_index(cells.log_density.argmax(), cells.y.shape)
        centre = jnp.array([cells.x[row], cells.y[row, column]])
        reach = jnp.array([jnp.diff(cells.x_edges)[row], jnp.diff(cells.y_edges)[row, column]])
        low, high = self.prior.log10_bounds

        def zoom(step: Array, centre: Array) -> Array:
            offsets = jnp.linspace(-1.5, 1.5, 9)[:, None] * reach / 2.0**step
            x, y = jnp.clip(centre + offsets, low, high).T
            values = jax.vmap(lambda x: self._log_density(self._row(x), x, y))(x)
            across, up = jnp.unravel_index(values.argmax(), values.shape)
            return jnp.array([x[across], y[up]])

        return jax.lax.fori_loop(0, 6, zoom, centre)

    def amplitude(self, point: Sterile) -> Parameter:
        """That of the table's channel."""
        assert isinstance(self.prior.chart, Plane)
        return self.prior.chart.amplitude(point)

    def _row(self, x: Array) -> Row:
        return self.table.row(self.projected, x * _LN_10)

    def _log_density(self, row: Row, x: Array, y: Array) -> Array:
        point = self.prior.chart.point(jnp.exp(_LN_10 * x), jnp.exp(_LN_10 * y))
        ratio = self.table.evaluate(row, jnp.asarray(self.amplitude(point)))
        return jnp.maximum(ratio + self.prior.log_prob(point), NOTHING)

    def _rows(self, x: Array, columns: int) -> tuple[Array, Array, Array, Array]:
        """At each x: edges and nodes in y, the density there, and its integral over each cell."""

        def one(x: Array) -> tuple[Array, Array, Array, Array]:
            row, (bottom, top) = self._row(x), self.prior.log10_bounds[:, 1]
            for _ in range(_SEARCHES):
                step = (top - bottom) / (_SEARCH_NODES - 1)
                y = bottom + step * jnp.arange(_SEARCH_NODES)
                values = self._log_density(row, x, y)
                matters = values >= values.max() - NEGLIGIBLE_NATS
                bottom = jnp.maximum(jnp.where(matters, y, jnp.inf).min() - step, bottom)
                top = jnp.minimum(jnp.where(matters, y, -jnp.inf).max() + step, top)

            # The midpoint rule in a smooth variable, which converges fast for a peak.
            y, slope = crowded(bottom, top, jnp.linspace(0, 1, 2 * columns + 1))
            log_density = self._log_density(row, x, y[1::2])
            return y[::2], y[1::2], log_density, log_density + jnp.log(slope[1::2] / columns)

        return jax.vmap(one)(x)


def row_edges(
    x: Float[Array, " nodes"], log_marginal: Float[Array, " nodes"], rows: int
) -> Float[Array, " rows+1"]:
    """Edges that crowd where the marginal has mass, or may hide a peak between two nodes."""
    log_marginal = jnp.maximum(log_marginal, log_marginal.max() - 1e6)
    bend = jnp.pad(jnp.abs(jnp.diff(log_marginal, 2)), 1, mode="edge")
    bend = jnp.maximum(bend[:-1], bend[1:])
    highest = jnp.maximum(log_marginal[:-1], log_marginal[1:]) + bend / 8
    # The midpoint rule is most accurate with nodes as dense as the cube root of mass x curvature.
    share = jnp.exp(jnp.minimum(highest - log_marginal.max(), 0) / 3)
    share *= jnp.cbrt(jnp.diff(x) * jnp.clip(bend, 0.03, 100))
    cumulative = jnp.pad(jnp.cumsum(share + 1e-3 * share.sum() * jnp.diff(x) / jnp.ptp(x)), (1, 0))
    return jnp.interp(jnp.linspace(0, cumulative[-1], rows + 1), cumulative, x)
