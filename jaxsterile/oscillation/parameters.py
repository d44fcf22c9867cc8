"""A point of the 3+1 model."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.runs.checks import own_array

DM2_RANGE_EV2 = (0.01, 100.0)
"""The mass splittings that fits search."""

LOG_DM2_RANGE = (math.log(DM2_RANGE_EV2[0]), math.log(DM2_RANGE_EV2[1]))

UE4_RANGE = (0.001, 1 / math.sqrt(2))
"""The mixings that maps cover. Larger |U_e4| repeat the same electron disappearance."""

MAX_DM2_EV2 = 1000.0
"""The largest mass splitting at which an experiment can be evaluated."""

HEADINGS = {"dm2": "dm2 [eV^2]", "ue4": "|Ue4|", "umu4": "|Umu4|"}
"""How tables name the fields of a point."""

Parameter = float | Float[Array, "..."] | Float[np.ndarray, "..."]


def _checked(name: str, value: Any, high: float) -> Parameter:
    """Refuse a value outside [0, high]. Traced values cannot be looked at, and pass."""
    if isinstance(value, jax.core.Tracer):
        return value
    numbers = own_array(name, value)
    outside = ~((numbers >= 0) & (numbers <= high))
    if outside.any():
        raise InputError(f"{name} must lie between 0 and {high:g}, not {numbers[outside][0]:g}")
    return numbers if numbers.ndim else float(numbers)


class Sterile(eqx.Module):
    """One sterile neutrino: the mass splitting `dm2` in eV^2, |U_e4| and |U_mu4|.

    The fields may be arrays that broadcast against each other: a batch of points.

    >>> round(Sterile(dm2=13.7, ue4=0.31).sin2_2theta_ee, 3)
    0.347
    """

    dm2: Parameter
    ue4: Parameter
    umu4: Parameter

    def __init__(self, dm2: ArrayLike, ue4: ArrayLike, umu4: ArrayLike = 0.0) -> None:
        self.dm2 = _checked("dm2 (eV^2)", dm2, MAX_DM2_EV2)
        self.ue4 = _checked("ue4", ue4, 1.0)
        self.umu4 = _checked("umu4", umu4, 1.0)
        shapes = [np.shape(field) for field in (self.dm2, self.ue4, self.umu4)]
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(f"dm2, ue4 and umu4 have mismatched shapes {shapes}") from None
        # The margin lets (1/sqrt(2), 1/sqrt(2)) through in float32.
        _checked("ue4^2 + umu4^2", self.ue4**2 + self.umu4**2, 1 + 1e-6)

    @classmethod
    def from_amplitude(
        cls, dm2: ArrayLike, sin2_2theta_ee: ArrayLike = 0.0, sin2_2theta_mumu: ArrayLike = 0.0
    ) -> Self:
        """The point with these disappearance amplitudes, and mixings of at most 1/sqrt(2).

        >>> round(Sterile.from_amplitude(dm2=13.7, sin2_2theta_ee=1.0).ue4, 4)
        0.7071
        """
        return cls(
            dm2,
            _mixing(_checked("sin2_2theta_ee", sin2_2theta_ee, 1.0)),
            _mixing(_checked("sin2_2theta_mumu", sin2_2theta_mumu, 1.0)),
        )

    @property
    def sin2_2theta_ee(self) -> Parameter:
        """The amplitude of electron-neutrino disappearance."""
        return _amplitude(self.ue4)

    @property
    def sin2_2theta_mumu(self) -> Parameter:
        """The amplitude of muon-neutrino disappearance."""
        return _amplitude(self.umu4)

    @property
    def sin2_2theta_mue(self) -> Parameter:
        """The amplitude of muon-to-electron appearance."""
        return 4 * self.ue4**2 * self.umu4**2


def flat_points(point: Sterile) -> tuple[Float[np.ndarray, "points 3"], tuple[int, ...]]:
    """One or more points as rows of (dm2, ue4, umu4), and the shape of their batch."""
    if not isinstance(point, Sterile) or not np.size(point.dm2 * point.ue4 * point.umu4):
        raise InputError(f"expected one or more points, Sterile(dm2, ue4), but got {point!r}")
    rows = np.stack(np.broadcast_arrays(point.dm2, point.ue4, point.umu4), axis=-1)
    return rows.reshape(-1, 3), rows.shape[:-1]


def _amplitude(mixing: Parameter) -> Parameter:
    return 4 * mixing**2 * (1 - mixing**2)


def _mixing(amplitude: Parameter) -> Parameter:
    # Equal to sqrt((1 - sqrt(1 - amplitude)) / 2), which loses small amplitudes to rounding.
    return (amplitude / (2 + 2 * (1 - amplitude) ** 0.5)) ** 0.5


NULL = Sterile(dm2=1.0, ue4=0.0)
"""No oscillation. Without mixing, the mass splitting has no effect."""
