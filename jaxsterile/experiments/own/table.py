"""A table as it was written: blocks of rows, whose cells stay text until they are asked for."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.error_labels import ErrorLabels
from jaxsterile.experiments.own.values import Values

_UNIT = re.compile(r"\s*\[([^\]]*)\]|\s+\(([^)]*)\)(?=$| LOW$| HIGH$)")
_ZERO = re.compile(r"[-+]?[0.,]*%?")
_INFINITY = re.compile(r"\.inf$|\N{INFINITY}", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Block:
    """Rows of equal width. `cells(i)` splits row i, and `numbers[i]` is its place in the file."""

    path: Path
    header: list[str]
    """It is empty if no row above the numbers has their width."""
    width: int
    numbers: Sequence[int]
    cells: Callable[[int], list[str]]
    decimal_mark: str = "."
    units: Sequence[str] = ()
    """One for each column, if a row under the header gives them."""

    def number(self, text: str, row: int, column: int) -> float:
        """The number in one cell."""
        try:
            return parse_number(text.replace(self.decimal_mark, "."))
        except ValueError:
            found = f"is {text[:40]!r}" if text else "is empty"
            raise InputError(f"{self.place(row, column)} must be a number, but {found}") from None

    def place(self, row: int, column: int) -> str:
        """A cell, in words."""
        label = repr(self.header[column]) if self.header else column + 1
        return f"{self.path}, row {self.numbers[row]}, column {label}"


@dataclass(frozen=True)
class Column:
    """One column of a block. HEPData's errors are the columns `label +` and `label -` after it."""

    block: Block
    index: int

    @property
    def heading(self) -> str:
        """Its header cell."""
        return self.block.header[self.index]

    @property
    def unit_below(self) -> str:
        """What the row of units gives it."""
        return self.block.units[self.index] if self.block.units else ""

    @property
    def unit(self) -> str:
        """What its heading has in brackets, or the row of units gives it."""
        found = _UNIT.search(self.heading)
        in_heading = (found[1] or found[2] or "").strip() if found else ""
        # Round brackets may hold a remark, as in "energy (prompt)".
        is_sure = bool(found and found[1])
        if is_sure and self.unit_below and plain(in_heading) != plain(self.unit_below):
            raise InputError(
                f"{self.block.path}, column {self.heading!r}, "
                f"has another unit under its heading: {self.unit_below!r}"
            )
        return self.unit_below or in_heading

    @property
    def is_percent(self) -> bool:
        """Whether its unit is a percent sign, or the word."""
        is_spelt_out = plain(self.unit) in ("percent", "per cent", "pct")
        return self.heading.rstrip(" )]").endswith("%") or self.unit_below == "%" or is_spelt_out

    def is_named(self, name: str) -> bool:
        """Whether a name is its heading, with or without the unit, in any letter case."""
        names = [self.heading, _UNIT.sub("", self.heading)]
        if self.unit_below:
            names.append(f"{self.heading} [{self.unit_below}]")
        return plain(name) in map(plain, names)

    def values(
        self,
        rows: range | None = None,
        percent_of: np.ndarray | None = None,
        blank: str = "",
        is_percent: bool = False,
        may_be_infinite: bool = False,
    ) -> Values:
        """Its numbers in some rows. A percentage is a share of `percent_of`."""
        block = self.block
        count = len(self.block.numbers)
        origin = f"{block.path}, column {self.heading!r},"
        rows = rows or range(count)
        if rows.stop > count:
            raise InputError(f"{origin} has {count} rows, not {rows.stop}")
        if percent_of is not None and len(percent_of) != len(rows):
            raise InputError(
                f"{origin} has {len(rows)} values, but there are {len(percent_of)} bins"
            )
        numbers = np.empty(len(rows))
        for i, row in enumerate(rows):
            text = block.cells(row)[self.index] or blank
            scale = 1.0
            if percent_of is not None and (text.endswith("%") or is_percent or self.is_percent):
                check_percent_base(percent_of[i], block.place(row, self.index))
                text = text.removesuffix("%")
                scale = percent_of[i] / 100
            numbers[i] = block.number(text, row, self.index) * scale
        return Values(numbers, origin, lambda i: block.place(rows[i], self.index), may_be_infinite)

    def rows_not_zero(self) -> set[int]:
        """The rows in which it is neither empty nor 0."""
        return {row for row, text in enumerate(_texts(self)) if not _ZERO.fullmatch(text)}

    def errors(self, name: str) -> "list[ErrorColumns]":
        """Its errors with a label, or the one that a label and a number name."""
        if label := self._error_labels.lacking_a_side(plain(name)):
            raise InputError(
                f"{self.block.path} needs both the columns '{label} +' and '{label} -'"
            )
        return [
            ErrorColumns(self._beside(places.up), self._beside(places.down))
            for places in self._error_labels.named(plain(name))
        ]

    @property
    def error_labels(self) -> list[str]:
        """The labels of its errors, without the numbers of repeats."""
        return self._error_labels.labels()

    @cached_property
    def _error_labels(self) -> ErrorLabels:
        later = range(self.index + 1, self.block.width) if self.block.header else []
        return ErrorLabels(
            ((index, plain(self.block.header[index])) for index in later),
            cache(lambda index: self._beside(index).rows_not_zero()),
        )

    @cached_property
    def _split_once(self) -> Block:
        """Its block, for errors: there may be hundreds, and each reads every row."""
        return replace(self.block, cells=cache(self.block.cells))

    def _beside(self, index: int) -> "Column":
        return Column(self._split_once, index)


