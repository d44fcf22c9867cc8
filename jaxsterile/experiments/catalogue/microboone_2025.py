"""MicroBooNE with two beams, the Booster's and NuMI, in an approximate model of oscillation.

The release has no true energies. They come from the responses of 2022 and each beam's flux.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxsterile.experiments.booster import Flux, booster_flux
from jaxsterile.experiments.catalogue import microboone
from jaxsterile.experiments.covariances import ScaledCovariance
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import ChannelRates
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import CHANNELS, AveragedOscillation, Independent, LogHistogram, Stacked

SOURCE = Source(
    name="microboone_2025",
    title="MicroBooNE, two beams",
    origin="official",
    citation='Abratenko et al., "Search for light sterile neutrinos with two neutrino beams at '
    'MicroBooNE", Nature 648, 64 (2025)',
    caveat="The release has no true energies. Far from no oscillation this chi2 is too low.",
    variant="approximate model",
)

# Each sample of a beam, with the sample of 2022 whose response it takes.
_SAMPLES = {
    "nueCC, FC": "nueCC_FC",
    "nueCC, PC": "nueCC_PC",
    "numuCC, FC": "numuCC_FC",
    "numuCC, PC": "numuCC_PC",
    "CCpi0, FC": "numuCC_FC",
    "CCpi0, PC": "numuCC_PC",
    "NCpi0": None,
}
_EDGES_MEV = 100.0 * np.arange(27)  # The last bin is the overflow.
_FINE_MEV = 50.0
_TRUE_BINS = 100
_TRUE_EDGES_MEV = np.r_[1.0, _FINE_MEV * np.arange(1, _TRUE_BINS + 1)]
_STRETCHED_BINS = 10  # The last of the 2022 responses, which stand in above their 3 GeV.
_NUMI_MODES = {"fhc": 0.308, "rhc": 0.692}
# A summary of a third party's table from public beam simulation: a share, between two baselines.
_NUMI_BASELINES_M = ((0.6, 670, 690), (0.2, 630, 670), (0.2, 450, 630))

# Assumed.
_ANTINEUTRINO_CROSS_SECTION = 0.35
_CHARGED_SHARE_OF_BACKGROUND = 0.4
_NEUTRAL_SHARE_OF_BACKGROUND = 0.4

_PREFIX = "HEPData-ins3088922-v1-"

Response = Float[np.ndarray, "measured true"]


def _numi_flux() -> Flux:
    folder = Release.named("microboone_2025").directory

    def of(flavour: str) -> np.ndarray:
        paths = {folder / f"numi_{mode}_{flavour}_flux.csv": w for mode, w in _NUMI_MODES.items()}
        modes = [w * np.loadtxt(p, delimiter=",", skiprows=1, usecols=3) for p, w in paths.items()]
        return np.repeat(np.sum(modes, axis=0), 2)

    centres_mev = _FINE_MEV * (np.arange(_TRUE_BINS) + 0.5)
    return Flux(centres_mev, of("nue"), of("numu"), of("nuebar"), of("numubar"))


def _numi_baselines() -> LogHistogram:
    shares, low_m, high_m = np.transpose(_NUMI_BASELINES_M)
    return LogHistogram.flat(low_m, high_m).mix((shares / (high_m - low_m))[None])


def _interacting(flux: Flux, sample: str) -> Float[np.ndarray, " true"]:
    """The flux of a sample's flavour, with antineutrinos weighted by their cross section."""
    is_electron = sample.startswith("nue")
    neutrinos = flux.electron if is_electron else flux.muon
    antineutrinos = flux.electron_bar if is_electron else flux.muon_bar
    return (neutrinos + _ANTINEUTRINO_CROSS_SECTION * antineutrinos)[:_TRUE_BINS]


def _response(sample: str) -> Response:
    """The events of each bin, per unit of flux at each true energy."""
    events = microboone.migration(Release.named("microboone").directory, sample)
    known = events.shape[1]
    per_flux = events / _interacting(booster_flux(), sample)[:known]
    fine_edges_mev = _FINE_MEV * np.arange(len(events) + 1)
    below = np.pad(np.cumsum(per_flux, axis=0), ((1, 0), (0, 0)))
    edges_mev = np.r_[_EDGES_MEV[:-1], np.inf]

    def column(true: int, like: int) -> np.ndarray:
        stretch = (true + 0.5) / (like + 0.5)
        return stretch * np.diff(np.interp(edges_mev, stretch * fine_edges_mev, below[:, like]))

    last = range(known - _STRETCHED_BINS, known)
    columns = [
        np.mean([column(true, like) for like in ([true] if true < known else last)], axis=0)
        for true in range(_TRUE_BINS)
    ]
    return np.transpose(columns)


