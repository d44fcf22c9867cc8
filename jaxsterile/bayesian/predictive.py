"""Posterior predictive checks: does each experiment look like what the posterior would produce?"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy import stats

from jaxsterile.bayesian.density import weighted_quantiles
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.units import rescaled
from jaxsterile.physics import Point
from jaxsterile.runs.workers import in_chunks


@dataclass(frozen=True, eq=False)
class PredictiveCheck:
    """One experiment's own chi2 at draws from the posterior."""

    name: str
    degrees_of_freedom: int
    chi2: Float[np.ndarray, " draws"]

    def p_value(self, weights: Float[np.ndarray, " draws"]) -> float:
        """How often data replicated from the posterior fit worse than the real data do.

        At its own point a replica's chi2 follows the chi2 distribution exactly, so none is thrown.
        """
        return float(np.average(stats.chi2.sf(self.chi2, self.degrees_of_freedom), weights=weights))

    def quantiles(self, weights: Float[np.ndarray, "..."], shares: Sequence[float]) -> np.ndarray:
        """Quantiles of the real data's chi2 over the posterior."""
        return weighted_quantiles(self.chi2, weights.ravel(), np.asarray(shares))


def predictive_checks(
    experiment: Experiment, data: Float[np.ndarray, " bins"], draws: Point
) -> tuple[PredictiveCheck, ...]:
    """The check of each part. A stand-in for unpublished data has nothing to check."""
    measured = (m for m in experiment.measurements if m.source.is_measured and len(m.observed))
    if not (parts := [Experiment([each], experiment.physics) for each in measured]):
        return ()
    data = rescaled(data, experiment.units)
    own_data = [data[experiment.slices[part.names[0]]] for part in parts]
    each_chi2 = in_chunks(
        lambda points: _each_chi2(parts, points, own_data),
        draws.reshape(-1),
        4 * min(experiment.points_at_a_time, 512),
    )
    return tuple(
        PredictiveCheck(part.names[0], part.blocks[0].degrees_of_freedom, np.asarray(chi2))
        for part, chi2 in zip(parts, each_chi2, strict=True)
    )


@jax.jit
def _each_chi2(parts: list[Experiment], draws: Point, data: list[Array]) -> list[Array]:
    # A published chi2 may hold ln det V, which is no misfit.
    terms = (part.blocks[0].misfit for part in parts)
    return [jax.vmap(term, (0, None))(draws, x) for term, x in zip(terms, data, strict=True)]
