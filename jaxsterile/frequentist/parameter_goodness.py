"""The tension between two experiments, by the parameter goodness of fit.

From Maltoni and Schwetz, "Testing the statistical compatibility of independent data sets".
"""

from dataclasses import asdict, dataclass
from typing import Any

from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.frequentist.grids import FOR_CONTOURS
from jaxsterile.frequentist.minima import BestFit, best_fit, global_minimum
from jaxsterile.frequentist.pooling.levels import Precision
from jaxsterile.frequentist.regions import Regions, find_regions
from jaxsterile.frequentist.sides import Sides, joined, pg_degrees_of_freedom, side_trials, sides_of
from jaxsterile.frequentist.significance import TrialsPValue, WilksPValue, trials_needed
from jaxsterile.frequentist.tail import Tail, p_value_of, trials_to_add
from jaxsterile.frequentist.tension_tail import weighted_side_trials
from jaxsterile.frequentist.trials import (
    Campaign,
    Trials,
    checked_trials,
    provenance_of_fits,
    runner_for,
)
from jaxsterile.physics import Plane
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.progress import one_bar, stage
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Client, Store

_REGIONS_LEVEL, _REGIONS_GRID = 0.95, 3
_TRIALS_FOR_EACH_OF_WORTH = 5


@dataclass(frozen=True, repr=False, eq=False)
class Tension(Result, kind="tension"):
    """Two sides fitted apart and together, with trials thrown at the joint best fit."""

    first: BestFit
    second: BestFit
    joint: BestFit
    degrees_of_freedom: int
    trials: Trials
    regions: tuple[Regions, ...]
    """Those of each side, if they have a plane in common."""
    provenance: Provenance
    tail: Tail | None
    """Weighted trials, if too few plain ones reached the data."""

    @property
    def chi2_pg(self) -> float:
        """How much worse the sides fit together than apart."""
        return max(self.joint.best.chi2 - self.first.best.chi2 - self.second.best.chi2, 0.0)

    @property
    def wilks(self) -> WilksPValue:
        """The significance if the statistic followed the chi2 distribution."""
        return WilksPValue.of(self.chi2_pg, self.degrees_of_freedom)

    @property
    def searched_chi2_pg(self) -> float:
        """`chi2_pg` by the search that trials get."""
        return searched_chi2_pg(self.first, self.second, self.joint)

    @property
    def p_value(self) -> TrialsPValue:
        """How often sides that agree differ as much, with data and trials searched alike."""
        return p_value_of(self.searched_chi2_pg, self.trials, self.tail)

    @property
    def failed_fits(self) -> int:
        """The trials, plain or weighted, in which a fit did not converge."""
        return self.trials.failed_fits + (self.tail.failed_fits if self.tail else 0)

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "experiments": self.provenance.names,
            "chi2_pg": self.chi2_pg,
            "dof": self.degrees_of_freedom,
            "wilks": asdict(self.wilks),
            "trials": asdict(self.p_value),
            "importance_sampling": self.tail and self.tail.summary(),
            "sides": [
                {"experiments": side.provenance.names, **side.summary()}
                for side in (self.first, self.second)
            ],
            "joint": self.joint.summary(),
            "failed_fits": self.failed_fits,
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        fits = {"Side A": self.first, "Side B": self.second, "Together": self.joint}
        rows: dict[str, Any] = {
            label: f"chi2 {fit.best.chi2:.2f} at {fit.place}" for label, fit in fits.items()
        }
        for label, fit in list(fits.items())[:2]:
            rows[label] += f": {', '.join(fit.provenance.names)}"
        for label, fit in fits.items():
            for line in (*fit.search_lines(), *fit.goodness_lines()):
                rows[label] += f"\n{'':12}{line}"
        rows |= {
            "PG chi2": f"{self.chi2_pg:.2f} for {self.degrees_of_freedom} degree(s) of freedom",
            "By Wilks": self.wilks,
            "By trials": self.p_value,
        }
        if self.tail is not None:
            rows["Weights"] = self.tail.verdict
        rows["Trials"] = f"thrown at the joint best fit; {self.failed_fits:,} did not converge"
        return "\n".join([str(self.provenance), "", *(f"{k:12}{v}" for k, v in rows.items())])


