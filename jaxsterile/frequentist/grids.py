"""The axes of scans and of grids of trials, and how much work goes into them by default."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.frequentist.planes import Axes
from jaxsterile.frequentist.trials import checked_trials
from jaxsterile.kernel import compile_kernel
from jaxsterile.physics import Plane, Space
from jaxsterile.physics.points import MAX_DM2_EV2, checked_value
from jaxsterile.runs.checks import checked_count

_LARGEST_GRID = 1000
_MOST_POINTS = 10**8
_EVEN_FROM_MIXING = 0.2


class Usual(NamedTuple):
    """The default steps each way, and trials that a critical value is worth."""

    if_quick: tuple[int, int]
    if_slow: tuple[int, int]

    def of(self, experiment: Experiment) -> tuple[int, int]:
        """Those that suit the speed of its fits."""
        return self.if_quick if is_quick(experiment) else self.if_slow


FOR_A_PLAIN_GRID = Usual(if_quick=(50, 1000), if_slow=(16, 512))
FOR_CONTOURS = Usual(if_quick=(16, 20_000), if_slow=(5, 2000))

MOST_WORTH = 10**7


def is_quick(experiment: Experiment) -> bool:
    """Whether the experiment's fits are quick enough for the larger default sizes."""
    return compile_kernel(experiment).is_quick_plane


def checked_grid(grid: int) -> int:
    """A number of steps each way."""
    return checked_count("grid", grid, 2, _LARGEST_GRID)


def checked_effort(experiment: Experiment, grid: int | None, trials: int | None) -> tuple[int, int]:
    """The steps each way and the trials at each point, with the usual ones for None.

    Those depend on the kernel, which takes long to build, so what is given is checked first.
    """
    if grid is not None:
        grid = checked_grid(grid)
    if trials is not None:
        checked_trials("trials", trials, (grid or 1) ** 2)
    usual_grid, usual_trials = FOR_A_PLAIN_GRID.of(experiment)
    grid = grid or usual_grid
    return grid, checked_trials("trials", trials or usual_trials, grid**2)


def checked_worth(
    experiment: Experiment, grid: int | None, trials: int | None, fewest: int
) -> tuple[int, int]:
    """As `checked_effort`, for a pool and the grid that goes with it."""
    if trials is not None:
        trials = checked_count("trials", trials, fewest, MOST_WORTH)
    if grid is not None:
        grid = checked_grid(grid)
    usual_grid, usual_trials = FOR_CONTOURS.of(experiment)
    return grid or usual_grid, trials or usual_trials


def grid_axes(space: Space, plane: Plane, grid: int) -> Axes:
    """`grid` steps over the range of dm2, and as many over that of the plane's mixing."""
    grid = checked_grid(grid)
    return space.dm2.steps(grid), space.axis(plane).steps(grid)


def dense_axes(experiment: Experiment, plane: Plane) -> Axes:
    """Axes that resolve the islands. Where an amplitude is large, its steps are even."""
    rows, below, above = (1200, 100, 100) if is_quick(experiment) else (600, 56, 24)
    dm2, mixing = experiment.space.dm2, experiment.space.axis(plane)
    if not (plane.channel and mixing.low < _EVEN_FROM_MIXING < mixing.high):
        return dm2.steps(rows), mixing.steps(below + above)
    small = np.geomspace(mixing.low, _EVEN_FROM_MIXING, below, endpoint=False)
    start, end = (float(plane.amplitude_of(each)) for each in (_EVEN_FROM_MIXING, mixing.high))
    large = plane.mixing_of(np.linspace(start, min(end, 1), above))
    return dm2.steps(rows), np.r_[small, large]


def checked_axes(experiment: Experiment, plane: Plane, dm2: ArrayLike, mixing: ArrayLike) -> Axes:
    """A user's axes, as rising arrays."""
    limits = (0.0, 1.0) if plane.channel else experiment.physics.limits_of(plane.name)
    axes = (
        np.atleast_1d(checked_value("dm2 (eV^2)", dm2, 0, MAX_DM2_EV2)),
        np.atleast_1d(checked_value(plane.mixing_name, mixing, *limits)),
    )
    for name, axis in zip(("dm2", "the mixing"), axes, strict=True):
        if axis.ndim != 1 or not len(axis) or (np.diff(axis) <= 0).any():
            raise InputError(f"{name} must be a rising list of numbers")
    if (size := len(axes[0]) * len(axes[1])) > _MOST_POINTS:
        raise InputError(f"a grid may have {_MOST_POINTS:,} points, not {size:,}")
    return axes
