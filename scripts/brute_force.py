"""A slow float64 global minimisation of chi2 that shares no table or search with the kernel."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxsterile as js
from jaxsterile.physics import DM2_RANGE_EV2
from jaxsterile.runs.workers import in_chunks

LOG_DM2 = np.linspace(*np.log(DM2_RANGE_EV2), 2048)
AMPLITUDES = np.r_[0, np.geomspace(0.002, 0.1, 19, endpoint=False), np.linspace(0.1, 1, 37)]
LOW, HIGH = np.array([LOG_DM2[0], 0.0]), np.array([LOG_DM2[-1], 1.0])
STARTS, START_MARGIN, ITERATIONS, STEP = 6, 1.5, 14, 1e-5


def chi2(experiment: js.Experiment, at: np.ndarray, data: np.ndarray) -> np.ndarray:
    """The experiment's chi2 of each data set at its own (ln dm2, amplitude)."""

    def chunk(both: tuple) -> jax.Array:
        return experiment.chi2(
            js.Sterile.from_amplitude(np.exp(both[0][:, 0]), both[0][:, 1]), both[1]
        )

    with jax.enable_x64(True):
        return in_chunks(chunk, (at, data), size=512)


def _chi2_of_share(experiment: js.Experiment, at: np.ndarray, data: np.ndarray) -> np.ndarray:
    """`chi2` at (ln dm2, 2 |U_e4|^2)."""
    return chi2(experiment, np.c_[at[:, 0], at[:, 1] * (2 - at[:, 1])], data)


def lowest_chi2(experiment: js.Experiment, data: np.ndarray, thrown_at: np.ndarray) -> np.ndarray:
    """Each data set's global minimum, from the best nodes of a dense grid and from the truth."""
    profile, amplitude = _grid_profile(experiment, data)
    padded = np.pad(profile, ((0, 0), (1, 1)), constant_values=np.inf)
    minima = np.where((profile <= padded[:, :-2]) & (profile < padded[:, 2:]), profile, np.inf)
    nodes = minima.argsort(axis=1)[:, :STARTS]
    close = np.take_along_axis(minima, nodes, 1) < profile.min(1, keepdims=True) + START_MARGIN
    row, node = np.nonzero(close)[0], nodes[close]
    starts = np.r_[np.c_[LOG_DM2[node], amplitude[row, node]], thrown_at]
    row = np.r_[row, np.arange(len(data))]
    lowest = np.full(len(data), np.inf)
    np.minimum.at(lowest, row, _descend(partial(chi2, experiment), starts, data[row]))
    if "ue4" in experiment.reads:  # Then chi2 is not smooth in the amplitude at full mixing.
        for most in (0.9, 1.0):
            starts_in_share = np.c_[starts[:, 0], np.minimum(1 - (1 - starts[:, 1]) ** 0.5, most)]
            found = _descend(partial(_chi2_of_share, experiment), starts_in_share, data[row])
            np.minimum.at(lowest, row, found)
    return lowest


@jax.jit
def _data_terms(experiment: js.Experiment, data: jax.Array) -> list:
    """For whitened data y, chi2 = (y - mean) . precision (y - mean) is linear in y and y y."""

    def one(x: jax.Array) -> list:
        terms = []
        for block in experiment.blocks:
            y = block.whitened(x[block.bins])
            terms += [y] if block.has_fixed_covariance else [y, jnp.outer(y, y).ravel()]
        return terms

    return jax.vmap(one)(data)


@jax.jit
def _point_terms(experiment: js.Experiment, points: js.Sterile) -> tuple:
    def one(point: js.Sterile) -> tuple:
        terms, constant = [], 0.0 * point.dm2
        for block in experiment.blocks:
            expected = block.expected(point)
            weighted = mean = block.whitened(expected)
            if block.has_fixed_covariance:
                terms += [-2 * mean]
            else:
                weighted = block.precision(expected) @ mean
                terms += [-2 * weighted, block.precision(expected).ravel()]
            constant += mean @ weighted
        return terms, constant

    return jax.vmap(one)(points)


def _grid_profile(experiment: js.Experiment, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each dm2, the lowest chi2 on the grid (less a constant) and its amplitude."""
    profile = np.full((len(data), len(LOG_DM2)), np.inf)
    best, zeros = np.zeros_like(profile), np.zeros_like(LOG_DM2)
    with jax.enable_x64(True):
        statistics = np.hstack(_data_terms(experiment, data))
        for amplitude in AMPLITUDES:
            points = js.Sterile.from_amplitude(np.exp(LOG_DM2), zeros + amplitude, zeros)
            terms, constant = _point_terms(experiment, points)
            values = statistics @ np.hstack(terms).T + np.asarray(constant)
            best[values < profile] = amplitude
            profile = np.minimum(profile, values)
    return profile, best


def _descend(function: Callable[..., np.ndarray], at: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Damped Newton steps with finite differences. A step counts only if chi2 falls."""
    value, damping = function(at, data), np.full(len(at), 1e-3)
    offsets = STEP * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)])
    for _ in range(ITERATIONS):
        centre = np.clip(at, LOW + 2 * STEP, HIGH - 2 * STEP)
        mid, east, west, north, south, up, down = (function(centre + o, data) for o in offsets)
        slope = np.c_[east - west, north - south] / (2 * STEP)
        curvature = np.c_[east - 2 * mid + west, north - 2 * mid + south] / STEP**2
        mixed = ((up - 2 * mid + down) / STEP**2 - curvature.sum(axis=1)) / 2
        pinned = ((at <= LOW) & (slope > 0)) | ((at >= HIGH) & (slope < 0))
        hessian = (mixed * ~pinned.any(axis=1))[:, None, None] * (1 - np.eye(2))
        hessian += (curvature + damping[:, None] * (abs(curvature) + 1))[:, None] * np.eye(2)
        step = np.linalg.solve(hessian, (slope * ~pinned)[..., None])[..., 0]
        trial = np.clip(np.where(pinned, at, centre - step), LOW, HIGH)
        reached = function(trial, data)
        falls = reached < value
        at, value = np.where(falls[:, None], trial, at), np.minimum(reached, value)
        damping = np.where(falls, damping / 10, damping * 10 + 1e-4)
    return value
