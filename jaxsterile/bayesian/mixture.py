"""The quadrature of any few parameters: a Sobol set, carried by a mixture that scouts have fitted.

It needs nothing but the experiment's own likelihood, which also weights each node.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsterile.bayesian.jumps import Jumps, coordinates_at
from jaxsterile.bayesian.peaks import refined_peak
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
from jaxsterile.bayesian.scouting import scout
from jaxsterile.runs.workers import in_chunks

MOST_PARAMETERS = 4

_BATCH_NODES = 2**14
_FEWEST_EFFECTIVE_SHARE = 0.02
_NODES_AT_A_TIME = 4096


@dataclass(frozen=True, eq=False)
class FittedMixture(Quadrature):
    """Each effort scouts afresh, so two agree only if both have found the same islands."""

    @property
    def efforts(self) -> tuple[Effort, ...]:
        return Effort(1, 2**16), Effort(1, 2**18), Effort(1, 2**20)

    @property
    def batch_nodes(self) -> int:
        return _BATCH_NODES

    def trusts(self, integral: Integral) -> bool:
        return integral.effective_nodes >= _FEWEST_EFFECTIVE_SHARE * len(integral.nodes)

    def integrate(self, data: Bins, effort: Effort, progress: str | None = None) -> Integral:
        mixture = scout(self.experiment, data, self.prior, jax.random.key(effort.nodes))
        uniform = sobol_set(effort.nodes, mixture.uniform_numbers)
        carry = partial(_nodes, mixture, self.prior)
        nodes, log_proposal = in_chunks(carry, uniform, _NODES_AT_A_TIME, x64=True)
        log_posterior = log_posteriors(self.experiment, data, self.prior, nodes, progress)
        weights, log_evidence = normalised(log_posterior - log_proposal)
        place, height = refined_peak(self.experiment, data, self.prior, nodes, log_posterior)
        return Integral(nodes, weights, Peak(place, height - log_evidence))


@partial(jax.jit, static_argnums=1)
def _nodes(
    mixture: Jumps, prior: Prior, uniform: Float[Array, "count numbers"]
) -> tuple[Float[Array, "count parameters"], Float[Array, " count"]]:
    """The places of uniform numbers, and the log-density of such places."""
    positions = mixture.spread(jnp.clip(uniform, 1e-12, 1 - 1e-12))
    nodes, log_jacobian = coordinates_at(prior, positions)
    return nodes, jax.vmap(mixture.log_prob)(positions) - log_jacobian
