"""Observed limits and expected sensitivity, by four methods.

Each method has a statistic and a rule that excludes a point when the statistic is too large. The
expected curves apply the rule to the statistic's quantiles among trials without oscillation.
"""

import csv
from dataclasses import asdict, dataclass
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import special

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set, simulable
from jaxsterile.experiments.units import rescaled
from jaxsterile.experiments.varying import VaryingBlock
from jaxsterile.frequentist.chi2 import exact_chi2, exact_log_chance
from jaxsterile.frequentist.contours import Exclusion
from jaxsterile.frequentist.limit_rows import BANDS, RowsJob
from jaxsterile.frequentist.minima import check_some_point_is_near
from jaxsterile.frequentist.neyman import FeldmanCousins, grid_axes
from jaxsterile.frequentist.planes import (
    chosen_plane,
    is_profiled,
    profiled_points,
    stored_profiled_points,
)
from jaxsterile.frequentist.significance import check_supported
from jaxsterile.frequentist.trials import Campaign, checked_trials, runner_for
from jaxsterile.kernel import compile_kernel
from jaxsterile.oscillation import DM2_RANGE_EV2, NULL, UE4_RANGE, Plane, Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.runs.checks import checked_level, checked_seed
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.paths import checked_destination
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import FORMAT_VERSION, Result
from jaxsterile.runs.runner import Store
from jaxsterile.runs.workers import in_threaded_chunks

METHODS = {
    "feldman_cousins": "Feldman-Cousins",
    "cls": "CLs by trials",
    "cls_gaussian": "Gaussian CLs",
    "raster": "Raster scan",
}

_ROWS, _FEWER_ROWS, _COLUMNS = 321, 129, 48
_INVISIBLE_CHI2 = 0.05  # The range of amplitudes starts where no signal is stronger than this.
_ENSEMBLE_RANGE = (1024, 16_384)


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
    provenance: Provenance

    @property
    def plane(self) -> Plane:
        """The plane of the limits."""
        channel = self.provenance.settings.get("plane")
        return Plane(channel) if channel else self.provenance.plane

    @property
    def methods(self) -> list[str]:
        """Those that apply. Gaussian CLs does not where some bin has no background."""
        return [method for method in METHODS if method in self.margins]

    def exclusion(self, method: str = "feldman_cousins", curve: str = "median") -> Exclusion:
        """One excluded region, with its `upper_limit` and its `lines`."""
        for kind, name, known in (("method", method, self.methods), ("curve", curve, self.curves)):
            if name not in known:
                raise InputError(f"there is no {kind} {name!r}: choose from {', '.join(known)}")
        return Exclusion(self.dm2, self.amplitude, self.margins[method][self.curves.index(curve)])

    def save_contours(self, path: str | PathLike[str]) -> None:
        """Write every contour as CSV, one row a vertex."""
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
            "failed_fits": self.failed_fits,
            "provenance": asdict(self.provenance),
        }

    def __str__(self) -> str:
        lines = [
            f"{100 * self.level:g}% limits on {self.plane.amplitude_name}, "
            f"for dm2 from {self.dm2[0]:g} to {self.dm2[-1]:g} eV^2"
        ]
        for method, title in METHODS.items():
            if method not in self.methods:
                lines.append(f"{title} does not apply: some bins have no background")
                continue
            lines += [title, f"  expected  {self.exclusion(method)}"]
            if "observed" in self.curves:
                lines.append(f"  observed  {self.exclusion(method, 'observed')}")
        if "observed" not in self.curves:
            lines.append("There are no observed data, so there is no observed limit.")
        return "\n".join(
            [str(self.provenance), "", *lines, f"{self.failed_fits:,} fits did not converge"]
        )


def sensitivity_provenance(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    level: float,
    trials: int | None,
    grid: int | None,
    seed: int,
    plane: str | None = None,
) -> Provenance:
    """What `sensitivity` would record, checked."""
    chosen = chosen_plane(simulable(experiment), plane, "a sensitivity")
    usual_grid, usual_trials = (30, 1000) if experiment.is_tabulable_plane else (12, 512)
    grid = len(grid_axes(usual_grid if grid is None else grid)[0])
    trials = checked_trials("trials", usual_trials if trials is None else trials, grid**2)
    level = checked_level(level)
    check_supported(level, trials)
    check_supported(level, _ENSEMBLE_RANGE[1])
    if data is not None:
        one_data_set(experiment, data)
    named = {"plane": chosen.channel} if is_profiled(experiment) else {}
    return Provenance.of(
        experiment, data, level=level, trials=trials, grid=grid, seed=checked_seed(seed), **named
    )