def searched_chi2_pg(first: BestFit, second: BestFit, joint: BestFit) -> float:
    """The statistic that is held against trials."""
    return max(joint.searched_chi2 - first.searched_chi2 - second.searched_chi2, 0.0)


def tension_provenance(
    first: Experiment, second: Experiment, data: ArrayLike | None = None, *, trials: int, seed: int
) -> Provenance:
    """What `tension` would record, checked."""
    trials, joint = checked_trials("trials", trials, 1, trials_needed(0.95)), joined(first, second)
    one_data_set(joint, data)
    seed, (first, second) = checked_seed(seed), sides_of(joint, first, second)
    if pg_degrees_of_freedom(first, second, joint) < 1:
        raise InputError("the two sides share no free parameter, so they cannot disagree")
    return provenance_of_fits(
        joint, data, first, second, first_side=list(first.names), trials=trials, seed=seed
    )


def tension(
    first: Experiment,
    second: Experiment,
    data: ArrayLike | None = None,
    *,
    trials: int = 100_000,
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Client = None,
) -> Tension:
    """Whether two independent experiments agree, by the parameter goodness of fit.

    Args:
        first, second: the two sides, under one model. Either's chosen ranges hold for both.
        data: the first's, and then the second's. Default: the observed.
        trials: the number of pseudoexperiments at the joint best fit. Where too few of them reach
            the data, weighted trials measure the p-value.
        seed: of the random numbers.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.tension(js.load("danss"), js.load("gallium")).p_value.sigma  # doctest: +SKIP
    """
    provenance = tension_provenance(first, second, data, trials=trials, seed=seed)
    joint = joined(first, second)
    first, second = sides_of(joint, first, second)
    x = one_data_set(joint, data)
    sides = [(e, None if data is None else x[joint.bins_of(e.names)]) for e in (first, second)]
    trials, seed = provenance.settings["trials"], provenance.settings["seed"]
    left, right = (best_fit(*side) for side in sides)
    with (
        runner_for(Tension.kind, provenance, progress, store, client, data=data) as runner,
        one_bar("Fitting", show=progress),
    ):
        campaign, together, regions = Campaign(runner, seed), global_minimum(joint, data), []
        for plane in _shared_plane(first, second):
            for name, side, minima in zip("ab", (first, second), (left, right), strict=True):
                its_name, precision = f"region_{name}", _precision(side, trials)
                with stage(0.25):
                    regions.append(find_regions(campaign, its_name, side, minima, plane, precision))
        fitted = Sides.of(first, second, joint)
        with stage(0.5):
            thrown = side_trials(campaign, fitted, together.point, trials).pg
        observed, weighted = searched_chi2_pg(left, right, together), None
        if count := trials_to_add(joint, thrown, observed):
            with stage(1, steps=2):
                weighted = weighted_side_trials(campaign, fitted, together.point, observed, count)
    freed = pg_degrees_of_freedom(first, second, joint)
    return Tension(left, right, together, freed, thrown, tuple(regions), provenance, weighted)


def _shared_plane(first: Experiment, second: Experiment) -> list[Plane]:
    """The plane that both sides are drawn in, if there is one. Appearance comes first."""
    shared = [plane for plane in first.space.planes if plane in second.space.planes]
    return sorted(shared, key=lambda plane: plane.channel != "mue")[:1]


def _precision(side: Experiment, trials: int) -> Precision:
    """That of a side's region. It is as in `fit`, unless the tension itself has fewer trials."""
    _, usual = FOR_CONTOURS.of(side)
    worth = min(usual, trials // _TRIALS_FOR_EACH_OF_WORTH)
    return Precision([_REGIONS_LEVEL], max(worth, trials_needed(_REGIONS_LEVEL)), _REGIONS_GRID)
