"""Other experiments' limits on electron disappearance. They are drawn over a fit, never in it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.files import Release
from jaxsterile.physics import DM2_RANGE_EV2

_CURVES = {
    "katrin": ("katrin_2025", "KATRIN 2025, 95% (digitised)"),
    "katrin_2022": ("katrin_2022", "KATRIN 2022, 95% (digitised)"),
}
# |U_e4|^2 < 0.0446 at 99% for one parameter, at second hand from Goldhagen et al., "Testing sterile
# neutrino mixing with present and future solar neutrino data". It does not depend on dm2.
_SOLAR_AMPLITUDE = 0.1704

LIMIT_NAMES = (*_CURVES, "solar")


@dataclass(frozen=True)
class Limit:
    """Larger amplitudes are excluded. Outside the range of `dm2`, in eV^2, there is no limit."""

    label: str
    dm2: Float[np.ndarray, " points"]
    sin2_2theta_ee: Float[np.ndarray, " points"]


def load_limit(name: str) -> Limit:
    """The limit `katrin`, `katrin_2022` or `solar`. KATRIN's curves download on first use."""
    if name.lower() not in LIMIT_NAMES:
        raise InputError(f"unknown limit {name!r}: choose from {', '.join(LIMIT_NAMES)}")
    if name.lower() == "solar":
        label = "Solar, 99%, 1 dof (Goldhagen et al.)"
        return Limit(label, np.array(DM2_RANGE_EV2), np.full(2, _SOLAR_AMPLITUDE))
    release_name, label = _CURVES[name.lower()]
    release = Release.named(release_name)
    (file,) = release.sha256
    amplitude, dm2 = np.loadtxt(release.fetch() / file, unpack=True)
    return Limit(label, dm2, amplitude)
