"""The nine parameters of LambdaCDM + r + a sterile state, and the state's physical mass."""

from typing import Any, Literal, NamedTuple

from jaxsterile.errors import InputError

Scenario = Literal["thermal", "dw"]

STANDARD_N_EFF = 3.046
NEUTRINO_DENSITY_EV = 94.064
"""m_eff over the sterile state's density, Omega_s h^2."""

_MASS_EXPONENTS = {"thermal": 0.75, "dw": 1.0}


class Cosmology(NamedTuple):
    """A point of the model. The defaults are near Planck's 2018 best fit, with no sterile state."""

    omega_b: Any = 0.02238
    omega_c: Any = 0.1201
    """Omega_c h^2, without the sterile state."""
    theta_mc_100: Any = 1.04092
    tau: Any = 0.0543
    log_1e10_a_s: Any = 3.0447
    n_s: Any = 0.9659
    r: Any = 0.0
    """At k = 0.05 / Mpc, with the tilt of the inflationary consistency relation."""
    m_eff_ev: Any = 0.0
    delta_n_eff: Any = 0.0


def is_within_priors(cosmology: Cosmology) -> Any:
    """Whether a point meets the paper's flat priors, where the emulator's region is wider."""
    c = cosmology
    return (c.tau >= 0.01) & (c.log_1e10_a_s >= 2.7) & (c.n_s >= 0.9) & (c.n_s <= 1.1) & (c.r <= 1)


def checked_scenario(scenario: str) -> Scenario:
    """`thermal`, or `dw` for Dodelson-Widrow, in any letter case."""
    match str(scenario).lower():
        case "thermal":
            return "thermal"
        case "dw":
            return "dw"
    raise InputError(f"the scenario must be 'thermal' or 'dw', not {scenario!r}")


def effective_mass_ev(m_s_ev: Any, delta_n_eff: Any, scenario: str = "thermal") -> Any:
    """m_eff of a state with the physical mass m_s.

    >>> effective_mass_ev(2.0, 0.25, "dw")
    0.5
    """
    return m_s_ev * delta_n_eff ** _MASS_EXPONENTS[checked_scenario(scenario)]
