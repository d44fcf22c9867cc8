"""BEST: a chromium-51 source at the centre of two gallium zones."""

import numpy as np

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.gallium import GALLIUM_MODEL, Irradiation, gallium_measurement
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Source
from jaxsterile.physics import LogHistogram
from jaxsterile.physics.geometry import Cylinder, Rays, baselines_along

SOURCE = Source(
    name="best",
    title="BEST",
    origin="official",
    citation='Barinov et al., "Search for electron-neutrino transitions to sterile states in the '
    'BEST experiment", Phys. Rev. C 105, 065502 (2022)',
)

_CHROMIUM = Cylinder.centred(diameter_m=0.086, height_m=0.108)
_SPHERE_RADIUS_M = 0.6675
_SPHERE_WALL_M = 0.005
_TANK = Cylinder.centred(diameter_m=2.18, height_m=2.112)
# Not a measured size: it is set so that the inner path length is the printed 52.0 cm.
_SOURCE_TUBE = Cylinder(radius_m=0.115, bottom_m=-0.115, top_m=np.inf)


def zone_baselines() -> tuple[LogHistogram, LogHistogram]:
    """The baselines of the inner and the outer zone."""
    rays = Rays.leaving(_CHROMIUM)
    tube_m = rays.leave_cylinder(_SOURCE_TUBE)
    wall_m = np.maximum(tube_m, rays.leave_sphere(_SPHERE_RADIUS_M + _SPHERE_WALL_M))
    return (
        baselines_along(tube_m, rays.leave_sphere(_SPHERE_RADIUS_M)),
        baselines_along(wall_m, rays.leave_cylinder(_TANK)),
    )


def _build(options: Options) -> Measurement:
    inner, outer = zone_baselines()
    # Germanium atoms a day, measured over predicted.
    irradiations = [
        Irradiation("Inner", "Cr51", 54.9 / 69.41, 2.95 / 69.41, inner),
        Irradiation("Outer", "Cr51", 55.6 / 72.59, 3.1 / 72.59, outer),
    ]
    return gallium_measurement(SOURCE, irradiations, options[GALLIUM_MODEL])


ENTRY = Entry(
    SOURCE,
    bins=2,
    groups=("gallium", "seven", "nue", "builtin", "all"),
    position=60,
    build=_build,
    settings=(GALLIUM_MODEL,),
)
