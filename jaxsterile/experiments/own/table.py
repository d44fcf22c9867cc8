"""A table as it was written: blocks of rows, whose cells stay text until they are asked for."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.values import Values

_UNIT = re.compile(r"\s*\[([^\]]*)\]|\s+\(([^)]*)\)(?=$| LOW$| HIGH$)")
_INFINITY = re.compile(r"\.inf$|\N{INFINITY}", re.IGNORECASE)
_ERROR_SUFFIXES = (" +", " -")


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

    def number(self, text: str, row: int, column: int) -> float:
        """The number in one cell."""
        try:
            if "_" not in text:
                spelt = text.replace(self.decimal_mark, ".").replace("\N{MINUS SIGN}", "-")
                return float(_INFINITY.sub("inf", spelt))
        except ValueError:
            pass
        found = f"is {text[:40]!r}" if text else "is empty"
        raise InputError(f"{self.place(row, column)} must be a number, but {found}")

    def place(self, row: int, column: int) -> str:
        """A cell, in words."""
        label = repr(self.header[column]) if self.header else column + 1
        return f"{self.path}, row {self.numbers[row]}, column {label}"


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a block. HEPData's errors are the columns `label +` and `label -` after it."""

    block: Block
    index: int

    @property
    def heading(self) -> str:
        """Its header cell."""
        return self.block.header[self.index]

    @property
    def unit(self) -> str:
        """What its heading has in brackets."""
        found = _UNIT.search(self.heading)
        return (found[1] or found[2] or "").strip() if found else ""

    @property
    def is_percent(self) -> bool:
        """Whether its heading has a percent sign for its unit."""
        return self.heading.rstrip(" )]").endswith("%")

    def is_named(self, name: str) -> bool:
        """Whether a name is its heading, with or without the unit, in any letter case."""
        return plain(name) in (plain(self.heading), plain(_UNIT.sub("", self.heading)))

    def values(
        self,
        rows: range | None = None,
        percent_of: np.ndarray | None = None,
        blank: str = "",
        is_percent: bool = False,
        may_be_infinite: bool = False,
    ) -> Values:
        """Its numbers in some rows. A percentage is a share of `percent_of`."""
        block, count = self.block, len(self.block.numbers)
        origin, rows = f"{block.path}, column {self.heading!r},", rows or range(count)
        if rows.stop > count:
            raise InputError(f"{origin} has {count} rows, not {rows.stop}")
        if percent_of is not None and len(percent_of) != len(rows):
            raise InputError(
                f"{origin} has {len(rows)} values, but there are {len(percent_of)} bins"
            )
        numbers = np.empty(len(rows))
        for i, row in enumerate(rows):
            text, scale = block.cells(row)[self.index] or blank, 1.0
            if percent_of is not None and (text.endswith("%") or is_percent or self.is_percent):
                check_percent_base(percent_of[i], block.place(row, self.index))
                text, scale = text.removesuffix("%"), percent_of[i] / 100
            numbers[i] = block.number(text, row, self.index) * scale
        return Values(numbers, origin, lambda i: block.place(rows[i], self.index), may_be_infinite)

    def errors(self, label: str) -> "tuple[Column, Column] | None":
        """Its upward and downward errors with this label."""
        found = {}
        for index in range(self.index + 1, self.block.width):
            if not (heading := self.block.header[index]).endswith(_ERROR_SUFFIXES):
                break
            if plain(heading[:-2]) == plain(label):
                found[heading[-1]] = Column(self.block, index)
        return (found["+"], found["-"]) if len(found) == 2 else None


@dataclass(frozen=True, eq=False)
class Table:
    """The blocks of one file. `table["name"]` is a column's numbers."""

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
        found = [
            column
            for each in self.chosen(block)
            for index in range(len(each.header))
            if (column := Column(each, index)).is_named(name)
        ]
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


def plain(name: str) -> str:
    """A name without regard to letter case or spacing."""
    return " ".join(name.casefold().split())


def _texts(column: Column) -> tuple[str, ...]:
    return tuple(column.block.cells(row)[column.index] for row in range(len(column.block.numbers)))
