"""Infer the data of prospect_derived from the official release, and write them to the package.

The result reproduces the release's delta chi2. It is not PROSPECT's measurement.

    python scripts/derive_prospect.py [--out FILE]
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import ridge

import jaxsterile as js
from jaxsterile.experiments.catalogue import prospect, prospect_derived

RIDGE_PENALTY = 10.0
LARGEST_FITTED_CHI2 = 20.0  # Above that of no oscillation.
DM2_EV2 = np.geomspace(0.03, 50, 400)
AMPLITUDES = np.geomspace(0.01, 1, 40)
HEADER = (
    "Derived from the release's delta chi2 by scripts/derive_prospect.py. NOT PROSPECT's spectra.\n"
    "Ratios to no oscillation: a row for each baseline, a column for each energy bin."
)


def derive() -> tuple[np.ndarray, float]:
    """The ratios, and the rms by which they miss the release."""
    official = js.load("prospect")
    dm2, amplitude = (each.ravel() for each in np.meshgrid(DM2_EV2, AMPLITUDES))
    with jax.enable_x64(True):
        chi2 = official.chi2(js.Sterile.from_amplitude(dm2, amplitude))
        above_null = np.asarray(chi2 - official.chi2(js.NULL))
    near = above_null < LARGEST_FITTED_CHI2
    flat = np.ones(prospect_derived.ENTRY.bins)
    model = prospect_derived.stand_in(flat, prospect.BASELINE_SPREAD.default)
    points = js.Sterile.from_amplitude(dm2[near], amplitude[near])
    return ridge.data_for(model, points, above_null[near], RIDGE_PENALTY)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = Path(prospect_derived.__file__).with_name(prospect_derived.RATIOS_FILE)
    parser.add_argument("--out", type=Path, default=shipped, help="in place of the package's file")
    output = parser.parse_args().out
    ratios, rms = derive()
    np.savetxt(output, ratios.reshape(10, -1), fmt="%.6f", delimiter=",", header=HEADER)
    print(f"Wrote {output}: {rms:.3f} rms from the release")
