"""What a cosmology predicts, and the multipoles and redshifts at which it is given."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.interpolate import make_interp_spline

LAST_MULTIPOLE = 2508
MULTIPOLES = np.arange(2, LAST_MULTIPOLE + 1)
KNOTS = np.r_[2:30, 30:60:3, 60:120:6, 120:2500:14, LAST_MULTIPOLE]
"""A cubic spline through these multipoles holds a spectrum to a few parts in 10^5."""
REDSHIFTS = np.expm1(np.linspace(0, np.log(4), 24))
SPEED_OF_LIGHT_KM_S = 299_792.458

Theory = dict[str, Float[Array, "..."] | Float[np.ndarray, "..."]]
"""Lensed `tt`, `te`, `ee` and `bb` as l (l + 1) C_l / 2 pi in uK^2, with tensors, and the lensing
potential `pp` as [l (l + 1)]^2 C_l / 2 pi; `distance_mpc` (comoving) and `hubble` (km/s/Mpc) at
`REDSHIFTS`; and the numbers `r_drag_mpc`, `sigma8` and `omega_m`."""

SPECTRA = ("tt", "te", "ee", "bb", "pp")


@dataclass(frozen=True, eq=False)
class Sampling:
    """The multipoles at which a theory gives its spectra."""

    multipoles: Int[np.ndarray, " given"]

    def at(self, multipoles: ArrayLike) -> Float[np.ndarray, "wanted given"]:
        """The matrix that takes a spectrum to other multipoles."""
        if len(self.multipoles) == len(MULTIPOLES):
            return np.equal.outer(np.asarray(multipoles), MULTIPOLES).astype(float)
        return make_interp_spline(self.multipoles, np.eye(len(self.multipoles)))(multipoles)


AT_KNOTS = Sampling(KNOTS)
AT_EVERY_MULTIPOLE = Sampling(MULTIPOLES)


def at_redshifts(redshifts: ArrayLike) -> Float[np.ndarray, "wanted given"]:
    """The matrix that takes distances or expansion rates to other redshifts."""
    return make_interp_spline(np.log1p(REDSHIFTS), np.eye(len(REDSHIFTS)), k=5)(np.log1p(redshifts))
