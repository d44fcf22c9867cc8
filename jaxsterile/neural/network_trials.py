"""Feldman-Cousins with networks: a classifier's ratio is the statistic, and a MAP the best fit."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist import FeldmanCousins, Scan, feldman_cousins
from jaxsterile.frequentist.neyman import grid_axes
from jaxsterile.frequentist.scanning import dense_axes
from jaxsterile.frequentist.trials import Points, checked_trials
from jaxsterile.kernel.stream import outcome_type, point_key
from jaxsterile.neural.estimator import Estimator
from jaxsterile.neural.inference import Engine
from jaxsterile.oscillation import Plane, Sterile
from jaxsterile.oscillation.space import plane_of
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.results import Result

_TRIALS_A_CALL = 50


@dataclass(frozen=True)
class NetworkStatistic:
    """-2 ln of the `dnre` ratio between a point and the MAP of `best_fit` (default: `ratio`).

    Pass it to `run_trials` or `feldman_cousins` in place of the exact delta chi2.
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
        plane_of(checked_experiment(experiment).space.channels, "a statistic from networks")
        for estimator in (self.ratio, self.best_fit or self.ratio):
            estimator.check(experiment, "log_uniform")

    def job(self, experiment: Experiment, points: Points, seed: int) -> "_Job":
        """The statistic of full pseudoexperiments."""
        self.check(experiment)
        return _Job(self, experiment.rescaled, points, seed)


@dataclass(frozen=True, eq=False)
class _Job:
    """One packet of trials a call, for which the points take turns."""

    statistic: NetworkStatistic
    experiment: Experiment
    points: Points
    seed: int
    size: int = 1

    @property
    def dtype(self) -> np.dtype:
        return outcome_type(1, _TRIALS_A_CALL)

    def prepare(self) -> None:
        self(0)

    def __call__(self, start: int) -> np.ndarray:
        turn, row = divmod(start, len(self.points))
        ratio, at = self.statistic.ratio, self.points[row]
        engines = ratio.engine, (self.statistic.best_fit or ratio).engine
        with jax.enable_x64(False):  # The setting is per thread.
            key, first = point_key(self.seed, at), turn * _TRIALS_A_CALL
            values = np.asarray(_trials(*engines, self.experiment, key, first, at))
        return np.array([(values[:, None], np.isfinite(values))], self.dtype)


@dataclass(frozen=True, repr=False, eq=False)
class NetworkFit(Result, kind="network_fit"):
    """Confidence regions from networks. The trials calibrate any error of the networks."""

    best_dm2: float
    best_ue4: float
    scan: Scan
    """Its `chi2` is the statistic of the data."""
    feldman_cousins: FeldmanCousins
    provenance: Provenance
    best_umu4: float = 0.0

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 ue4"]:
        """The statistic over the scan."""
        return self.scan.chi2

    @property
    def description(self) -> str:
        """The networks behind it."""
        return f"dnre ratio, {self.provenance.settings['statistic']['best_fit']['method']} best fit"

    def critical_values(self, level: float) -> Float[np.ndarray, "dm2 ue4"]:
        """The largest allowed statistic at each point of the scan."""
        return self.feldman_cousins.critical_values(level, at=self.scan.points)

    def allowed(self, level: float) -> Bool[np.ndarray, "dm2 ue4"]:
        """Which points of the scan lie in the confidence region."""
        return self.delta_chi2 <= self.critical_values(level)

    def __str__(self) -> str:
        plane, best = self.provenance.plane, Sterile(self.best_dm2, self.best_ue4, self.best_umu4)
        return (
            f"{self.feldman_cousins}\nBest fit dm2 = {self.best_dm2:.4g} eV^2, "
            f"{plane.amplitude_name} = {plane.amplitude(best):.3g} ({self.description})"
        )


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
    """Confidence regions of `data` (default: the published) by a `NetworkStatistic`."""
    statistic = NetworkStatistic(ratio, best_fit)
    statistic.check(experiment)
    grid = len(grid_axes(grid)[0])
    trials, seed = checked_trials("trials", trials, grid**2), checked_seed(seed)
    settings = {"trials": trials, "grid": grid, "seed": seed, "statistic": statistic.settings}
    provenance, x = Provenance.of(experiment, data, **settings), ratio.one_data_set(data)
    construction = feldman_cousins(
        experiment, grid=grid, trials=trials, seed=seed, statistic=statistic, progress=progress
    )
    best, (dm2, mixing) = (best_fit or ratio).map(x), dense_axes(experiment)
    points = provenance.plane.point(dm2[:, None], mixing)
    log_ratio = ratio.log_prob(points, x) - ratio.log_prob(best, x)
    scan = Scan.of(points, np.maximum(-2 * log_ratio, 0), 0.0, provenance)
    return NetworkFit(
        float(best.dm2), float(best.ue4), scan, construction, provenance, float(best.umu4)
    )


@jit_for_throughput
def _trials(
    ratio: Engine, finder: Engine, experiment: Experiment, key: Array, first: int, at: Array
) -> Float[Array, " trials"]:
    # Below the prior's smallest mixing, the networks cannot tell one point from another.
    point = Sterile(*at)
    mixing = Plane(*experiment.space.channels).mixing(point)
    tested = jnp.clip(jnp.log10(jnp.array([point.dm2, mixing])), *ratio.summary.log10_bounds)

    def one(index: Array) -> Array:
        own_key = jax.random.fold_in(jax.random.wrap_key_data(key), index)
        x = experiment.simulate(own_key, point)
        values = jax.vmap(ratio.given(x).unnormalised)(jnp.stack([finder.given(x).peak(), tested]))
        return jnp.maximum(2 * (values[0] - values[1]), 0)

    return jax.vmap(one)(first + jnp.arange(_TRIALS_A_CALL))
