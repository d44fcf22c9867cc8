"""STEREO: a stand-in of 6 cells by 11 energies for phases I and II.

The measured spectra could not be had. `scripts/derive_stereo.py` infers ratios with which this
model reproduces the official delta-chi2 map. They are not STEREO's measurement.
"""

from importlib import resources

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, Stacked, reactor
from jaxsterile.physics.geometry import gaussian_baselines

SOURCE = Source(
    name="stereo",
    title="STEREO",
    origin="derived from the official map",
    citation='Almazan et al., "Improved sterile neutrino constraints from the STEREO experiment '
    'with 179 days of reactor-on data", Phys. Rev. D 102, 052002 (2020)',
    caveat="Its bins are not measured spectra; above 9.75 eV^2 it is the model's extrapolation.",
)
RATIOS_FILE = "stereo_derived_ratios.csv"

# The background and the resolution's constant term are fitted to the map. The rest is assumed.
_CELLS_M = 10.3 + 0.372 * (np.arange(6) - 2.5)
_EDGES_MEV = 1.625 + 0.5 * np.arange(12)
_BASELINE_SPREAD_M = 0.15
_EVENTS = 65_000
_BACKGROUND_VARIANCE = 4.2 * _EVENTS / 66
_CELL_NORMALISATION_ERROR = 0.012
_CELL_ENERGY_SCALE_ERROR = 0.01


def _energies(edges_mev: Float[np.ndarray, " edges"]) -> LogHistogram:
    def response(energy_mev: reactor.Spectrum) -> Float[np.ndarray, "bins energies"]:
        prompt_mev = energy_mev - reactor.PROMPT_OFFSET_MEV
        sigma_mev = np.sqrt(0.09**2 * prompt_mev + (0.02 * prompt_mev) ** 2)
        return reactor.gaussian_response(edges_mev, prompt_mev, sigma_mev)

    return reactor.detected_energies({"U235": 1.0}, response)


def stand_in(ratios: Float[np.ndarray, " bins"]) -> Measurement:
    """The model, with these ratios to no oscillation as its data: cell by cell."""
    energies = _energies(_EDGES_MEV)
    spectrum = energies.weights.sum(axis=1)
    signal = np.outer(_CELLS_M**-2, spectrum).ravel()
    signal *= _EVENTS / signal.sum()
    variance = (signal + _BACKGROUND_VARIANCE) / signal**2

    stretched = _energies(_EDGES_MEV / (1 + 1e-4)).weights.sum(axis=1)
    energy_scale = _CELL_ENERGY_SCALE_ERROR * np.log(stretched / spectrum) / 1e-4
    normalisation = np.full_like(spectrum, _CELL_NORMALISATION_ERROR)
    pulls = tuple(
        Pull(f"stereo_cell{cell}_{name}", np.kron(in_cell, shift))
        for name, shift in (("normalisation", normalisation), ("energy_scale", energy_scale))
        for cell, in_cell in enumerate(np.eye(len(_CELLS_M)), start=1)
    )

    cells = [
        Independent(gaussian_baselines(at_m, _BASELINE_SPREAD_M), energies) for at_m in _CELLS_M
    ]
    labels = ("Prompt energy [MeV]", "Ratio to no oscillation")
    centres_mev = tuple(_EDGES_MEV[:-1] + 0.25)
    energy_bin = np.tile(np.arange(len(spectrum)), len(_CELLS_M))
    return Measurement(
        source=SOURCE,
        panels=tuple(Panel(f"{at_m:.2f} m", *labels, centres_mev) for at_m in _CELLS_M),
        observed=ratios,
        covariance=np.diag(variance),
        prediction=Rate(np.ones_like(signal), AveragedOscillation.over(Stacked(cells))),
        pulls=pulls,
        normalisation=FreeNormalisation(energy_bin, 1 / variance),
    )


def _build(options: Options) -> Measurement:
    text = (resources.files(__package__) / RATIOS_FILE).read_text(encoding="utf-8")
    return stand_in(np.loadtxt(text.splitlines(), delimiter=",").ravel())


ENTRY = Entry(
    SOURCE, bins=66, groups=("reactor", "seven", "nue", "builtin", "all"), position=10, build=_build
)
