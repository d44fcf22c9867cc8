"""NEOS over RENO: two detectors at one power station, 24 m and 419 m from the cores.

The published ratio could not be had. `neos_reno_ratio.csv` rebuilds it from NEOS's spectrum,
digitised in the DayaBaySterileDecoherence project, and RENO's unfolded spectrum and covariance,
quoted from the joint paper's supplement in the renelim project. docs/experiments.md says how.
"""

from functools import partial
from importlib import resources

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.predictions import Ratio
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import Independent, LogHistogram, reactor
from jaxsterile.physics.geometry import Cube, Cylinder, baselines_between, point_sources

SOURCE = Source(
    name="neos",
    title="NEOS/RENO",
    origin="rebuilt",
    citation='Atif et al., "Search for sterile neutrino oscillation using RENO and NEOS data", '
    "Phys. Rev. D 105, L111101 (2022)",
    caveat="Where the published limit is deepest, ours is up to 1.9 times weaker.",
)

EDGES_MEV = np.linspace(1.0, 7.0, 61)
FISSION_FRACTIONS = {"U235": 0.655, "U238": 0.072, "Pu239": 0.235, "Pu241": 0.038}
_CORE = Cylinder.centred(diameter_m=3.1, height_m=3.8)
_DETECTOR = Cube(side_m=1.0, centre_m=(23.7, 0.0, 0.0))
_RENO_CORES_M = (667.9, 451.8, 304.8, 336.1, 513.9, 739.1)  # As quoted in J. Kopp's fits.
_CORE_SPREAD_M = 1.5

# Fitted to the collaboration's simulated responses. The energy that photons carry off is even
# between two values in MeV, for each share of the events.
_CONTAINED_OFFSET_MEV = 0.84
_ESCAPES = ((0.385, 0.0, 0.0), (0.45, 0.0, 0.46), (0.095, 0.46, 0.46), (0.07, 0.46, 0.82))
_ESCAPE_NODES = 12
_RESOLUTION_AT_1_MEV = 0.051
_TAIL_PER_MEV = 0.01  # Of events that lose more than 0.46 MeV in any other way.


def response(
    edges_mev: Float[np.ndarray, " edges"], energy_mev: reactor.Spectrum
) -> Float[np.ndarray, "bins energies"]:
    """The chance that a neutrino of each energy lands in each bin of prompt energy."""
    contained_mev = energy_mev - _CONTAINED_OFFSET_MEV
    nodes, weights = np.polynomial.legendre.leggauss(_ESCAPE_NODES)
    peak = np.zeros((len(edges_mev) - 1, len(energy_mev)))
    for share, least_mev, most_mev in _ESCAPES:
        steps = zip((nodes + 1) / 2, weights / 2, strict=True)
        for step, weight in steps if most_mev > least_mev else [(0.0, 1.0)]:
            left_mev = contained_mev - least_mev - step * (most_mev - least_mev)
            sigma_mev = _RESOLUTION_AT_1_MEV * np.sqrt(left_mev)
            peak += share * weight * reactor.gaussian_response(edges_mev, left_mev, sigma_mev)
    tail_end_mev = contained_mev - 0.46
    tail = _TAIL_PER_MEV * np.diff(np.minimum(edges_mev[:, None], tail_end_mev), axis=0)
    return (1 - _TAIL_PER_MEV * tail_end_mev) * peak + tail


def neos_baselines() -> LogHistogram:
    """Those between the core and the detector."""
    return baselines_between(_CORE, _DETECTOR)


def reno_baselines() -> LogHistogram:
    """Those of RENO's near detector."""
    return point_sources(_RENO_CORES_M, [1.0] * len(_RENO_CORES_M), _CORE_SPREAD_M)


def _build(options: Options) -> Measurement:
    text = (resources.files(__package__) / "neos_reno_ratio.csv").read_text(encoding="utf-8")
    header, *rows = text.splitlines()
    _, _, ratio, error, *shifts = np.loadtxt(rows, delimiter=",", unpack=True)
    energies = reactor.detected_energies(FISSION_FRACTIONS, partial(response, EDGES_MEV))
    # The known oscillation at RENO is divided out of the table.
    neos, reno = Independent(neos_baselines(), energies), Independent(reno_baselines(), energies)
    pulls = zip(header.split(",")[4:], shifts, strict=True)
    return Measurement(
        source=SOURCE,
        panels=(Panel.between("", "Prompt energy [MeV]", "NEOS / RENO", EDGES_MEV),),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio.of_survival(neos, reno),
        pulls=tuple(Pull(f"neos_{name}", shift) for name, shift in pulls),
        normalisation=FreeNormalisation.overall(error),
    )


ENTRY = Entry(
    SOURCE, bins=60, groups=("reactor", "seven", "nue", "builtin", "all"), position=40, build=_build
)
