"""One run of CAMB. Only rebuilding the emulator needs it."""

import numpy as np

from jaxsterile.cosmology.parameters import STANDARD_N_EFF, Cosmology
from jaxsterile.cosmology.theory import LAST_MULTIPOLE, REDSHIFTS, Theory

# Cheaper settings shift plik-lite's chi2 by more than 1, and dearer ones by about 0.3.
SETTINGS: dict[str, float | str] = {
    "mnu": 0.06,
    "standard_neutrino_neff": STANDARD_N_EFF,
    "bbn_predictor": "PArthENoPE_880.2_standard.dat",
    "halofit_version": "mead2020",
    "lens_potential_accuracy": 1,
    "lmax": LAST_MULTIPOLE,
}
_COLUMNS = {"tt": 0, "ee": 1, "bb": 2, "te": 3}


def run_camb(cosmology: Cosmology, **settings: float | str) -> tuple[Theory, Theory]:
    """The theory without tensors at every multipole, and the spectra that tensors add to it."""
    import camb

    parameters = camb.set_params(
        ombh2=cosmology.omega_b,
        omch2=cosmology.omega_c,
        cosmomc_theta=cosmology.theta_mc_100 / 100,
        tau=cosmology.tau,
        As=np.exp(cosmology.log_1e10_a_s) * 1e-10,
        ns=cosmology.n_s,
        r=cosmology.r,
        nt=None,
        nnu=STANDARD_N_EFF + cosmology.delta_n_eff,
        meffsterile=cosmology.m_eff_ev,
        WantTensors=bool(cosmology.r > 0),
        WantTransfer=True,
        **SETTINGS | settings,
    )
    results = camb.get_results(parameters)
    spectra = results.get_cmb_power_spectra(lmax=LAST_MULTIPOLE, CMB_unit="muK")
    scalar, tensor = (
        {name: spectra[kind][2:, column] for name, column in _COLUMNS.items()}
        for kind in ("lensed_scalar", "tensor")
    )
    others = {
        "pp": spectra["lens_potential"][2:, 0],
        "distance_mpc": results.comoving_radial_distance(REDSHIFTS),
        "hubble": results.hubble_parameter(REDSHIFTS),
        "r_drag_mpc": results.get_derived_params()["rdrag"],
        "sigma8": results.get_sigma8_0(),
        "omega_m": results.Params.omegam,
    }
    return scalar | others, tensor
