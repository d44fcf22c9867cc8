"""Critical values that were measured along contours, and the map between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, distance

from jaxsterile.frequentist.pooling.cross_check import CrossCheck
from jaxsterile.frequentist.pooling.levels import sigmas_of
from jaxsterile.frequentist.pooling.spacing import Places
from jaxsterile.runs.checks import level_in_words

PerPoint = Float[np.ndarray, " points"]


@dataclass(frozen=True, repr=False, eq=False)
class Contour:
    """The points along the edge of one region at which its critical values were measured."""

    level: float
    dm2: PerPoint
    """In eV^2."""
    mixing: PerPoint
    critical: PerPoint
    error: PerPoint
    """The Monte Carlo error of each critical value."""
    worth: PerPoint
    """How many plain trials at the point itself would be as precise."""
    is_plain: Bool[np.ndarray, " points"]
    """Where weights could not serve, and plain trials did."""
    missing_points: int
    """How many more the usual spacing calls for. There, values are interpolated from farther."""

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "level": self.level,
            "points": len(self.critical),
            "plain_points": int(self.is_plain.sum()),
            "missing_points": self.missing_points,
            "lowest_worth": round(self.worth.min()),
            "median_worth": round(np.median(self.worth)),
            "lowest_critical": float(self.critical.min()),
            "highest_critical": float(self.critical.max()),
            "median_error": float(np.median(self.error)),
            "largest_error": float(self.error.max()),
        }

    def __repr__(self) -> str:
        plain = f" ({self.is_plain.sum():,} by plain trials)" if self.is_plain.any() else ""
        missing = f"; {self.missing_points:,} more interpolated" if self.missing_points else ""
        return (
            f"{level_in_words(self.level)}: critical values of {self.critical.min():.2f} to "
            f"{self.critical.max():.2f} +- {self.error.max():.2f} at {len(self.critical):,} "
            f"point(s){plain}, each worth {self.worth.min():,.0f} trials or more{missing}"
        )


@dataclass(frozen=True)
class Effort:
    """The work behind a calibration, and how its checks came out."""

    pooled_trials: int
    members: int
    plain_trials: int
    """Those that checked the pool beside the grid, or took over from it."""
    failed_fits: int
    seconds: float
    cross_check: CrossCheck | None
    """None if there is no pool, or it reaches none of the plain trials."""
    faults: list[str]
    """Why plain trials took over."""

    @property
    def fits(self) -> int:
        """All the trials."""
        return self.pooled_trials + self.plain_trials


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """What one pool has measured in one plane."""

    contours: tuple[Contour, ...]
    levels: list[float]
    places: Places
    critical: Float[np.ndarray, "places levels"]
    scan_shape: list[int]
    effort: Effort

    def critical_values(self, level: float) -> Float[np.ndarray, "dm2 mixing"]:
        """On the scan, at any level up to the last of `levels`."""
        rung = np.interp(
            sigmas_of(level), [0, *map(sigmas_of, self.levels)], range(len(self.levels) + 1)
        )
        shares = (1 - abs(np.arange(1, len(self.levels) + 1) - rung)).clip(min=0)
        return self._between((np.sqrt(self.critical) @ shares)[:, None] ** 2)[0]

    def lines(self) -> list[str]:
        """What a table says of it."""
        lines, effort = list(map(repr, self.contours)), self.effort
        if effort.pooled_trials:
            check = f"; {effort.cross_check}" if effort.cross_check else ""
            lines.append(f"{effort.pooled_trials:,} pooled trials{check}")
        if effort.faults:
            has_plain = any(contour.is_plain.any() for contour in self.contours)
            outcome = "plain trials took over" if has_plain else "the pool falls short"
            lines.append(f"{outcome}, since {'; '.join(effort.faults)}")
        return lines

    @cached_property
    def _between(self) -> "BetweenPlaces":
        return BetweenPlaces(self.places, self.scan_shape)


class BetweenPlaces:
    """Linear interpolation over a scan, on triangles between some of its places."""

    def __init__(self, places: Places, scan_shape: list[int]) -> None:
        rows, columns = scan_shape
        # Corners just outside let the triangles cover any scan, even one that is a line.
        corners = np.array([[-1, -1], [-1, columns], [rows, -1], [rows, columns]])
        self._sources = np.r_[range(len(places)), distance.cdist(corners, places).argmin(axis=1)]
        self._triangles = Delaunay(np.vstack([places, corners]))
        self._scan = tuple(np.indices(scan_shape))

    def __call__(
        self, values: Float[np.ndarray, "places count"]
    ) -> Float[np.ndarray, "count rows columns"]:
        """Each column of values, at every place of the scan."""
        interpolate = LinearNDInterpolator(self._triangles, values[self._sources])
        return np.moveaxis(interpolate(self._scan), -1, 0)
