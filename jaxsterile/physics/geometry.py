"""Distributions of the baseline between extended sources and detectors.

They are integrated with a fixed Sobol sequence, so every run gives the same numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from jaxtyping import Float
from scipy.stats import qmc

from jaxsterile.physics.histograms import LOG_STEP, LogHistogram

_LOG2_SAMPLES = 17
_SHORTEST_PATH_M = 1e-3

Points = Float[np.ndarray, "samples 3"]
Distances = Float[np.ndarray, " samples"]


class Volume(Protocol):
    """A solid that can be filled evenly with points."""

    def fill(self, unit_cube: Points) -> Points: ...


@dataclass(frozen=True)
class Cube:
    """A cube with its edges along the axes."""

    side_m: float
    centre_m: tuple[float, float, float]

    def fill(self, unit_cube: Points) -> Points:
        """Map points of the unit cube evenly into the solid."""
        return (unit_cube - 0.5) * self.side_m + self.centre_m


@dataclass(frozen=True)
class Cylinder:
    """An upright cylinder on the z axis."""

    radius_m: float
    bottom_m: float
    top_m: float

    @classmethod
    def centred(cls, diameter_m: float, height_m: float) -> Self:
        """A cylinder with its middle at the origin."""
        return cls(diameter_m / 2, -height_m / 2, height_m / 2)

    def fill(self, unit_cube: Points) -> Points:
        """Map points of the unit cube evenly into the solid."""
        radius = self.radius_m * np.sqrt(unit_cube[:, 0])
        angle = 2 * np.pi * unit_cube[:, 1]
        height = self.bottom_m + (self.top_m - self.bottom_m) * unit_cube[:, 2]
        return np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=1)


@dataclass(frozen=True)
class Rays:
    """Isotropic rays from all over a source that sits inside its detector."""

    origins_m: Points
    directions: Points

    @classmethod
    def leaving(cls, source: Volume) -> Self:
        """Rays that start evenly throughout the source."""
        unit = _sobol(5)
        cosine = 2 * unit[:, 0] - 1
        angle = 2 * np.pi * unit[:, 1]
        sine = np.sqrt(1 - cosine**2)
        directions = np.stack([sine * np.cos(angle), sine * np.sin(angle), cosine], axis=1)
        return cls(source.fill(unit[:, 2:]), directions)

    def leave_sphere(self, radius_m: float) -> Distances:
        """How far each ray goes inside a sphere about the origin."""
        return _distance_to_radius(self.origins_m, self.directions, radius_m)

    def leave_cylinder(self, cylinder: Cylinder) -> Distances:
        """How far each ray goes inside a cylinder that holds the source."""
        wall = _distance_to_radius(self.origins_m[:, :2], self.directions[:, :2], cylinder.radius_m)
        lid_m = np.where(self.directions[:, 2] > 0, cylinder.top_m, cylinder.bottom_m)
        return np.minimum(wall, (lid_m - self.origins_m[:, 2]) / self.directions[:, 2])


def baselines_along(enter_m: Distances, leave_m: Distances) -> LogHistogram:
    """The baselines of a target that rays cross between two distances.

    The flux weight dV / (4 pi L^2) equals dL dOmega / (4 pi), so the density in L is the share of
    rays that are inside the target at L. The weights add up to the mean path length in metres.
    """
    enter_m = np.sort(np.minimum(enter_m, leave_m))
    leave_m = np.sort(leave_m)
    return LogHistogram.from_density(
        lambda at_m: (enter_m.searchsorted(at_m) - leave_m.searchsorted(at_m)) / len(leave_m),
        max(enter_m[0], _SHORTEST_PATH_M),
        leave_m[-1],
    )


def baselines_between(source: Volume, detector: Volume) -> LogHistogram:
    """The baselines between two separate solids. The weights add up to the mean 1/L^2 in m^-2."""
    unit = _sobol(6)
    distance_m = np.linalg.norm(source.fill(unit[:, :3]) - detector.fill(unit[:, 3:]), axis=1)
    return LogHistogram.from_samples(distance_m, distance_m**-2 / len(distance_m))


def gaussian_baselines(mean_m: float, sigma_m: float) -> LogHistogram:
    """Baselines spread normally about a mean, with unit weight."""
    if sigma_m < mean_m * LOG_STEP:
        return LogHistogram.from_samples(mean_m)
    return LogHistogram.from_density(
        lambda at_m: np.exp(-(((at_m - mean_m) / sigma_m) ** 2) / 2) / sigma_m / np.sqrt(2 * np.pi),
        max(mean_m - 6 * sigma_m, _SHORTEST_PATH_M),
        mean_m + 6 * sigma_m,
    )


def point_sources(
    distances_m: Sequence[float], powers: Sequence[float], sigma_m: float
) -> LogHistogram:
    """The baselines from several cores, each spread normally. The weights add up to power / L^2."""
    cores = LogHistogram.stack([gaussian_baselines(at_m, sigma_m) for at_m in distances_m])
    return cores.mix(np.divide(powers, np.square(distances_m))[None])


def line_source(centre_m: float, half_length_m: float) -> LogHistogram:
    """Baselines spread evenly about a centre, and weighted by 1/L^2."""
    return LogHistogram.from_density(
        lambda at_m: at_m**-2 / (2 * half_length_m),
        centre_m - half_length_m,
        centre_m + half_length_m,
    )


def _sobol(dimensions: int) -> Float[np.ndarray, "samples dimensions"]:
    # Half a step moves the points off the faces of the cube, and no ray is exactly level.
    points = qmc.Sobol(dimensions, scramble=False).random_base2(_LOG2_SAMPLES)
    return points + 2.0 ** -(_LOG2_SAMPLES + 1)


def _distance_to_radius(
    origins_m: Float[np.ndarray, "samples axes"],
    directions: Float[np.ndarray, "samples axes"],
    radius_m: float,
) -> Distances:
    speed2 = (directions**2).sum(axis=1)
    outward = (origins_m * directions).sum(axis=1)
    room = radius_m**2 - (origins_m**2).sum(axis=1)
    return (np.sqrt(outward**2 + speed2 * room) - outward) / speed2
