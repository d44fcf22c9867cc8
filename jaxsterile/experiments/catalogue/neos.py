"""NEOS over RENO: two detectors at one power station, 24 m and 419 m from the cores.

The published ratio could not be had. `neos_reno_ratio.csv` rebuilds it from NEOS's spectrum,
digitised in the DayaBaySterileDecoherence project, and RENO's unfolded spectrum and covariance,
quoted from the joint paper's supplement in the renelim project. docs/experiments.md says how.
"""

from functools import partial
from importlib import resources

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry, Options
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.predictions import Rate, Ratio
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, reactor
from jaxsterile.physics.geometry import Cube, Cylinder, baselines_between

SOURCE = Source(
    name="neos",
    title="NEOS/RENO",
    origin="rebuilt",
    citation='Atif et al., "Search for sterile neutrino oscillation using RENO and NEOS data", '
    "Phys. Rev. D 105, L111101 (2022)",
    caveat="Where the published limit is strongest, this one is 2 to 6 times weaker.",
)

_FISSION_FRACTIONS = {"U235": 0.655, "U238": 0.072, "Pu239": 0.235, "Pu241": 0.038}
_CORE = Cylinder.centred(diameter_m=3.1, height_m=3.8)
_DETECTOR = Cube(side_m=1.0, centre_m=(23.7, 0.0, 0.0))
_RENO_TO_CORE_ROW_M = 294.0
_CORE_ROW_HALF_LENGTH_M = 817.0  # Set by the published flux-weighted baseline, 419 m.


def reno_baselines() -> LogHistogram:
    """The baselines of RENO's near detector, with the six cores spread evenly along their row."""
    along_m = (np.arange(20_000) + 0.5) / 20_000 * _CORE_ROW_HALF_LENGTH_M
    distance_m = np.hypot(_RENO_TO_CORE_ROW_M, along_m)
    return LogHistogram.from_samples(distance_m, distance_m**-2)


def _response(
    edges_mev: Float[np.ndarray, " edges"], energy_mev: reactor.Spectrum
) -> Float[np.ndarray, "bins energies"]:
    # The escape peak is fitted to the response that built the table, and is not published.
    prompt_mev = energy_mev - reactor.PROMPT_OFFSET_MEV
    sigma_mev = 0.05 * np.sqrt(prompt_mev)
    contained = reactor.gaussian_response(edges_mev, prompt_mev, sigma_mev)
    escaped = reactor.gaussian_response(edges_mev, prompt_mev - 0.33, np.hypot(sigma_mev, 0.21))
    return 0.3 * contained + 0.7 * escaped


def _build(options: Options) -> Measurement:
    text = (resources.files(__package__) / "neos_reno_ratio.csv").read_text(encoding="utf-8")
    header, *rows = text.splitlines()
    low_mev, high_mev, ratio, error, *shifts = np.loadtxt(rows, delimiter=",", unpack=True)
    response = partial(_response, np.r_[low_mev, high_mev[-1]])
    energies = reactor.detected_energies(_FISSION_FRACTIONS, response)
    # The known oscillation at RENO is divided out of the table.
    neos, reno = (
        Rate(np.ones_like(ratio), AveragedOscillation.over(Independent(baselines, energies)))
        for baselines in (baselines_between(_CORE, _DETECTOR), reno_baselines())
    )
    pulls = zip(header.split(",")[4:], shifts, strict=True)
    return Measurement(
        source=SOURCE,
        panels=(Panel("", "Prompt energy [MeV]", "NEOS / RENO", tuple((low_mev + high_mev) / 2)),),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio(neos, reno),
        pulls=tuple(Pull(f"neos_{name}", shift) for name, shift in pulls),
        normalisation=FreeNormalisation.overall(error),
    )


ENTRY = Entry(
    SOURCE, bins=60, groups=("reactor", "nue", "builtin", "all"), position=40, build=_build
)
