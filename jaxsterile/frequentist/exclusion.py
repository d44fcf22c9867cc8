"""Observed limits and expected sensitivity, by four methods.

Each method has a statistic and a rule that excludes a point when the statistic is too large. The
expected curves apply the rule to the statistic's quantiles among trials without oscillation.
"""

import csv
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set, simulable
from jaxsterile.experiments.units import rescaled
from jaxsterile.frequentist.chi2 import asimov_data, exact_chi2, exact_log_chance
from jaxsterile.frequentist.contours import Exclusion
from jaxsterile.frequentist.gaussian_cls import gaussian_log_cls
from jaxsterile.frequentist.grids import checked_worth, is_quick
from jaxsterile.frequentist.limit_rows import BANDS, RowsJob
from jaxsterile.frequentist.minima import check_some_point_is_near
from jaxsterile.frequentist.neyman import construction
from jaxsterile.frequentist.planes import (
    Axes,
    chosen_plane,
    is_profiled,
    points_around,
    profiled_points,
    stored_profiled_points,
)
from jaxsterile.frequentist.pooling.calibrating import calibrate
from jaxsterile.frequentist.pooling.calibration import Calibration
from jaxsterile.frequentist.pooling.levels import Precision
from jaxsterile.frequentist.pooling.siting import Surface
from jaxsterile.frequentist.significance import check_supported, trials_needed
from jaxsterile.frequentist.trials import Campaign, provenance_of_fits, runner_for
from jaxsterile.kernel import compile_kernel
from jaxsterile.physics import Plane, Point
from jaxsterile.runs.checks import checked_level, checked_seed, level_in_words
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.paths import checked_destination
from jaxsterile.runs.progress import one_bar, progress_bar, stage
from jaxsterile.runs.results import FORMAT_VERSION, Result
from jaxsterile.runs.runner import Client, Store

METHODS = {
    "feldman_cousins": "Feldman-Cousins",
    "cls": "CLs by trials",
    "cls_gaussian": "Gaussian CLs",
    "raster": "Raster scan",
}

