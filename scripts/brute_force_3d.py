"""A slow float64 search over the default ranges, with no table or search of the kernel's."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import make_interp_spline

import jaxsterile as js
from jaxsterile.experiments.blocks.varying import VaryingBlock, factorised_terms
from jaxsterile.physics import DM2_RANGE_EV2
from jaxsterile.runs.workers import in_chunks, in_threads

LOG_DM2 = np.linspace(*np.log(DM2_RANGE_EV2), 1021)
STRIDE = 4  # Varying covariances are factorised at every fourth node, and interpolated.
SMALL = np.r_[0.02, np.geomspace(0.04, 0.5**0.5, 13)]
UE4, UMU4 = np.r_[0, SMALL], np.r_[0, SMALL[:8], SMALL[9::2]]
LOW, HIGH = np.array([LOG_DM2[0], 0, 0]), np.array([LOG_DM2[-1], SMALL[-1], SMALL[-1]])
STARTS, START_MARGIN, ITERATIONS, STEP = 8, 4.0, 25, 1e-5


def point(at: np.ndarray) -> js.Sterile:
    """The points at (ln dm2, ue4, umu4)."""
    log_dm2, ue4, umu4 = jnp.moveaxis(at, -1, 0)
    return js.Sterile(jnp.exp(log_dm2), ue4, umu4)


def place(at: js.Sterile) -> np.ndarray:
    """The inverse of `point`."""
    dm2, ue4, umu4 = at.rows().T
    return np.clip(np.c_[np.log(dm2), ue4, umu4], LOW, HIGH)


def chi2(experiment: js.Experiment, at: np.ndarray, data: np.ndarray) -> np.ndarray:
    """The experiment's chi2 of each data set at its own place."""
    return in_chunks(
        lambda both: experiment.chi2(point(both[0]), both[1]), (at, data), 64, x64=True
    )


def lowest_chi2(experiment: js.Experiment, data: np.ndarray, *hints: js.Sterile) -> np.ndarray:
    """Each data set's global minimum, from the best nodes of a dense grid and from the hints."""
    profile, mixings = _grid_profile(experiment, data)
    padded = np.pad(profile, ((0, 0), (1, 1)), constant_values=np.inf)
    minima = np.where((profile <= padded[:, :-2]) & (profile < padded[:, 2:]), profile, np.inf)
    nodes = minima.argsort(axis=1)[:, :STARTS]
    close = np.take_along_axis(minima, nodes, 1) < profile.min(1, keepdims=True) + START_MARGIN
    row, node = np.nonzero(close)[0], nodes[close]
    starts = np.vstack([np.c_[LOG_DM2[node], mixings[row, node]], *map(place, hints)])
    row = np.r_[row, np.tile(np.arange(len(data)), len(hints))]
    halves = np.array_split(np.arange(len(row)), 2)
    reached = in_threads(lambda i: _descend(experiment, starts[i], data[row[i]]), halves)
    lowest = np.full(len(data), np.inf)
    np.minimum.at(lowest, row, np.concatenate(list(reached)))
    return lowest


@jax.jit
def _along_dm2(experiment: js.Experiment, data: jax.Array, mixings: jax.Array) -> tuple:
    """chi2 less a constant: of the blocks that need no factorisation, and of those that do."""
    places = jnp.c_[LOG_DM2, jnp.tile(mixings, (len(LOG_DM2), 1))]
    quick, slow = jnp.zeros((len(data), len(places))), jnp.zeros((len(data), len(places[::STRIDE])))
    for block in experiment.blocks:
        x = data[:, block.bins]
        if isinstance(block, VaryingBlock):

            def factorised(mean: jax.Array, b: VaryingBlock = block, x: jax.Array = x) -> jax.Array:
                misfit, log_det = factorised_terms(b.covariance, mean, x)
                return misfit + b.covariance.chi2_has_log_det * log_det

            means = jax.vmap(lambda at, b=block: b.state(point(at)))(places[::STRIDE])
            slow += jax.lax.map(factorised, means).T
        elif getattr(block, "has_fixed_covariance", False):
            means = jax.vmap(lambda at, b=block: b.whitened(b.expected(point(at))))(places)
            quick += jnp.sum(means**2, axis=1) - 2 * jax.vmap(block.whitened)(x) @ means.T
        else:
            quick += jax.lax.map(lambda at, b=block, x=x: b.of_many(point(at), x)[0], places).T
    return quick, slow


def _grid_profile(experiment: js.Experiment, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each dm2, the lowest chi2 on the grid (less a constant) and its mixings."""

    def values(mixings: tuple[float, float]) -> np.ndarray:
        with jax.enable_x64(True):
            quick, slow = map(np.asarray, _along_dm2(experiment, data, np.array(mixings)))
        return quick + make_interp_spline(LOG_DM2[::STRIDE], slow, axis=1)(LOG_DM2)

    grid = list(itertools.product(UE4, UMU4))[1:]
    profile, best = (
        np.full((len(data), len(LOG_DM2)), np.inf),
        np.zeros((len(data), len(LOG_DM2), 2)),
    )
    for mixings, found in zip(grid, in_threads(values, grid), strict=True):
        best[found < profile] = mixings
        profile = np.minimum(profile, found)
    return profile, best


def _descend(experiment: js.Experiment, at: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Damped Newton steps with finite differences. A step counts only if chi2 falls."""
    value, damping = chi2(experiment, at, data), np.full(len(at), 1e-3)
    pairs, live = list(itertools.combinations(range(3), 2)), np.arange(len(at))
    offsets = STEP * np.vstack([np.zeros(3), np.eye(3), -np.eye(3), 1 - np.eye(3)[::-1]])
    for _ in range(ITERATIONS):
        centre = np.clip(at[live], LOW + 2 * STEP, HIGH - 2 * STEP)
        around = (centre + offsets[:, None]).reshape(-1, 3)
        found = chi2(experiment, around, np.tile(data[live], (len(offsets), 1)))
        (mid,), up, down, both = np.split(found.reshape(len(offsets), -1), [1, 4, 7])
        slope, hessian = (up - down).T / (2 * STEP), np.zeros((len(live), 3, 3))
        hessian[:, range(3), range(3)] = (up - 2 * mid + down).T / STEP**2
        for (i, j), corner in zip(pairs, both, strict=True):
            hessian[:, i, j] = hessian[:, j, i] = (corner - up[i] - up[j] + mid) / STEP**2
        is_free = ~((at[live] <= LOW) & (slope > 0) | (at[live] >= HIGH) & (slope < 0))
        sizes, axes = np.linalg.eigh(hessian * is_free[:, None] * is_free[..., None])
        sizes = abs(sizes) + damping[live, None] * (abs(sizes) + 100)
        step = np.einsum("nij,nj,nkj,nk->ni", axes, 1 / sizes, axes, slope * is_free)
        trial = np.clip(np.where(is_free, centre - step, at[live]), LOW, HIGH)
        gain = value[live] - chi2(experiment, trial, data[live])
        at[live[gain > 0]], value[live] = trial[gain > 0], value[live] - np.maximum(gain, 0)
        damping[live] = np.where(gain > 0, damping[live] / 10, damping[live] * 10 + 0.1)
        if not len(live := live[abs(gain) > 3e-4]):
            break
    return value
