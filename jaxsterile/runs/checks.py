"""Checks of settings, made before any long work."""

import operator

from jaxsterile.errors import InputError


def checked_count(name: str, value: int, lowest: int, highest: int) -> int:
    """`value` as a whole number within its limits."""
    try:
        count = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if not lowest <= count <= highest:
        raise InputError(f"{name} must lie between {lowest:,} and {highest:,}, not {count:,}")
    return count


def checked_seed(seed: int) -> int:
    """A seed that means the same with and without 64-bit integers."""
    return checked_count("seed", seed, 0, 2**32 - 1)


def checked_level(level: float) -> float:
    """A confidence or credibility level, as a fraction."""
    if not 0 < level < 1:
        raise InputError(f"a level is a fraction between 0 and 1, such as 0.95, not {level:g}")
    return level
