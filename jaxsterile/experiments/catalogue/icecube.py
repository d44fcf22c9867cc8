"""IceCube: the official likelihood map of eight years of atmospheric muon neutrinos."""

import numpy as np
from scipy.interpolate import griddata

from jaxsterile.experiments.blocks.maps import Map
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Source

SOURCE = Source(
    name="icecube",
    title="IceCube",
    origin="official",
    citation='Aartsen et al., "eV-scale sterile neutrino search using eight years of atmospheric '
    'muon neutrino data from the IceCube Neutrino Observatory", '
    "Phys. Rev. Lett. 125, 141801 (2020)",
    caveat="The map holds U_e4 and theta34 at 0.",
    variant="likelihood map",
)

_STEP_DEX = 0.05
_LOG10_DM2 = (-2.0, 2.0)
_LOWEST_LOG10_AMPLITUDE = -3.0


def _build(options: Options) -> Measurement:
    amplitude, dm2, chi2 = np.loadtxt(Release.named("icecube").directory / "2DLLHValues.txt").T
    is_null = amplitude == 0
    # In steps of the lattice. The file rounds its nodes, and lacks about a tenth of them.
    steps = np.round(np.log10([dm2[~is_null], amplitude[~is_null]]).T / _STEP_DEX, 1)
    nodes = np.meshgrid(np.arange(-40, 41), np.arange(-60, 1), indexing="ij")
    values, nearest = (griddata(steps, chi2[~is_null], nodes, how) for how in ("linear", "nearest"))
    values = np.where(np.isnan(values), nearest, values)
    table = Map(
        SOURCE.name, "mumu", _LOG10_DM2, _LOWEST_LOG10_AMPLITUDE, values, float(chi2[is_null][0])
    )
    return table.measurement(SOURCE)


ENTRY = Entry(SOURCE, bins=0, groups=(), position=140, build=_build, releases=("icecube",))
