"""LSND: the 86 events of the clean sample, counted in 11 bins of L/E."""

import numpy as np
from scipy.special import ndtr

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Events, Stacked
from jaxsterile.physics.decay_at_rest import ENDPOINT_MEV, michel_ibd_spectrum

SOURCE = Source(
    name="lsnd",
    title="LSND",
    origin="digitised",
    citation='Aguilar et al., "Evidence for neutrino oscillations from the observation of '
    'anti-nu_e appearance in a anti-nu_mu beam", arXiv:hep-ex/0104049',
    caveat="The collaboration fitted event by event, as lsnd_table does.",
)

_EDGES_M_PER_MEV = np.linspace(0.4, 1.5, 12)
_BASELINES_M = (25.85, 34.15)
_ACCEPTED_MEV = (21.293, 61.293)  # Positrons of 20 to 60 MeV.
_RESOLUTION_AT_ENDPOINT = 0.07
_CONVERTED_EVENTS = 33_300 * 0.39  # If every antineutrino converted, times the efficiency.


def _exposure() -> Stacked:
    """The baselines and true energies of each bin. The bins are in L over the measured energy."""
    baseline_m = np.convolve(np.linspace(*_BASELINES_M, 201), [0.5, 0.5], "valid")[:, None]
    true_mev = np.convolve(np.linspace(8, ENDPOINT_MEV, 2001), [0.5, 0.5], "valid")
    sigma_mev = _RESOLUTION_AT_ENDPOINT * np.sqrt(52.8 * true_mev)
    cuts_mev = np.clip(baseline_m / _EDGES_M_PER_MEV[:, None, None], *_ACCEPTED_MEV)
    shares = -np.diff(ndtr((cuts_mev - true_mev) / sigma_mev), axis=0)
    weights = shares * michel_ibd_spectrum(true_mev) / baseline_m**2
    return Stacked([Events(baseline_m, true_mev, in_bin) for in_bin in weights])


def _build(options: Options) -> Measurement:
    table = np.loadtxt(Release.named("lsnd").directory / "data.dat")
    _, excess, top_of_error_bar, _, neutrino_background = table.T
    # The figure subtracts beam-off events, but its error bars are the roots of the beam-on counts.
    counts = np.round((top_of_error_bar - excess) ** 2)
    beam_off = counts - excess
    exposure = _exposure()
    oscillation = AveragedOscillation.over(exposure, antineutrino_share=1)
    events = exposure.l_over_e().totals
    converted = events * _CONVERTED_EVENTS / events.sum()
    return Measurement(
        source=SOURCE,
        panels=(Panel.between("", "L/E [m/MeV]", "Events", _EDGES_M_PER_MEV),),
        observed=counts,
        covariance=None,
        prediction=Rate(converted, oscillation, "mue", neutrino_background + beam_off),
    )


ENTRY = Entry(
    SOURCE, bins=11, groups=("appearance", "all"), position=80, build=_build, releases=("lsnd",)
)
