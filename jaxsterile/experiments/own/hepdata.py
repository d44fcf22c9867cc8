"""HEPData's tables, laid out as its CSV export is: a block for each dependent variable.

YAML and JSON both come here as documents whose values are all text, as in any other table.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypedDict

import yaml

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.delimited import MOST_ROWS
from jaxsterile.experiments.own.error_labels import UNLABELLED
from jaxsterile.experiments.own.table import Block, Table, parse_number

_MOST_VALUES = 5 * MOST_ROWS
_LAYOUT_ERRORS = (
    yaml.YAMLError,
    TypeError,
    ValueError,
    AttributeError,
    IndexError,
    OverflowError,
    RecursionError,
)
_YAML_NULLS = ("", "~", "null")


class _Error(TypedDict, total=False):
    label: str
    symerror: str
    asymerror: dict[str, str]
    hide: bool


class Entry(TypedDict, total=False):
    """One row of a variable."""

    value: str
    low: str
    high: str
    errors: list[_Error]
    group: str
    """In the JSON export, the number of its dependent variable."""


class Variable(TypedDict):
    """A column, with a `name` and any `units` in its header."""

    header: dict[str, str]
    values: list[Entry]


class Document(TypedDict, total=False):
    """A table, as HEPData lays it out. `expecting_hepdata` deals with a file that differs."""

    independent_variables: list[Variable]
    dependent_variables: list[Variable]
    data_file: str


class _Cells(NamedTuple):
    """A column that holds only the rows that were given, since each may have its own errors."""

    heading: str
    by_row: dict[int, str]
    elsewhere: str = ""


def read_hepdata_yaml(path: Path, text: str) -> Table:
    """The tables in a data file, or in a submission of several documents."""
    with expecting_hepdata(path):
        try:
            documents = list(yaml.load_all(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        except yaml.MarkedYAMLError as error:
            row = f", row {error.problem_mark.line + 1}," if error.problem_mark else ""
            raise InputError(f"{path}{row} is not valid YAML: {error.problem}") from None
        return table_of_documents(path, documents)


@contextmanager
def expecting_hepdata(path: Path) -> Iterator[None]:
    """Turn the errors of walking through another layout than HEPData's into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} is not a HEPData table: it lacks the key {error}") from None
    except _LAYOUT_ERRORS:
        raise InputError(f"{path} is not laid out as a HEPData table") from None


def table_of_documents(path: Path, documents: Sequence[Document]) -> Table:
    """The blocks of all documents with data. Rows are counted from 1 within each variable."""
    documents = [each for each in documents if each]
    with_data = [
        each
        for each in documents
        if "dependent_variables" in each or "independent_variables" in each
    ]
    if not with_data:
        _refuse_without_data(path, documents)
    _check_size(path, with_data)
    blocks = [block for document in with_data for block in _blocks(path, document)]
    if not blocks:
        raise InputError(f"{path} has no dependent variable with values")
    return Table(path, blocks)


def _refuse_without_data(path: Path, documents: Sequence[Document]) -> None:
    if files := [each["data_file"] for each in documents if "data_file" in each]:
        raise InputError(f"{path} only describes a submission: name one of its files, {files[:30]}")
    raise InputError(f"{path} is not a HEPData table: it lacks the key 'dependent_variables'")


def _variables(document: Document) -> tuple[list[Variable], list[Variable]]:
    """The independent ones, and the dependent ones."""
    dependent = document["dependent_variables"] or []
    return document["independent_variables"] or [], dependent


def _check_size(path: Path, documents: Sequence[Document]) -> None:
    """YAML's aliases let a small file stand for very many values."""
    count = 0
    for document in documents:
        for variable in chain(*_variables(document)):
            count += sum(1 + len(entry.get("errors") or []) for entry in variable["values"])
            if count > _MOST_VALUES:
                raise InputError(f"{path} has over {_MOST_VALUES:,} values and errors")


