"""chi2 over the plane, from the experiment's own likelihood in float64."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.chi2 import exact_chi2
from jaxsterile.frequentist.minima import BestFit, best_fit
from jaxsterile.frequentist.planes import chosen_plane, is_profiled, profiled_points
from jaxsterile.oscillation import DM2_RANGE_EV2, UE4_RANGE, Channel, Plane, Sterile
from jaxsterile.runs.results import Result

_MOST_POINTS = 10**8
_ROWS, _FEWER_ROWS = 1200, 600


@dataclass(frozen=True, repr=False, eq=False)
class Scan(Result, kind="scan"):
    """chi2 at every pair of a mass splitting in eV^2 and a mixing, with any other one profiled."""

    dm2: Float[np.ndarray, " dm2"]
    ue4: Float[np.ndarray, " mixing"]
    chi2: Float[np.ndarray, "dm2 mixing"]
    provenance: Provenance
    umu4: Float[np.ndarray, " mixing"] | float = 0.0
    channel: Channel | None = None
    """That of the plane, for experiments of several."""
    profiled_mixings: Float[np.ndarray, "2 dm2 mixing"] | None = None
    global_minimum: float | None = None
    """The lowest chi2 of the whole range, which need not lie on this grid."""

    @classmethod
    def of(
        cls, points: Sterile, chi2: np.ndarray, global_minimum: float, provenance: Provenance
    ) -> Self:
        """The scan of a column of dm2 against a row of mixings."""
        ue4, umu4 = map(np.array, np.broadcast_arrays(points.ue4, points.umu4))
        return cls(np.ravel(points.dm2), ue4, chi2, provenance, umu4, global_minimum=global_minimum)

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 mixing"]:
        """chi2 above the global minimum."""
        if self.global_minimum is not None:
            return np.maximum(self.chi2 - self.global_minimum, 0)
        # Files of formats 1 to 3 lack it. Only a dense scan of the whole range comes close.
        covers_dm2 = np.allclose(self.dm2[[0, -1]], DM2_RANGE_EV2) and len(self.dm2) >= _FEWER_ROWS
        if not covers_dm2 or self.amplitude[0] > 1e-5 or self.amplitude[-1] < 0.999:
            raise InputError("this partial scan was stored without the global minimum: scan again")
        return self.chi2 - self.chi2.min()

    @property
    def plane(self) -> Plane:
        """The plane that it covers."""
        return Plane(self.channel) if self.channel else self.provenance.plane

    @property
    def points(self) -> Sterile:
        """The points at which chi2 was taken."""
        mixings = (self.ue4, self.umu4) if self.profiled_mixings is None else self.profiled_mixings
        return Sterile(self.dm2[:, None], *mixings)

    @property
    def amplitude(self) -> Float[np.ndarray, " mixing"]:
        """The amplitude of each column, in the plane's own channel."""
        return np.asarray(self.plane.amplitude(Sterile(0.0, self.ue4, self.umu4)))

    @property
    def sin2_2theta_ee(self) -> Float[np.ndarray, "*dm2 mixing"]:
        """The amplitude of electron disappearance in each column, or at each profiled point."""
        return np.asarray(self.points.sin2_2theta_ee)

    def __str__(self) -> str:
        row, column = np.unravel_index(self.chi2.argmin(), self.chi2.shape)
        overall = self.global_minimum
        return (
            f"{self.provenance}\nScan of {len(self.dm2)} x {len(self.ue4)} points: lowest chi2 "
            f"{self.chi2.min():.2f} at dm2 = {self.dm2[row]:.4g} eV^2, "
            f"{self.plane.amplitude_name} = {self.amplitude[column]:.3g}"
            + ("" if overall is None else f"; the global minimum is {overall:.2f}")
        )


def dense_axes(
    experiment: Experiment,
) -> tuple[Float[np.ndarray, " dm2"], Float[np.ndarray, " mixing"]]:
    """Axes that resolve the islands: logarithmic, and even in the amplitude where it is large."""
    rows, below, above = (
        (_ROWS, 100, 100) if experiment.is_tabulable_plane else (_FEWER_ROWS, 56, 24)
    )
    small = np.geomspace(UE4_RANGE[0], 0.2, below, endpoint=False)
    large = Sterile.from_amplitude(0.0, np.linspace(Sterile(0.0, 0.2).sin2_2theta_ee, 1, above)).ue4
    return np.geomspace(*DM2_RANGE_EV2, rows), np.r_[small, large]


def checked_axes(
    dm2: ArrayLike, mixing: ArrayLike
) -> tuple[Float[np.ndarray, " dm2"], Float[np.ndarray, " mixing"]]:
    """The axes of a grid, as rising arrays."""
    dm2, mixing = np.atleast_1d(Sterile(dm2, 0.0).dm2), np.atleast_1d(Sterile(0.0, mixing).ue4)
    for name, axis in (("dm2", dm2), ("the mixing", mixing)):
        if axis.ndim != 1 or not len(axis) or (np.diff(axis) <= 0).any():
            raise InputError(f"{name} must be a rising list of numbers")
    if (size := len(dm2) * len(mixing)) > _MOST_POINTS:
        raise InputError(f"a grid may have {_MOST_POINTS:,} points, not {size:,}")
    return dm2, mixing


def scan(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    dm2: ArrayLike | None = None,
    mixing: ArrayLike | None = None,
    ue4: ArrayLike | None = None,
    plane: str | None = None,
    progress: bool = True,
) -> Scan:
    """chi2 of `data` (default: the published) on a grid (default: a dense one over the range).

    Experiments of several channels are scanned in the `plane` named `ee`, `mumu` or `mue`. A
    `mixing` stands for the amplitude 4 mixing^2 (1 - mixing^2). In the plane `ee` it is `ue4`.
    """
    chosen = chosen_plane(experiment, plane, "a scan")
    if ue4 is not None and (mixing is not None or chosen.channel != "ee"):
        raise InputError(f"give this scan of {chosen.amplitude_name} only a mixing, not ue4")
    (dense_dm2, dense_mixing), mixing = dense_axes(experiment), ue4 if mixing is None else mixing
    dm2, mixing = checked_axes(
        dense_dm2 if dm2 is None else dm2, dense_mixing if mixing is None else mixing
    )
    return scan_about(best_fit(experiment, data), experiment, chosen, dm2, mixing, progress)


def scan_about(
    minima: BestFit,
    experiment: Experiment,
    plane: Plane,
    dm2: Float[np.ndarray, " dm2"],
    mixing: Float[np.ndarray, " mixing"],
    progress: bool,
) -> Scan:
    """The scan of data that have been fitted."""
    grid = plane.point(dm2[:, None], mixing)
    points = profiled_points(experiment, minima.data, plane, grid, progress=progress)
    label = "Scanning chi2" if progress else None
    chi2 = exact_chi2(experiment, minima.data, points, progress=label)
    found = Scan.of(grid, chi2, minima.best.chi2, minima.provenance)
    if not is_profiled(experiment):
        return found
    mixings = np.array([points.ue4, points.umu4])
    return replace(found, channel=plane.channel, profiled_mixings=mixings)
