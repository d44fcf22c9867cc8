"""The quadrature of three parameters, or of a likelihood that cannot be tabulated.

A guide to the likelihood is cut into rows in dm2, with windows in each mixing in turn. Those cells
carry a Sobol set onto the posterior, and each node is weighted by the experiment's own likelihood.
So the guide decides how fast the sum converges, and not what it converges to.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special, stats

from jaxsterile.bayesian.priors import Prior, point_at
from jaxsterile.bayesian.quadrature import row_edges
from jaxsterile.bayesian.windows import NOTHING, LogDensity, Scalar, crowded, highest, window_of
from jaxsterile.experiments import Experiment
from jaxsterile.kernel.guide import LikelihoodGuide, Projected
from jaxsterile.oscillation import NULL, Sterile
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.workers import in_chunks, in_threaded_chunks

NODES = 1024

_ROWS, _COLUMNS = 256, 24
_ROWS_AT_A_TIME, _NODES_AT_A_TIME = 32, 256
_POWER = 0.9  # Of the guide's likelihood, so that its tails are the heavier.
_PEAK_REACH_DECADES = 0.2
_LN_10 = math.log(10)


class Integral(NamedTuple):
    """Weighted nodes in log10 of the parameters."""

    nodes: Float[np.ndarray, "nodes parameters"]
    log_weights: Float[np.ndarray, " nodes"]
    """Their mean is the Bayes factor."""
    peak: Float[np.ndarray, " parameters"]

    @property
    def log_bayes_factor(self) -> float:
        """Against no oscillation."""
        return float(special.logsumexp(self.log_weights) - math.log(len(self.nodes)))

    @property
    def weights(self) -> Float[np.ndarray, " nodes"]:
        """They add up to 1."""
        return special.softmax(self.log_weights)

    def sample(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Nodes, chosen independently by their weights."""
        return generator.choice(self.nodes, count, p=self.weights)


class _Cells(NamedTuple):
    """A piecewise constant density along one parameter."""

    edges: Float[Array, " cells+1"]
    log_mass: Float[Array, " cells"]

    @classmethod
    def of(cls, log_density: LogDensity, bounds: Any, count: int) -> Self:
        window = window_of(log_density, *bounds)
        at, _ = crowded(window.bottom, window.top, jnp.linspace(0, 1, 2 * count + 1))
        values = jnp.maximum(jax.vmap(log_density)(at[1::2]), NOTHING)
        return cls(at[::2], values + jnp.log(jnp.diff(at[::2])))

    def draw(self, uniform: Scalar) -> tuple[Scalar, Scalar, Array]:
        """The place of a uniform number, the log-density there, and its cell."""
        shares = jax.nn.softmax(self.log_mass)
        # A cell beside a heavy one may hold a flank that its middle misses.
        shares += jnp.convolve(shares, jnp.array([0.02, 0, 0.02]), "same")
        ends = jnp.pad(jnp.cumsum(shares := shares / shares.sum()), (1, 0))
        cell = jnp.clip(jnp.sum(ends <= uniform) - 1, 0, len(shares) - 1)
        width = jnp.diff(self.edges)[cell]
        place = self.edges[cell] + width * (uniform - ends[cell]) / shares[cell]
        return place, jnp.log(shares[cell] / width), cell


def integrate(
    experiment: Experiment,
    guide: LikelihoodGuide,
    prior: Prior,
    data: Float[np.ndarray, " bins"],
    resolution: int,
    count: int,
    progress: str | None = None,
) -> Integral:
    """`count` nodes, from `resolution` times the usual cells. Call it under `jax.enable_x64`."""
    projected, rows, columns = _survey(guide, data, prior, resolution)

    def weighed(uniform: np.ndarray) -> tuple[Array, Array, Array]:
        nodes, log_proposal = _nodes(guide, projected, rows, columns, uniform, prior)
        return nodes, log_proposal, _log_posterior(experiment, data, nodes, prior)

    uniform = stats.qmc.Sobol(len(prior.ranges), seed=0).random(count)
    run = in_chunks if count <= NODES else partial(in_threaded_chunks, x64=True, progress=progress)
    nodes, log_proposal, log_posterior = run(weighed, uniform, _NODES_AT_A_TIME)
    peak = _peak(guide, data, rows.edges, nodes[log_posterior.argmax()], prior)
    log_null = float(experiment.log_likelihood(NULL, data))
    return Integral(nodes, log_posterior - log_proposal - log_null, np.asarray(peak))


def _along_row(
    guide: LikelihoodGuide, projected: Projected, prior: Prior, x: Scalar, power: float = _POWER
) -> Callable[..., Scalar]:
    """The guide's log-posterior at x = log10 dm2, as a function of log10 of each mixing."""
    log_likelihood = guide.row(projected, x * _LN_10)

    def log_density(*mixings: Scalar) -> Scalar:
        point = prior.chart.point(*(jnp.exp(_LN_10 * each) for each in (x, *mixings)))
        return power * log_likelihood(point) + prior.log_prob(point)

    return log_density


