"""The quadrature of dm2 with one or two mixings: cells that follow a guide to the likelihood.

A first pass along dm2 shows where the mass is, and a second spends its rows there. Each row finds
its own window in each mixing in turn, so slanted and curved ridges cost nothing extra. The cells
carry a Sobol set onto the posterior, and each node is weighted by the experiment's own likelihood.
So the guide decides how fast the sum converges, and not what it converges to.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.bayesian import windows
from jaxsterile.bayesian.coordinates import LN_10, Coordinates, point_at, point_from
from jaxsterile.bayesian.guide import Guide, Projected
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.quadrature import (
    Bins,
    Effort,
    Integral,
    Peak,
    Quadrature,
    log_posteriors,
    normalised,
    sobol_set,
)
from jaxsterile.bayesian.windows import NOTHING, LogDensity, Scalar, crowded, highest, window_of
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.workers import in_chunks

_ROWS = {2: 512, 3: 256}  # By the number of parameters.
_COLUMNS = {2: 32, 3: 24}
_NODES = {2: 2**16, 3: 2**17}
_ROWS_AT_A_TIME = 32  # Unless the guide is one table.
_NODES_AT_A_TIME = 256
_MANY_NODES = 4096  # At a time, in a plane, where each costs less than a call does.
_BATCH_NODES = 1024
_FEWEST_EFFECTIVE_SHARE = 0.3
_POWER = 0.75  # Of the guide's likelihood. Its heavier tails put nodes where outer contours lie.
_FLANK_SHARE = 0.02  # A cell beside a heavy one may hold a flank that its middle misses.
_PEAK_REACH_DECADES = 0.2
_PEAK_REACH_ROWS = 6


class Cells(NamedTuple):
    """A piecewise constant density along one parameter."""

    edges: Float[Array, " cells+1"]
    log_mass: Float[Array, " cells"]

    @classmethod
    def of(cls, log_density: LogDensity, ends: np.ndarray, count: int, searches: int) -> Self:
        """The midpoint rule in a smooth variable, which converges fast for a peak."""
        window = window_of(log_density, ends[0], ends[1], searches)
        at, slopes = crowded(window.bottom, window.top, jnp.linspace(0, 1, 2 * count + 1))
        values = jnp.maximum(jax.vmap(log_density)(at[1::2]), NOTHING)
        return cls(at[::2], values + jnp.log(slopes[1::2] / count))

    def draw(self, uniform: Scalar) -> tuple[Scalar, Scalar, Int[Array, ""]]:
        """The place of a uniform number, the log-density there, and its cell."""
        shares = jax.nn.softmax(self.log_mass)
        padded = jnp.pad(shares, 1)
        shares += _FLANK_SHARE * (padded[:-2] + padded[2:])
        shares /= shares.sum()
        ends = jnp.pad(jnp.cumsum(shares), (1, 0))
        cell = jnp.clip(jnp.sum(ends <= uniform) - 1, 0, len(shares) - 1)
        width = jnp.diff(self.edges)[cell]
        place = self.edges[cell] + width * (uniform - ends[cell]) / shares[cell]
        return place, jnp.log(shares[cell] / width), cell

    @property
    def heaviest(self) -> tuple[Scalar, Int[Array, ""]]:
        """The middle of the densest cell, and that cell."""
        cell = (self.log_mass - jnp.log(jnp.diff(self.edges))).argmax()
        return (self.edges[cell] + self.edges[cell + 1]) / 2, cell


class Survey(NamedTuple):
    """The guide about its best row; the rows; and each row's cells in the first mixing."""

    projected: Projected
    rows: Cells
    columns: Cells
    peak: windows.Peak
    """That of the guide, where it is the whole likelihood."""