class ErrorColumns(NamedTuple):
    """The columns `label +` and `label -` of one error."""

    up: Column
    down: Column


@dataclass(frozen=True, eq=False)
class Table:
    """The blocks of one file. `table["name"]` is a column's numbers, with inf for an open end."""

    path: Path
    blocks: Sequence[Block]

    @cached_property
    def headings(self) -> list[str]:
        """Those of all blocks, each once."""
        return list(dict.fromkeys(heading for block in self.blocks for heading in block.header))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.column(name).values(may_be_infinite=True).array

    def __repr__(self) -> str:
        return f"Table of {len(self.blocks)} block(s) in {self.path}: {self.headings}"

    def chosen(self, block: int | None) -> Sequence[Block]:
        """All blocks, or the one with this number, counted from 1."""
        if block is not None and not 1 <= block <= len(self.blocks):
            raise InputError(f"{self.path} has {len(self.blocks)} block(s), so no block {block}")
        return self.blocks if block is None else [self.blocks[block - 1]]

    def column(self, name: str, block: int | None = None) -> Column:
        """The column with this name. Blocks may repeat it only with the same cells."""
        columns = [
            Column(each, index) for each in self.chosen(block) for index in range(len(each.header))
        ]
        found = [column for column in columns if column.is_named(name)]
        if not found:  # A header such as "MeV, counts" under a title looks like a row of units.
            found = [c for c in columns if c.unit_below and plain(c.unit_below) == plain(name)]
        if not found:
            if not self.headings:
                first = self.blocks[0]
                raise InputError(
                    f"{self.path} has no column {name!r}: no "
                    f"header above row {first.numbers[0]} has "
                    f"its {first.width} cells. Check the separators, and any decimal commas"
                )
            close = difflib.get_close_matches(name, self.headings, n=1)
            hint = f"did you mean {close[0]!r}? " if close else ""
            raise InputError(
                f"{self.path} has no column {name!r}: {hint}It has {self.headings[:30]}"
            )
        if len(found) > 1 and len({_texts(column) for column in found}) > 1:
            raise InputError(
                f"{self.path} has {len(found)} different columns "
                f"{name!r}: rename one, or choose a block"
            )
        return found[0]


def check_percent_base(base: float | np.ndarray, place: str) -> None:
    """Refuse a percentage where NaN says that there is nothing to take it of."""
    if np.isnan(base).any():
        raise InputError(
            f"{place} is a percentage, which needs observed data or a prediction by bin"
        )


def parse_number(text: str) -> float:
    """A number, or infinity as YAML or people write it."""
    if "_" in text:  # Python would read 1_0 as 10.
        raise ValueError(text)
    return float(_INFINITY.sub("inf", text.replace("\N{MINUS SIGN}", "-")))


def plain(name: str) -> str:
    """A name without regard to letter case or spacing."""
    return " ".join(name.casefold().split())


def _texts(column: Column) -> tuple[str, ...]:
    return tuple(column.block.cells(row)[column.index] for row in range(len(column.block.numbers)))
