"""Wilks' theorem put to the test: the distributions that trials really follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import optimize, stats

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, simulable
from jaxsterile.frequentist.grids import checked_grid, grid_axes
from jaxsterile.frequentist.neyman import FeldmanCousins
from jaxsterile.frequentist.sides import Sides, pg_degrees_of_freedom, shared_pulls, side_trials
from jaxsterile.frequentist.significance import trials_needed, wilks_critical_value
from jaxsterile.frequentist.trials import (
    Campaign,
    Trials,
    checked_trials,
    provenance_of_fits,
    runner_for,
)
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.progress import one_bar, stage
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Client, Store

LEVEL = 0.9

_ZERO = 1e-4  # A fit's rounding error, in chi2.
_TRIALS_A_POINT_SHARE = 100


@dataclass(frozen=True, eq=False)
class Distribution:
    """One statistic's trials without oscillation, and the degrees of freedom that Wilks counts."""

    name: str
    degrees_of_freedom: int
    trials: Trials

    @property
    def values(self) -> Float[np.ndarray, " trials"]:
        """The statistic of every trial."""
        return np.ravel(self.trials.delta_chi2)

    def summary(self) -> dict[str, float]:
        """How far the trials are from the chi2 distribution."""
        values, dof = self.values, self.degrees_of_freedom
        critical, by_wilks = (
            float(self.trials.critical_values(LEVEL)),
            wilks_critical_value(LEVEL, dof),
        )
        return {
            "dof": dof,
            "effective_dof": _matching_degrees_of_freedom(critical),
            "critical_90": critical,
            "wilks_critical_90": by_wilks,
            "wilks_coverage_90": float(self.trials.coverage(by_wilks)),
            "zero_fraction": float(np.mean(values < _ZERO)),
            "ks_distance": float(
                stats.ks_1samp(values, stats.chi2(dof).cdf, method="asymp").statistic
            ),
        }


