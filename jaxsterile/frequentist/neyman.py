"""The Feldman-Cousins construction: critical values of delta chi2 from trials on a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.interpolate import RegularGridInterpolator

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, plane_for
from jaxsterile.frequentist.scanning import checked_axes
from jaxsterile.frequentist.trials import Statistic, Trials, run_trials
from jaxsterile.oscillation import DM2_RANGE_EV2, UE4_RANGE, Sterile
from jaxsterile.runs.checks import checked_count
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Store

_LARGEST_GRID = 1000
_ROUNDING = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class FeldmanCousins(Result, kind="feldman_cousins"):
    """Trials on a grid. They are all kept, so any confidence level that they support is at hand."""

    trials: Trials

    @property
    def provenance(self) -> Provenance:
        """What the trials were computed from."""
        return self.trials.provenance

    @property
    def dm2(self) -> Float[np.ndarray, " dm2"]:
        """The grid's mass splittings in eV^2."""
        return self.trials.dm2[:, 0]

    @property
    def ue4(self) -> Float[np.ndarray, " ue4"]:
        """The |U_e4| of each column."""
        return self.trials.ue4[0]

    @property
    def mixing(self) -> Float[np.ndarray, " mixing"]:
        """The mixing of each column, in the experiments' own channel."""
        return getattr(self.trials, self.provenance.plane.mixing_name)[0]

    def critical_values(self, level: float, at: Sterile | None = None) -> Float[np.ndarray, "..."]:
        """The critical delta chi2 on the grid, or interpolated in the logarithms `at` points."""
        on_grid = self.trials.critical_values(level) + self.provenance.tie_chi2
        if at is None:
            return on_grid
        logs, plane = [], self.provenance.plane
        for name, values, axis in (
            ("dm2", at.dm2, self.dm2),
            (plane.mixing_name, plane.mixing(at), self.mixing),
        ):
            low, high = axis[0], axis[-1]
            if np.min(values) < low * (1 - _ROUNDING) or np.max(values) > high * (1 + _ROUNDING):
                raise InputError(f"{name} lies outside the trials' grid, {low:g} to {high:g}")
            logs.append(np.log(np.clip(np.asarray(values, float), low, high)))
        grid = (np.log(self.dm2), np.log(self.mixing))
        return RegularGridInterpolator(grid, on_grid, bounds_error=False, fill_value=None)(
            tuple(logs)
        )

    def __str__(self) -> str:
        return f"{self.trials}\nGrid of {len(self.dm2)} dm2 x {len(self.mixing)} mixings"


def grid_axes(grid: int) -> tuple[Float[np.ndarray, " dm2"], Float[np.ndarray, " ue4"]]:
    """`grid` logarithmic steps over the range of dm2, and as many over that of ue4."""
    grid = checked_count("grid", grid, 2, _LARGEST_GRID)
    return np.geomspace(*DM2_RANGE_EV2, grid), np.geomspace(*UE4_RANGE, grid)


def feldman_cousins(
    experiment: Experiment,
    *,
    grid: int | tuple[ArrayLike, ArrayLike] = 50,
    trials: int = 1000,
    seed: int = 0,
    statistic: Statistic | None = None,
    progress: bool = True,
    store: Store = None,
    client: Any = None,
) -> FeldmanCousins:
    """Throw and fit `trials` pseudoexperiments at each point of a grid.

    `grid` is a number of steps each way, or the values of dm2 and of the mixing. It says where
    trials are thrown. Each is fitted over the whole continuous range.
    """
    dm2, mixing = checked_axes(*grid) if isinstance(grid, tuple) else grid_axes(grid)
    if min(dm2[0], mixing[0]) <= 0:
        raise InputError("a grid is logarithmic, so its dm2 and its mixings must be above 0")
    points = plane_for(experiment, "Feldman-Cousins").point(dm2[:, None], mixing)
    return FeldmanCousins(
        run_trials(
            experiment,
            points,
            trials=trials,
            seed=seed,
            statistic=statistic,
            progress=progress,
            store=store,
            client=client,
        )
    )
