"""An experiment's own chi2 in float64, whatever the caller's precision."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.experiments import Experiment
from jaxsterile.oscillation import Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import for_tracing
from jaxsterile.runs.workers import in_threaded_chunks


def exact_chi2(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    point: Sterile,
    *,
    progress: str | None = None,
) -> Float[np.ndarray, "..."]:
    """chi2 at any number of points."""
    rows, shape = flat_points(point)
    size = 2048 if experiment.tabulable_names == experiment.names else 64
    return in_threaded_chunks(
        lambda at: experiment.chi2(Sterile(*at.T), data), rows, size, x64=True, progress=progress
    ).reshape(shape)


def exact_misfit(experiment: Experiment, data: Float[np.ndarray, " bins"], point: Sterile) -> float:
    """chi2 at one point, less the terms that are no residuals, such as ln det V."""
    with jax.enable_x64(True):
        return float(_misfit(for_tracing(experiment), point, experiment.rescaled_data(data)))


def exact_log_chance(
    experiment: Experiment, data: Float[np.ndarray, " bins"], point: Sterile
) -> Float[np.ndarray, "..."]:
    """The log-probability of these very counts, which bounds their p-value from below.

    It is -inf for data that are not all counts.
    """
    rows, shape = flat_points(point)
    is_counted = all(each.covariance is None for each in experiment.measurements)
    if not is_counted or not np.allclose(data, counts := np.rint(data), rtol=0, atol=1e-6):
        return np.full(shape, -np.inf)
    return in_threaded_chunks(
        lambda at: experiment.log_likelihood(Sterile(*at.T), counts), rows, x64=True
    ).reshape(shape)


@jit_for_one_run
def _misfit(experiment: Experiment, point: Sterile, data: Float[Array, " bins"]) -> Array:
    return jnp.array([b.misfit(point, data[b.bins]) for b in experiment.blocks]).sum()