def _marginal(log_density: Callable[..., Scalar], prior: Prior) -> LogDensity:
    """The density of the first mixing."""
    if len(prior.ranges) == 2:
        return log_density
    return lambda y: window_of(partial(log_density, y), *prior.log10_bounds[:, 2]).log_integral


@partial(jit_for_throughput, static_argnums=(2, 3))
def _survey(
    guide: LikelihoodGuide, data: Array, prior: Prior, resolution: int
) -> tuple[Projected, _Cells, _Cells]:
    """The guide about its best row; the rows; and each row's cells in the first mixing."""
    bounds, nodes = prior.log10_bounds.T, guide.log_dm2 / _LN_10
    steps = np.linspace(0, len(nodes) - 1, len(nodes) * resolution)
    x = jnp.clip(jnp.interp(steps, jnp.arange(len(nodes)), nodes), *bounds[0])

    def scan(reference: Sterile, is_near: Array) -> tuple[Sterile, Any]:
        projected = guide.project(data, reference, is_near)

        def one(x: Scalar) -> Any:
            return window_of(_marginal(_along_row(guide, projected, prior, x), prior), *bounds[1])

        found = jax.lax.map(one, x, batch_size=_ROWS_AT_A_TIME)
        best = [each[found.log_integral.argmax()] for each in (x, found.peak)]
        if len(bounds) == 3:
            log_density = partial(_along_row(guide, projected, prior, best[0]), best[1])
            best.append(window_of(log_density, *bounds[2]).peak)
        point = jax.tree.map(jnp.float64, point_at(jnp.array(best), prior.chart))
        return point, (projected, found.log_integral)

    passes = jnp.array([0.0, 1.0] if guide.reduced else [0.0])
    _, found = jax.lax.scan(scan, jax.tree.map(jnp.float64, NULL), passes)
    projected, log_marginal = jax.tree.map(lambda each: each[-1], found)
    edges = row_edges(x, log_marginal, _ROWS * resolution)

    def cells(x: Scalar) -> _Cells:
        marginal = _marginal(_along_row(guide, projected, prior, x), prior)
        return _Cells.of(marginal, bounds[1], _COLUMNS * resolution)

    columns = jax.lax.map(cells, (edges[:-1] + edges[1:]) / 2, batch_size=_ROWS_AT_A_TIME)
    log_mass = jax.nn.logsumexp(columns.log_mass, axis=1) + jnp.log(jnp.diff(edges))
    return projected, _Cells(edges, log_mass), columns


@partial(jit_for_throughput, static_argnums=5)
def _nodes(
    guide: LikelihoodGuide,
    projected: Projected,
    rows: _Cells,
    columns: _Cells,
    uniform: Float[Array, "count parameters"],
    prior: Prior,
) -> tuple[Float[Array, "count parameters"], Float[Array, " count"]]:
    """The places of uniform numbers, and the log-density of such places."""

    def one(uniform: Array) -> tuple[Array, Scalar]:
        drawn = [rows.draw(uniform[0])]
        if len(uniform) == 3:
            drawn.append(_Cells(*(each[drawn[0][2]] for each in columns)).draw(uniform[1]))
        # The last mixing gets cells of its own, since a ridge may be narrower than a row is wide.
        x, *others = (place for place, _, _ in drawn)
        last = partial(_along_row(guide, projected, prior, x), *others)
        cells = _Cells.of(last, prior.log10_bounds[:, -1], columns.log_mass.shape[1])
        places, log_densities, _ = zip(*drawn, cells.draw(uniform[-1]), strict=True)
        return jnp.array(places), jnp.array(log_densities).sum()

    return jax.vmap(one)(uniform)


@partial(jax.jit, static_argnums=3)
def _log_posterior(experiment: Experiment, data: Array, nodes: Array, prior: Prior) -> Array:
    point = point_at(nodes, prior.chart)
    return experiment.log_likelihood(point, data) + prior.log_prob(point)


@partial(jax.jit, static_argnums=4)
def _peak(guide: LikelihoodGuide, data: Array, edges: Array, start: Array, prior: Prior) -> Array:
    """The highest density near a node. There the guide has the likelihood's own slope."""
    projected, bounds = guide.project(data, point_at(start, prior.chart), 1.0), prior.log10_bounds.T
    row = jnp.searchsorted(edges, start[0])
    reach = edges[jnp.minimum(row + 6, len(edges) - 1)] - edges[jnp.maximum(row - 7, 0)]

    def over_mixings(log_density: Callable[..., Scalar], *chosen: Scalar) -> tuple[Scalar, Array]:
        if (axis := len(chosen)) == len(bounds):
            return log_density(*chosen[1:]), jnp.array(chosen)
        inner = partial(over_mixings, log_density, *chosen)
        return highest(inner, start[axis], _PEAK_REACH_DECADES, *bounds[axis])

    def at_dm2(x: Scalar) -> tuple[Scalar, Array]:
        return over_mixings(_along_row(guide, projected, prior, x, power=1.0), x)

    return highest(at_dm2, start[0], reach / 2, *bounds[0])[1]
