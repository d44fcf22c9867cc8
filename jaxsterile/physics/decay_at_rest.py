"""Antineutrinos from stopped muons, as inverse beta decay sees them."""

import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.physics.reactor import Spectrum, ibd_cross_section_cm2

ENDPOINT_MEV = 52.83


def michel_ibd_spectrum(energy_mev: ArrayLike) -> Spectrum:
    """The muon antineutrinos' spectrum times the cross section, up to a factor."""
    x = np.asarray(energy_mev) / ENDPOINT_MEV
    return x**2 * (3 - 2 * x) * ibd_cross_section_cm2(energy_mev) * 1e42
