"""Confidence regions: the data's delta chi2 against critical values from trials."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.grids import dense_axes, grid_axes, is_quick
from jaxsterile.frequentist.minima import BestFit
from jaxsterile.frequentist.neyman import FeldmanCousins, construction
from jaxsterile.frequentist.scanning import Scan, scan_about
from jaxsterile.frequentist.significance import trials_needed, wilks_critical_value
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.physics import Plane
from jaxsterile.runs.results import Result

Method = Literal["trials", "wilks"]

USUAL_LEVELS = (0.9, 0.95, 0.99)

_STRONG_DELTA_CHI2 = 100.0


@dataclass(frozen=True, repr=False, eq=False)
class Regions(Result, kind="regions"):
    """A best fit, and the regions around it."""

    best_fit: BestFit
    scan: Scan
    feldman_cousins: FeldmanCousins
    provenance: Provenance

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 mixing"]:
        """The scan's chi2 above the best fit, as the search of the trials finds that."""
        return np.maximum(self.scan.chi2 - self.best_fit.searched_chi2, 0)

    @property
    def usual_levels(self) -> list[float]:
        """Those of 90, 95 and 99% that the number of trials supports."""
        trials = self.feldman_cousins.trials.per_point
        return [level for level in USUAL_LEVELS if trials >= trials_needed(level)]

    def critical_values(
        self, level: float, method: Method = "trials"
    ) -> Float[np.ndarray, "dm2 mixing"]:
        """The largest allowed delta chi2 at each point of the scan."""
        if method == "wilks":
            return np.full_like(
                self.scan.chi2, wilks_critical_value(level, self.scan.degrees_of_freedom)
            )
        if method != "trials":
            raise InputError(f"method must be 'trials' or 'wilks', not {method!r}")
        critical = self.feldman_cousins.interpolated(
            level, self.scan.dm2[:, None], self.scan.mixing
        )
        # Few counts make critical values jump between the nodes. Whatever they are, no point is
        # excluded at which the data themselves have a probability over 1 - level.
        return np.maximum(critical, 2 * np.log(max(self.best_fit.chance / (1 - level), 1)))

    def allowed(self, level: float, method: Method = "trials") -> Bool[np.ndarray, "dm2 mixing"]:
        """Which points of the scan lie in the confidence region.

        Args:
            level: the confidence level, such as 0.95.
            method: `"trials"` for Feldman-Cousins, or `"wilks"`.

        >>> fit.scan.dm2[fit.allowed(0.95).any(axis=1)].min()  # doctest: +SKIP
        """
        return self.delta_chi2 <= self.critical_values(level, method)

    def __str__(self) -> str:
        return str(self.best_fit)


def find_regions(
    campaign: Campaign,
    name: str,
    experiment: Experiment,
    minima: BestFit,
    plane: Plane,
    grid: int,
    trials: int,
) -> Regions:
    """Scan data about their `minima`, and throw `trials` at each of `grid` x `grid` points."""
    dm2, mixing = dense_axes(experiment, plane)
    # A strong signal's region is tiny. Where chi2 is costly, only such a signal gets more nodes.
    if is_quick(experiment) or minima.delta_chi2_null > _STRONG_DELTA_CHI2:
        dm2 = _refined(dm2, minima.point.get("dm2", 1.0), minima.delta_chi2_null)
        mixing = _refined(mixing, plane.mixing(minima.point), minima.delta_chi2_null)
    scanned = scan_about(minima, experiment, plane, (dm2, mixing), campaign.runner.progress)
    axes = grid_axes(experiment.space, plane, grid)
    found = construction(campaign, name, experiment, minima.data, plane, axes, trials)
    return Regions(minima, scanned, found, minima.provenance)


def _refined(
    axis: Float[np.ndarray, " nodes"], best: ArrayLike, delta_chi2_null: float
) -> Float[np.ndarray, " more_nodes"]:
    """The axis with extra nodes about the best fit, where a strong signal's region is tiny."""
    steps = np.geomspace(min(1e-4, 0.3 / np.sqrt(1 + delta_chi2_null)), 0.03, 15)
    return np.union1d(axis, np.clip(np.exp(np.r_[-steps, 0, steps]) * best, axis[0], axis[-1]))
