"""CLs without trials, as in Qian et al., "The Gaussian CLs method for searches of new physics"."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxsterile.experiments import Experiment
from jaxsterile.frequentist.chi2 import asimov_data, at_each, exact_chi2
from jaxsterile.frequentist.limit_rows import BANDS
from jaxsterile.physics import Point


def gaussian_log_cls(
    experiment: Experiment, points: Point, data: np.ndarray | None
) -> Float[np.ndarray, "curves dm2 amplitudes"]:
    """ln CLs for each of `BANDS`, and then for any data."""
    null, asimov = experiment.space.null, asimov_data(experiment)

    def on_own_asimov(point: Point) -> Array:
        x = experiment.expected(point)
        return experiment.chi2(null, x) - experiment.chi2(point, x)

    # Asimov data lack the noise that offsets a change of ln det V, so it is taken apart.
    in_chi2, left_out = _log_det_changes(experiment, points)
    # The means of chi2(point) - chi2(null): a without oscillation, and -b at the point.
    a = exact_chi2(experiment, asimov, points) - exact_chi2(experiment, asimov, null) - in_chi2
    b = at_each(experiment, on_own_asimov, points) + in_chi2
    a, b = np.maximum(a, 1e-12), np.maximum(b, 1e-12)
    values = [a + 2 * np.sqrt(a) * sigmas for sigmas in BANDS.values()]
    if data is not None:
        observed = exact_chi2(experiment, data, points) - exact_chi2(experiment, data, null)
        values.append(observed + left_out)
    t = np.array(values)
    return special.log_ndtr(-(t + b) / (2 * b**0.5)) - special.log_ndtr(-(t - a) / (2 * a**0.5))


def _log_det_changes(experiment: Experiment, points: Point) -> Float[np.ndarray, "2 ..."]:
    """The change of ln det V from no oscillation: where chi2 includes it, and where it does not."""
    if not any(each.varying for each in experiment.measurements):
        return np.zeros((2, *points.shape))
    at_points, at_null = (
        at_each(experiment, lambda some: _log_dets(experiment, some), each)
        for each in (points, experiment.space.null)
    )
    return np.moveaxis(at_points - at_null, -1, 0)


@jax.jit
def _log_dets(experiment: Experiment, points: Point) -> Float[Array, "points 2"]:
    def one(point: Point) -> Array:
        return jnp.array([block.log_det(point) for block in experiment.blocks]).sum(axis=0)

    return jax.vmap(one)(points)
