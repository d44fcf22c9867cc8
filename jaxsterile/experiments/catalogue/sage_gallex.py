"""GALLEX and SAGE: four source calibrations of the gallium solar-neutrino detectors."""

import numpy as np

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.gallium import GALLIUM_MODEL, Irradiation, gallium_measurement
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Source
from jaxsterile.physics import LogHistogram
from jaxsterile.physics.geometry import Cylinder, Rays, baselines_along

SOURCE = Source(
    name="sage_gallex",
    title="SAGE/GALLEX",
    origin="official",
    citation='GALLEX and SAGE, as tabulated in Barinov et al., "Search for electron-neutrino '
    'transitions to sterile states in the BEST experiment", Phys. Rev. C 105, 065502 (2022)',
)


def _tank(rays: Rays, radius_m: float, height_m: float, source_height_m: float) -> LogHistogram:
    wall_m = rays.leave_cylinder(Cylinder(radius_m, -source_height_m, height_m - source_height_m))
    return baselines_along(np.zeros_like(wall_m), wall_m)


def _build(options: Options) -> Measurement:
    # A point source on the axis. The tanks' sizes are those that other global fits use.
    rays = Rays.leaving(Cylinder.centred(diameter_m=0.0, height_m=0.0))
    sage = _tank(rays, 0.7, 1.47, 0.72)
    irradiations = [
        Irradiation("GALLEX Cr1", "Cr51", 0.953, 0.11, _tank(rays, 1.9, 5.0, 2.7)),
        Irradiation("GALLEX Cr2", "Cr51", 0.812, 0.11, _tank(rays, 1.9, 5.0, 2.38)),
        Irradiation("SAGE Cr", "Cr51", 0.95, 0.12, sage),
        Irradiation("SAGE Ar", "Ar37", 0.79, 0.095, sage),
    ]
    return gallium_measurement(SOURCE, irradiations, options[GALLIUM_MODEL])


ENTRY = Entry(
    SOURCE,
    bins=4,
    groups=("gallium", "seven", "nue", "builtin", "all"),
    position=50,
    build=_build,
    settings=(GALLIUM_MODEL,),
)
