"""The statistics of limits along one dm2: for the data, and for trials without oscillation."""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxsterile.frequentist.significance import critical_value
from jaxsterile.kernel import Kernel
from jaxsterile.kernel.fitter import DataSets
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run, jit_for_throughput
from jaxsterile.runs.random import standard_normals, stream_key

BANDS = {
    "strong_2_sigma": 2.0,
    "strong_1_sigma": 1.0,
    "median": 0.0,
    "weak_1_sigma": -1.0,
    "weak_2_sigma": -2.0,
}
"""How far each expected curve's statistic lies above its median, in standard deviations."""

_TIE = 1e-4  # Counts give exact ties, which rounding must not split.
_RASTER_ROUNDING = 0.01  # In chi2. It keeps rounding from excluding where nothing can be seen.
_RASTER_NODES = 13
_LOWEST_LOG_CLS = -50.0


@dataclass(frozen=True, eq=False)
class RowsJob:
    """For each row of points: `BANDS` and then the data, in each method's own terms."""

    kernel: Kernel
    points: Point
    """As (rows, amplitudes)."""
    others: Point | None
    """As (rows, amplitudes, others): the same places, with other values of what is profiled."""
    data: Float[np.ndarray, " bins"] | None
    level: float
    trials: int
    seed: int
    size: int = 4

    @property
    def dtype(self) -> np.dtype:
        """Delta chi2 from the global fit; the raster scan's less its critical value; ln CLs."""
        shape = len(BANDS) + 1, self.points.shape[1]
        fields = [(name, "<f4", shape) for name in ("delta_chi2", "raster", "log_cls")]
        return np.dtype([*fields, ("failed_fits", "<i4")])

    def prepare(self) -> None:
        """Compile, and fit the trials."""
        self._row(0)

    def __call__(self, start: int) -> np.ndarray:
        """The records of `size` rows."""
        rows = np.minimum(np.arange(start, start + self.size), self.points.shape[0] - 1)
        return np.array(list(map(self._row, rows)), self.dtype)

    @cached_property
    def _ensemble(self) -> tuple[DataSets, Array, Array, Array]:
        keys = np.array([stream_key(self.seed, np.array([use])) for use in range(2)])
        with jax.enable_x64(self.kernel.is_general):
            return _ensemble(self.kernel, keys, self.data, self.trials)

    def _row(self, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        statistics, lowest, converged, normals = self._ensemble
        points, others = jax.tree.map(lambda value: value[row], (self.points, self.others))
        with jax.enable_x64(self.kernel.is_general):
            found = _along_row(self.kernel, points, others, statistics, normals)
        objective, without, own, own_raster = map(np.asarray, found)

        def curves(values: np.ndarray) -> np.ndarray:
            ranks = (special.ndtr(list(BANDS.values())) * self.trials).astype(int)
            return np.vstack([np.sort(values[:, :-1])[:, ranks].T, values[:, -1]])

        # Trials of both hypotheses count for both, each by its likelihood: the balance heuristic
        # of Veach and Guibas, "Optimally combining sampling techniques for Monte Carlo rendering".
        thresholds = curves(without[0])
        difference, log_ratio = np.concatenate([without[..., :-1], own], axis=-1)
        reaches = (difference >= thresholds[..., None] - _TIE).astype(np.float32)
        at_point, at_null = (
            np.einsum("cat,at->ca", reaches, special.expit(sign * log_ratio)) for sign in (1, -1)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            log_cls = np.log(at_point) - np.log(at_null)
        # Beyond all trials of the point, CLs is at most the likelihood ratio itself, and at most
        # what one such trial would give.
        ratio_bound = np.mean(without[1] + without[0] / 2, axis=1) - thresholds / 2
        bound = np.minimum(ratio_bound, -np.log(np.maximum(at_null, 1)))
        log_cls = np.where(at_point > 0, log_cls, bound).clip(_LOWEST_LOG_CLS, 0)
        raster = curves(without[0] - np.minimum(without[0].min(axis=0), 0))
        critical, columns = critical_value(own_raster, self.level), raster.shape[1]
        raster -= np.interp(range(columns), _raster_columns(columns), critical) + _RASTER_ROUNDING
        failed = np.count_nonzero(~converged) if row == 0 else 0
        return np.maximum(curves(objective - np.asarray(lowest)), 0), raster, log_cls, int(failed)


def _raster_columns(columns: int) -> np.ndarray:
    """Where the raster scan throws its trials. Its critical value is smooth along a row."""
    return np.unique(np.linspace(0, columns - 1, _RASTER_NODES).round().astype(int))


@partial(jit_for_one_run, static_argnums=3)
def _ensemble(
    kernel: Kernel, keys: Array, data: Array | None, trials: int
) -> tuple[DataSets, Array, Array, Array]:
    """Trials without oscillation and then the data, fitted; and random numbers for other points."""
    indices, null = jnp.arange(trials, dtype=jnp.uint32), kernel.chart.space.null
    at_null, elsewhere = (standard_normals(key, indices, kernel.random_numbers) for key in keys)
    thrown = kernel.throw(null, at_null)
    observed = tuple(own[:1] for own in thrown) if data is None else kernel.statistics(data[None])
    statistics = jax.tree.map(lambda *both: jnp.vstack(both), thrown, observed)
    fits = kernel.fit(statistics, null)
    return statistics, fits.objective, fits.converged, elsewhere


@jit_for_throughput
def _along_row(
    kernel: Kernel, points: Point, others: Point | None, statistics: DataSets, normals: Array
) -> tuple[Array, ...]:
    """The ensemble's profiled objective at each place. Then chi2(point) - chi2(null) with
    ln L(point) - ln L(null), for the ensemble and for each point's own trials. Then their raster
    statistic.
    """

    def with_null(points: Point) -> Point:
        return jax.tree.map(jnp.append, kernel.chart.space.null, points)

    def against_null(statistics: DataSets, points: Point) -> tuple[Array, Array]:
        chi2, minus_2_log = (each.T for each in kernel.compare(statistics, with_null(points)))
        return chi2[1:], jnp.stack([chi2[1:] - chi2[0], (minus_2_log[0] - minus_2_log[1:]) / 2])

    def own_trials(point: Point) -> Array:
        return against_null(kernel.throw(point, normals), point)[1][:, 0]

    def raster_trials(column: Array) -> Array:
        point = jax.tree.map(lambda value: value[column], points)
        chi2, _ = kernel.compare(kernel.throw(point, normals), with_null(points))
        return chi2[:, column + 1] - chi2.min(axis=1)

    objective, without = against_null(statistics, points)
    if others is not None:
        lowest = jax.lax.map(lambda own: kernel.compare(statistics, own)[0].min(axis=1), others)
        objective = jnp.minimum(objective, lowest)
    own = jax.lax.map(own_trials, points)
    own_raster = jax.lax.map(raster_trials, _raster_columns(points.size))
    return objective, without, own.swapaxes(0, 1), own_raster
