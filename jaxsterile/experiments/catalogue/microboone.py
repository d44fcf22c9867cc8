"""MicroBooNE: the inclusive spectra of the 2022 release, in an approximate model of oscillation."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.booster import booster_flux
from jaxsterile.experiments.covariances import ScaledCovariance
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import ChannelRates
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import CHANNELS, AveragedOscillation, Independent, LogHistogram

SOURCE = Source(
    name="microboone",
    title="MicroBooNE",
    origin="official",
    citation='Abratenko et al., "Search for an anomalous excess of inclusive charged-current nu_e '
    'interactions in the MicroBooNE experiment using Wire-Cell reconstruction", arXiv:2110.13978',
    caveat="The release has no appearance sample. microboone_2025 supersedes these data.",
    variant="approximate model",
)

_OSCILLATING = ("nueCC_FC", "nueCC_PC", "numuCC_FC", "numuCC_PC")
_CONTROLS = ("numuCCpi0_FC", "numuCCpi0_PC", "NCpi0")
_TRUE_EDGES_MEV = np.r_[1.0, np.arange(1, 61) * 50.0]
_BIN_MEV = 100.0
BASELINES_M = (418.5, 468.5)  # Up to the distance from the target. The spread is an estimate.


def _columns(folder: Path, stem: str) -> Float[np.ndarray, "columns rows"]:
    import yaml

    text = (folder / f"{stem}.yaml").read_text(encoding="utf-8")
    table = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    return np.array(
        [[e["value"] for e in c["values"]] for c in table["dependent_variables"]], float
    )


def migration(folder: Path, sample: str) -> Float[np.ndarray, "measured true"]:
    """A sample's simulated events, in bins of 50 MeV up to 3 GeV each way."""
    return _columns(folder, f"{sample}_energy_res").reshape(60, 60).T


def _true_shares(folder: Path, sample: str) -> Float[np.ndarray, "bins true_bins"]:
    """The share of each bin that comes from each true energy. The last bin is the overflow."""
    merged = np.add.reduceat(migration(folder, sample), np.arange(0, 51, 2))
    return merged / np.maximum(merged.sum(axis=1, keepdims=True), 1e-300)


def _build(options: Options) -> Measurement:
    folder = Release.named("microboone").directory
    samples = {name: _columns(folder, name)[:3] for name in (*_OSCILLATING, *_CONTROLS)}
    observed, background, null = np.hstack(list(samples.values()))
    shares = np.vstack([_true_shares(folder, name) for name in _OSCILLATING])
    events = np.pad(shares, ((0, len(null) - len(shares)), (0, 0))) * (null - background)[:, None]
    is_electron = np.arange(len(null))[:, None] < len(shares) // 2
    flux = booster_flux()
    muons_per_electron = flux.muon[:60] / flux.electron[:60]
    electrons = events * is_electron
    muons = events * ~is_electron

    energies = LogHistogram.flat(_TRUE_EDGES_MEV[:-1], _TRUE_EDGES_MEV[1:])
    prediction = ChannelRates(
        null,
        np.array([-electrons, -muons, electrons * muons_per_electron]),
        AveragedOscillation.over(Independent(LogHistogram.flat(*BASELINES_M), energies)),
        CHANNELS,
    )
    systematic = _columns(folder, "cov_lee_x_00").reshape(len(null), len(null))
    panels = [
        Panel.between(
            name.replace("_", ", "),
            f"{'Neutrino' if name in _OSCILLATING else 'Pion'} energy [MeV], then the overflow",
            "Events",
            _BIN_MEV * np.arange(columns.shape[1] + 1),
        )
        for name, columns in samples.items()
    ]
    covariance = ScaledCovariance(null, systematic, counts=observed)
    return Measurement.with_varying(SOURCE, panels, observed, prediction, covariance)


ENTRY = Entry(
    SOURCE, bins=137, groups=(), position=110, build=_build, releases=("microboone", "booster_flux")
)
