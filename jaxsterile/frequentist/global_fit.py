"""The whole frequentist analysis: best fit, significance and allowed regions."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.poisson import PoissonBlock
from jaxsterile.experiments.provenance import Provenance, one_data_set, simulable
from jaxsterile.frequentist import tail
from jaxsterile.frequentist.goodness import GoodnessOfFit
from jaxsterile.frequentist.minima import best_fit
from jaxsterile.frequentist.neyman import grid_axes, usual_effort
from jaxsterile.frequentist.planes import planes_of
from jaxsterile.frequentist.regions import Regions, find_regions
from jaxsterile.frequentist.significance import TrialsPValue, trials_needed, wilks_critical_value
from jaxsterile.frequentist.tail import Tail, weighted_trials
from jaxsterile.frequentist.trials import Campaign, Trials, checked_trials, runner_for
from jaxsterile.oscillation import NULL
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.runner import Store

_FEWEST_PLAIN_TRIALS_IN_TAIL = 25
_MOST_SLOW_WEIGHTED = 65_536


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Regions, kind="fit"):
    """A global fit, calibrated by trials."""

    null_trials: Trials
    tail: Tail | None = None
    """Weighted trials, if too few plain ones reached the data."""
    other_planes: tuple[Regions, ...] = ()
    """A fit of three parameters is itself the regions of one plane, and these are the others."""

    @property
    def planes(self) -> dict[str, Regions]:
        """The regions in each plane: `ee`, `mumu` and `mue`, or the only one."""
        return {each.scan.plane.channel: each for each in (self, *self.other_planes)}

    @property
    def goodness_of_fit(self) -> GoodnessOfFit | None:
        """That of the best fit."""
        return self.best_fit.goodness_of_fit

    @property
    def p_value(self) -> TrialsPValue:
        """How often trials without oscillation reach the observed delta chi2."""
        if self.tail is None or self.tail.faults():
            return self.null_trials.p_value(self.best_fit.delta_chi2_null)
        return self.tail.p_value()

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        grids = (each.feldman_cousins.trials for each in self.planes.values())
        runs, weighted = (self.null_trials, *grids), self.tail
        fits = sum(run.total for run in runs)
        return {
            "experiments": self.provenance.names,
            "bins": len(self.best_fit.data),
            **self.best_fit.summary(),
            "planes": list(self.planes),
            "trials": asdict(self.p_value),
            "importance_sampling": weighted and weighted.checks() | {"faults": weighted.faults()},
            "null_critical_95": float(self.null_trials.critical_values(0.95)),
            "fits": fits,
            "failed_fits": sum(run.failed_fits for run in (*runs, weighted) if run),
            "fits_per_second": fits / sum(run.seconds for run in runs),
            "provenance": asdict(self.provenance),
        }

    def __str__(self) -> str:
        summary = self.summary()
        rows = {"Null, by Wilks": self.best_fit.wilks, "Null, by trials": self.p_value}
        if check := summary["importance_sampling"]:
            rows["Weighted trials"] = (
                f"not used: {'; '.join(check['faults'])}"
                if check["faults"]
                else f"mean weight {check['mean_weight']:.3f} +- {check['mean_weight_error']:.3f}; "
                f"{check['effective_trials']:,.0f} effective trials in the tail"
            )
        rows |= {
            "95% critical": f"{summary['null_critical_95']:.2f} at the null "
            f"(Wilks: {wilks_critical_value(0.95, len(self.provenance.parameters)):.2f})",
            "Trials": f"{summary['fits']:,} fitted at {summary['fits_per_second']:,.0f} a second; "
            f"{summary['failed_fits']:,} did not converge",
        }
        return "\n".join([str(self.best_fit), "", *(f"{k:17}{v}" for k, v in rows.items())])


def _can_occur_without_oscillation(
    experiment: Experiment, data: Float[np.ndarray, " bins"]
) -> bool:
    """If not, p is 0, and weighted trials would measure only the floor under Poisson means."""
    counting = (block for block in experiment.blocks if isinstance(block, PoissonBlock))
    return not any(data[block.bins][block.null_shape == 0].any() for block in counting)


def fit_provenance(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    trials: int | None,
    grid: int | None,
    null_trials: int,
    seed: int,
) -> Provenance:
    """What `fit` would record, checked."""
    planes_of(simulable(experiment), "a fit with regions")
    grid, trials = usual_effort(experiment, grid, trials)
    grid = len(grid_axes(grid)[0])
    settings = {
        "trials": checked_trials("trials", trials, grid**2, fewest=trials_needed(0.9)),
        "grid": grid,
        "null_trials": checked_trials("null trials", null_trials, 1, fewest=trials_needed(0.95)),
        "seed": checked_seed(seed),
    }
    one_data_set(experiment, data)
    return Provenance.of(experiment, data, **settings)


def fit(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    trials: int | None = None,
    grid: int | None = None,
    null_trials: int = 100_000,
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Any = None,
) -> Fit:
    """Fit `data` (default: the published), and calibrate the result with pseudoexperiments.

    `trials` are thrown at each of `grid` x `grid` points, and `null_trials` without oscillation.
    Where too few of those reach the data, weighted trials measure the p-value. By default there are
    1,000 at 50 x 50 points; where fits are slower, 512 at 16 x 16 in each plane.
    """
    provenance = fit_provenance(
        experiment, data, trials=trials, grid=grid, null_trials=null_trials, seed=seed
    )
    null_trials, seed = provenance.settings["null_trials"], provenance.settings["seed"]
    minima = best_fit(experiment, data)
    with runner_for(Fit.kind, provenance, progress, store, client, data=data) as runner:
        campaign = Campaign(runner, seed)
        effort = provenance.settings["grid"], provenance.settings["trials"]
        regions, *others = (
            find_regions(campaign, "grid", experiment, minima, plane, *effort)
            for plane in planes_of(experiment, "a fit with regions")
        )
        null = campaign.delta_chi2("null", experiment, NULL, null_trials)
        observed, weighted = minima.delta_chi2_null, None
        is_far = null.p_value(observed).k < min(_FEWEST_PLAIN_TRIALS_IN_TAIL, null_trials / 100)
        if is_far and _can_occur_without_oscillation(experiment, minima.data):
            most = tail.MOST_TRIALS if experiment.is_tabulable_plane else _MOST_SLOW_WEIGHTED
            count = int(np.clip(null_trials, tail.FEWEST_TRIALS, most))
            weighted = weighted_trials(campaign, experiment, observed, count)
    return Fit(
        minima, regions.scan, regions.feldman_cousins, provenance, null, weighted, tuple(others)
    )
