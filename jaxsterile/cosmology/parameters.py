"""The nine parameters of LambdaCDM + r + a sterile state, and the state's physical mass."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.errors import InputError

Scenario = Literal["thermal", "dw"]
Value = float | Float[Array, "*batch"] | Float[np.ndarray, "*batch"]
"""A parameter at one point, or at each of a batch."""

STANDARD_N_EFF = 3.046
NEUTRINO_DENSITY_EV = 94.064
"""m_eff over the sterile state's density, Omega_s h^2."""

_MASS_EXPONENTS = {"thermal": 0.75, "dw": 1.0}


class Cosmology(NamedTuple):
    """A point of the model. The defaults are near Planck's 2018 best fit, with no sterile state.

    Args:
        omega_b: the density of baryons, Omega_b h^2.
        omega_c: that of cold dark matter, Omega_c h^2, without the sterile state.
        theta_mc_100: 100 times CosmoMC's angle of the sound horizon, in radians.
        tau: the optical depth to reionisation.
        log_1e10_a_s: ln(10^10 A_s), of the amplitude of scalar perturbations.
        n_s: their spectral index.
        r: the tensor-to-scalar ratio at k = 0.05 / Mpc, with the tilt of the inflationary
            consistency relation.
        m_eff_ev: the sterile state's effective mass in eV, which is 94.064 eV times Omega_s h^2.
        delta_n_eff: what it adds to N_eff = 3.046.

    >>> Cosmology(m_eff_ev=0.3, delta_n_eff=0.2).tau
    0.0543
    """

    omega_b: Value = 0.02238
    omega_c: Value = 0.1201
    theta_mc_100: Value = 1.04092
    tau: Value = 0.0543
    log_1e10_a_s: Value = 3.0447
    n_s: Value = 0.9659
    r: Value = 0.0
    m_eff_ev: Value = 0.0
    delta_n_eff: Value = 0.0


def is_within_priors(
    cosmology: Cosmology,
) -> bool | Bool[Array, "*batch"] | Bool[np.ndarray, "*batch"]:
    """Whether a point meets the paper's flat priors, where the emulator's region is wider."""
    return (
        (cosmology.tau >= 0.01)
        & (cosmology.log_1e10_a_s >= 2.7)
        & (cosmology.n_s >= 0.9)
        & (cosmology.n_s <= 1.1)
        & (cosmology.r <= 1)
    )


def checked_scenario(scenario: str) -> Scenario:
    """`thermal`, or `dw` for Dodelson-Widrow, in any letter case."""
    match str(scenario).lower():
        case "thermal":
            return "thermal"
        case "dw":
            return "dw"
    raise InputError(f"the scenario must be 'thermal' or 'dw', not {scenario!r}")


def effective_mass_ev(m_s_ev: Value, delta_n_eff: Value, scenario: str = "thermal") -> Value:
    """m_eff of a state with the physical mass m_s.

    >>> effective_mass_ev(2.0, 0.25, "dw")
    0.5
    """
    return m_s_ev * delta_n_eff ** _MASS_EXPONENTS[checked_scenario(scenario)]
