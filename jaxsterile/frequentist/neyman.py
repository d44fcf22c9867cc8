"""The Feldman-Cousins construction: critical values of delta chi2 from trials on a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.interpolate import RegularGridInterpolator

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set, simulable
from jaxsterile.frequentist.planes import (
    chosen_plane,
    is_profiled,
    plane_trials,
    stored_profiled_points,
)
from jaxsterile.frequentist.scanning import checked_axes
from jaxsterile.frequentist.trials import (
    Campaign,
    Statistic,
    Trials,
    checked_trials,
    run_trials,
    runner_for,
    trials_provenance,
)
from jaxsterile.oscillation import DM2_RANGE_EV2, UE4_RANGE, Channel, Plane, Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Store

_LARGEST_GRID = 1000
_ROUNDING = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class FeldmanCousins(Result, kind="feldman_cousins"):
    """Trials on a grid. They are all kept, so any confidence level that they support is at hand."""

    trials: Trials
    channel: Channel | None = None
    """That of the plane, for experiments of several. The third parameter is then profiled."""
    grid_mixing: Float[np.ndarray, " mixing"] | None = None

    @property
    def plane(self) -> Plane:
        """The plane that it covers."""
        return Plane(self.channel) if self.channel else self.provenance.plane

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
        """The mixing of each column, in the plane's own channel."""
        if self.grid_mixing is not None:
            return self.grid_mixing
        return getattr(self.trials, self.plane.mixing_name)[0]

    def critical_values(self, level: float, at: Sterile | None = None) -> Float[np.ndarray, "..."]:
        """The critical delta chi2 on the grid, or interpolated in the logarithms `at` points."""
        on_grid = self.trials.critical_values(level) + self.provenance.tie_chi2
        if at is None:
            return on_grid
        logs, plane = [], self.plane
        mixing = plane.folded_mixing(at) if self.channel else plane.mixing(at)
        for name, values, axis in (
            ("dm2", at.dm2, self.dm2),
            (plane.mixing_name, mixing, self.mixing),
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


def _is_pair(grid: object) -> bool:
    return isinstance(grid, tuple | list) and len(grid) == 2 and any(map(np.ndim, grid))


def usual_effort(experiment: Experiment, grid: Any, trials: int | None) -> tuple[Any, int]:
    """The grid and the trials at each of its points, with their defaults filled in."""
    usual_grid, usual_trials = (50, 1000) if experiment.is_tabulable_plane else (16, 512)
    return usual_grid if grid is None else grid, usual_trials if trials is None else trials


def construction(
    campaign: Campaign,
    name: str,
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    plane: Plane,
    axes: tuple[np.ndarray, np.ndarray],
    trials: int,
) -> FeldmanCousins:
    """Trials at each dm2 and mixing of `axes`, and at the third parameter that fits `data` best."""
    points = plane.point(axes[0][:, None], axes[1])
    if not is_profiled(experiment):
        return FeldmanCousins(campaign.delta_chi2(name, experiment, points, trials))
    thrown_at = stored_profiled_points(
        campaign.runner, f"{name}_{plane.channel}", experiment, data, plane, points
    )
    found = plane_trials(campaign, name, experiment, plane, thrown_at, trials)
    return FeldmanCousins(found, plane.channel, axes[1])


def feldman_cousins(
    experiment: Experiment,
    *,
    grid: int | tuple[ArrayLike, ArrayLike] | None = None,
    trials: int | None = None,
    plane: str | None = None,
    data: ArrayLike | None = None,
    seed: int = 0,
    statistic: Statistic | None = None,
    progress: bool = True,
    store: Store = None,
    client: Any = None,
) -> FeldmanCousins:
    """Throw and fit `trials` pseudoexperiments at each point of a grid.

    `grid` is a number of steps each way, or the values of dm2 and of the mixing. It says where
    trials are thrown. Each is fitted over the whole continuous range. Experiments of several
    channels take a `plane`, and throw at the third parameter that best fits `data` (default: the
    published).
    """
    chosen = chosen_plane(simulable(experiment), plane, "Feldman-Cousins")
    grid, trials = usual_effort(experiment, grid, trials)
    dm2, mixing = checked_axes(*grid) if _is_pair(grid) else grid_axes(grid)
    if min(dm2[0], mixing[0]) <= 0:
        raise InputError("a grid is logarithmic, so its dm2 and its mixings must be above 0")
    points = chosen.point(dm2[:, None], mixing)
    if is_profiled(experiment):
        if statistic is not None:
            raise InputError("a statistic of your own needs experiments of one channel")
        trials = checked_trials("trials", trials, dm2.size * mixing.size)
        seed = checked_seed(seed)
        provenance = trials_provenance(experiment, trials, seed)
        x = one_data_set(experiment, data)
        inputs = {"points": flat_points(points)[0], "data": x}
        with runner_for(
            FeldmanCousins.kind, provenance, progress, store, client, **inputs
        ) as runner:
            campaign = Campaign(runner, seed)
            return construction(campaign, "grid", experiment, x, chosen, (dm2, mixing), trials)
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
