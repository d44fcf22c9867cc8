"""Confidence regions: the data's delta chi2 against critical values from trials."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.grids import dense_axes, grid_axes, is_quick
from jaxsterile.frequentist.minima import BestFit
from jaxsterile.frequentist.neyman import FeldmanCousins, construction
from jaxsterile.frequentist.pooling.calibrating import calibrate
from jaxsterile.frequentist.pooling.calibration import Calibration, Contour
from jaxsterile.frequentist.pooling.levels import USUAL_LEVELS, Precision, pool_sigmas
from jaxsterile.frequentist.pooling.siting import Surface
from jaxsterile.frequentist.scanning import Scan, scan_about
from jaxsterile.frequentist.significance import trials_needed, wilks_critical_value
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.physics import Plane
from jaxsterile.runs.checks import checked_level, level_in_words
from jaxsterile.runs.progress import stage
from jaxsterile.runs.results import Result

Method = Literal["trials", "wilks"]

_STRONG_DELTA_CHI2 = 100.0


@dataclass(frozen=True, repr=False, eq=False)
class Regions(Result, kind="regions"):
    """A best fit, and the regions around it."""

    best_fit: BestFit
    scan: Scan
    feldman_cousins: FeldmanCousins
    provenance: Provenance
    calibrations: tuple[Calibration, ...]
    """One for each pool. A result from before there were pools has only its grid."""

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 mixing"]:
        """The scan's chi2 above the best fit, as the search of the trials finds that."""
        return np.maximum(self.scan.chi2 - self.best_fit.searched_chi2, 0)

    @property
    def usual_levels(self) -> list[float]:
        """Those of 90, 95 and 99% that the trials support."""
        if self.calibrations:
            return [level for level in USUAL_LEVELS if level <= self.calibrations[0].levels[-1]]
        trials = self.feldman_cousins.trials.per_point
        return [level for level in USUAL_LEVELS if trials >= trials_needed(level)]

    @property
    def contours(self) -> list[Contour]:
        """For each level that the run was aimed at, the critical values along its contour."""
        return [contour for each in self.calibrations for contour in each.contours]

    def critical_values(
        self, level: float | str, method: Method = "trials"
    ) -> Float[np.ndarray, "dm2 mixing"]:
        """The largest allowed delta chi2 at each point of the scan.

        It is measured where the data are not excluded by far, and only carried on beyond.
        """
        level = checked_level(level)
        if method == "wilks":
            return np.full_like(
                self.scan.chi2, wilks_critical_value(level, self.scan.degrees_of_freedom)
            )
        if method != "trials":
            raise InputError(f"method must be 'trials' or 'wilks', not {method!r}")
        if self.calibrations:
            critical = self._calibration_for(level).critical_values(level)
        else:
            dm2, mixing = self.scan.dm2[:, None], self.scan.mixing
            critical = self.feldman_cousins.interpolated(level, dm2, mixing)
        # Few counts make critical values jump between the nodes. Whatever they are, no point is
        # excluded at which the data themselves have a probability over 1 - level.
        return np.maximum(critical, 2 * np.log(max(self.best_fit.chance / (1 - level), 1)))

    def allowed(
        self, level: float | str, method: Method = "trials"
    ) -> Bool[np.ndarray, "dm2 mixing"]:
        """Which points of the scan lie in the confidence region.

        Args:
            level: the confidence level, such as 0.95 or `"3sigma"`.
            method: `"trials"` for Feldman-Cousins, or `"wilks"`.

        >>> fit.scan.dm2[fit.allowed(0.95).any(axis=1)].min()  # doctest: +SKIP
        """
        return self.delta_chi2 <= self.critical_values(level, method)

    def __str__(self) -> str:
        return str(self.best_fit)

    def _calibration_for(self, level: float) -> Calibration:
        """The one that was aimed at this level, or else the narrowest that reaches it."""
        reaching = [each for each in self.calibrations if level <= each.levels[-1]]
        if not reaching:
            raise InputError(
                f"these trials do not reach a level of {level_in_words(level)}: "
                "fit again with it among the levels"
            )
        aimed = (each for each in reaching if level <= each.contours[-1].level)
        own = [each for each in aimed if pool_sigmas(each.contours[-1].level) == pool_sigmas(level)]
        return (own or reaching)[0]


def find_regions(
    campaign: Campaign,
    name: str,
    experiment: Experiment,
    minima: BestFit,
    plane: Plane,
    precision: Precision,
) -> Regions:
    """Scan data about their `minima`, and measure critical values along the contours."""
    dm2, mixing = dense_axes(experiment, plane)
    # A strong signal's region is tiny. Where chi2 is costly, only such a signal gets more nodes.
    if is_quick(experiment) or minima.delta_chi2_null > _STRONG_DELTA_CHI2:
        dm2 = _refined(dm2, minima.point.get("dm2", 1.0), minima.delta_chi2_null)
        mixing = _refined(mixing, plane.mixing(minima.point), minima.delta_chi2_null)
    with stage(0.2, steps=2):
        scanned = scan_about(minima, experiment, plane, (dm2, mixing), campaign.runner.progress)
    axes = grid_axes(experiment.space, plane, precision.grid)
    with stage(0.25):
        plain = construction(
            campaign, name, experiment, minima.data, plane, axes, precision.trials_on_the_grid
        )
    regions = Regions(minima, scanned, plain, minima.provenance, calibrations=())
    surface = Surface(plane, (dm2, mixing), scanned.points, regions.delta_chi2[None])
    found = calibrate(campaign, name, experiment, surface, plain, precision)
    return replace(regions, calibrations=found)


def _refined(
    axis: Float[np.ndarray, " nodes"], best: ArrayLike, delta_chi2_null: float
) -> Float[np.ndarray, " more_nodes"]:
    """The axis with extra nodes about the best fit, where a strong signal's region is tiny."""
    steps = np.geomspace(min(1e-4, 0.3 / np.sqrt(1 + delta_chi2_null)), 0.03, 15)
    return np.union1d(axis, np.clip(np.exp(np.r_[-steps, 0, steps]) * best, axis[0], axis[-1]))