@dataclass(frozen=True, repr=False, eq=False)
class WilksStudy(Result, kind="wilks"):
    """The delta chi2 of no oscillation: `global`, and where there are both kinds of data, also
    `appearance`, `disappearance` and, unless they share a pull, their parameter goodness of
    fit, `pg`."""

    distributions: tuple[Distribution, ...]
    across_plane: FeldmanCousins | None
    """Trials all over the plane, for experiments of one channel."""
    provenance: Provenance

    def __getitem__(self, name: str) -> Distribution:
        by_name = {each.name: each for each in self.distributions}
        if name not in by_name:
            raise InputError(f"there is no statistic {name!r}: choose from {', '.join(by_name)}")
        return by_name[name]

    def coverage(self, level: float = LEVEL) -> Float[np.ndarray, "dm2 mixing"]:
        """How often Wilks' region holds the true point, on the grid of `across_plane`.

        Args:
            level: the region's nominal confidence level.

        >>> js.wilks(js.load("gallium")).coverage(0.9).min()  # doctest: +SKIP
        """
        if self.across_plane is None:
            raise InputError("coverage across a plane needs one plane that holds all parameters")
        return self.across_plane.trials.coverage(
            wilks_critical_value(level, len(self.provenance.parameters))
        )

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        runs, plane = [self.distributions[0].trials], None
        if self.across_plane is not None:
            runs.append(self.across_plane.trials)
            quantiles = np.quantile(self.coverage(), [0, 0.5, 1]).tolist()
            plane = dict(zip(("lowest", "median", "highest"), quantiles, strict=True))
        return {
            "experiments": self.provenance.names,
            **{each.name: each.summary() for each in self.distributions},
            "wilks_coverage_90_across_plane": plane,
            "failed_fits": sum(run.failed_fits for run in runs),
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        summary, trials = self.summary(), self.distributions[0].trials
        lines = [
            f"{trials.per_point:,} trials without oscillation; "
            f"{summary['failed_fits']:,} fits did not converge",
            f"{'':14}{'Degrees of freedom':>20}{'90% critical value':>21}{'Wilks':>9}",
            f"{'':14}{'Wilks':>9}{'effective':>11}{'Wilks':>12}{'trials':>9}{'covers':>9}"
            f"{'At zero':>9}{'KS':>7}",
        ]
        for each in self.distributions:
            row = summary[each.name]
            lines.append(
                f"{each.name:14}{row['dof']:9}{row['effective_dof']:11.2f}"
                f"{row['wilks_critical_90']:12.2f}{row['critical_90']:9.2f}"
                f"{row['wilks_coverage_90']:9.1%}{row['zero_fraction']:9.1%}"
                f"{row['ks_distance']:7.3f}"
            )
        if "appearance" in summary and "pg" not in summary:
            lines.append("There is no PG statistic: appearance and disappearance share a pull.")
        if plane := summary["wilks_coverage_90_across_plane"]:
            lines.append(
                f"\nAcross the plane, Wilks' 90% region covers {plane['lowest']:.0%} to "
                f"{plane['highest']:.0%} (median {plane['median']:.0%})"
            )
        return "\n".join([str(self.provenance), "", *lines])


def wilks_provenance(experiment: Experiment, *, trials: int, grid: int, seed: int) -> Provenance:
    """What `wilks` would record, checked."""
    return provenance_of_fits(
        simulable(experiment),
        None,
        trials=checked_trials("trials", trials, 1, trials_needed(0.95)),
        grid=checked_grid(grid),
        seed=checked_seed(seed),
    )


def wilks(
    experiment: Experiment,
    *,
    trials: int = 100_000,
    grid: int = 25,
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Client = None,
) -> WilksStudy:
    """Throw pseudoexperiments without oscillation, and compare their fits with Wilks' theorem.

    Args:
        experiment: what to throw and fit.
        trials: the number without oscillation.
        grid: where one plane holds all the parameters, a hundredth as many trials (and at least
            100) also go to each of `grid` x `grid` points.
        seed: of the random numbers.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.wilks(js.toy("oscillatory")).summary()["global"]["critical_90"]  # doctest: +SKIP
    """
    provenance = wilks_provenance(experiment, trials=trials, grid=grid, seed=seed)
    trials, seed = provenance.settings["trials"], provenance.settings["seed"]
    space, across_plane = experiment.space, None
    null, plane = space.null, space.planes[0]
    disappearing = experiment.names_in("ee", "mumu")
    kinds = [name for name in experiment.names if name not in disappearing], disappearing
    with (
        runner_for(WilksStudy.kind, provenance, progress, store, client) as runner,
        one_bar("Fitting", show=progress),
        stage(1, steps=2),
    ):
        campaign = Campaign(runner, seed)
        sides = list(map(experiment.part, kinds)) if all(kinds) else []
        if sides and all(side.space.free for side in sides):
            appearance, disappearance = sides
            thrown = side_trials(
                campaign, Sides.of(appearance, disappearance, experiment), null, trials
            )
            found = [
                _of_fit("global", thrown.joint),
                _of_fit("appearance", thrown.first),
                _of_fit("disappearance", thrown.second),
            ]
            freed = pg_degrees_of_freedom(appearance, disappearance, experiment)
            if freed > 0 and not shared_pulls(appearance, disappearance):
                found.append(Distribution("pg", freed, thrown.pg))
        else:
            found = [_of_fit("global", campaign.delta_chi2("null", experiment, null, trials))]
        if "dm2" in experiment.reads and not space.profiled_in(plane):
            dm2, mixing = grid_axes(space, plane, grid)
            points = space.on_plane(plane, dm2[:, None], mixing)
            each = max(trials // _TRIALS_A_POINT_SHARE, 100)
            on_grid = campaign.delta_chi2("grid", experiment, points, each)
            across_plane = FeldmanCousins(on_grid, dm2, mixing, plane.name)
    return WilksStudy(tuple(found), across_plane, provenance)


def _of_fit(name: str, trials: Trials) -> Distribution:
    return Distribution(name, len(trials.provenance.parameters), trials)


def _matching_degrees_of_freedom(critical: float) -> float:
    """Those of the chi2 distribution that has this 90% value."""
    if critical < _ZERO:
        return 0.0
    return float(optimize.brentq(lambda dof: stats.chi2.cdf(critical, dof) - LEVEL, 1e-4, 1e4))
