"""chi2 over a plane, from the experiment's own likelihood in float64."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.chi2 import exact_chi2
from jaxsterile.frequentist.grids import checked_axes, dense_axes
from jaxsterile.frequentist.minima import BestFit, best_fit
from jaxsterile.frequentist.planes import Axes, chosen_plane, profiled_points
from jaxsterile.physics import Plane, Point
from jaxsterile.runs.results import Result


@dataclass(frozen=True, repr=False, eq=False)
class Scan(Result, kind="scan"):
    """chi2 at every pair of a mass splitting in eV^2 and a mixing, with all else profiled.

    `jaxsterile.scan` makes one.
    """

    dm2: Float[np.ndarray, " dm2"]
    mixing: Float[np.ndarray, " mixing"]
    chi2: Float[np.ndarray, "dm2 mixing"]
    points: Point
    """Where chi2 was taken, with the profiled parameters."""
    plane_name: str
    global_minimum: float | None
    """The lowest chi2 of the whole range, which need not lie on this grid."""
    provenance: Provenance

    @property
    def delta_chi2(self) -> Float[np.ndarray, "dm2 mixing"]:
        """chi2 above the global minimum."""
        if self.global_minimum is None:
            raise InputError("this partial scan was stored without the global minimum: scan again")
        return np.maximum(self.chi2 - self.global_minimum, 0)

    @property
    def plane(self) -> Plane:
        """The plane that it covers."""
        return Plane(self.plane_name)

    @property
    def degrees_of_freedom(self) -> int:
        """Those that Wilks' theorem gives a region."""
        return self.provenance.space.degrees_of_freedom_in(self.plane)

    @property
    def amplitude(self) -> Float[np.ndarray, " mixing"]:
        """Where each column is drawn: its amplitude, or the plane's parameter."""
        return np.asarray(self.plane.amplitude_of(self.mixing))

    @property
    def ue4(self) -> Float[np.ndarray, " mixing"]:
        """The |U_e4| that each column stands for. `points` has any profiled one."""
        return self._column("ue4")

    @property
    def umu4(self) -> Float[np.ndarray, " mixing"]:
        """The |U_mu4| that each column stands for. `points` has any profiled one."""
        return self._column("umu4")

    @property
    def sin2_2theta_ee(self) -> Float[np.ndarray, "*dm2 mixing"]:
        """The amplitude of electron disappearance in each column, or at each profiled point."""
        return np.asarray(self.points.sin2_2theta_ee)

    def __str__(self) -> str:
        row, column = np.unravel_index(self.chi2.argmin(), self.chi2.shape)
        space, overall = self.provenance.space, self.global_minimum
        mass = f"dm2 = {self.dm2[row]:.4g} eV^2, " if space.dm2.is_free else ""
        return (
            f"{self.provenance}\nScan of {len(self.dm2)} x {len(self.mixing)} points: lowest chi2 "
            f"{self.chi2.min():.2f} at {mass}{self.plane.amplitude_name} = "
            f"{self.amplitude[column]:.3g}"
            + ("" if overall is None else f"; the global minimum is {overall:.2f}")
        )

    def _column(self, name: str) -> Float[np.ndarray, " mixing"]:
        return np.broadcast_to(self.plane.values(self.mixing).get(name, 0.0), self.mixing.shape)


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
    """chi2 on a grid, with any other parameters profiled.

    Args:
        experiment: what to scan.
        data: in the unit and the order of `experiment.observed`, which is the default.
        dm2: the grid's mass splittings in eV^2, rising. Default: dense ones over the range.
        mixing: its other axis. A mixing stands for the amplitude 4 mixing^2 (1 - mixing^2). In the
            plane of another parameter, these are that parameter's values.
        ue4: another name for `mixing`, in the plane `ee`.
        plane: `"ee"`, `"mumu"`, `"mue"`, or a parameter's name. Default: the last channel measured.
        progress: whether to show it.

    >>> import jaxsterile as js
    >>> js.scan(js.load("best"), dm2=[1, 2, 3], ue4=[0.1, 0.3]).chi2.shape  # doctest: +SKIP
    (3, 2)
    """
    chosen = chosen_plane(experiment, plane)
    if ue4 is not None and (mixing is not None or chosen.channel != "ee"):
        raise InputError(f"give this scan of {chosen.amplitude_name} only a mixing, not ue4")
    mixing = ue4 if mixing is None else mixing
    if dm2 is None or mixing is None:
        dense_dm2, dense_mixing = dense_axes(experiment, chosen)
        dm2 = dense_dm2 if dm2 is None else dm2
        mixing = dense_mixing if mixing is None else mixing
    axes = checked_axes(experiment, chosen, dm2, mixing)
    return scan_about(best_fit(experiment, data), experiment, chosen, axes, progress)


def scan_about(
    minima: BestFit, experiment: Experiment, plane: Plane, axes: Axes, progress: bool
) -> Scan:
    """The scan of data that have been fitted."""
    points = profiled_points(experiment, minima.data, plane, axes, progress=progress)
    label = "Scanning chi2" if progress else None
    chi2 = exact_chi2(experiment, minima.data, points, progress=label)
    return Scan(*axes, chi2, points, plane.name, minima.best.chi2, minima.provenance)
