"""Data in any unit. float32 cannot hold 1e-45 cm^2, so such data are kept in a unit of their size.

Measurements, blocks, kernels and networks work on these *rescaled* numbers. The public methods take
and return the user's own.
"""

from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.errors import InputError

# Powers of ten either side of 1: where float32 holds a number's square, and the number itself.
_DECADES_LEFT_ALONE = 12
_DECADES_IN_FLOAT32 = 28

Units = Float[np.ndarray, " bins"]
Numbers = TypeVar("Numbers", bound=Array | np.ndarray)


def unit_for(sizes: Float[np.ndarray, " bins"]) -> float:
    """1 for positive numbers of an ordinary size, and otherwise the power of ten nearest to them.

    >>> unit_for(np.array([3e-40, 2e-39])), unit_for(np.array([0.03, 500]))
    (1e-39, 1.0)
    """
    decades = round(np.log10(sizes).mean())
    return 1.0 if abs(decades) <= _DECADES_LEFT_ALONE else float(f"1e{decades}")


def are_ordinary(units: Units) -> bool:
    """Whether rescaling changes nothing."""
    return bool(np.all(units == 1))


def fit_in_float32(units: Units) -> bool:
    """Whether float32 can hold the user's own numbers."""
    return bool(np.all(abs(np.log10(units)) <= _DECADES_IN_FLOAT32))


def rescaled(data: Numbers, units: Units) -> Numbers:
    """The user's numbers in these units."""
    return data if are_ordinary(units) else _times(data, 1 / units)


def restored(values: Numbers, units: Units) -> Numbers:
    """Rescaled numbers as the user's own: in NumPy's float64, unless they are being traced."""
    return values if are_ordinary(units) else _times(values, units)


def _times(values: Numbers, factors: Units) -> Numbers:
    if not isinstance(values, jax.core.Tracer):
        return cast(Numbers, np.asarray(values, float) * factors)
    if values.dtype != jnp.float64 and not fit_in_float32(factors):
        raise InputError(
            "float32 cannot hold data in this unit: under jit, vmap or grad, turn on JAX's x64"
        )
    return cast(Numbers, values * factors)