_LARGEST_GAUSSIAN_FACTOR = 1.15  # Twice what the trials' own noise gives.
_SHARE_OF_ROWS = 0.95  # At the others a limit may jump from one lobe to the next.
_ROWS, _FEWER_ROWS, _COLUMNS = 321, 129, 48
_INVISIBLE_CHI2 = 0.05  # The range of amplitudes starts where no signal is stronger than this.
_SMALLEST_AMPLITUDE = 1e-12
_ENSEMBLE_RANGE = (1024, 16_384)
_LOWEST_OF_A_LINEAR_RANGE = 1e-3
_LOWEST_SHARE, _HIGHEST_START = 0.1, 0.03  # Of the lowest mixing drawn; of the highest amplitude.


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Result, kind="sensitivity"):
    """For each method, the expected exclusion with its bands, and any observed one.

    The curves are `median`; `strong_1_sigma`, `weak_1_sigma` and the same for 2; and `observed`.
    """

    level: float
    dm2: Float[np.ndarray, " dm2"]
    amplitude: Float[np.ndarray, " amplitudes"]
    curves: list[str]
    margins: dict[str, np.ndarray]
    """By method, as (curve, dm2, amplitude). Points are excluded where it is positive."""
    failed_fits: int
    plane_name: str
    provenance: Provenance
    calibrations: tuple[Calibration, ...]
    """Those of Feldman-Cousins. In a profiled plane, the observed curve has the last for itself."""

    @property
    def plane(self) -> Plane:
        """The plane of the limits."""
        return Plane(self.plane_name)

    @property
    def methods(self) -> list[str]:
        """Those that apply. Gaussian CLs does only where it agrees with CLs by trials."""
        return [m for m in METHODS if m != "cls_gaussian" or not self.gaussian_cls_fault]

    @cached_property
    def gaussian_cls_factor(self) -> float | None:
        """How near its worst curve stays to that of CLs by trials, at 95% of the dm2."""
        if "cls_gaussian" not in self.margins:
            return None
        ends, factors = self.amplitude[[0, -1]], [1.0]
        for pair in zip(self.margins["cls"], self.margins["cls_gaussian"], strict=True):
            limits = [Exclusion(self.dm2, self.amplitude, margin).upper_limit for margin in pair]
            low, high = np.sort(np.nan_to_num(limits, nan=ends[1]).clip(*ends), axis=0)
            if (has_limit := low < ends[1]).any():
                factors.append(float(np.quantile((high / low)[has_limit], _SHARE_OF_ROWS)))
        return max(factors)

    @property
    def gaussian_cls_fault(self) -> str:
        """Why Gaussian CLs is no limit here. It is empty if it is one."""
        if (factor := self.gaussian_cls_factor) is None:
            return "some bins have no background"
        if factor > _LARGEST_GAUSSIAN_FACTOR:
            return f"it differs from CLs by trials by a factor of {factor:.2f}"
        return ""

    def exclusion(self, method: str = "feldman_cousins", curve: str = "median") -> Exclusion:
        """One excluded region, with its `upper_limit` at each dm2 and its `lines`.

        Args:
            method: one of `methods`.
            curve: one of `curves`.

        >>> result.exclusion("cls", "observed").upper_limit  # doctest: +SKIP
        """
        if method == "cls_gaussian" and (fault := self.gaussian_cls_fault):
            raise InputError(f"Gaussian CLs does not apply, since {fault}: use the method 'cls'")
        for kind, name, known in (("method", method, self.methods), ("curve", curve, self.curves)):
            if name not in known:
                raise InputError(f"there is no {kind} {name!r}: choose from {', '.join(known)}")
        return Exclusion(self.dm2, self.amplitude, self.margins[method][self.curves.index(curve)])

    def save_contours(self, path: str | PathLike[str]) -> None:
        """Write every contour as CSV, one row a vertex, with dm2 in eV^2.

        Args:
            path: the file.

        >>> result.save_contours("limits.csv")  # doctest: +SKIP
        """
        amplitude_name = self.plane.amplitude_name
        path = checked_destination("path", path, "CSV")
        with written_whole(path) as draft, draft.open("w", newline="") as file:
            writer = csv.writer(file)
            header = ["method", "curve", "level", "piece", "closed", "dm2_ev2", amplitude_name]
            writer.writerow([*header, "format_version"])
            for method in self.methods:
                for curve in self.curves:
                    for piece, line in enumerate(self.exclusion(method, curve).lines):
                        start = [method, curve, self.level, piece, int(line.is_closed)]
                        writer.writerows(
                            [*start, f"{dm2:.6g}", f"{amplitude:.6g}", FORMAT_VERSION]
                            for dm2, amplitude in zip(line.dm2, line.amplitude, strict=True)
                        )

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "experiments": self.provenance.names,
            "level": self.level,
            "amplitude": self.plane.amplitude_name,
            "methods": {
                method: {curve: self.exclusion(method, curve).summary() for curve in self.curves}
                for method in self.methods
            },
            "contours": [each.contours[0].summary() for each in self.calibrations],
            "pools": [asdict(each.effort) for each in self.calibrations],
            "gaussian_cls_factor": self.gaussian_cls_factor,
            "failed_fits": self.failed_fits,
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        title = f"{level_in_words(self.level)} limits on {self.plane.amplitude_name}"
        if len(self.dm2) > 1:
            title += f", for dm2 from {self.dm2[0]:g} to {self.dm2[-1]:g} eV^2"
        if profiled := self.provenance.space.profile_in_words(self.plane):
            title += f", with {' and '.join(profiled)} profiled"
        lines = [title]
        for method, title in METHODS.items():
            if method not in self.methods:
                lines.append(f"{title} does not apply: {self.gaussian_cls_fault}")
                continue
            lines += [title, f"  expected  {self.exclusion(method)}"]
            if "observed" in self.curves:
                lines.append(f"  observed  {self.exclusion(method, 'observed')}")
            if method == "feldman_cousins":
                lines += [f"  {line}" for each in self.calibrations for line in each.lines()]
        if "observed" not in self.curves:
            lines.append("There are no observed data, so there is no observed limit.")
        return "\n".join(
            [str(self.provenance), "", *lines, f"{self.failed_fits:,} fits did not converge"]
        )


def sensitivity_provenance(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    level: float | str,
    trials: int | None,
    grid: int | None,
    seed: int,
    plane: str | None = None,
) -> Provenance:
    """What `sensitivity` would record, checked."""
    chosen = chosen_plane(simulable(experiment), plane)
    axis = experiment.space.axis(chosen)
    if not experiment.space.holds_null:
        raise InputError(
            "a limit needs ranges that include the null point: start that of each mixing at 0"
        )
    if not (axis.is_free and axis.lowest == axis.null == 0):
        raise InputError(
            f"a limit needs a free parameter that starts at 0, with no oscillation there, which "
            f"{chosen.amplitude_name} is not: choose another plane"
        )
    level, seed = checked_level(level), checked_seed(seed)
    check_supported(level, _ENSEMBLE_RANGE[1])
    if data is not None:
        one_data_set(experiment, data)
    grid, trials = checked_worth(experiment, grid, trials, fewest=trials_needed(0.9))
    named = {"plane": chosen.name} if len(experiment.space.planes) > 1 else {}
    return provenance_of_fits(
        experiment, data, level=level, trials=trials, grid=grid, seed=seed, **named
    )


