"""Bugey-3: the ratio of the spectra at 40 m and at 15 m."""

from functools import partial

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Rate, Ratio
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, reactor
from jaxsterile.physics.geometry import gaussian_baselines

SOURCE = Source(
    name="bugey3",
    title="Bugey-3",
    origin="digitised",
    citation='Achkar et al. (1995), as transcribed in Berryman and Huber, "Sterile neutrinos and '
    'the global reactor antineutrino dataset", arXiv:2005.01756',
)

# The ratios, the apparatus and the sizes of the pulls are GLoBESfit's.
_EDGES_MEV = 2.78 + 0.2 * np.arange(26)
_RATIOS_AND_ERRORS_PER_MILLE = [
    (137, 10), (143, 8), (139, 5), (141, 5), (141, 5), (140, 5), (138, 5), (145, 5), (140, 4),
    (135, 4), (138, 5), (144, 5), (144, 6), (126, 6), (139, 7), (146, 8), (133, 8), (131, 10),
    (144, 9), (144, 11), (149, 13), (141, 15), (141, 19), (138, 21), (131, 26),
]  # fmt: skip
_FISSION_FRACTIONS = {"U235": 0.538, "U238": 0.078, "Pu239": 0.328, "Pu241": 0.056}
_NEAR_M, _NEAR_SPREAD_M = 14.93, 1.2
_FAR_M, _FAR_SPREAD_M = 39.96, 0.9
_RESOLUTION = 0.06
_NORMALISATION_ERROR = 0.02
_ENERGY_SCALE_ERROR = 0.02 * 2**0.5  # Each detector has its own 2%.


def _response(scale: float, energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
    return reactor.gaussian_response(_EDGES_MEV / scale, energy_mev, _RESOLUTION * energy_mev)


def _rate(baseline_m: float, spread_m: float, energies: LogHistogram) -> Rate:
    exposure = Independent(gaussian_baselines(baseline_m, spread_m), energies)
    flux = (_NEAR_M / baseline_m) ** 2
    return Rate(np.full(len(_EDGES_MEV) - 1, flux), AveragedOscillation.over(exposure))


def _build(options: Options) -> Measurement:
    ratio, error = np.transpose(_RATIOS_AND_ERRORS_PER_MILLE) / 1000
    energies, stretched = (
        reactor.detected_energies(_FISSION_FRACTIONS, partial(_response, scale))
        for scale in (1, 1 + 1e-4)
    )
    near, far = _rate(_NEAR_M, _NEAR_SPREAD_M, energies), _rate(_FAR_M, _FAR_SPREAD_M, energies)
    slope = np.log(stretched.totals / energies.totals) / 1e-4
    return Measurement(
        source=SOURCE,
        panels=(Panel.between("", "Neutrino energy [MeV]", "40 m / 15 m", _EDGES_MEV),),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio(far, near),
        pulls=(
            Pull("bugey3_normalisation", _NORMALISATION_ERROR * ratio),
            Pull("bugey3_energy_scale", _ENERGY_SCALE_ERROR * far.unoscillated * slope),
        ),
    )


ENTRY = Entry(
    SOURCE, bins=25, groups=("reactor", "nue", "builtin", "all"), position=44, build=_build
)
