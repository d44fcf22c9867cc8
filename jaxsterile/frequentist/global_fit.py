"""The whole frequentist analysis: best fit, significance and allowed regions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set, simulable
from jaxsterile.frequentist.chi2 import asimov_data
from jaxsterile.frequentist.goodness import GoodnessOfFit
from jaxsterile.frequentist.grids import checked_worth
from jaxsterile.frequentist.minima import best_fit
from jaxsterile.frequentist.pooling.levels import USUAL_LEVELS, Precision, checked_pooled_levels
from jaxsterile.frequentist.regions import Regions, find_regions
from jaxsterile.frequentist.significance import TrialsPValue, trials_needed, wilks_critical_value
from jaxsterile.frequentist.tail import Tail, p_value_of, trials_to_add, weighted_trials
from jaxsterile.frequentist.trials import (
    Campaign,
    Trials,
    checked_trials,
    provenance_of_fits,
    runner_for,
)
from jaxsterile.runs.checks import checked_seed, flattened
from jaxsterile.runs.progress import one_bar, stage
from jaxsterile.runs.runner import Client, Store

_NO_EVENTS = 2e-9
_NULL_SHARE_OF_A_PLANE = 0.5  # Of the work, for the progress bar.


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Regions, kind="fit"):
    """A global fit, calibrated by trials."""

    null_trials: Trials
    tail: Tail | None
    """Weighted trials, if too few plain ones reached the data."""
    other_planes: tuple[Regions, ...]
    """A fit is itself the regions of its default plane, and these are those of any others."""

    @property
    def planes(self) -> dict[str, Regions]:
        """The regions in each plane: by its channel, or by its parameter."""
        return {each.scan.plane_name: each for each in (self, *self.other_planes)}

    @property
    def goodness_of_fit(self) -> GoodnessOfFit | None:
        """That of the best fit."""
        return self.best_fit.goodness_of_fit

    @property
    def p_value(self) -> TrialsPValue:
        """How often trials without oscillation reach the observed delta chi2."""
        return p_value_of(self.best_fit.searched_delta_chi2_null, self.null_trials, self.tail)

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        grids = (each.feldman_cousins.trials for each in self.planes.values())
        runs, weighted = (self.null_trials, *grids), self.tail
        pools = [pool.effort for each in self.planes.values() for pool in each.calibrations]
        fits = sum(run.total for run in runs) + sum(pool.fits for pool in pools)
        seconds = sum(run.seconds for run in runs) + sum(pool.seconds for pool in pools)
        return {
            "experiments": self.provenance.names,
            "bins": len(self.best_fit.data),
            **self.best_fit.summary(),
            "planes": list(self.planes),
            "contours": {
                name: [contour.summary() for contour in regions.contours]
                for name, regions in self.planes.items()
            },
            "pools": {
                name: [asdict(each.effort) for each in regions.calibrations]
                for name, regions in self.planes.items()
            },
            "trials": asdict(self.p_value),
            "importance_sampling": weighted and weighted.summary(),
            "null_critical_95": float(self.null_trials.critical_values(0.95)),
            "fits": fits,
            "failed_fits": sum(run.failed_fits for run in (*runs, *pools, weighted) if run),
            "fits_per_second": fits / seconds,
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        summary = self.summary()
        rows: dict[str, object] = {
            "Null, by Wilks": self.best_fit.wilks,
            "Null, by trials": self.p_value,
        }
        if not self.provenance.space.holds_null:
            rows["Null, by Wilks"] = "does not apply, since the ranges exclude the null point"
        if self.tail is not None:
            rows["Weighted trials"] = self.tail.verdict
        rows |= {
            "95% critical": f"{summary['null_critical_95']:.2f} at the null "
            f"(Wilks: {wilks_critical_value(0.95, len(self.provenance.parameters)):.2f})",
            "Trials": f"{summary['fits']:,} fitted at {summary['fits_per_second']:,.0f} a second; "
            f"{summary['failed_fits']:,} did not converge",
        }
        for name, regions in self.planes.items():
            if lines := [line for each in regions.calibrations for line in each.lines()]:
                label = "Contours" if len(self.planes) == 1 else f"Contours, {name}"
                rows[f"{label} "] = f"\n{'':17}".join(lines)
        if self.provenance.settings.get("fitter") == "general":
            rows["Fitter"] = "the general one, in float64"
        return "\n".join([str(self.best_fit), "", *(f"{k:17}{v}" for k, v in rows.items())])


def _can_occur_without_oscillation(
    experiment: Experiment, data: Float[np.ndarray, " bins"]
) -> bool:
    """If not, p is 0, and weighted trials would measure only the floor under Poisson means."""
    if not experiment.lacks_background:
        return True
    is_counted = [np.full(len(m.observed), m.is_counted) for m in experiment.measurements]
    return not data[np.concatenate(is_counted) & (asimov_data(experiment) < _NO_EVENTS)].any()


def fit_provenance(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    trials: int | None,
    grid: int | None,
    null_trials: int,
    seed: int,
    levels: Sequence[float | str] = (),
) -> Provenance:
    """What `fit` would record, checked."""
    one_data_set(simulable(experiment), data)
    null_trials = checked_trials("null trials", null_trials, 1, fewest=trials_needed(0.95))
    seed = checked_seed(seed)
    aimed = checked_pooled_levels([*flattened([levels]), *USUAL_LEVELS])
    grid, trials = checked_worth(experiment, grid, trials, trials_needed(0.9))
    return provenance_of_fits(
        experiment, data, trials=trials, grid=grid, null_trials=null_trials, seed=seed, levels=aimed
    )


def fit(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    trials: int | None = None,
    grid: int | None = None,
    null_trials: int = 100_000,
    levels: Sequence[float | str] = (),
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Client = None,
) -> Fit:
    """The best fit, its significance and the allowed regions, all calibrated by pseudoexperiments.

    Args:
        experiment: what to fit.
        data: in the unit and the order of `experiment.observed`, which is the default.
        trials: how many plain trials each critical value along a contour is to be worth. Default:
            20,000, or 2,000 where fits are slower.
        grid: the points each way of the grid of plain trials that checks them. Default: 16, or 5
            where fits are slower.
        null_trials: the number without oscillation. Where too few of them reach the data, weighted
            trials measure the p-value.
        levels: confidence levels to measure contours for beside 90, 95 and 99%, such as 0.68 or
            `"5sigma"`.
        seed: of the random numbers.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.fit(js.load("builtin")).p_value.sigma  # doctest: +SKIP
    """
    provenance = fit_provenance(
        experiment,
        data,
        trials=trials,
        grid=grid,
        null_trials=null_trials,
        seed=seed,
        levels=levels,
    )
    null_trials, seed = provenance.settings["null_trials"], provenance.settings["seed"]
    minima = best_fit(experiment, data)
    precision = Precision(*(provenance.settings[name] for name in Precision._fields))
    with (
        runner_for(Fit.kind, provenance, progress, store, client, data=data) as runner,
        one_bar("Fitting", show=progress),
    ):
        campaign, planes, found = Campaign(runner, seed), experiment.space.planes, []
        for done, plane in enumerate(planes):
            with stage(1 / (len(planes) - done + _NULL_SHARE_OF_A_PLANE)):
                found.append(find_regions(campaign, "grid", experiment, minima, plane, precision))
        with stage(0.7):
            null = campaign.delta_chi2("null", experiment, experiment.space.null, null_trials)
        observed, weighted = minima.searched_delta_chi2_null, None
        count = trials_to_add(experiment, null, observed)
        if count and _can_occur_without_oscillation(experiment, minima.data):
            with stage(1):
                weighted = weighted_trials(campaign, experiment, observed, count)
    first, *others = found
    parts = minima, first.scan, first.feldman_cousins, provenance, first.calibrations
    return Fit(*parts, null, weighted, tuple(others))
