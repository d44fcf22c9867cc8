"""CCFR: muon disappearance in a narrow-band beam, as the ratio of the rates at 1116 m and 715 m."""

import numpy as np

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Ratio
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import Independent, LogHistogram
from jaxsterile.physics.geometry import line_source

SOURCE = Source(
    name="ccfr",
    title="CCFR",
    origin="digitised",
    citation="Stockdale et al., Phys. Rev. Lett. 52, 1384 (1984)",
    caveat="Its limit follows the published one only within a factor of 3, so it is in no group.",
)

# As transcribed for SBN_3plusN, which also gives the model. A row is one setting of the beam, and
# each bin has its mean energy in GeV, far over near, and the statistical error.
_BINS = [
    (40.76, 0.966, 0.034), (36.42, 1.014, 0.032), (96.08, 1.039, 0.057),
    (53.62, 0.949, 0.025), (45.20, 0.988, 0.026), (128.50, 1.026, 0.036),
    (61.01, 1.017, 0.032), (49.78, 0.963, 0.033), (151.28, 0.959, 0.036),
    (70.51, 1.018, 0.025), (55.05, 0.990, 0.029), (176.25, 1.021, 0.027),
    (82.86, 1.027, 0.030), (63.00, 0.971, 0.037), (209.60, 1.028, 0.028),
    (61.06, 1.019, 0.032), (49.46, 0.938, 0.031), (150.18, 0.945, 0.060),
]  # fmt: skip
_NEAR_M, _FAR_M = 715.0, 1116.0
_HALF_LENGTH_M = 178.5
_NORMALISATION_ERROR = 0.015


def _build(options: Options) -> Measurement:
    energy_gev, ratio, error = np.transpose(sorted(_BINS))
    energies = LogHistogram.stack([LogHistogram.from_samples(1e3 * each) for each in energy_gev])
    far = Independent(line_source(_FAR_M, _HALF_LENGTH_M), energies)
    near = Independent(line_source(_NEAR_M, _HALF_LENGTH_M), energies)
    return Measurement(
        source=SOURCE,
        panels=(Panel("", "Neutrino energy [GeV]", "Far / near", tuple(energy_gev)),),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio.of_survival(far, near, "mumu"),
        pulls=(Pull("ccfr_normalisation", np.full_like(ratio, _NORMALISATION_ERROR)),),
    )


ENTRY = Entry(SOURCE, bins=18, groups=(), position=127, build=_build)
