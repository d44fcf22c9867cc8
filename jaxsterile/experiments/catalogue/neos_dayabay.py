"""NEOS over Daya Bay: the same NEOS events as in `neos`, against Daya Bay's unfolded spectrum.

NEOS's covariance could not be had. It is rebuilt by folding Daya Bay's through the response.
"""

from functools import partial

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.catalogue import neos
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.predictions import Ratio
from jaxsterile.experiments.settings import Choice, Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import Independent, LogHistogram, reactor
from jaxsterile.physics.geometry import point_sources

SOURCE = Source(
    name="neos_dayabay",
    title="NEOS/Daya Bay",
    origin="rebuilt",
    citation='Ko et al., "Sterile neutrino search at the NEOS experiment", '
    "Phys. Rev. Lett. 118, 121802 (2017)",
    caveat="Above 3 eV^2 its limit is 10 to 30% stronger than the published one.",
)
# The publication takes the oscillation at Daya Bay as averaged out. Below 0.3 eV^2 it is not.
REFERENCE = Choice("neos_reference", "near_halls", "Daya Bay {}", ("near_halls", "averaged"))

# Daya Bay's spectrum in 1e-46 cm^2 a fission and MeV, by way of DayaBaySterileDecoherence.
_REFERENCE_EDGES_MEV = np.r_[1.8, 2.125 + 0.25 * np.arange(25), 12.0]
_REFERENCE_SPECTRUM = np.array([
    344.19, 770.96, 1080.9, 1348.4, 1528.8, 1687.0, 1746.6, 1760.6, 1719.3, 1617.6, 1466.5, 1309.3,
    1203.0, 1105.4, 976.50, 852.31, 713.19, 573.90, 463.54, 368.70, 274.56, 190.00, 132.08, 92.114,
    56.689, 4.0214,
])  # fmt: skip
_REFERENCE_FISSION_FRACTIONS = {"U235": 0.561, "U238": 0.076, "Pu239": 0.307, "Pu241": 0.056}
_REFERENCE_RESOLUTION_AT_1_MEV = 0.08  # Assumed.
_NEAR_HALLS_M = (
    362.38, 371.76, 903.47, 817.16, 1353.62, 1265.32,
    1332.48, 1358.15, 467.57, 489.58, 557.58, 499.2,
)  # fmt: skip
_CORE_SPREAD_M = 1.5
_AVERAGING_M = (1e6, 1e7)  # So far that every splitting averages out.
_ENERGY_SCALE_ERROR = 0.005


def _reference_bins(energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
    return np.diff((energy_mev < _REFERENCE_EDGES_MEV[:, None]).astype(float), axis=0)


def _reference_response(energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
    sigma_mev = _REFERENCE_RESOLUTION_AT_1_MEV * np.sqrt(energy_mev - reactor.PROMPT_OFFSET_MEV)
    return reactor.gaussian_response(_REFERENCE_EDGES_MEV, energy_mev, sigma_mev)


def _sensitivity(energies: LogHistogram) -> Float[np.ndarray, "bins reference_bins"]:
    """The relative change of each bin's prediction, per unit of Daya Bay's spectrum."""
    at_dayabay = reactor.detected_energies(_REFERENCE_FISSION_FRACTIONS, _reference_bins)
    migration = energies.weights @ _reference_bins(energies.centres).T / at_dayabay.totals
    folding = migration * np.diff(_REFERENCE_EDGES_MEV)
    return folding / (folding @ _REFERENCE_SPECTRUM)[:, None]


def _build(options: Options) -> Measurement:
    folder = Release.named("neos_dayabay").directory
    ratio, error = np.loadtxt(folder / "AllData.dat", delimiter=",")[:60, 4:6].T
    error = abs(error)  # One has the wrong sign.
    energies, stretched = (
        reactor.detected_energies(neos.FISSION_FRACTIONS, partial(neos.response, edges_mev))
        for edges_mev in (neos.EDGES_MEV, neos.EDGES_MEV * (1 + 1e-4))
    )
    energy_scale = _ENERGY_SCALE_ERROR * np.log(stretched.totals / energies.totals) / 1e-4
    sensitivity = _sensitivity(energies)
    covariance = np.loadtxt(folder / "NeutrinoCovMatrix.dat", delimiter=",")
    variances, modes = np.linalg.eigh(covariance)
    modes *= np.sign(modes.sum(axis=0))
    shifts = (sensitivity @ (modes * np.sqrt(np.maximum(variances, 0)))).T[::-1]

    unfolded = reactor.detected_energies(_REFERENCE_FISSION_FRACTIONS, _reference_response)
    reference = unfolded.mix(sensitivity * _REFERENCE_SPECTRUM / unfolded.totals)
    reference_baselines = LogHistogram.flat(*_AVERAGING_M)
    if options[REFERENCE] == "near_halls":
        powers = [1.0] * len(_NEAR_HALLS_M)
        reference_baselines = point_sources(_NEAR_HALLS_M, powers, _CORE_SPREAD_M)
    at_neos = Independent(neos.neos_baselines(), energies)
    at_dayabay = Independent(reference_baselines, reference)
    return Measurement(
        source=SOURCE,
        panels=(Panel.between("", "Prompt energy [MeV]", "NEOS / Daya Bay", neos.EDGES_MEV),),
        observed=ratio,
        covariance=np.diag(error**2),
        prediction=Ratio.of_survival(at_neos, at_dayabay),
        pulls=(
            Pull("neos_energy_scale", energy_scale),
            *(Pull(f"neos_dayabay_{k}", shift) for k, shift in enumerate(shifts, start=1)),
        ),
        normalisation=FreeNormalisation.overall(error),
        same_events_as=("neos", "dayabay"),
    )


ENTRY = Entry(
    SOURCE,
    bins=60,
    groups=(),
    position=48,
    build=_build,
    releases=("neos_dayabay",),
    settings=(REFERENCE,),
)
