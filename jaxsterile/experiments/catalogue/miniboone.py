"""MiniBooNE: electron-like events in both beam modes, from the official 2020 release.

Alone it is the published two-flavour fit. Beside other channels its intrinsic nu_e and its muon
samples oscillate too. The release has no events of either, so its converted events stand for them.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxsterile.experiments.booster import booster_flux
from jaxsterile.experiments.covariances import DepletedCovariance, SignalCovariance
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import ChannelRates, DepletedRates
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import CHANNELS, AveragedOscillation, SimulatedEvents, Stacked

SOURCE = Source(
    name="miniboone",
    title="MiniBooNE",
    origin="official",
    citation='Aguilar-Arevalo et al., "Updated MiniBooNE neutrino oscillation results with '
    'increased data and new background studies", arXiv:2006.16883',
)

_ELECTRON_BINS = 11
_MUON_BINS = 8
# The release lacks them. These are the edges of the muB_oscillation project.
_MUON_EDGES_MEV = np.r_[0.0, 500 + 200 * np.arange(8)]
_LARGEST_INTRINSIC_SHARE = 0.9  # Of a bin's background. Assumed.
_TOLERANCE = 1e-4  # Single simulated events leave ripples far larger than this.


class _Mode(NamedTuple):
    """A beam mode, and the stems of its files."""

    title: str
    data: tuple[str, str]
    backgrounds: tuple[str, str]
    events: str


_MODES = (
    _Mode("Neutrino mode", ("nuedata_lowe", "numudata"), ("nuebgr_lowe", "numu"), "numunuefullosc"),
    _Mode(
        "Antineutrino mode",
        ("nuebardata_lowe", "numubardata"),
        ("nuebarbgr_lowe", "numubar"),
        "nubarfullosc",
    ),
)
# Where each mode's electron-like bins, and its muon-like ones, lie among all bins.
_ELECTRON_PLACES, _MUON_PLACES = (
    np.kron(np.eye(len(_MODES)), each)
    for each in np.hsplit(np.eye(_ELECTRON_BINS + _MUON_BINS), [_ELECTRON_BINS])
)


def _read(stem: str) -> Float[np.ndarray, "..."]:
    return np.loadtxt(Release.named("miniboone").directory / f"miniboone_{stem}.txt")


@cache
def _events(mode: _Mode) -> Float[np.ndarray, "4 events"]:
    return _read(f"{mode.events}_ntuple").T


def _converted(edges_mev: np.ndarray, *, as_intrinsic: bool = False) -> Stacked:
    """The events of each mode's bins if every neutrino converted, or those of the beam's nu_e."""
    bins = []
    for mode in _MODES:
        measured_mev, true_mev, baseline_cm, weight = _events(mode)
        # The weights are per row of the file, counting the rows that fall in no bin.
        weight = weight / len(weight)
        if as_intrinsic:
            flux = booster_flux()
            weight *= np.interp(true_mev, flux.energy_mev, flux.electron)
            weight /= np.interp(true_mev, flux.energy_mev, flux.muon)
        number = np.digitize(measured_mev, edges_mev)
        for rows in number == np.arange(1, len(edges_mev))[:, None]:
            bins.append(SimulatedEvents(baseline_cm[rows] / 100, true_mev[rows], weight[rows]))
    return Stacked(bins)


def _covariance(
    kind: type[SignalCovariance], background: Float[np.ndarray, " bins"]
) -> SignalCovariance:
    # The release lists each mode's signal, then its background and its muon sample.
    bins = np.eye(_ELECTRON_BINS + _MUON_BINS)
    signal = bins[:, :_ELECTRON_BINS]
    of_signal = np.kron(np.eye(2), np.c_[signal, 0 * bins])
    of_background = background[:, None] * np.kron(np.eye(2), np.c_[0 * signal, bins])
    # It holds the Poisson variance of all but the signal.
    fractional = _read("full_fractcovmatrix_combined_lowe")
    return kind(
        background,
        of_background @ fractional @ of_background.T,
        of_signal @ fractional @ of_signal.T,
        of_signal @ fractional @ of_background.T,
        chi2_has_log_det=True,
    )


def _measurement(
    variant: str, prediction: ChannelRates, covariance: SignalCovariance
) -> Measurement:
    electron_edges_mev = _read("binboundaries_nue_lowe")
    panels = [
        Panel.between(f"{mode.title}, {kind}-like", "Energy [MeV]", "Events", edges_mev)
        for mode in _MODES
        for kind, edges_mev in (("electron", electron_edges_mev), ("muon", _MUON_EDGES_MEV))
    ]
    observed = np.concatenate([_read(stem) for mode in _MODES for stem in mode.data])
    source = replace(SOURCE, variant=variant)
    return Measurement.with_varying(source, panels, observed, prediction, covariance)


def _background() -> Float[np.ndarray, " bins"]:
    return np.concatenate([_read(stem) for mode in _MODES for stem in mode.backgrounds])


def _is_antineutrino(bins: int) -> np.ndarray:
    return np.repeat([0, 1], bins)


@cache
def _in_three_channels() -> Measurement:
    background, edges_mev = _background(), _read("binboundaries_nue_lowe")
    intrinsic = _converted(edges_mev, as_intrinsic=True)
    muons = _converted(_MUON_EDGES_MEV)
    signal = _converted(edges_mev)
    most = _LARGEST_INTRINSIC_SHARE * background @ _ELECTRON_PLACES
    by_channel = linalg.block_diag(
        -_ELECTRON_PLACES * np.minimum(intrinsic.l_over_e().totals, most),
        -_MUON_PLACES * background[:, None],
        _ELECTRON_PLACES * signal.l_over_e().totals,
    )
    rows = _ELECTRON_BINS, _MUON_BINS, _ELECTRON_BINS
    oscillation = AveragedOscillation.over(
        Stacked([intrinsic, muons, signal]),
        tolerance=_TOLERANCE,
        antineutrino_share=np.concatenate(list(map(_is_antineutrino, rows))),
    )
    changes = by_channel.reshape(len(CHANNELS), len(background), -1)
    covariance = _covariance(DepletedCovariance, background)
    prediction = DepletedRates(background, changes, oscillation, CHANNELS)
    return _measurement("backgrounds oscillate, in an approximate model", prediction, covariance)


def _build(options: Options) -> Measurement:
    background, signal = _background(), _converted(_read("binboundaries_nue_lowe"))
    oscillation = AveragedOscillation.over(
        signal, tolerance=_TOLERANCE, antineutrino_share=_is_antineutrino(_ELECTRON_BINS)
    )
    changes = (_ELECTRON_PLACES * signal.l_over_e().totals)[None]
    prediction = ChannelRates(background, changes, oscillation, ("mue",))
    published = _measurement("two flavours", prediction, _covariance(SignalCovariance, background))
    return replace(published, beside_other_channels=_in_three_channels)


ENTRY = Entry(
    SOURCE,
    bins=38,
    groups=("appearance", "all"),
    position=100,
    build=_build,
    releases=("miniboone", "booster_flux"),
)