def sensitivity(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    level: float = 0.95,
    trials: int | None = None,
    grid: int | None = None,
    plane: str | None = None,
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Any = None,
) -> Sensitivity:
    """Expected and observed limits by Feldman-Cousins, by CLs and by raster scan.

    Feldman-Cousins throws `trials` at each of `grid` x `grid` points: by default 1,000 at 30 x 30,
    and where fits are slower 512 at 12 x 12. The other methods and the bands use twice as many,
    between 1,024 and 16,384, at every point of a dense grid.

    Experiments of several channels take a `plane`. Each of its points is tested at the third
    parameter that best fits the data, or for the expected limits no oscillation.
    """
    provenance = sensitivity_provenance(
        experiment, data, level=level, trials=trials, grid=grid, seed=seed, plane=plane
    )
    chosen = chosen_plane(experiment, plane, "a sensitivity")
    x = one_data_set(experiment, data) if data is not None or experiment.has_data else None
    if x is not None:
        check_some_point_is_near(experiment, data)
    level, seed = provenance.settings["level"], provenance.settings["seed"]
    curves = [*BANDS, *(["observed"] if x is not None else [])]
    dm2 = np.geomspace(*DM2_RANGE_EV2, _ROWS if experiment.is_tabulable_plane else _FEWER_ROWS)
    amplitude = np.geomspace(_lowest_amplitude(experiment, chosen), 1, _COLUMNS)
    with runner_for(Sensitivity.kind, provenance, progress, store, client, data=data) as runner:
        limits = partial(
            _margins, Campaign(runner, seed), experiment, provenance, chosen, dm2, amplitude, x
        )
        margins, failed = limits("", _asimov(experiment))
        if is_profiled(experiment) and x is not None:
            observed, also_failed = limits("observed_", x)
            margins = {k: np.r_[margins[k][:-1], observed[k][-1:]] for k in margins}
            failed += also_failed
    return Sensitivity(level, dm2, amplitude, curves, margins, failed, provenance)


def _margins(
    campaign: Campaign,
    experiment: Experiment,
    provenance: Provenance,
    plane: Plane,
    dm2: Float[np.ndarray, " dm2"],
    amplitude: Float[np.ndarray, " amplitudes"],
    data: Float[np.ndarray, " bins"] | None,
    prefix: str,
    profiled_on: Float[np.ndarray, " bins"],
) -> tuple[dict[str, np.ndarray], int]:
    """Every method's margins, and the number of fits that failed."""
    level, trials, grid = (provenance.settings[name] for name in ("level", "trials", "grid"))
    runner, curves = campaign.runner, len(BANDS) + (data is not None)

    def tested(name: str, dm2: np.ndarray, amplitude: np.ndarray) -> Sterile:
        points = plane.with_amplitude(dm2[:, None], amplitude)
        return stored_profiled_points(runner, prefix + name, experiment, profiled_on, plane, points)

    columns = np.geomspace(amplitude[0], 1, grid)
    points, nodes = tested("dense", dm2, amplitude), tested("grid", grid_axes(grid)[0], columns)
    thrown = campaign.delta_chi2(f"{prefix}grid", experiment, nodes, trials)
    mixing = np.asarray(Sterile.from_amplitude(0.0, columns).ue4)
    critical = FeldmanCousins(thrown, plane.channel, mixing).critical_values(
        level, at=plane.with_amplitude(dm2[:, None], amplitude)
    )

    ensemble, by_row = int(np.clip(2 * trials, *_ENSEMBLE_RANGE)), flat_points(points)[0]
    kernel, chunks = compile_kernel(experiment), []
    observed = None if data is None else rescaled(data, experiment.units)
    job = RowsJob(kernel, by_row.reshape(len(dm2), -1, 3), observed, level, ensemble, campaign.seed)
    with progress_bar("Limits at each dm2", len(dm2), show=runner.progress) as advance:
        for chunk, _ in runner.chunks(f"{prefix}rows_{ensemble}_{level}", job, len(dm2)):
            chunks.append(chunk)
            advance(len(chunk))
    rows = np.concatenate(chunks)
    delta_chi2, raster, log_cls = (
        rows[name].swapaxes(0, 1)[:curves] for name in ("delta_chi2", "raster", "log_cls")
    )
    most = _chance_margins(experiment, points, data, level)
    margins = {
        "feldman_cousins": np.minimum(delta_chi2 - critical, most),
        "cls": np.log1p(-level) - log_cls,
        "raster": np.minimum(raster, most),
    }
    if not experiment.lacks_background:
        margins["cls_gaussian"] = np.log1p(-level) - gaussian_log_cls(experiment, points, data)
    return margins, thrown.failed_fits + int(rows["failed_fits"].sum())


