"""What stands above the numbers of a text table, and which of it is the header."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxsterile.errors import InputError
from jaxsterile.experiments.own import unit_rows


@dataclass
class Rows:
    """A block's header and units, and the numbers of its rows in the file."""

    header: list[str]
    width: int
    numbers: list[int]
    units: list[str]


class TextRow(NamedTuple):
    """A row that is no data. A comment's `line` has spaces for its marks."""

    number: int
    line: str
    cells: list[str]
    is_comment: bool


@dataclass
class Preamble:
    """What stands above a block's first numbers: titles, comments, the header and its units."""

    path: Path
    separator: str
    text: TextRow | None = None
    comment: TextRow | None = None
    """NumPy writes its header as one."""
    units: TextRow | None = None

    @property
    def cells(self) -> list[str]:
        """Those of the row that would head the next numbers, unless it is a comment."""
        if self.text:
            return self.text.cells
        return self.units.cells if self.units and not self.units.is_comment else []

    def add(self, row: TextRow) -> None:
        """Keep a title, a header or a comment."""
        if not row.is_comment:
            self.text = row
            self.units = None
        elif self.text:
            self.comment = row
        elif self.units is None or self.units.is_comment:  # Otherwise the header is settled.
            self.comment = row
            self.units = None

    def takes_as_units(self, row: TextRow) -> bool:
        """Keep a row if it gives the units of the text above it."""
        header = self.text or self.comment
        if header is None or self.units is not None:
            return False
        cells = self._unit_cells(row)
        may_be_a_remark = row.is_comment or header.is_comment
        if len(cells) <= len(header.cells) and unit_rows.are_units(
            cells, may_be_a_remark=may_be_a_remark
        ):
            self.units = row
        return self.units is row

    def rows(self, number: int, first_row: list[str]) -> Rows:
        """The block that starts with these numbers."""
        # Under a title, what looked like units may be the header itself.
        options = [self.text, self.units, self.comment] if self.text else [self.comment, self.units]
        for header in filter(None, options):
            if _heads(header.cells, first_row, self.separator):
                return Rows(header.cells, len(header.cells), [number], self._units_of(header))
        return Rows([], len(first_row), [number], [])

    def _unit_cells(self, row: TextRow) -> list[str]:
        return unit_rows.between_spaces(row.line) if self.separator == " " else row.cells

    def _units_of(self, header: TextRow) -> list[str]:
        if self.units is None or self.units.number <= header.number:
            return []
        cells = self._unit_cells(self.units)
        if self.separator == " " and len(cells) < len(header.cells):
            cells = unit_rows.aligned(header.line, self.units.line)
        if not cells and not self.units.is_comment:
            raise InputError(
                f"{self.path}, row {self.units.number}: nothing shows which columns these units "
                "belong to. Write - for a column that has none"
            )
        return [*map(unit_rows.unit_of, cells), *[""] * (len(header.cells) - len(cells))]


def _heads(text: list[str], first_row: list[str], separator: str) -> bool:
    """Whether a row of text heads the numbers below it, whose last cells may be empty."""
    return len(text) == len(first_row) or (separator != " " and len(text) > len(first_row) > 1)
