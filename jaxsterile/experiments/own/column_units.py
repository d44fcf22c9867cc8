"""The units of a description's data columns. None is converted, so they must agree."""

import math
import re
import unicodedata
from collections.abc import Sequence

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.table import Column, plain

_MARKUP = re.compile(r"[${}()]|\\times|\N{MULTIPLICATION SIGN}")
_POWER_OF_TEN = re.compile(r"10\s*(?:\^|\*\*)([-+]?\d+)")
_LEADING_FACTOR = re.compile(r"[x*]?\s*(\d*\.?\d+(?:e[-+]?\d+)?)(?![\d/])")
_SCALED_IN_BRACKETS = re.compile(r"[x*]\s*[\d.]|1e-\d")  # Not "stat", "2018" or "6e20 POT".
_SCALED_UNIT = re.compile(r"\b(?:[kmgt]?ev|[mnpf]b|[ck]?m)(?![a-z])")


def check_same_scale(data: Column | None, others: Sequence[Column]) -> None:
    """Refuse a column whose unit differs from the data's by a prefix, or a factor like 10^-2."""
    theirs = _stated_unit(data) if data else ""
    for column in others:
        if not (own := _stated_unit(column)) or column.is_percent:
            continue
        named = [set(_SCALED_UNIT.findall(unit)) for unit in (own, theirs)]
        has_other_prefix = all(named) and named[0] != named[1]
        if has_other_prefix or not math.isclose(_factor(own), _factor(theirs)):
            of_data = f"in {data.unit!r}" if data and theirs else "plain numbers"
            raise InputError(
                f"{column.block.path}, column {column.heading!r}, is in {column.unit!r}, "
                f"but the data are {of_data}: put both in one unit"
            )


def check_percentages(data: Column | None, errors: Sequence[Column]) -> None:
    """Refuse errors in percent of data in percent, which could be absolute or relative."""
    for column in errors:
        if data and data.is_percent and column.is_percent:
            raise InputError(
                f"{column.block.path}: {data.heading!r} and {column.heading!r} are both in "
                "percent, so the errors could be absolute or relative. Remove the % from the "
                "errors if they are absolute, or else from the data"
            )


def _stated_unit(column: Column) -> str:
    """Its unit in plain text. A heading's round brackets count only if they hold a factor."""
    unit = _MARKUP.sub("", plain(unicodedata.normalize("NFKC", column.unit.replace("10⁻", "10^-"))))
    unit = _POWER_OF_TEN.sub(r"1e\1", unit).strip()
    is_remark = not column.unit_below and f"({column.unit})" in column.heading
    return "" if is_remark and not _SCALED_IN_BRACKETS.match(unit) else unit


def _factor(unit: str) -> float:
    found = _LEADING_FACTOR.match(unit)
    return float(found[1]) if found else 1.0
