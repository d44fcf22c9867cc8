"""Feldman-Cousins with networks: a classifier's ratio is the statistic, and a MAP the best fit."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsterile.bayesian.coordinates import coordinates_from
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist import FeldmanCousins, Scan, feldman_cousins
from jaxsterile.frequentist.grids import checked_grid, dense_axes
from jaxsterile.frequentist.trials import checked_trials
from jaxsterile.kernel.stream import outcome_type, point_key
from jaxsterile.neural.estimator import Estimator
from jaxsterile.neural.inference import Engine
from jaxsterile.physics import Point
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.results import Result

_TRIALS_A_CALL = 50


@dataclass(frozen=True)
class NetworkStatistic:
    """-2 ln of the `dnre` ratio between a point and the MAP of `best_fit` (default: `ratio`).

    Pass it to `run_trials` or `feldman_cousins` in place of the exact delta chi2.

    Args:
        ratio: an estimator of the method `dnre`, trained with the default prior.
        best_fit: an estimator of any method, for the same experiment and prior.

    >>> statistic = js.NetworkStatistic(dnre, npe)  # doctest: +SKIP
    >>> js.run_trials(danss, trials=2000, statistic=statistic)  # doctest: +SKIP
    """

    ratio: Estimator
    best_fit: Estimator | None = None

    def __post_init__(self) -> None:
        if getattr(self.ratio, "method", None) != "dnre":
            raise InputError("the ratio must be an estimator of the method 'dnre'")

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records."""
        finder = self.best_fit or self.ratio
        return {"ratio": self.ratio.record, "best_fit": finder.record}

    def check(self, experiment: Experiment) -> None:
        """Refuse other experiments, and any prior under which a MAP is not the best fit."""
        space = checked_experiment(experiment).space
        if space.profiled_in(space.planes[0]):
            raise InputError(
                "a statistic from networks needs experiments of one channel, with at most dm2 and "
                f"one more parameter free, but these have {', '.join(space.parameters)}: "
                "hold the others fixed with within"
            )
        for estimator in (self.ratio, self.best_fit or self.ratio):
            estimator.check(experiment, "log_uniform")

    def job(self, experiment: Experiment, points: Point, seed: int) -> "_Job":
        """The statistic of full pseudoexperiments."""
        self.check(experiment)
        return _Job(self, experiment.rescaled, points.rows(), seed)


@dataclass(frozen=True, eq=False)
class _Job:
    """One packet of trials a call, for which the points take turns."""

    statistic: NetworkStatistic
    experiment: Experiment
    points: Float[np.ndarray, "points parameters"]
    seed: int
    size: int = 1

    @property
    def dtype(self) -> np.dtype:
        return outcome_type(1, _TRIALS_A_CALL)

    def prepare(self) -> None:
        self(0)

    def __call__(self, start: int) -> np.ndarray:
        turn, row = divmod(start, len(self.points))
        ratio = self.statistic.ratio
        at = self.points[row]
        engines = ratio.engine, (self.statistic.best_fit or ratio).engine
        with jax.enable_x64(False):  # The setting is per thread.
            key = point_key(self.seed, at)
            first = turn * _TRIALS_A_CALL
            values = np.asarray(_trials(*engines, self.experiment, key, first, at))
        return np.array([(values[:, None], np.isfinite(values))], self.dtype)


