"""The row of units that some text tables have under their header."""

import re
from collections.abc import Sequence

WORD = re.compile(r'"([^"]*)"|(\S+(?:\s+(?:\[[^\]]*\]|\([^)]*\)|%))?)')
"""Between spaces: a word, a quoted phrase, or either with a unit or a percent sign after it."""

_CELL = re.compile(r'"[^"]*"|\[[^\]]*\]|\([^)]*\)|\S+')
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*)\)")
_DASHES = re.compile(r"[-\N{EN DASH}\N{EM DASH}]*")
_NO_UNIT = re.compile(rf"{_DASHES.pattern}|1|none|n/a", re.IGNORECASE)
_POWER = r"(\$?(\^|\*\*)?\{?-?\d\}?\$?|\N{SUPERSCRIPT TWO})?"
# No column is named like these. A bare "m" could be a mass.
_SURE = rf"(([kmgt]?ev|[mck]m|met(re|er)s?){_POWER}|%|percent|pct)"
_LIKELY = rf"({_SURE}|(m|s|counts?|events?|days?|years?|yr|a\.?u\.?|arb\.?){_POWER})"
_SURE_UNIT = re.compile(_SURE, re.IGNORECASE)
_LIKELY_UNIT = re.compile(rf"(1/)?{_LIKELY}([ /*]({_LIKELY}|bin))*", re.IGNORECASE)


def between_spaces(line: str) -> list[str]:
    """The cells of a row of units, where each bracket and each percent sign stands alone."""
    return [cell.strip('"') for cell in _CELL.findall(line)]


def unit_of(cell: str) -> str:
    """A cell without its brackets. A dash or a 1 says that there is no unit."""
    if bracketed := _BRACKETED.fullmatch(cell):
        cell = (bracketed[1] or bracketed[2] or "").strip()
    return "" if _NO_UNIT.fullmatch(cell) else cell


def are_units(cells: Sequence[str], *, may_be_a_remark: bool) -> bool:
    """Whether the cells under a row of text are its units, and not a header under a title.

    One sure unit vouches for the words beside it, unless the row could be a remark.
    """
    units = [unit for cell in cells if (unit := unit_of(cell))]
    if not all(re.search(r"[^\W\deE]|%", unit) for unit in units):  # Numbers, or ranges of them.
        return False
    has_brackets = any(map(_BRACKETED.fullmatch, cells))
    if not units:  # One dash alone could be a missing value.
        return has_brackets or (len(cells) > 1 and all(map(_DASHES.fullmatch, cells)))
    has_sure_unit = any(map(_SURE_UNIT.fullmatch, units))
    if "1" in cells and not has_sure_unit:  # It could be a row of data with a label.
        return False
    if may_be_a_remark:
        sure_units = [unit for unit in units if _SURE_UNIT.fullmatch(unit)]
        return all(map(_is_plainly_a_unit, cells)) or len(sure_units) > len(cells) / 2
    return has_sure_unit or has_brackets or all(map(_is_plainly_a_unit, cells))


def _is_plainly_a_unit(cell: str) -> bool:
    return any(each.fullmatch(cell) for each in (_BRACKETED, _NO_UNIT, _LIKELY_UNIT))


def aligned(header_line: str, unit_line: str) -> list[str]:
    """A cell for each heading, where spaces leave some empty. Empty unless they line up."""
    headings = list(WORD.finditer(header_line.expandtabs()))
    # A unit shares the start, the end or the middle of its heading.
    by_start = {word.start(): index for index, word in enumerate(headings)}
    by_end = {word.end(): index for index, word in enumerate(headings)}
    by_twice_the_middle = {
        word.start() + word.end() + rounding: index
        for index, word in enumerate(headings)
        for rounding in (-1, 0, 1)
    }
    cells = [""] * len(headings)
    for unit in _CELL.finditer(unit_line.expandtabs()):
        owners = {
            by_start.get(unit.start()),
            by_end.get(unit.end()),
            by_twice_the_middle.get(unit.start() + unit.end()),
        }
        indices = [index for index in owners if index is not None]
        if len(indices) != 1 or cells[indices[0]]:
            return []
        cells[indices[0]] = unit[0].strip('"')
    return cells
