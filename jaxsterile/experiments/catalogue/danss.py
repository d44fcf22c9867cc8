"""DANSS: the ratio of positron spectra at the bottom and top positions, 2018."""

from functools import partial

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement
from jaxsterile.experiments.predictions import Rate, Ratio
from jaxsterile.experiments.settings import Assumption, Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, reactor
from jaxsterile.physics.geometry import Cube, Cylinder, baselines_between

SOURCE = Source(
    name="danss",
    title="DANSS",
    origin="digitised",
    citation='Alekseev et al., "Search for sterile neutrinos at the DANSS experiment", '
    "Phys. Lett. B 787, 56 (2018)",
)

# Without this term of the resolution, a false minimum near 6 eV^2 becomes the best.
CONSTANT_RESOLUTION = Assumption(
    "danss_constant_resolution", 0.07, "a constant resolution term of {}", low=0.0, high=0.3
)

_EDGES_MEV = np.linspace(1.0, 7.0, 25)
# Bottom over top and its statistical error, by way of GLoBESfit, which also gives the fuel.
_RATIOS = [
    (0.7175, 0.0125), (0.7193, 0.0102), (0.7272, 0.0090), (0.7130, 0.0081),
    (0.7114, 0.0078), (0.7080, 0.0076), (0.7108, 0.0076), (0.7096, 0.0077),
    (0.6915, 0.0076), (0.7008, 0.0080), (0.7138, 0.0085), (0.6994, 0.0088),
    (0.7044, 0.0094), (0.6910, 0.0100), (0.6889, 0.0108), (0.7139, 0.0123),
    (0.7147, 0.0136), (0.7377, 0.0160), (0.7244, 0.0178), (0.7553, 0.0212),
    (0.7483, 0.0251), (0.6990, 0.0275), (0.6907, 0.0326), (0.6722, 0.0393),
]  # fmt: skip
_FISSION_FRACTIONS = {"U235": 0.56, "U238": 0.07, "Pu239": 0.31, "Pu241": 0.06}
_CORE = Cylinder.centred(diameter_m=3.2, height_m=3.7)


def _response(constant: float, energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
    kinetic_mev = energy_mev - reactor.THRESHOLD_MEV
    sigma_mev = np.sqrt(0.34**2 * kinetic_mev + (constant * kinetic_mev) ** 2)
    return reactor.gaussian_response(_EDGES_MEV, kinetic_mev, sigma_mev)


def _rate(depth_m: float, energies: LogHistogram) -> Rate:
    baselines = baselines_between(_CORE, Cube(side_m=1.0, centre_m=(0.0, 0.0, -depth_m)))
    exposure = Independent(baselines, energies)
    return Rate(np.full(len(_RATIOS), baselines.weights.sum()), AveragedOscillation.over(exposure))


def _build(options: Options) -> Measurement:
    ratio, error = np.transpose(_RATIOS)
    centres_mev = tuple((_EDGES_MEV[:-1] + _EDGES_MEV[1:]) / 2)
    response = partial(_response, options[CONSTANT_RESOLUTION])
    energies = reactor.detected_energies(_FISSION_FRACTIONS, response)
    return Measurement(
        source=SOURCE,
        panels=(Panel("", "Positron energy [MeV]", "Bottom / top", centres_mev),),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio(_rate(12.7, energies), _rate(10.7, energies)),
        normalisation=FreeNormalisation.overall(error),
    )


ENTRY = Entry(
    SOURCE,
    bins=24,
    groups=("reactor", "seven", "nue", "builtin", "all"),
    position=30,
    build=_build,
    settings=(CONSTANT_RESOLUTION,),
)
