"""KARMEN 2: 15 candidates for appearance, counted in 9 bins of prompt energy."""

import numpy as np

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, reactor
from jaxsterile.physics.decay_at_rest import ENDPOINT_MEV, michel_ibd_spectrum

SOURCE = Source(
    name="karmen",
    title="KARMEN 2",
    origin="digitised",
    citation='Armbruster et al., "Upper limits for neutrino oscillations anti-nu_mu -> anti-nu_e '
    'from muon decay at rest", arXiv:hep-ex/0203021',
    caveat="The collaboration fitted event by event.",
)

# The paper's Fig. 11 and its normalisation, as read for J. Kopp's global fits.
_EDGES_MEV = np.linspace(16, 52, 10)
_OBSERVED = (3, 4, 1, 3, 3, 1, 0, 0, 0)
_BACKGROUND = (
    3.37037,
    3.681481,
    3.37037,
    2.333333,
    1.140741,
    0.777778,
    0.57037,
    0.362963,
    0.155556,
)
_CONVERTED_EVENTS = 5826  # If every antineutrino converted.
_BASELINES_M = (15.7, 19.7)
_RESOLUTION_AT_1_MEV = 0.115


def _detected(true_mev: np.ndarray) -> np.ndarray:
    prompt_mev = true_mev - reactor.PROMPT_OFFSET_MEV
    sigma_mev = _RESOLUTION_AT_1_MEV * np.sqrt(prompt_mev)
    return michel_ibd_spectrum(true_mev) * reactor.gaussian_response(
        _EDGES_MEV, prompt_mev, sigma_mev
    )


def _build(options: Options) -> Measurement:
    baselines = LogHistogram.from_density(lambda at_m: at_m**-2, *_BASELINES_M)
    exposure = Independent(baselines, LogHistogram.from_density(_detected, 12.0, ENDPOINT_MEV))
    oscillation = AveragedOscillation.over(exposure, antineutrino_share=1)
    events = exposure.l_over_e().totals
    converted = events * _CONVERTED_EVENTS / events.sum()
    return Measurement(
        source=SOURCE,
        panels=(Panel.between("", "Prompt energy [MeV]", "Events", _EDGES_MEV),),
        observed=np.array(_OBSERVED, float),
        covariance=None,
        prediction=Rate(converted, oscillation, "mue", np.array(_BACKGROUND)),
    )


ENTRY = Entry(SOURCE, bins=9, groups=("appearance", "all"), position=90, build=_build)
