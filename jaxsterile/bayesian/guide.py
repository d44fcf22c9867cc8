"""A quick likelihood of one data set, from a kernel's terms. It shows a quadrature where to look.

Tables are exact. A varying covariance is held at a reference point, where the slope of the
log-likelihood is exact. Any other block is called itself.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.bayesian.table import LikelihoodTable, Spline, widened
from jaxsterile.bayesian.windows import SEARCHES, End, Scalar
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.blocks.block import Block
from jaxsterile.kernel.plan import terms_of
from jaxsterile.kernel.terms.exact import ExactTerm
from jaxsterile.kernel.terms.reduced import ReducedTerm
from jaxsterile.kernel.terms.table import TableTerm
from jaxsterile.numerics.linalg import summed
from jaxsterile.physics import Point
from jaxsterile.runs.precision import for_tracing, matmul

_NODES = 768
_EVEN_NODES = 200
_NODES_FOR_BLOCKS = 2048  # Nothing says where a block of data changes fast.
_STRONG_SIGMAS = 500.0
_SEARCHES_IF_STRONG = 7

Bins = Float[Array, " bins"]


class _Parabola(NamedTuple):
    """ln L = slope . change - |root @ change|^2 / 2, for a change of the mean from the null."""

    slope: Bins
    root: Float[Array, "bins bins"]


class Projected(NamedTuple):
    """All that depends on the data."""

    splines: list[Spline]
    parabolas: list[_Parabola]
    block_data: list[Bins]


class Guide(eqx.Module):
    """The log-likelihood up to a constant. Build and use it under `jax.enable_x64`."""

    tables: tuple[LikelihoodTable, ...]
    reduced: tuple[ReducedTerm, ...]
    blocks: tuple[Block, ...]
    log_dm2: Float[np.ndarray, " nodes"]
    """Nodes that are densest where the likelihood changes fastest."""
    is_strong: bool = eqx.field(static=True)
    """Whether a signal may be so strong that its peak needs a longer search."""

    @classmethod
    def of(cls, experiment: Experiment) -> Self | None:
        """The guide of an experiment, unless it would be too slow to be of use."""
        terms = terms_of(experiment)
        blocks = [term.block for term in terms if isinstance(term, ExactTerm)]
        with_data = [block for block in blocks if len(block.bins)]
        if with_data and (len(experiment.space.free) > 2 or any(b.is_costly for b in with_data)):
            return None
        tables = [LikelihoodTable.of(term) for term in terms if isinstance(term, TableTerm)]
        reduced = [jax.tree.map(widened, term) for term in terms if isinstance(term, ReducedTerm)]

        low, high = np.log([experiment.space.dm2.lowest, experiment.space.dm2.high])
        if with_data:
            nodes = np.linspace(low, high, _NODES_FOR_BLOCKS)
        elif len(terms) == len(tables) == 1:
            nodes = tables[0].log_dm2.nodes
        else:
            # The many nodes of a reduced term mostly follow faint ripples.
            own = [*(t.log_dm2.nodes for t in tables), *(r.log_dm2.nodes[::4] for r in reduced)]
            pooled = np.concatenate([*own, np.linspace(low, high, _EVEN_NODES)])
            nodes = np.quantile(pooled, np.linspace(0, 1, _NODES))
        is_strong = bool(with_data) or any(t.strongest_sigmas > _STRONG_SIGMAS for t in tables)
        guide = cls(tuple(tables), tuple(reduced), tuple(blocks), nodes, is_strong)
        return jax.device_put(for_tracing(guide))

    @property
    def searches(self) -> int:
        """How many searches a window needs."""
        return _SEARCHES_IF_STRONG if self.is_strong else SEARCHES

    @property
    def is_exact(self) -> bool:
        """Whether it is the likelihood itself, to the error of its splines."""
        return not self.reduced

    @property
    def is_one_table(self) -> bool:
        """Whether it is at its quickest."""
        return len(self.tables) == 1 and not self.reduced and not self.blocks

    def project(self, data: Bins, reference: Point, nearness: End) -> Projected:
        """`nearness` is 1 for a reference near the best fit, and 0 to keep its covariance fixed."""
        return Projected(
            [table.project(data) for table in self.tables],
            [_parabola(term, data[term.bins], reference, nearness) for term in self.reduced],
            [data[block.bins] for block in self.blocks],
        )

    def row(self, projected: Projected, log_dm2: Scalar) -> Callable[[Point], Scalar]:
        """The log-likelihood as a function of one point with this mass splitting."""
        rows = [t.row(s, log_dm2) for t, s in zip(self.tables, projected.splines, strict=True)]
        forms = []
        for term, (slope, root) in zip(self.reduced, projected.parabolas, strict=True):
            (templates,) = term.templates_at(log_dm2, 0)
            whitened = matmul(templates, root.T)
            forms.append((matmul(templates, slope), matmul(whitened, whitened.T) / 2))

        def log_likelihood(point: Point) -> Scalar:
            total = jnp.zeros(())
            for table, row in zip(self.tables, rows, strict=True):
                total += table.evaluate(row, point)
            for term, (linear, quadratic) in zip(self.reduced, forms, strict=True):
                weights = term.weights(point)
                total += summed(weights * (linear - matmul(weights, quadratic)))
            for block, x in zip(self.blocks, projected.block_data, strict=True):
                total += block.log_likelihood(point, x)
            return total

        return log_likelihood


def _parabola(term: ReducedTerm, x: Bins, reference: Point, nearness: End) -> _Parabola:
    state = term.state(reference)
    mean = term.covariance.mean(state)
    in_state = jnp.eye(len(mean), len(state))
    covariance, pull_back = jax.vjp(term.covariance, state)
    precision = jnp.linalg.inv(covariance)
    solved = matmul(precision, x - mean)
    slope = nearness * pull_back(jnp.outer(solved, solved) - precision)[0] / 2
    # Fisher's information in the covariance, as if it scaled with each bin's mean.
    scaling = nearness * term.covariance.mean(pull_back(precision)[0]) / 2
    in_covariance = jnp.outer(scaling, scaling) * (jnp.eye(len(mean)) + precision * covariance)
    curvature = precision + in_covariance
    slope += matmul(solved + matmul(curvature, mean - term.covariance.null), in_state)
    return _Parabola(slope, matmul(jnp.linalg.cholesky(curvature).T, in_state))
