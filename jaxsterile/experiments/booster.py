"""The flux of Fermilab's Booster beam in neutrino mode, which MiniBooNE and MicroBooNE share."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsterile.experiments.files import Release


class Flux(NamedTuple):
    """In bins of 50 MeV from 0, and in any one unit."""

    energy_mev: Float[np.ndarray, " bins"]
    electron: Float[np.ndarray, " bins"]
    muon: Float[np.ndarray, " bins"]
    electron_bar: Float[np.ndarray, " bins"]
    muon_bar: Float[np.ndarray, " bins"]


def booster_flux() -> Flux:
    """MiniBooNE's prediction."""
    table = np.loadtxt(Release.named("booster_flux").directory / "MiniBooNE_FHC.dat")
    energy_gev, electron, muon, _, electron_bar, muon_bar, _ = table.T
    return Flux(1e3 * energy_gev, electron, muon, electron_bar, muon_bar)
