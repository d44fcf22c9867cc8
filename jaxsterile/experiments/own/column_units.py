"""The units of a description's data columns. None is converted, so they must agree."""

import re
from collections.abc import Sequence

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.table import Column, plain

_FACTOR = re.compile(
    r"10\s*(?:\^|\*\*)[{(]?[-+]?\d+|10\N{SUPERSCRIPT MINUS}\S+|\d\.?\d*e[-+]?\d+"
    r"|(?<![a-z*])[x*\N{MULTIPLICATION SIGN}]\s*\d[\d.]*(?![\d.^*e\N{SUPERSCRIPT MINUS}])"
)


def check_same_scale(data: Column | None, others: Sequence[Column]) -> None:
    """Refuse a column whose unit has another factor than the data's, such as 10^-2."""
    for column in others:
        if column.unit and not column.is_percent and _factors(column) != _factors(data):
            theirs = repr(data.unit) if data and data.unit else "a plain number"
            raise InputError(
                f"{column.block.path}, column {column.heading!r}, is in {column.unit!r}, "
                f"but the data are {theirs}: put both in one unit"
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


def _factors(column: Column | None) -> list[str]:
    return _FACTOR.findall(plain(column.unit)) if column else []