def _lowest_amplitude(experiment: Experiment, plane: Plane) -> float:
    floor = float(Sterile(0.0, UE4_RANGE[0] / 10).sin2_2theta_ee)
    amplitudes = np.geomspace(floor, 0.03, 30)
    points = plane.with_amplitude(np.geomspace(*DM2_RANGE_EV2, 60)[:, None], amplitudes)
    points = profiled_points(experiment, null := _asimov(experiment), plane, points)
    strongest = abs(exact_chi2(experiment, null, points) - exact_chi2(experiment, null, NULL)).max(
        axis=0
    )
    return float(amplitudes[max(int(np.sum(strongest < _INVISIBLE_CHI2)) - 1, 0)])


def _asimov(experiment: Experiment) -> Float[np.ndarray, " bins"]:
    with jax.enable_x64(True):
        return np.asarray(experiment.expected(NULL))


def _chance_margins(
    experiment: Experiment, points: Sterile, data: np.ndarray | None, level: float
) -> Float[np.ndarray, "curves dm2 amplitudes"]:
    """The most that a margin can be, since the p-value of counts is at least their probability.

    It holds where few counts make critical values jump between their nodes. No expected limit on
    appearance is stronger than that of no events at all.
    """
    of_nothing = np.full(flat_points(points)[1], -np.inf)
    if experiment.space.channels == ("mue",):
        of_nothing = exact_log_chance(experiment, np.zeros(experiment.n_bins), points)
    log_chances = [of_nothing] * len(BANDS)
    if data is not None:
        log_chances.append(exact_log_chance(experiment, data, points))
    return 2 * (np.log1p(-level) - np.array(log_chances))


def gaussian_log_cls(
    experiment: Experiment, points: Sterile, data: np.ndarray | None
) -> Float[np.ndarray, "curves dm2 amplitudes"]:
    """As in Qian et al., "The Gaussian CLs method for searches of new physics"."""
    rows, shape = flat_points(points)
    null = _asimov(experiment)

    def on_own_asimov(at: np.ndarray) -> jax.Array:
        x = experiment.expected(point := Sterile(*at.T))
        return experiment.chi2(NULL, x) - experiment.chi2(point, x)

    # Asimov data lack the noise that offsets a change of ln det V, so it is taken apart.
    in_chi2, left_out = _log_det_changes(experiment, points)
    # The means of chi2(point) - chi2(null): a without oscillation, and -b at the point.
    a = exact_chi2(experiment, null, points) - exact_chi2(experiment, null, NULL) - in_chi2
    b = in_threaded_chunks(on_own_asimov, rows, x64=True).reshape(shape) + in_chi2
    a, b = np.maximum(a, 1e-12), np.maximum(b, 1e-12)
    values = [a + 2 * np.sqrt(a) * sigmas for sigmas in BANDS.values()]
    if data is not None:
        observed = exact_chi2(experiment, data, points) - exact_chi2(experiment, data, NULL)
        values.append(observed + left_out)
    t = np.array(values)
    return special.log_ndtr(-(t + b) / (2 * b**0.5)) - special.log_ndtr(-(t - a) / (2 * a**0.5))


def _log_det_changes(experiment: Experiment, points: Sterile) -> Float[np.ndarray, "2 ..."]:
    """The change of ln det V from no oscillation: where chi2 includes it, and where it does not."""
    rows, shape = flat_points(points)
    rows, changes = np.vstack([flat_points(NULL)[0], rows]), np.zeros((2, *shape))
    for block in experiment.blocks:
        if isinstance(block, VaryingBlock):
            found = in_threaded_chunks(partial(_log_dets, block), rows, x64=True)
            changes[int(not block.covariance.chi2_has_log_det)] += (found[1:] - found[0]).reshape(
                shape
            )
    return changes


@jax.jit
def _log_dets(block: VaryingBlock, rows: jax.Array) -> jax.Array:
    means = jax.vmap(lambda row: block.expected(Sterile(*row)))(rows)
    return jax.vmap(block.terms)(means, means)[1]
