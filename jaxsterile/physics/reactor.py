"""Reactor antineutrinos as inverse beta decay sees them."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.special import ndtr

from jaxsterile.physics.histograms import LogHistogram

# ln(flux) as a polynomial in MeV. U238: Mueller et al., "Improved predictions of reactor
# antineutrino spectra". The others: Huber, "On the determination of anti-neutrino spectra from
# nuclear reactors".
_LOG_FLUX = {
    "U235": (4.367, -4.577, 2.100, -5.294e-1, 6.186e-2, -2.777e-3),
    "U238": (4.833e-1, 1.927e-1, -1.283e-1, -6.762e-3, 2.233e-3, -1.536e-4),
    "Pu239": (4.757, -5.392, 2.563, -6.596e-1, 7.820e-2, -3.536e-3),
    "Pu241": (2.990, -2.882, 1.278, -3.343e-1, 3.905e-2, -1.754e-3),
}
_ELECTRON_MASS_MEV = 0.511
_NUCLEON_MASS_GAP_MEV = 1.293
_MAX_ENERGY_MEV = 10.0

THRESHOLD_MEV = _NUCLEON_MASS_GAP_MEV + _ELECTRON_MASS_MEV
"""Neutrino energy less the positron's kinetic energy."""

LOWEST_ENERGY_MEV = THRESHOLD_MEV + 0.002
"""Where recoil puts the real threshold."""

PROMPT_OFFSET_MEV = _NUCLEON_MASS_GAP_MEV - _ELECTRON_MASS_MEV
"""Neutrino energy less the prompt energy, which includes the annihilation photons."""

Spectrum = Float[np.ndarray, "*energies"]


def huber_mueller_flux(energy_mev: ArrayLike, fission_fractions: Mapping[str, float]) -> Spectrum:
    """Antineutrinos per MeV per fission, for fractions of U235, U238, Pu239 and Pu241.

    >>> round(float(huber_mueller_flux(4.0, {"U235": 1.0})), 4)
    0.2923
    """
    return np.sum(
        [
            fraction * np.exp(np.polyval(_LOG_FLUX[isotope][::-1], np.asarray(energy_mev)))
            for isotope, fraction in fission_fractions.items()
        ],
        axis=0,
    )


def ibd_cross_section_cm2(energy_mev: ArrayLike) -> Spectrum:
    """Inverse beta decay at lowest order: 0.0952e-42 cm^2 x E_e p_e / MeV^2.

    From Vogel and Beacom, "Angular distribution of neutron inverse beta decay". Recoil lowers it
    by up to 5% at 8 MeV, which cancels in ratios.
    """
    positron_mev = np.maximum(np.asarray(energy_mev) - _NUCLEON_MASS_GAP_MEV, _ELECTRON_MASS_MEV)
    return 0.0952e-42 * positron_mev * np.sqrt(positron_mev**2 - _ELECTRON_MASS_MEV**2)


def ibd_spectrum(energy_mev: ArrayLike, fission_fractions: Mapping[str, float]) -> Spectrum:
    """Flux times cross section, in 1e-43 cm^2 per MeV per fission."""
    flux = huber_mueller_flux(energy_mev, fission_fractions)
    return 1e43 * flux * ibd_cross_section_cm2(energy_mev)


def gaussian_response(
    edges_mev: Float[np.ndarray, " edges"], mean_mev: Spectrum, sigma_mev: Spectrum
) -> Float[np.ndarray, "bins energies"]:
    """The chance of landing in each bin, for each mean and width of the measured energy."""
    return np.diff(ndtr((edges_mev[:, None] - mean_mev) / sigma_mev), axis=0)


def detected_energies(
    fission_fractions: Mapping[str, float],
    response: Callable[[Spectrum], Float[np.ndarray, "bins energies"]],
) -> LogHistogram:
    """The true energies of each bin's events, given the response to a true energy in MeV."""
    return LogHistogram.from_density(
        lambda energy_mev: ibd_spectrum(energy_mev, fission_fractions) * response(energy_mev),
        LOWEST_ENERGY_MEV,
        _MAX_ENERGY_MEV,
    )
