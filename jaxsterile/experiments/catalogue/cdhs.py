"""CDHS: muon disappearance, as the ratio of the rates at 885 m and at 130 m."""

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Ratio
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import Independent, LogHistogram
from jaxsterile.physics.geometry import line_source

SOURCE = Source(
    name="cdhs",
    title="CDHS",
    origin="digitised",
    citation="Dydak et al., Phys. Lett. B 134, 281 (1984)",
    caveat="Its limit follows the published one only within a factor of 2.",
)

# As transcribed for J. Kopp's fits and for SBN_3plusN, which also give the model. Each bin has its
# lowest muon energy in GeV (from the range in iron), far over near, and the statistical error.
_SAMPLES = {
    "First sample": [
        (0.641, 0.985, 0.066), (0.812, 1.006, 0.055), (1.164, 0.968, 0.070), (1.527, 1.148, 0.075),
        (2.090, 1.000, 0.087), (2.864, 1.137, 0.104), (3.860, 1.155, 0.135), (5.292, 0.887, 0.200),
    ],
    "Second sample": [
        (0.675, 1.123, 0.078), (0.812, 0.973, 0.075), (1.092, 1.039, 0.085), (1.527, 1.187, 0.103),
        (1.901, 1.196, 0.120), (2.591, 1.006, 0.132), (3.459, 0.963, 0.110),
    ],
}  # fmt: skip
_NEAR_M, _NEAR_HALF_LENGTH_M = 130.0, 37.0
_FAR_M, _FAR_HALF_LENGTH_M = 885.0, 62.0
_NORMALISATION_ERROR = 0.025
_ANTIQUARK_TERM = 0.0464
_HIGHEST_ENERGY_MEV = 25e3
_LAST_DRAWN_GEV = 7.0


def _energies(lowest_muon_gev: Float[np.ndarray, " bins"]) -> LogHistogram:
    """The neutrino energies of one sample's bins. The last bin is open."""

    def events(energy_mev: np.ndarray) -> Float[np.ndarray, "bins energies"]:
        energy_gev = energy_mev / 1e3
        share = np.minimum(lowest_muon_gev[:, None] / energy_gev, 1)
        above = energy_gev * np.exp(-energy_gev) * (1 - share + _ANTIQUARK_TERM * (1 - share**3))
        return -np.diff(above, axis=0, append=0)

    return LogHistogram.from_density(events, 1e3 * lowest_muon_gev[0], _HIGHEST_ENERGY_MEV)


def _build(options: Options) -> Measurement:
    edges_gev = {title: np.array(rows)[:, 0] for title, rows in _SAMPLES.items()}
    _, ratio, error = np.vstack(list(_SAMPLES.values())).T
    energies = LogHistogram.stack(list(map(_energies, edges_gev.values())))
    far = Independent(line_source(_FAR_M, _FAR_HALF_LENGTH_M), energies)
    near = Independent(line_source(_NEAR_M, _NEAR_HALF_LENGTH_M), energies)
    return Measurement(
        source=SOURCE,
        panels=tuple(
            Panel.between(title, "Muon energy [GeV]", "Far / near", np.r_[edges, _LAST_DRAWN_GEV])
            for title, edges in edges_gev.items()
        ),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio.of_survival(far, near, "mumu"),
        pulls=(Pull("cdhs_normalisation", np.full_like(ratio, _NORMALISATION_ERROR)),),
    )


ENTRY = Entry(SOURCE, bins=15, groups=("numu", "all"), position=125, build=_build)
