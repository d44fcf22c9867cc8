"""The Feldman-Cousins construction: critical values of delta chi2 from trials on a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.interpolate import RegularGridInterpolator

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set, simulable
from jaxsterile.frequentist.grids import checked_axes, checked_effort, grid_axes
from jaxsterile.frequentist.planes import (
    Axes,
    check_axes_in_range,
    chosen_plane,
    is_profiled,
    plane_trials,
    stored_profiled_points,
)
from jaxsterile.frequentist.trials import (
    Campaign,
    Statistic,
    Trials,
    checked_trials,
    run_trials,
    runner_for,
    trials_provenance,
)
from jaxsterile.physics import Plane, Point
from jaxsterile.runs.checks import checked_seed
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Client, Store

_ROUNDING = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class FeldmanCousins(Result, kind="feldman_cousins"):
    """Trials on a grid. They are all kept, so any confidence level that they support is at hand.

    `jaxsterile.feldman_cousins` makes one.
    """

    trials: Trials
    dm2: Float[np.ndarray, " dm2"]
    """The grid's mass splittings in eV^2."""
    mixing: Float[np.ndarray, " mixing"]
    """The mixing of each column, or the plane's parameter."""
    plane_name: str

    @property
    def plane(self) -> Plane:
        """The plane that it covers."""
        return Plane(self.plane_name)

    @property
    def provenance(self) -> Provenance:
        """What the trials were computed from."""
        return self.trials.provenance

    @property
    def ue4(self) -> Float[np.ndarray, " mixing"]:
        """The |U_e4| at which the first row was thrown."""
        return np.asarray(self.trials.point.broadcast()["ue4"])[0]

    def critical_values(self, level: float, at: Point | None = None) -> Float[np.ndarray, "..."]:
        """The largest delta chi2 that a confidence region allows.

        Args:
            level: the confidence level, such as 0.95.
            at: points to interpolate at, in the logarithms. Default: the grid itself.

        >>> construction.critical_values(0.9, at=js.Sterile(1.3, 0.1))  # doctest: +SKIP
        """
        if at is None:
            return self.trials.critical_values(level) + self.provenance.tie_chi2
        dm2 = at["dm2"] if self.provenance.space.dm2.is_free else self.dm2[0] + np.zeros(at.shape)
        return self.interpolated(level, np.asarray(dm2), np.asarray(self.plane.mixing(at)))

    def interpolated(
        self, level: float, dm2: Float[np.ndarray, "..."], mixing: Float[np.ndarray, "..."]
    ) -> Float[np.ndarray, "..."]:
        """`critical_values` at places of the plane."""
        grid, places = [], []
        axes = {"dm2": (dm2, self.dm2), self.plane.mixing_name: (mixing, self.mixing)}
        for name, (values, axis) in axes.items():
            low, high = axis[0], axis[-1]
            room = _ROUNDING * abs(axis[[0, -1]])
            if np.min(values) < low - room[0] or np.max(values) > high + room[1]:
                raise InputError(f"{name} lies outside the trials' grid, {low:g} to {high:g}")
            scale = np.log if low > 0 else np.asarray
            grid.append(scale(axis))
            places.append(scale(np.clip(np.asarray(values, float), low, high)))
        on_grid = self.critical_values(level)
        interpolate = RegularGridInterpolator(grid, on_grid, bounds_error=False, fill_value=None)
        return interpolate(tuple(np.broadcast_arrays(*places)))

    def __str__(self) -> str:
        return f"{self.trials}\nGrid of {len(self.dm2)} dm2 x {len(self.mixing)} mixings"


def construction(
    campaign: Campaign,
    name: str,
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    plane: Plane,
    axes: Axes,
    trials: int,
) -> FeldmanCousins:
    """Trials at each place of `axes`, thrown at the point there that fits `data` best."""
    points = stored_profiled_points(
        campaign.runner, f"{name}_{plane.name}", experiment, data, plane, axes
    )
    found = plane_trials(campaign, name, experiment, plane, points, trials)
    return FeldmanCousins(found, *axes, plane.name)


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
    client: Client = None,
) -> FeldmanCousins:
    """Throw pseudoexperiments at each point of a grid, and fit each over the whole range.

    Args:
        experiment: what to throw and fit.
        grid: a number of steps each way, or the values of dm2 in eV^2 and of the mixing. Default:
            50, or 16 where fits are slower.
        trials: the number at each point. Default: 1,000, or 512 where fits are slower.
        plane: as for `scan`. Any other parameters are profiled in the statistic.
        data: trials are thrown where those fit these data best. Default: the observed.
        seed: of the random numbers.
        statistic: one to use in place of delta chi2, such as a `NetworkStatistic`.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.feldman_cousins(js.load("gallium"), grid=10).critical_values(0.95)  # doctest: +SKIP
    """
    chosen = chosen_plane(simulable(experiment), plane)
    if isinstance(grid, tuple | list) and len(grid) == 2 and any(map(np.ndim, grid)):
        axes = _own_axes(experiment, chosen, grid)
        _, trials = checked_effort(experiment, 2, trials)
    else:
        steps, trials = checked_effort(experiment, cast(int | None, grid), trials)
        axes = grid_axes(experiment.space, chosen, steps)
    points = experiment.space.on_plane(chosen, axes[0][:, None], axes[1])
    if not is_profiled(experiment, chosen):
        found = run_trials(
            experiment,
            points,
            trials=trials,
            seed=seed,
            statistic=statistic,
            progress=progress,
            store=store,
            client=client,
        )
        return FeldmanCousins(found, *axes, chosen.name)
    if statistic is not None:
        raise InputError("a statistic of your own needs a plane that leaves no parameter free")
    check_axes_in_range(experiment, chosen, axes)
    trials, seed = checked_trials("trials", trials, points.size), checked_seed(seed)
    provenance = trials_provenance(experiment, trials, seed)
    x = one_data_set(experiment, data)
    inputs = {"points": points.rows(), "data": x}
    with runner_for(FeldmanCousins.kind, provenance, progress, store, client, **inputs) as runner:
        return construction(Campaign(runner, seed), "grid", experiment, x, chosen, axes, trials)


def _own_axes(experiment: Experiment, plane: Plane, grid: Sequence[ArrayLike]) -> Axes:
    dm2, mixing = checked_axes(experiment, plane, *grid)
    if dm2[0] <= 0 or (mixing[0] <= 0 and experiment.space.axis(plane).is_log):
        raise InputError("a grid is logarithmic, so its dm2 and its mixings must be above 0")
    return dm2, mixing
