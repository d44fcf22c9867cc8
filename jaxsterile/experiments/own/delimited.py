"""Tables of text: separated by commas, semicolons, tabs or spaces, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jaxsterile.errors import InputError
from jaxsterile.experiments.own import unit_rows
from jaxsterile.experiments.own.preamble import Preamble, Rows, TextRow
from jaxsterile.experiments.own.table import Block, Table

MOST_ROWS = 2_000_000

_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|\.?inf|infinity|\N{INFINITY})\s?%?",
    re.IGNORECASE,
)
_MISSING = re.compile(r"|-+|n/?a|none|null|\?|#.*[!?]|#n/a", re.IGNORECASE)
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # Not a spreadsheet's #REF!.
_COMMENT_MARKS = re.compile(r"^\s*#+")
_TWO_NUMBERS = re.compile(r"\d\s+[-+.]?\d")
_DECIMAL_COMMA = re.compile(r"\d,\d")
_DECIMAL_POINT = re.compile(r"\d\.\d")
_NOT_THOUSANDS = re.compile(r"(?<![\d,])(0|\d{4,}),\d|\d,(\d{1,2}|\d{4,})(?!\d)")
_LINES_SAMPLED = 200
_CELLS_SAMPLED = 12

Split = Callable[[str], list[str]]


def read_delimited(path: Path, text: str) -> Table:
    """The blocks of a text. A new one starts at a header that follows an empty row or a comment."""
    if text.count("\n") > MOST_ROWS:
        raise InputError(f"{path} has over {MOST_ROWS:,} rows")
    lines = text.split("\n")
    separator = _separator(lines)
    sample = [x for x in lines[:_CELLS_SAMPLED] + lines[-_CELLS_SAMPLED:] if not _COMMENT.match(x)]
    wide = [
        cells for line in sample if sum(map(bool, cells := _cells(separator, path, 0, line))) > 1
    ]
    # A spreadsheet's table need not start in its first column.
    margin = min((next(i for i, cell in enumerate(cells) if cell) for cells in wide), default=0)
    split: Split = partial(_cells, separator, path, margin)
    width = max(map(len, wide), default=1)
    found: list[Rows] = []
    above = Preamble(path, separator)
    is_apart = True
    for number, line in enumerate(lines, 1):
        is_comment = bool(_COMMENT.match(line))
        if is_comment:
            line = _COMMENT_MARKS.sub(lambda marks: marks[0].replace("#", " "), line)
        cells = split(line.lstrip(" ") if is_comment else line)
        row = TextRow(number, line, cells, is_comment)
        if not cells:
            is_apart = True
        elif above.takes_as_units(row):
            continue
        elif is_comment:
            if not found and _is_text(cells, [], 1):
                above.add(row)
            is_apart = True
        elif found and not above.text and not (is_apart and _is_text(cells, found[-1].header, 1)):
            found[-1].numbers.append(number)
            is_apart = False
            if len(cells) > found[-1].width:
                raise InputError(
                    f"{path}, row {number}, has {len(cells)} cells, "
                    f"but the rows above have {found[-1].width}"
                )
        elif _is_text(cells, above.cells, width):
            above.add(row)
        else:
            rows = above.rows(number, cells)
            if found and found[-1].header and not rows.header:
                raise InputError(
                    f"{path}: the text above row {number} "
                    "interrupts the table. Remove it, start it "
                    "with #, or repeat the header under it"
                )
            found.append(rows)
            above = Preamble(path, separator)
            is_apart = False
    if not found:
        raise InputError(f"{path} has no rows of numbers")
    return Table(path, [_block(path, lines, rows, separator, split) for rows in found])


def _separator(lines: list[str]) -> str:
    """That of most rows of numbers. A space stands for any white space."""

    def vote(line: str) -> str:
        unquoted = re.sub(r'"[^"]*"', "0", line[:2000].strip())
        for mark in ";\t,":
            if mark in unquoted and not any(map(_TWO_NUMBERS.search, unquoted.split(mark))):
                return mark
        return " "

    with_digits = (
        x for x in reversed(lines) if re.search(r"\d", x) and not x.lstrip().startswith("#")
    )
    votes = Counter(vote(line) for line, _ in zip(with_digits, range(_LINES_SAMPLED), strict=False))
    return votes.most_common(1)[0][0] if votes else ","


def _cells(separator: str, path: Path, margin: int, line: str) -> list[str]:
    """The cells of a line, less any empty ones at its end and in its margin."""
    if separator == " ":
        is_plain = not re.search(r'["\[(%]', line)
        return line.split() if is_plain else [a or b for a, b in unit_rows.WORD.findall(line)]
    try:
        cells = [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells if any(cells[:margin]) else cells[margin:]


def _is_text(cells: list[str], header: list[str], width: int) -> bool:
    """Whether a row is a title or a header. Under a header, one number makes it data."""
    sample = cells[:_CELLS_SAMPLED]
    is_number = [bool(_NUMBER.fullmatch(cell)) for cell in sample]
    if all(map(_MISSING.fullmatch, sample)):
        return False
    needed = 1 if len(cells) == len(header) else len(sample) // 2 + 1
    if len(header) >= len(cells) > 1 and sum(is_number) >= needed:
        return False
    if len(cells) == 1 < width and not header:  # A title, even if it is a year.
        return True
    return not (is_number[0] and 2 * sum(is_number) > len(sample))


def _block(path: Path, lines: list[str], rows: Rows, separator: str, split: Split) -> Block:
    def cells(row: int) -> list[str]:
        found = split(lines[rows.numbers[row] - 1])
        if separator == " " and len(found) < rows.width:  # Nothing shows which cell is missing.
            raise InputError(
                f"{path}, row {rows.numbers[row]}, has {len(found)} cells, not {rows.width}"
            )
        return found + [""] * (rows.width - len(found))

    mark = _decimal_mark(path, {number: lines[number - 1] for number in rows.numbers}, separator)
    return Block(path, rows.header, rows.width, rows.numbers, cells, mark, rows.units)


def _decimal_mark(path: Path, lines: dict[int, str], separator: str) -> str:
    if separator == ",":  # Only a quoted number can hold a comma.
        commas = {
            n: " ".join(re.findall(r'"[-+\d,.eE% ]*"', x)) for n, x in lines.items() if '"' in x
        }
    else:
        commas = lines
    comma = next((number for number, line in commas.items() if _DECIMAL_COMMA.search(line)), None)
    if comma is None:
        return "."
    if point := next(
        (number for number, line in lines.items() if _DECIMAL_POINT.search(line)), None
    ):
        raise InputError(
            f"{path} has a comma in a number in row {comma} and a point in row {point}: "
            "use one decimal mark, and no thousands separator"
        )
    if separator != ";" and not any(map(_NOT_THOUSANDS.search, commas.values())):
        raise InputError(
            f"{path}, row {comma}: the commas could mark decimals "
            "or thousands, so use points or none"
        )
    return ","
