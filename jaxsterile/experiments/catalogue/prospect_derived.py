"""PROSPECT without a download: a stand-in of 10 baselines by 16 energies.

`scripts/derive_prospect.py` infers ratios with which this model reproduces the delta chi2 of the
official release. They are not PROSPECT's measurement.
"""

from dataclasses import replace
from importlib import resources

import numpy as np
from jaxtyping import Float
from scipy import stats

from jaxsterile.experiments.catalogue import prospect
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel
from jaxsterile.physics import AveragedOscillation, Independent, Stacked, reactor
from jaxsterile.physics.geometry import gaussian_baselines

SOURCE = replace(
    prospect.SOURCE,
    name="prospect_derived",
    origin="derived from the official release",
    caveat="Its bins are not measured spectra.",
)
RATIOS_FILE = "prospect_derived_ratios.csv"

_BASELINES_M = np.array([7.19, 7.43, 7.62, 7.76, 7.91, 8.03, 8.14, 8.26, 8.42, 8.70])
_EDGES_MEV = np.linspace(0.8, 7.2, 17)
_EVENTS = 50_000

# Fitted to the release's sensitivity.
_OFFSET_MEV = 0.99
_RESOLUTION_AT_1_MEV = 0.098
_MEAN_LEAKAGE_MEV = 0.23
_FLAT_VARIANCE = 370.0
_PEAK_VARIANCE, _PEAK_MEV, _PEAK_WIDTH_MEV = 660.0, 4.4, 0.4
_NOISIER_FROM_M, _NOISIER_PER_M = 8.2, 0.9
_NORMALISATION_ERROR = 0.0167


def _response(energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
    prompt_mev = energy_mev - _OFFSET_MEV
    sigma_mev = _RESOLUTION_AT_1_MEV * np.sqrt(prompt_mev)
    lost = stats.exponnorm(_MEAN_LEAKAGE_MEV / sigma_mev, scale=sigma_mev)
    return np.diff(lost.sf(prompt_mev - _EDGES_MEV[:, None]), axis=0)


def stand_in(ratios: Float[np.ndarray, " bins"], spread_m: float) -> Measurement:
    """The model, with these ratios to no oscillation as its data: baseline by baseline."""
    energies = reactor.detected_energies({"U235": 1.0}, _response)
    signal = energies.totals * _EVENTS / energies.totals.sum() / len(_BASELINES_M)
    centres_mev = (_EDGES_MEV[:-1] + _EDGES_MEV[1:]) / 2
    peak = np.exp(-(((centres_mev - _PEAK_MEV) / _PEAK_WIDTH_MEV) ** 2) / 2)
    by_baseline = 1 + _NOISIER_PER_M * np.maximum(_BASELINES_M - _NOISIER_FROM_M, 0)
    background = np.outer(by_baseline, _FLAT_VARIANCE + _PEAK_VARIANCE * peak)
    variance = np.ravel((signal + background) / signal**2)

    exposures = [Independent(gaussian_baselines(at_m, spread_m), energies) for at_m in _BASELINES_M]
    shift = np.full_like(signal, _NORMALISATION_ERROR)
    labels = "Prompt energy [MeV]", "Ratio to no oscillation"
    return Measurement(
        source=SOURCE,
        panels=tuple(Panel.between(f"{at_m:.2f} m", *labels, _EDGES_MEV) for at_m in _BASELINES_M),
        observed=ratios,
        covariance=np.diag(variance),
        prediction=Rate(np.ones_like(variance), AveragedOscillation.over(Stacked(exposures))),
        pulls=tuple(
            Pull(f"prospect_baseline{number}_normalisation", np.kron(at_baseline, shift))
            for number, at_baseline in enumerate(np.eye(len(_BASELINES_M)), start=1)
        ),
        normalisation=FreeNormalisation(
            np.tile(range(len(signal)), len(_BASELINES_M)), 1 / variance
        ),
        same_events_as=(prospect.SOURCE.name,),
    )


def _build(options: Options) -> Measurement:
    text = (resources.files(__package__) / RATIOS_FILE).read_text(encoding="utf-8")
    ratios = np.loadtxt(text.splitlines(), delimiter=",").ravel()
    return stand_in(ratios, options[prospect.BASELINE_SPREAD])


ENTRY = Entry(
    SOURCE,
    bins=160,
    groups=("builtin",),
    position=22,
    build=_build,
    settings=(prospect.BASELINE_SPREAD,),
)
