"""Feldman-Cousins with networks: a classifier's ratio is the statistic, and a MAP the best fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsterile.bayesian.priors import Prior
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist import FeldmanCousins, Scan, feldman_cousins
from jaxsterile.frequentist.scanning import dense_axes
from jaxsterile.kernel.stream import Chunk
from jaxsterile.neural.estimator import Estimator
from jaxsterile.neural.inference import Engine
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.random import stream_key
from jaxsterile.runs.results import Result
from jaxsterile.runs.workers import in_threads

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
        for estimator in (self.ratio, self.best_fit or self.ratio):
            estimator.check(experiment, Prior.log_uniform())

    def stream(
        self, experiment: Experiment, dm2: np.ndarray, ue4: np.ndarray, trials: int, seed: int
    ) -> Iterator[Chunk]:
        """The statistic of full pseudoexperiments, by point and then by trial."""
        self.check(experiment)
        engines = self.ratio.engine, (self.best_fit or self.ratio).engine

        def run(task: tuple[int, int]) -> Chunk:
            at, first = np.array([dm2[task[0]], ue4[task[0]]]), task[1]
            with jax.enable_x64(False):  # The setting is per thread.
                values = _trials(*engines, experiment, stream_key(seed, at), first, at)
            values = np.asarray(values)[: trials - first]
            return values, np.isfinite(values)

        starts = range(0, trials, _TRIALS_A_CALL)
        return in_threads(run, ((point, first) for point in range(len(dm2)) for first in starts))


@dataclass(frozen=True, repr=False, eq=False)
class NetworkFit(Result, kind="network_fit"):
    """Confidence regions from networks. The trials calibrate any error of the networks."""

    best_dm2: float
    best_ue4: float
    scan: Scan
    """Its `chi2` is the statistic of the data."""
    feldman_cousins: FeldmanCousins
    provenance: Provenance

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
        points = Sterile(self.scan.dm2[:, None], self.scan.ue4)
        return self.feldman_cousins.critical_values(level, at=points)

    def allowed(self, level: float) -> Bool[np.ndarray, "dm2 ue4"]:
        """Which points of the scan lie in the confidence region."""
        return self.delta_chi2 <= self.critical_values(level)

    def __str__(self) -> str:
        return (
            f"{self.feldman_cousins}\nBest fit dm2 = {self.best_dm2:.4g} eV^2, "
            f"ue4 = {self.best_ue4:.3g} ({self.description})"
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
    settings = {"trials": trials, "grid": grid, "seed": seed, "statistic": statistic.settings}
    provenance, x = Provenance.of(experiment, data, **settings), ratio.one_data_set(data)
    construction = feldman_cousins(
        experiment, grid=grid, trials=trials, seed=seed, statistic=statistic, progress=progress
    )
    best, (dm2, ue4) = (best_fit or ratio).map(x), dense_axes()
    log_ratio = ratio.log_prob(Sterile(dm2[:, None], ue4), x) - ratio.log_prob(best, x)
    scan = Scan(dm2, ue4, np.maximum(-2 * log_ratio, 0), provenance)
    return NetworkFit(float(best.dm2), float(best.ue4), scan, construction, provenance)


@jit_for_throughput
def _trials(
    ratio: Engine, finder: Engine, experiment: Experiment, key: Array, first: int, at: Array
) -> Float[Array, " trials"]:
    # Below the prior's smallest mixing, the networks cannot tell one point from another.
    tested = jnp.clip(jnp.log10(at), *ratio.summary.log10_bounds)

    def one(index: Array) -> Array:
        own_key = jax.random.fold_in(jax.random.wrap_key_data(key), index)
        x = experiment.simulate(own_key, Sterile(*at))
        values = jax.vmap(ratio.given(x).unnormalised)(jnp.stack([finder.given(x).peak(), tested]))
        return jnp.maximum(2 * (values[0] - values[1]), 0)

    return jax.vmap(one)(first + jnp.arange(_TRIALS_A_CALL))
