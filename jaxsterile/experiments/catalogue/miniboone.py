"""MiniBooNE: electron-like events in both beam modes, from the official 2020 release."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.covariances import SignalCovariance
from jaxsterile.experiments.entry import Entry, Options
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import ChannelRates
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, SimulatedEvents, Stacked

SOURCE = Source(
    name="miniboone",
    title="MiniBooNE",
    origin="official",
    citation='Aguilar-Arevalo et al., "Updated MiniBooNE neutrino oscillation results with '
    'increased data and new background studies", arXiv:2006.16883',
    caveat="A two-flavour release: its backgrounds and its muon samples do not oscillate.",
)

_ELECTRON_BINS = 11
_MUON_BINS = 8
_MODES = {
    "Neutrino mode": ("nuedata_lowe", "numudata", "nuebgr_lowe", "numu", "numunuefullosc"),
    "Antineutrino mode": (
        "nuebardata_lowe",
        "numubardata",
        "nuebarbgr_lowe",
        "numubar",
        "nubarfullosc",
    ),
}
_TOLERANCE = 1e-4  # Single simulated events leave ripples far larger than this.


def _read(folder: Path, stem: str) -> Float[np.ndarray, "..."]:
    return np.loadtxt(folder / f"miniboone_{stem}.txt")


def _converted(events: Float[np.ndarray, "events 4"], edges_mev: np.ndarray) -> Stacked:
    """The baselines and energies of each bin's events if every neutrino converted."""
    measured_mev, true_mev, baseline_cm, weight = events.T
    # The weights are per row of the file, counting the rows that fall in no bin.
    in_bin = np.digitize(measured_mev, edges_mev) - 1 == np.arange(_ELECTRON_BINS)[:, None]
    columns = baseline_cm / 100, true_mev, weight / len(events)
    return Stacked([SimulatedEvents(*(column[rows] for column in columns)) for rows in in_bin])


def _build(options: Options) -> Measurement:
    folder = Release.named("miniboone").directory
    edges_mev = _read(folder, "binboundaries_nue_lowe")
    observed, null, signals, panels = [], [], [], []
    for mode, (*data, electrons, muons, events) in _MODES.items():
        observed += [_read(folder, stem) for stem in data]
        null += [_read(folder, electrons), _read(folder, muons)]
        signals.append(_converted(_read(folder, f"{events}_ntuple"), edges_mev))
        panels += [
            Panel.between(f"{mode}, electron-like", "Energy [MeV]", "Events", edges_mev),
            Panel(f"{mode}, muon-like", "Bin", "Events", tuple(range(1, _MUON_BINS + 1))),
        ]
    background = np.concatenate(null)
    exposure = Stacked(signals)
    is_antineutrino = np.repeat([0, 1], _ELECTRON_BINS)

    # The release lists each mode's signal, then its background and its muon sample.
    bins = np.eye(_ELECTRON_BINS + _MUON_BINS)
    electron_bins = np.kron(np.eye(2), bins[:, :_ELECTRON_BINS])
    of_signal = np.kron(np.eye(2), np.c_[bins[:, :_ELECTRON_BINS], 0 * bins])
    of_background = background[:, None] * np.kron(
        np.eye(2), np.c_[0 * bins[:, :_ELECTRON_BINS], bins]
    )
    # It holds the Poisson variance of all but the signal.
    fractional = _read(folder, "full_fractcovmatrix_combined_lowe")
    covariance = SignalCovariance(
        background,
        of_background @ fractional @ of_background.T,
        of_signal @ fractional @ of_signal.T,
        of_signal @ fractional @ of_background.T,
        chi2_has_log_det=True,
    )
    prediction = ChannelRates(
        background,
        (electron_bins * exposure.l_over_e().totals)[None],
        AveragedOscillation.over(
            exposure, tolerance=_TOLERANCE, antineutrino_share=is_antineutrino
        ),
        ("mue",),
    )
    return Measurement.with_varying(
        SOURCE, panels, np.concatenate(observed), prediction, covariance
    )


ENTRY = Entry(
    SOURCE, bins=38, groups=("appearance", "all"), position=100, build=_build, release="miniboone"
)