@dataclass(frozen=True, eq=False)
class NestedCells(Quadrature):
    """Rows in dm2, and windows in each mixing."""

    guide: Guide

    @property
    def efforts(self) -> tuple[Effort, ...]:
        nodes = _NODES[len(self.prior.ranges)]
        # More cells cost a compilation. Only a strong signal can hide between the usual ones.
        finer = 2 if self.guide.is_strong else 1
        return Effort(1, nodes // 8), Effort(finer, nodes), Effort(2 * finer, 4 * nodes)

    @property
    def batch_nodes(self) -> int:
        return _BATCH_NODES

    def trusts(self, integral: Integral) -> bool:
        return integral.effective_nodes >= _FEWEST_EFFECTIVE_SHARE * len(integral.nodes)

    def integrate(self, data: Bins, effort: Effort, progress: str | None = None) -> Integral:
        survey = _survey(self.guide, data, self.prior, effort.resolution)
        uniform = sobol_set(effort.nodes, len(self.prior.ranges))
        nodes, log_proposal, _ = self._carried(survey, uniform)
        log_posterior = log_posteriors(self.experiment, data, self.prior, nodes, progress)
        weights, log_evidence = normalised(log_posterior - log_proposal)
        if _is_whole(self.guide, self.prior):
            place = np.asarray(survey.peak[1])
        else:
            start = nodes[log_posterior.argmax()]
            place = np.asarray(_peak_near(self.guide, data, survey.rows.edges, start, self.prior))
        height = float(log_posteriors(self.experiment, data, self.prior, place))
        return Integral(nodes, weights, Peak(place, height - log_evidence))

    def quick_peak(self, data: Bins, resolution: int) -> Peak | None:
        if not _is_whole(self.guide, self.prior):
            return None
        height, place = _survey(self.guide, data, self.prior, resolution).peak
        return Peak(np.asarray(place), float(height))

    def quick_draws(
        self, data: Bins, resolution: int, generator: np.random.Generator, count: int
    ) -> Coordinates | None:
        if not _is_whole(self.guide, self.prior):
            return None
        survey = _survey(self.guide, data, self.prior, resolution)
        uniform = generator.uniform(size=(max(2 * count, _NODES_AT_A_TIME), 2))
        nodes, log_proposal, log_guide = self._carried(survey, uniform)
        weights, _ = normalised(log_guide - log_proposal)
        return nodes[Integral(nodes, weights, Peak(nodes[0], 0.0)).choose(generator, count)]

    def _carried(self, survey: Survey, uniform: np.ndarray) -> tuple[np.ndarray, ...]:
        carry = partial(_nodes, self.guide, survey, self.prior)
        is_many = uniform.shape[1] == 2 and len(uniform) >= _MANY_NODES
        return in_chunks(carry, uniform, _MANY_NODES if is_many else _NODES_AT_A_TIME, x64=True)


def _is_whole(guide: Guide, prior: Prior) -> bool:
    """Whether the cells alone integrate the posterior itself."""
    return guide.is_exact and len(prior.ranges) == 2


def _along_row(
    guide: Guide, projected: Projected, prior: Prior, x: Scalar, power: float | None = None
) -> Callable[..., Scalar]:
    """The guide's log-posterior at x = log10 dm2, as a function of log10 of each mixing."""
    log_likelihood = guide.row(projected, x * LN_10)
    if power is None:
        power = 1.0 if _is_whole(guide, prior) else _POWER

    def log_density(*mixings: Scalar) -> Scalar:
        point = point_from([x, *mixings], prior.chart)
        return power * log_likelihood(point) + prior.log_prob(point)

    return log_density


def _marginal(guide: Guide, projected: Projected, prior: Prior, x: Scalar) -> LogDensity:
    """The density of the first mixing along a row."""
    log_density = _along_row(guide, projected, prior, x)
    if len(prior.ranges) == 2:
        return log_density
    low, high = prior.bounds[:, 2]
    return lambda y: window_of(partial(log_density, y), low, high, guide.searches).log_integral


@partial(jit_for_throughput, static_argnums=(2, 3))
def _survey(guide: Guide, data: Array, prior: Prior, resolution: int) -> Survey:
    ends = prior.bounds.T
    rows = _ROWS[len(ends)] * resolution
    columns = _COLUMNS[len(ends)] * resolution

    def each_row(function: Callable[[Scalar], tuple], x: Array) -> tuple:
        if guide.is_one_table:
            return jax.vmap(function)(x)
        return jax.lax.map(function, x, batch_size=_ROWS_AT_A_TIME)

    def window_in(axis: int, log_density: LogDensity) -> windows.Window:
        return window_of(log_density, ends[axis, 0], ends[axis, 1], guide.searches)

    def scan(x: Array, projected: Projected) -> tuple[Array, Array]:
        """At each x, the peak of the first mixing and the log of the marginal."""

        def one(x: Scalar) -> tuple[Scalar, Scalar]:
            window = window_in(1, _marginal(guide, projected, prior, x))
            return window.peak, window.log_integral

        return each_row(one, x)

    nodes = guide.log_dm2 / LN_10
    steps = np.linspace(0, len(nodes) - 1, (len(nodes) - 1) * resolution + 1)
    x = jnp.clip(jnp.interp(steps, jnp.arange(len(nodes)), nodes), *ends[0])

    def scan_about(reference: Point, nearness: Array) -> tuple[Point, tuple[Projected, Array]]:
        projected = guide.project(data, reference, nearness)
        peaks, log_marginal = scan(x, projected)
        best = [x[log_marginal.argmax()], peaks[log_marginal.argmax()]]
        if len(ends) == 3:
            log_density = partial(_along_row(guide, projected, prior, best[0]), best[1])
            best.append(window_in(2, log_density).peak)
        return _traced(point_from(best, prior.chart)), (projected, log_marginal)

    # Varying covariances are taken first without oscillation, and then at the best row.
    passes = jnp.array([0.0] if guide.is_exact else [0.0, 1.0])
    _, found = jax.lax.scan(scan_about, _traced(prior.chart.null), passes)
    projected, log_marginal = jax.tree.map(lambda each: each[-1], found)
    edges = row_edges(x, log_marginal, rows)
    if guide.is_strong:
        # A strong signal's peak is far narrower than the steps of the first pass.
        edges = jax.lax.fori_loop(
            0, 3, lambda _, at: row_edges(at, scan(at, projected)[1], rows), edges
        )

    def cells(x: Scalar) -> Cells:
        return Cells.of(_marginal(guide, projected, prior, x), ends[1], columns, guide.searches)

    across = Cells(*each_row(cells, (edges[:-1] + edges[1:]) / 2))
    along = Cells(edges, jax.nn.logsumexp(across.log_mass, axis=1) + jnp.log(jnp.diff(edges)))
    if not _is_whole(guide, prior):
        return Survey(projected, along, across, (jnp.zeros(()), jnp.zeros(len(ends))))

    # The densest cell of all, since the row of most mass may be a wide and low one.
    row = (across.log_mass - jnp.log(jnp.diff(across.edges))).max(axis=1).argmax()
    mixing, _ = Cells(across.edges[row], across.log_mass[row]).heaviest
    start = jnp.array([(edges[row] + edges[row + 1]) / 2, mixing])
    height, place = _zoomed(guide, projected, edges, start, prior)
    return Survey(projected, along, across, (height - jax.nn.logsumexp(along.log_mass), place))


def _traced(point: Point) -> Point:
    return jax.tree.map(jnp.float64, point)


def row_edges(
    x: Float[Array, " nodes"], log_marginal: Float[Array, " nodes"], rows: int
) -> Float[Array, " rows+1"]:
    """Edges that crowd where the marginal has mass, or may hide a peak between two nodes."""
    log_marginal = jnp.maximum(log_marginal, log_marginal.max() - 1e12)
    curvature = jnp.pad(jnp.abs(jnp.diff(log_marginal, 2)), 1, mode="edge")
    curvature = jnp.minimum(jnp.maximum(curvature[:-1], curvature[1:]), 1e9)
    highest = jnp.maximum(log_marginal[:-1], log_marginal[1:]) + curvature / 8
    # The midpoint rule is most accurate with nodes as dense as the cube root of mass x curvature.
    share = jnp.exp(jnp.minimum(highest - log_marginal.max(), 0) / 3)
    share *= jnp.cbrt(jnp.diff(x) * jnp.clip(curvature, 0.03, 100))
    cumulative = jnp.pad(jnp.cumsum(share + 1e-3 * share.sum() * jnp.diff(x) / jnp.ptp(x)), (1, 0))
    return jnp.interp(jnp.linspace(0, cumulative[-1], rows + 1), cumulative, x)


@partial(jit_for_throughput, static_argnums=2)
def _nodes(
    guide: Guide, survey: Survey, prior: Prior, uniform: Float[Array, "count parameters"]
) -> tuple[Float[Array, "count parameters"], Float[Array, " count"], Float[Array, " count"]]:
    """The places of uniform numbers, the log-density of such places, and the guide's there."""

    def one(uniform: Array) -> tuple[Array, Scalar, Scalar]:
        x, log_proposal, row = survey.rows.draw(uniform[0])
        columns = Cells(survey.columns.edges[row], survey.columns.log_mass[row])
        y, along_y, _ = columns.draw(uniform[1])
        log_density = partial(_along_row(guide, survey.projected, prior, x), y)
        if len(uniform) == 2:
            return jnp.array([x, y]), log_proposal + along_y, log_density()
        # The last mixing gets cells of its own, since a ridge may be narrower than a cell is wide.
        last = Cells.of(log_density, prior.bounds[:, 2], len(columns.log_mass), guide.searches)
        z, along_z, _ = last.draw(uniform[2])
        return jnp.array([x, y, z]), log_proposal + along_y + along_z, jnp.zeros(())

    return jax.vmap(one)(uniform)


@partial(jax.jit, static_argnums=4)
def _peak_near(guide: Guide, data: Array, edges: Array, start: Array, prior: Prior) -> Array:
    """The highest density near a node. There the guide has the likelihood's own slope."""
    projected = guide.project(data, point_at(start, prior.chart), 1.0)
    return _zoomed(guide, projected, edges, start, prior)[1]


def _zoomed(
    guide: Guide, projected: Projected, edges: Array, start: Array, prior: Prior
) -> windows.Peak:
    ends = jnp.asarray(prior.bounds.T)
    zooms = guide.searches + 4
    row = jnp.searchsorted(edges, start[0])
    last = jnp.minimum(row + _PEAK_REACH_ROWS, len(edges) - 1)
    first = jnp.maximum(row - _PEAK_REACH_ROWS - 1, 0)

    def over_mixings(log_density: Callable[..., Scalar], *chosen: Scalar) -> windows.Peak:
        if (axis := len(chosen)) == len(ends):
            return log_density(*chosen[1:]), jnp.array(chosen)
        inner = partial(over_mixings, log_density, *chosen)
        return highest(inner, start[axis], _PEAK_REACH_DECADES, ends[axis], zooms)

    def at_dm2(x: Scalar) -> windows.Peak:
        return over_mixings(_along_row(guide, projected, prior, x, power=1.0), x)

    return highest(at_dm2, start[0], (edges[last] - edges[first]) / 2, ends[0], zooms)