def _blocks(path: Path, document: Document) -> Iterator[Block]:
    independent, dependent = _variables(document)
    shared = [column for variable in independent for column in _independent(variable)]
    for variable in dependent:
        if not (rows := len(variable["values"])):
            continue
        for other in independent:
            if other["values"] and len(other["values"]) != rows:
                raise InputError(
                    f"{path} has {rows} values of {_heading(variable)!r}, "
                    f"and {len(other['values'])} of {_heading(other)!r}"
                )
        yield _block(path, [*shared, *_dependent(variable)], rows)


def _block(path: Path, columns: list[_Cells], rows: int) -> Block:
    def cells(row: int) -> list[str]:
        return [column.by_row.get(row, column.elsewhere) for column in columns]

    header = [column.heading for column in columns]
    return Block(path, header, len(header), range(1, rows + 1), cells)


def _text(value: str | None) -> str:
    return "" if value is None else value.strip()


def _heading(variable: Variable) -> str:
    name = _text(variable["header"]["name"])
    unit = _text(variable["header"].get("units"))
    return f"{name} [{unit}]" if unit else name


def _independent(variable: Variable) -> list[_Cells]:
    """Its values, and the edges of its bins if it has any."""
    heading = _heading(variable)
    values = _Cells(heading, {})
    lows = _Cells(f"{heading} LOW", {})
    highs = _Cells(f"{heading} HIGH", {})
    for row, entry in enumerate(variable["values"]):
        value = _text(entry.get("value"))
        lows.by_row[row] = _text(entry.get("low", value))
        highs.by_row[row] = _text(entry.get("high", value))
        values.by_row[row] = value or _middle(lows.by_row[row], highs.by_row[row])
    is_binned = any("low" in entry or "high" in entry for entry in variable["values"])
    columns = [values, lows, highs] if is_binned else [values]
    return [column for column in columns if any(column.by_row.values())]


def _middle(low: str, high: str) -> str:
    with suppress(ValueError):  # An edge that is no number is named when it is asked for.
        return repr((parse_number(low) + parse_number(high)) / 2)
    return ""


def _dependent(variable: Variable) -> list[_Cells]:
    """Its values, and two columns for each of its errors."""
    entries = variable["values"]
    values = {row: _text(entry["value"]) for row, entry in enumerate(entries)}
    ups: dict[tuple[str, int | None], dict[int, str]] = defaultdict(dict)
    downs: dict[tuple[str, int | None], dict[int, str]] = defaultdict(dict)
    for row, entry in enumerate(entries):
        # The JSON export gives a hidden error of 0 to a value that has none.
        errors = [each for each in entry.get("errors") or [] if not each.get("hide")]
        for key, error in zip(_numbered_labels(errors), errors, strict=True):
            ups[key][row], downs[key][row] = _sides(error)

    columns = [_Cells(_heading(variable), values)]
    for label, number in ups:
        name = label if number is None else f"{label}_{number}"
        columns.append(_Cells(f"{name} +", ups[label, number], elsewhere="0"))
        columns.append(_Cells(f"{name} -", downs[label, number], elsewhere="0"))
    return columns


def _numbered_labels(errors: list[_Error]) -> Iterator[tuple[str, int | None]]:
    """Each error's label, and its number from 1 if the same value has that label again."""
    labels = [_text(error.get("label")) for error in errors]
    labels = [UNLABELLED if label in _YAML_NULLS else label for label in labels]
    totals = Counter(labels)
    seen: Counter[str] = Counter()
    for label in labels:
        seen[label] += 1
        yield label, seen[label] if totals[label] > 1 else None


def _sides(error: _Error) -> tuple[str, str]:
    """The upward and the downward error, with their signs."""
    if "symerror" not in error:
        return _text(error["asymerror"]["plus"]), _text(error["asymerror"]["minus"])
    up = _text(error["symerror"])
    if not up or up.startswith("-"):
        return up, up.removeprefix("-")
    return up, f"-{up.removeprefix('+')}"