def sensitivity(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    level: float | str = 0.95,
    trials: int | None = None,
    grid: int | None = None,
    plane: str | None = None,
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Client = None,
) -> Sensitivity:
    """Expected and observed limits by Feldman-Cousins, by CLs and by raster scan.

    Where a plane leaves parameters free, Feldman-Cousins profiles them as `fit` does. The other
    methods test each place at the values that best fit the data, or for the expected limits no
    oscillation.

    Args:
        experiment: a real or a planned one.
        data: in the unit and the order of `experiment.observed`. Default: any observed ones.
        level: the confidence level, such as 0.95 or `"3sigma"`.
        trials, grid: as for `fit`, for Feldman-Cousins. The other methods and the bands use an
            eighth as many trials, between 1,024 and 16,384, at every point of a dense grid.
        plane: as for `scan`.
        seed: of the random numbers.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.sensitivity(js.load("danss")).exclusion("cls").upper_limit  # doctest: +SKIP
    """
    provenance = sensitivity_provenance(
        experiment, data, level=level, trials=trials, grid=grid, seed=seed, plane=plane
    )
    chosen = chosen_plane(experiment, plane)
    x = one_data_set(experiment, data) if data is not None or experiment.has_data else None
    if x is not None:
        check_some_point_is_near(experiment, data)
    level, seed = provenance.settings["level"], provenance.settings["seed"]
    curves = [*BANDS] if x is None else [*BANDS, "observed"]
    dm2 = experiment.space.dm2.steps(_ROWS if is_quick(experiment) else _FEWER_ROWS)
    amplitude = np.geomspace(*_amplitude_range(experiment, chosen), _COLUMNS)
    observed_is_apart = is_profiled(experiment, chosen) and x is not None
    with (
        runner_for(Sensitivity.kind, provenance, progress, store, client, data=data) as runner,
        one_bar("Finding limits", show=progress),
    ):
        limits = _Limits(Campaign(runner, seed), experiment, provenance, chosen, dm2, amplitude, x)
        own = slice(len(BANDS) if observed_is_apart else None)
        with stage(0.5 if observed_is_apart else 1):
            margins, failed, pools = limits.margins("", asimov_data(experiment), own)
        if observed_is_apart and x is not None:
            with stage(1):
                observed, also_failed, more = limits.margins("observed_", x, slice(-1, None))
            margins = {k: np.r_[margins[k][:-1], observed[k][-1:]] for k in margins}
            failed, pools = failed + also_failed, pools + more
    return Sensitivity(
        level, dm2, amplitude, curves, margins, failed, chosen.name, provenance, pools
    )


