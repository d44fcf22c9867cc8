"""chi2 over the plane, from the experiment's own likelihood in float64."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.oscillation import DM2_RANGE_EV2, UE4_RANGE, Sterile
from jaxsterile.runs.results import Result
from jaxsterile.runs.workers import in_chunks

_MOST_POINTS = 10**8


@dataclass(frozen=True, repr=False, eq=False)
class Scan(Result, kind="scan"):
    """chi2 at every pair of a mass splitting in eV^2 and a mixing."""

    dm2: Float[np.ndarray, " dm2"]
    ue4: Float[np.ndarray, " ue4"]
    chi2: Float[np.ndarray, "dm2 ue4"]
    provenance: Provenance

    @property
    def sin2_2theta_ee(self) -> Float[np.ndarray, " ue4"]:
        """The amplitude of each column."""
        return np.asarray(Sterile(0.0, self.ue4).sin2_2theta_ee)

    def __str__(self) -> str:
        row, column = np.unravel_index(self.chi2.argmin(), self.chi2.shape)
        return (
            f"{self.provenance}\nScan of {len(self.dm2)} x {len(self.ue4)} points: lowest chi2 "
            f"{self.chi2.min():.2f} at dm2 = {self.dm2[row]:.4g} eV^2, ue4 = {self.ue4[column]:.3g}"
        )


def dense_axes() -> tuple[Float[np.ndarray, " dm2"], Float[np.ndarray, " ue4"]]:
    """Axes that resolve the islands: logarithmic, and even in the amplitude where it is large."""
    small = np.geomspace(UE4_RANGE[0], 0.2, 100, endpoint=False)
    large = Sterile.from_amplitude(0.0, np.linspace(Sterile(0.0, 0.2).sin2_2theta_ee, 1, 100)).ue4
    return np.geomspace(*DM2_RANGE_EV2, 1200), np.r_[small, large]


def checked_axes(
    dm2: ArrayLike, ue4: ArrayLike
) -> tuple[Float[np.ndarray, " dm2"], Float[np.ndarray, " ue4"]]:
    """The axes of a grid, as rising arrays."""
    dm2, ue4 = np.atleast_1d(Sterile(dm2, 0.0).dm2), np.atleast_1d(Sterile(0.0, ue4).ue4)
    for name, axis in (("dm2", dm2), ("ue4", ue4)):
        if axis.ndim != 1 or not len(axis) or (np.diff(axis) <= 0).any():
            raise InputError(f"{name} must be a rising list of numbers")
    if len(dm2) * len(ue4) > _MOST_POINTS:
        raise InputError(f"a grid may have {_MOST_POINTS:,} points, not {len(dm2) * len(ue4):,}")
    return dm2, ue4


def exact_chi2(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    dm2: Float[np.ndarray, "..."],
    ue4: Float[np.ndarray, "..."],
    *,
    progress: str | None = None,
) -> Float[np.ndarray, "..."]:
    """chi2 in float64 at any number of points, whatever the caller's precision."""
    dm2, ue4 = np.broadcast_arrays(dm2, ue4)
    with jax.enable_x64(True):
        chi2 = in_chunks(
            lambda chunk: experiment.chi2(Sterile(*chunk), data),
            (dm2.ravel(), ue4.ravel()),
            progress=progress,
        )
    return chi2.reshape(dm2.shape)


def scan(
    experiment: Experiment,
    data: ArrayLike | None = None,
    *,
    dm2: ArrayLike | None = None,
    ue4: ArrayLike | None = None,
    progress: bool = True,
) -> Scan:
    """chi2 of `data` (default: the published) on a grid (default: 1200 x 200 over the range)."""
    provenance = Provenance.of(experiment, data)
    dense_dm2, dense_ue4 = dense_axes()
    dm2, ue4 = checked_axes(dense_dm2 if dm2 is None else dm2, dense_ue4 if ue4 is None else ue4)
    data, label = one_data_set(experiment, data), "Scanning chi2" if progress else None
    return Scan(
        dm2, ue4, exact_chi2(experiment, data, dm2[:, None], ue4, progress=label), provenance
    )