@dataclass(frozen=True, repr=False, eq=False)
class NetworkFit(Result, kind="network_fit"):
    """Confidence regions from networks. The trials calibrate any error of the networks.

    >>> js.plots.outline(js.network_fit(danss, dnre, npe))  # doctest: +SKIP
    """

    best: Point
    """The MAP that stands for the best fit."""
    scan: Scan
    """Its `chi2` is the statistic of the data."""
    feldman_cousins: FeldmanCousins
    provenance: Provenance

    @property
    def best_dm2(self) -> float:
        """That of `best`, in eV^2."""
        return float(self.best["dm2"])

    @property
    def best_ue4(self) -> float:
        """That of `best`."""
        return float(self.best.get("ue4"))

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 mixing"]:
        """The statistic over the scan."""
        return self.scan.chi2

    @property
    def description(self) -> str:
        """The networks behind it."""
        return f"dnre ratio, {self.provenance.settings['statistic']['best_fit']['method']} best fit"

    def critical_values(self, level: float) -> Float[np.ndarray, "dm2 mixing"]:
        """The largest allowed statistic at each point of the scan."""
        return self.feldman_cousins.critical_values(level, at=self.scan.points)

    def allowed(self, level: float) -> Bool[np.ndarray, "dm2 mixing"]:
        """Which points of the scan lie in the confidence region.

        Args:
            level: the confidence level, such as 0.95.

        >>> result.allowed(0.95).shape == result.scan.chi2.shape  # doctest: +SKIP
        True
        """
        return self.delta_chi2 <= self.critical_values(level)

    def __str__(self) -> str:
        space = self.provenance.space
        values = ", ".join(f"{space.heading(n)} = {self.best[n]:.4g}" for n in space.reported)
        return f"{self.feldman_cousins}\nBest fit {values} ({self.description})"


def network_fit(
    experiment: Experiment,
    ratio: Estimator,
    best_fit: Estimator | None = None,
    data: ArrayLike | None = None,
    *,
    trials: int = 400,
    grid: int = 20,
    seed: int = 0,
    progress: bool = True,
) -> NetworkFit:
    """Confidence regions by Feldman-Cousins with a `NetworkStatistic`.

    Args:
        experiment: with at most dm2 and one more parameter free.
        ratio: an estimator of the method `dnre`, trained on it with the default prior.
        best_fit: the estimator whose MAP is the best fit. The default is `ratio`.
        data: in the unit and the order of `experiment.observed`, which is the default.
        trials: the number at each point of the grid.
        grid: its steps each way.
        seed: that of the trials.
        progress: whether to show it.

    >>> import jaxsterile as js
    >>> danss = js.load("danss")
    >>> js.network_fit(danss, js.train(danss, "dnre")).allowed(0.95)  # doctest: +SKIP
    """
    statistic = NetworkStatistic(ratio, best_fit)
    statistic.check(experiment)
    grid = checked_grid(grid)
    trials = checked_trials("trials", trials, grid**2)
    seed = checked_seed(seed)
    settings = {"trials": trials, "grid": grid, "seed": seed, "statistic": statistic.settings}
    provenance = Provenance.of(experiment, data, **settings)
    x = ratio.one_data_set(data)
    construction = feldman_cousins(
        experiment, grid=grid, trials=trials, seed=seed, statistic=statistic, progress=progress
    )
    best = jax.tree.map(float, (best_fit or ratio).map(x))
    plane = construction.plane
    dm2, mixing = dense_axes(experiment, plane)
    points = experiment.space.on_plane(plane, dm2[:, None], mixing)
    log_ratio = ratio.log_prob(points, x) - ratio.log_prob(best, x)
    scan = Scan(dm2, mixing, np.maximum(-2 * log_ratio, 0), points, plane.name, 0.0, provenance)
    return NetworkFit(best, scan, construction, provenance)


@jit_for_throughput
def _trials(
    ratio: Engine, finder: Engine, experiment: Experiment, key: Array, first: int, at: Array
) -> Float[Array, " trials"]:
    space = experiment.space
    point = point_from_rows(space.names, at)
    coordinates = jnp.array(coordinates_from(space.free_values(point), space))
    # Below the prior's smallest mixing, the networks cannot tell one point from another.
    tested = jnp.clip(coordinates, *ratio.summary.log10_bounds)

    def one(index: Array) -> Array:
        own_key = jax.random.fold_in(jax.random.wrap_key_data(key), index)
        x = experiment.simulate(own_key, point)
        values = jax.vmap(ratio.given(x).unnormalised)(jnp.stack([finder.given(x).peak(), tested]))
        return jnp.maximum(2 * (values[0] - values[1]), 0)

    return jax.vmap(one)(first + jnp.arange(_TRIALS_A_CALL))
