"""LSND: a table of its likelihood, from decay at rest and in flight."""

from dataclasses import replace

import numpy as np

from jaxsterile.experiments.blocks.maps import Map
from jaxsterile.experiments.catalogue import lsnd
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.settings import Options

SOURCE = replace(
    lsnd.SOURCE,
    name="lsnd_table",
    origin="a third party's table",
    variant="likelihood map",
    caveat="Its source is not documented, but it reproduces the published regions.",
)


def _build(options: Options) -> Measurement:
    rows = np.loadtxt(Release.named("lsnd_table").directory / "lsnd-DAR+DIF.dat")
    chi2 = rows[:, 2].reshape(201, 81)
    # The weakest signal of the table is no signal.
    table = Map(SOURCE.name, "mue", (-2.0, 2.0), -4.0, chi2, float(chi2[0, 0]), "lsnd")
    return table.measurement(SOURCE)


ENTRY = Entry(SOURCE, bins=0, groups=(), position=130, build=_build, releases=("lsnd_table",))
