"""Infer STEREO's stand-in data from its official delta-chi2 map, and write them to the package.

The result reproduces the map. It is not STEREO's measurement.

    python scripts/derive_stereo.py [--out FILE]
"""

import argparse
from pathlib import Path

import numpy as np
import ridge

import jaxsterile as js
from jaxsterile.experiments.catalogue import stereo
from jaxsterile.experiments.files import Release

RIDGE_PENALTY = 10.0
LARGEST_FITTED_DELTA_CHI2 = 25.0
NULL_DELTA_CHI2 = 8.96  # The map's rows, extrapolated to zero mixing.
HEADER = (
    "Derived from the official map by scripts/derive_stereo.py. NOT STEREO's measured spectra.\n"
    "Ratios to no oscillation: a row for each cell, a column for each energy bin."
)


def derive() -> tuple[np.ndarray, float]:
    """The ratios, and the rms by which they miss the map."""
    path = Release.named("stereo_maps").fetch() / "Stereo_Chi2Map.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=8)
    amplitude, dm2, delta_chi2 = table[table[:, 2] < LARGEST_FITTED_DELTA_CHI2].T

    model = stereo.stand_in(np.ones(stereo.ENTRY.bins))
    points = js.Sterile.from_amplitude(dm2, amplitude)
    return ridge.data_for(model, points, delta_chi2 - NULL_DELTA_CHI2, RIDGE_PENALTY)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = Path(stereo.__file__).with_name(stereo.RATIOS_FILE)
    parser.add_argument("--out", type=Path, default=shipped, help="in place of the package's file")
    output = parser.parse_args().out
    ratios, rms = derive()
    np.savetxt(output, ratios.reshape(6, -1), fmt="%.6f", delimiter=",", header=HEADER)
    print(f"Wrote {output}: {rms:.3f} rms from the official map")