class _Limits(NamedTuple):
    """The dense grid of one analysis."""

    campaign: Campaign
    experiment: Experiment
    provenance: Provenance
    plane: Plane
    dm2: Float[np.ndarray, " dm2"]
    amplitude: Float[np.ndarray, " amplitudes"]
    data: Float[np.ndarray, " bins"] | None

    def margins(
        self, prefix: str, profiled_on: Float[np.ndarray, " bins"], aimed: slice
    ) -> tuple[dict[str, np.ndarray], int, tuple[Calibration, ...]]:
        """Every method's margins, the fits that failed, and the pool of the `aimed` curves."""
        experiment, plane, settings = self.experiment, self.plane, self.provenance.settings
        level, runner = settings["level"], self.campaign.runner
        dense: Axes = self.dm2, np.asarray(plane.mixing_of(self.amplitude))
        points = stored_profiled_points(
            runner, f"{prefix}dense", experiment, profiled_on, plane, dense
        )

        columns = np.geomspace(self.amplitude[0], self.amplitude[-1], settings["grid"])
        coarse = experiment.space.dm2.steps(settings["grid"]), np.asarray(plane.mixing_of(columns))
        precision, name = Precision([level], settings["trials"], settings["grid"]), f"{prefix}grid"
        with stage(0.1):
            on_grid = construction(
                self.campaign,
                name,
                experiment,
                profiled_on,
                plane,
                coarse,
                precision.trials_on_the_grid,
            )

        # The data are at their own best in the points of the observed limits.
        others = None if prefix else points_around(experiment, plane, dense, points)
        with stage(0.6):
            rows = self._rows(prefix, points, others)
        curves = len(BANDS) if self.data is None else len(BANDS) + 1
        delta_chi2, raster, log_cls = (
            rows[name].swapaxes(0, 1)[:curves] for name in ("delta_chi2", "raster", "log_cls")
        )
        surface = Surface(plane, dense, points, delta_chi2[aimed])
        (pool,) = calibrate(self.campaign, name, experiment, surface, on_grid, precision)
        most = _chance_margins(experiment, points, self.data, level)
        margins = {
            "feldman_cousins": np.minimum(delta_chi2 - pool.critical_values(level), most),
            "cls": np.log1p(-level) - log_cls,
            "raster": np.minimum(raster, most),
        }
        if not experiment.lacks_background:
            log_cls = gaussian_log_cls(experiment, points, self.data)
            margins["cls_gaussian"] = np.log1p(-level) - log_cls
        failed = on_grid.trials.failed_fits + pool.effort.failed_fits
        return margins, failed + int(rows["failed_fits"].sum()), (pool,)

    def _rows(self, prefix: str, points: Point, others: Point | None) -> np.ndarray:
        """The records of a `RowsJob`."""
        experiment, runner = self.experiment, self.campaign.runner
        level, trials = (self.provenance.settings[name] for name in ("level", "trials"))
        ensemble = int(np.clip(max(trials // 8, trials_needed(level)), *_ENSEMBLE_RANGE))
        observed = None if self.data is None else rescaled(self.data, experiment.units)
        kernel, seed = compile_kernel(experiment), self.campaign.seed
        job = RowsJob(kernel, points.broadcast(), others, observed, level, ensemble, seed)
        # Stores of 0.5.0 have logs named "rows", whose CLs must not be reused.
        name = f"{prefix}{'limits' if others is None else 'profiled_limits'}_{ensemble}_{level}"
        chunks = []
        with progress_bar("Limits at each dm2", len(self.dm2), show=runner.progress) as advance:
            for chunk, _ in runner.chunks(name, job, len(self.dm2)):
                chunks.append(chunk)
                advance(len(chunk))
        return np.concatenate(chunks)


def _amplitude_range(experiment: Experiment, plane: Plane) -> tuple[float, float]:
    """From where no signal can be seen to the end of the range."""
    axis = experiment.space.axis(plane)
    highest = min(round(float(plane.amplitude_of(axis.high)), 12), 1.0 if plane.channel else np.inf)
    asimov = asimov_data(experiment)
    at_null = exact_chi2(experiment, asimov, experiment.space.null)
    lowest_drawn = axis.low or _LOWEST_OF_A_LINEAR_RANGE * axis.high
    start = float(plane.amplitude_of(_LOWEST_SHARE * lowest_drawn))
    end = _HIGHEST_START * highest
    while True:
        amplitudes = np.geomspace(start, max(end, 2 * start), 30)
        axes = experiment.space.dm2.steps(60), np.asarray(plane.mixing_of(amplitudes))
        points = profiled_points(experiment, asimov, plane, axes)
        strongest = abs(exact_chi2(experiment, asimov, points) - at_null).max(axis=0)
        invisible = int(np.sum(strongest < _INVISIBLE_CHI2))
        if invisible or start < _SMALLEST_AMPLITUDE:
            return float(amplitudes[max(invisible - 1, 0)]), highest
        start, end = 1e-4 * start, start


def _chance_margins(
    experiment: Experiment, points: Point, data: np.ndarray | None, level: float
) -> Float[np.ndarray, "curves dm2 amplitudes"]:
    """The most that a margin can be, since the p-value of counts is at least their probability.

    It holds where few counts make critical values jump between their nodes. No expected limit on
    appearance is stronger than that of no events at all.
    """
    of_nothing = np.full(points.shape, -np.inf)
    if experiment.space.channels == ["mue"]:
        of_nothing = exact_log_chance(experiment, np.zeros(experiment.n_bins), points)
    log_chances = [of_nothing] * len(BANDS)
    if data is not None:
        log_chances.append(exact_log_chance(experiment, data, points))
    return 2 * (np.log1p(-level) - np.array(log_chances))
