"""An experiment's own chi2 in float64, whatever the caller's precision."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.experiments import Experiment
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import for_tracing
from jaxsterile.runs.workers import in_chunks


def at_each(
    experiment: Experiment,
    function: Callable[[Point], Float[Array, "points ..."]],
    point: Point,
    *,
    progress: str | None = None,
) -> Float[np.ndarray, "..."]:
    """A function of a row of points, at any batch of them."""
    size = experiment.points_at_a_time
    found = in_chunks(function, point.reshape(-1), size, x64=True, progress=progress)
    return found.reshape(point.shape + found.shape[1:])


def exact_chi2(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    point: Point,
    *,
    progress: str | None = None,
) -> Float[np.ndarray, "..."]:
    """chi2 at any number of points."""
    return at_each(experiment, lambda at: experiment.chi2(at, data), point, progress=progress)


def exact_misfit(experiment: Experiment, data: Float[np.ndarray, " bins"], point: Point) -> float:
    """chi2 at one point, less the terms that are no residuals, such as ln det V."""
    with jax.enable_x64(True):
        return float(_misfit(for_tracing(experiment), point, experiment.rescaled_data(data)))


def exact_log_chance(
    experiment: Experiment, data: Float[np.ndarray, " bins"], point: Point
) -> Float[np.ndarray, "..."]:
    """The log-probability of these very counts, which bounds their p-value from below.

    It is -inf for data that are not all counts.
    """
    counts = np.rint(data)
    is_counted = all(each.is_counted for each in experiment.measurements)
    if not is_counted or not np.allclose(data, counts, rtol=0, atol=1e-6):
        return np.full(point.shape, -np.inf)
    return at_each(experiment, lambda at: experiment.log_likelihood(at, counts), point)


def asimov_data(experiment: Experiment) -> Float[np.ndarray, " bins"]:
    """The prediction without oscillation."""
    with jax.enable_x64(True):
        return np.asarray(experiment.expected(experiment.space.null))


@jit_for_one_run
def _misfit(experiment: Experiment, point: Point, data: Float[Array, " bins"]) -> Array:
    return jnp.array([b.misfit(point, data[b.bins]) for b in experiment.blocks]).sum()
