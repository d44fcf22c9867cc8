"""The whole frequentist analysis: best fit, significance and allowed regions."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.minima import BestFit, Minimum, best_fit
from jaxsterile.frequentist.neyman import FeldmanCousins, feldman_cousins, grid_axes
from jaxsterile.frequentist.scanning import Scan, dense_axes, scan
from jaxsterile.frequentist.significance import (
    TrialsPValue,
    trials_needed,
    wilks_critical_value,
)
from jaxsterile.frequentist.trials import Trials, checked_trials, run_trials
from jaxsterile.oscillation import NULL, Sterile
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.results import Result

Method = Literal["trials", "wilks"]

USUAL_LEVELS = (0.9, 0.95, 0.99)


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Result, kind="fit"):
    """A global fit, calibrated by trials."""

    best_fit: BestFit
    scan: Scan
    null_trials: Trials
    feldman_cousins: FeldmanCousins
    provenance: Provenance

    @property
    def p_value(self) -> TrialsPValue:
        """How often trials without oscillation reach the observed delta chi2."""
        return self.null_trials.p_value(self.best_fit.delta_chi2_null)

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 ue4"]:
        """The scan's chi2 above the best fit."""
        return np.maximum(self.scan.chi2 - self.best_fit.best.chi2, 0)

    @property
    def usual_levels(self) -> list[float]:
        """Those of 90, 95 and 99% that the number of trials supports."""
        trials = self.feldman_cousins.trials.per_point
        return [level for level in USUAL_LEVELS if trials >= trials_needed(level)]

    def critical_values(
        self, level: float, method: Method = "trials"
    ) -> Float[np.ndarray, "dm2 ue4"]:
        """The largest allowed delta chi2 at each point of the scan."""
        if method == "wilks":
            return np.full_like(self.scan.chi2, wilks_critical_value(level))
        if method != "trials":
            raise InputError(f"method must be 'trials' or 'wilks', not {method!r}")
        points = Sterile(self.scan.dm2[:, None], self.scan.ue4)
        return self.feldman_cousins.critical_values(level, at=points)

    def allowed(self, level: float, method: Method = "trials") -> Bool[np.ndarray, "dm2 ue4"]:
        """Which points of the scan lie in the confidence region."""
        return self.delta_chi2 <= self.critical_values(level, method)

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        runs = (self.null_trials, self.feldman_cousins.trials)
        fits = sum(run.total for run in runs)
        return {
            "experiments": self.provenance.names,
            "bins": len(self.best_fit.data),
            "best_fit": _described(self.best_fit.best),
            "rival_minima": [_described(rival) for rival in self.best_fit.rivals],
            "chi2_null": self.best_fit.chi2_null,
            "delta_chi2_null": self.best_fit.delta_chi2_null,
            "wilks": asdict(self.best_fit.wilks),
            "trials": asdict(self.p_value),
            "null_critical_95": float(self.null_trials.critical_values(0.95)),
            "fits": fits,
            "failed_fits": sum(run.failed_fits for run in runs),
            "fits_per_second": fits / sum(run.seconds for run in runs),
            "provenance": asdict(self.provenance),
        }

    def __str__(self) -> str:
        summary = self.summary()
        rows = {
            "Null, by Wilks": self.best_fit.wilks,
            "Null, by trials": self.p_value,
            "95% critical": f"{summary['null_critical_95']:.2f} at the null "
            f"(Wilks: {wilks_critical_value(0.95):.2f})",
            "Trials": f"{summary['fits']:,} fitted at {summary['fits_per_second']:,.0f} a second; "
            f"{summary['failed_fits']:,} did not converge",
        }
        return "\n".join([str(self.best_fit), "", *(f"{k:17}{v}" for k, v in rows.items())])


def fit_settings(*, trials: int, grid: int, null_trials: int, seed: int) -> dict[str, int]:
    """The settings of `fit`, checked."""
    grid = len(grid_axes(grid)[0])
    return {
        "trials": checked_trials("trials", trials, grid**2, fewest=trials_needed(0.9)),
        "grid": grid,
        "null_trials": checked_trials("null trials", null_trials, 1, fewest=trials_needed(0.95)),
        "seed": checked_seed(seed),
    }


def fit(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    trials: int = 1000,
    grid: int = 50,
    null_trials: int = 100_000,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Fit `data` (default: the published), and calibrate the result with pseudoexperiments.

    `trials` are thrown at each of `grid` x `grid` points, and `null_trials` without oscillation.
    """
    settings = fit_settings(trials=trials, grid=grid, null_trials=null_trials, seed=seed)
    provenance = Provenance.of(experiment, data, **settings)
    minima = best_fit(experiment, data)
    dm2, ue4 = map(_refined, dense_axes(), (minima.best.dm2, minima.best.ue4))
    return Fit(
        minima,
        scan(experiment, data, dm2=dm2, ue4=ue4, progress=progress),
        run_trials(experiment, NULL, trials=null_trials, seed=seed, progress=progress),
        feldman_cousins(experiment, grid=grid, trials=trials, seed=seed, progress=progress),
        provenance,
    )


def _refined(axis: Float[np.ndarray, " nodes"], best: float) -> Float[np.ndarray, " more_nodes"]:
    """The axis with extra nodes about the best fit, where a strong signal's region is tiny."""
    steps = np.geomspace(1e-4, 0.03, 15)
    return np.union1d(axis, np.clip(best * np.exp(np.r_[-steps, 0, steps]), axis[0], axis[-1]))


def _described(minimum: Minimum) -> dict[str, float]:
    return asdict(minimum) | {"sin2_2theta_ee": minimum.sin2_2theta_ee}
