"""PROSPECT: prompt spectra at ten baselines, from the official 2021 release."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Assumption, Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, Stacked, reactor
from jaxsterile.physics.geometry import gaussian_baselines

SOURCE = Source(
    name="prospect",
    title="PROSPECT",
    origin="official",
    citation='Andriamirado et al., "Improved short-baseline neutrino oscillation search and energy '
    'spectrum measurement with the PROSPECT experiment at HFIR", Phys. Rev. D 103, 032001 (2021)',
)

# An estimate of the extent of the core and of a segment.
BASELINE_SPREAD = Assumption(
    "prospect_baseline_spread_m", 0.15, "baselines spread by {} m", low=0.0, high=0.5
)

_BASELINE_BINS = 10
_PROMPT_CENTRES_MEV = np.linspace(1.0, 7.0, 16)
_TRUE_EDGES_MEV = np.linspace(1.8, 10.0, 83)


def _read(folder: Path, stem: str) -> Float[np.ndarray, "rows columns"]:
    return np.loadtxt(folder / f"{stem}.txt", delimiter=",")


def _segment_exposure(
    folder: Path, segment: int, baseline_m: float, spread_m: float
) -> Independent:
    # A response is flat in true energy, and its columns carry the acceptance.
    low_mev, high_mev = _TRUE_EDGES_MEV[:-1], _TRUE_EDGES_MEV[1:]
    spectrum = reactor.ibd_spectrum((low_mev + high_mev) / 2, {"U235": 1.0})
    response = _read(folder, f"1.3_Osc_DetResponse{segment}")
    energies = LogHistogram.flat(low_mev, high_mev).mix(response * spectrum)
    return Independent(gaussian_baselines(baseline_m, spread_m), energies)


def _build(options: Options) -> Measurement:
    folder = Release.named("prospect").directory
    baseline_bin, baseline_m = _read(folder, "1.1_Osc_SegmentMap")[:, :2].T
    efficiency = _read(folder, "1.5_Osc_RelativeEfficiencies")[:, 2]
    spread_m = options[BASELINE_SPREAD]
    energy_bins = len(_PROMPT_CENTRES_MEV)

    counts, unoscillated, exposures, panels = [], [], [], []
    for number in range(1, _BASELINE_BINS + 1):
        segments = np.flatnonzero((baseline_bin == number) & (efficiency > 0)).tolist()
        counts.append(np.sum([_read(folder, f"1.4_Osc_Prompt{s}")[:, 1] for s in segments], 0))
        unoscillated.append(_read(folder, f"1.6_Osc_NullOscPred{number}")[:, 1])
        parts = [_segment_exposure(folder, s, baseline_m[s], spread_m) for s in segments]
        shares = efficiency[segments] / baseline_m[segments] ** 2
        exposures.append(Stacked(parts, np.kron(shares, np.eye(energy_bins))))
        title = f"{np.average(baseline_m[segments], weights=shares):.2f} m"
        panels.append(Panel(title, "Prompt energy [MeV]", "Events", tuple(_PROMPT_CENTRES_MEV)))

    energy_bin = np.tile(np.arange(energy_bins), _BASELINE_BINS)
    return Measurement(
        source=SOURCE,
        panels=tuple(panels),
        observed=np.ravel(counts),
        # It holds the statistical errors and every systematic.
        covariance=_read(folder, "1.2_Osc_CovarianceMatrix"),
        prediction=Rate(np.ravel(unoscillated), AveragedOscillation.over(Stacked(exposures))),
        normalisation=FreeNormalisation(energy_bin, np.ones(len(energy_bin))),
    )


ENTRY = Entry(
    SOURCE,
    bins=160,
    groups=("reactor", "seven", "nue", "all"),
    position=20,
    build=_build,
    releases=("prospect",),
    settings=(BASELINE_SPREAD,),
)