def _shares(events: Response) -> Response:
    return events / np.maximum(events.sum(axis=-1, keepdims=True), 1e-300)


def _changes(
    flux: Flux,
    responses: dict[str, Response],
    signal: Float[np.ndarray, "samples measured"],
    background: Float[np.ndarray, "samples measured"],
) -> Float[np.ndarray, "channels bins true"]:
    """One beam's change in each of `CHANNELS`, if all neutrinos of a true energy oscillated."""
    events = {name: response * _interacting(flux, name) for name, response in responses.items()}
    any_muon = _shares((events["numuCC_FC"] + events["numuCC_PC"]).sum(axis=0))
    muons_per_electron = _interacting(flux, "numu") / _interacting(flux, "nue")
    by_sample = []
    for like, own_signal, own_background in zip(_SAMPLES.values(), signal, background, strict=True):
        electrons = np.zeros((len(own_signal), _TRUE_BINS))
        muons = _CHARGED_SHARE_OF_BACKGROUND * np.outer(own_background, any_muon)
        neutral = _NEUTRAL_SHARE_OF_BACKGROUND * np.outer(own_background, any_muon)
        if like is None:
            neutral += np.outer(own_signal, any_muon)
        elif like.startswith("nue"):
            electrons += own_signal[:, None] * _shares(events[like])
        else:
            muons += own_signal[:, None] * _shares(events[like])
        # With theta34 at 0, a neutral current is lost unless the nu_mu has become a nu_e.
        by_sample.append([-electrons, -muons - neutral, electrons * muons_per_electron + neutral])
    return np.concatenate(by_sample, axis=1)


def _build(options: Options) -> Measurement:
    folder = Release.named("microboone_2025").directory
    text = (folder / f"{_PREFIX}Unconstrained_14_channels.csv").read_text(encoding="utf-8")
    rows = [line for line in text.splitlines() if line[:1].isdigit()]
    observed, background, null = np.loadtxt(rows, delimiter=",", usecols=3).reshape(3, -1)
    path = folder / f"{_PREFIX}14_channel_covariance_matrix.csv"
    systematic = np.loadtxt(path, delimiter=",", skiprows=6, usecols=2).reshape(len(null), -1)

    fluxes = {"Booster": booster_flux(), "NuMI": _numi_flux()}
    responses = {name: _response(name) for name in dict.fromkeys(_SAMPLES.values()) if name}
    signals, backgrounds = np.reshape(
        [null - background, background], (2, len(fluxes), len(_SAMPLES), -1)
    )
    by_beam = [
        _changes(flux, responses, *counts)
        for flux, *counts in zip(fluxes.values(), signals, backgrounds, strict=True)
    ]
    changes = np.array([linalg.block_diag(*beams) for beams in zip(*by_beam, strict=True)])

    energies = LogHistogram.flat(_TRUE_EDGES_MEV[:-1], _TRUE_EDGES_MEV[1:])
    baselines = LogHistogram.flat(*microboone.BASELINES_M), _numi_baselines()
    antineutrino_share = [
        1 - flux.muon[:_TRUE_BINS] / _interacting(flux, "numu") for flux in fluxes.values()
    ]
    oscillation = AveragedOscillation.over(
        Stacked([Independent(each, energies) for each in baselines]),
        antineutrino_share=np.concatenate(antineutrino_share),
    )
    labels = "Neutrino energy [MeV], then the overflow", "Events"
    measurement = Measurement.with_varying(
        SOURCE,
        [
            Panel.between(f"{beam}, {sample}", *labels, _EDGES_MEV)
            for beam in fluxes
            for sample in _SAMPLES
        ],
        observed,
        ChannelRates(null, changes, oscillation, CHANNELS),
        ScaledCovariance(null, systematic),
    )
    return replace(measurement, same_events_as=("microboone",))


ENTRY = Entry(
    SOURCE,
    bins=364,
    groups=("appearance", "all"),
    position=112,
    build=_build,
    releases=("microboone_2025", "microboone", "booster_flux"),
)
