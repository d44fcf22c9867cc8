"""Checks of arguments, made before any long work."""

import math
import numbers
import operator
import re
from collections.abc import Iterable, Iterator, Set
from statistics import NormalDist
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxsterile.errors import InputError

_LISTS = list | tuple | np.ndarray | Set | Iterator
_IN_SIGMAS = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:sigmas?|\N{GREEK SMALL LETTER SIGMA})\s*", re.I)


def checked_count(name: str, value: float, lowest: int, highest: int) -> int:
    """`value` as a whole number within its limits. It may be written as a float, such as 1e3."""
    is_whole_float = isinstance(value, float | np.floating) and float(value).is_integer()
    try:
        count = int(value) if is_whole_float else operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if not lowest <= count <= highest:
        raise InputError(f"{name} must lie between {lowest:,} and {highest:,}, not {count:,}")
    return count


def checked_seed(seed: int) -> int:
    """A seed that means the same with and without 64-bit integers."""
    return checked_count("seed", seed, 0, 2**32 - 1)


def checked_key(key: PRNGKeyArray | int) -> PRNGKeyArray:
    """One JAX random key. A whole number stands for the key with that seed."""
    if isinstance(key, numbers.Real):
        return jax.random.key(checked_seed(key))
    if isinstance(key, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            return key
        if key.dtype == np.uint32 and key.shape == (2,):
            return jax.random.wrap_key_data(key)
    raise InputError(f"expected one key from jax.random.key, or a seed, but got {key!r}")


def checked_number(name: str, value: object) -> float:
    """`value` as one finite number."""
    array = own_array(name, value)
    if array.ndim or not np.isfinite(array):
        raise InputError(f"{name} must be one finite number, not {value!r}")
    return float(array)


def level_of_sigmas(sigmas: float) -> float:
    """How often a normal variable stays within so many standard deviations."""
    return math.erf(sigmas / math.sqrt(2))


def level_in_words(level: float) -> str:
    """A level as a label.

    >>> level_in_words(0.95), level_in_words(checked_level("3sigma"))
    ('95%', '3 sigma')
    """
    sigmas = round(-NormalDist().inv_cdf((1 - level) / 2), 2)
    return f"{sigmas:g} sigma" if level == level_of_sigmas(sigmas) else f"{100 * level:.10g}%"


def checked_level(level: float | str) -> float:
    """A confidence or credibility level, as a fraction. It may be given as `"3sigma"`."""
    value = level
    if isinstance(level, str) and (in_sigmas := _IN_SIGMAS.fullmatch(level)):
        value = level_of_sigmas(float(in_sigmas[1]))
    if isinstance(value, str) or np.ndim(value) or not 0 < own_array("a level", value) < 1:
        raise InputError(
            f"a level is a fraction between 0 and 1, such as 0.95, or such as 3sigma; not {level!r}"
        )
    return float(value)


def checked_levels(levels: float | str | Iterable[float | str]) -> list[float]:
    """One or more levels, each once and rising."""
    chosen = sorted({checked_level(level) for level in flattened([levels])})
    if not chosen:
        raise InputError("give at least one level, such as 0.95")
    return chosen


def flattened(arguments: Iterable[object]) -> list[Any]:
    """Arguments that may come one by one or in lists, as one list. The items are unchecked."""
    lists = (each if isinstance(each, _LISTS) else [each] for each in arguments)
    return [item for each in lists for item in each]


def own_array(name: str, values: object) -> Float[np.ndarray, "..."]:
    """A float64 copy of a caller's numbers, which the caller's later changes cannot reach."""
    try:
        given: np.ma.MaskedArray = np.ma.asarray(values)
        if values is None or given.dtype.kind in "cmM":
            raise TypeError
        array = np.array(given.data, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers") from None
    if np.ma.is_masked(given):
        at = np.argwhere(np.ma.getmaskarray(given))[0].tolist()
        raise InputError(f"{name}{at or ''} is masked: give it a value, or leave out its bin")
    return array
