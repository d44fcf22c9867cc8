"""From a description's keys to numbers, whether typed in or in a table."""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from jaxsterile.errors import InputError
from jaxsterile.experiments.own import schema
from jaxsterile.experiments.own.labelled_errors import (
    check_unused,
    errors_left_to,
    signed_size,
)
from jaxsterile.experiments.own.matrices import read_matrix
from jaxsterile.experiments.own.reading import read_table
from jaxsterile.experiments.own.schema import Description, Numbers
from jaxsterile.experiments.own.table import Column, Table, check_percent_base, plain
from jaxsterile.experiments.own.values import MOST_BINS, Values


@dataclass
class Lookup:
    """A description's text and tables. A key is written `section.name`."""

    path: Path
    text: str
    usual_table: str | None = None
    rows: range | None = None
    """Those of a column that are the bins."""
    bins_rise: bool = True
    _tables: dict[str, Table] = field(default_factory=dict)
    _has_checked_labels: bool = False

    @cached_property
    def described(self) -> Description:
        """The text's keys, checked."""
        try:
            return Description.model_validate(tomllib.loads(self.text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{self.path} is not valid TOML: {error}") from None
        except ValidationError as errors:
            first = errors.errors()[0]
            key, message = (
                ".".join(map(str, first["loc"])),
                first["msg"].removeprefix("Value error, "),
            )
            if unknown := re.match(r"has the unknown key '(\w+)'", message):
                key = f"{key}.{unknown[1]}".lstrip(".")
                message = message.replace(unknown[0], "unknown key")
            if key == "format_version":
                message = "is from a newer jaxsterile: upgrade to read it"
            message = (
                "is missing"
                if first["type"] == "missing"
                else message.replace("Input should", "must")
            )
            raise self.fault(key, message) from None

    def where(self, key: str) -> str:
        """The file, the row and the key."""
        row = 0
        lines = self.text.split("\n")
        repeats = [int(part) for part in key.split(".") if part.isdigit()]
        for word in (part for part in key.split(".") if not part.isdigit()):
            pattern = re.compile(rf"^\s*\[*\s*{re.escape(word)}\s*[=\]]", re.IGNORECASE)
            found = [n for n, line in enumerate(lines, 1) if n > row and pattern.match(line)]
            row = (found[repeats.pop() if repeats else 0 :] or found or [row])[0]
        shown = re.sub(r"\.(\d+)", lambda number: f" {int(number[1]) + 1}", key)
        return f"{self.path}{f', row {row}' * bool(row)}{f', {shown}' * bool(key)}"

    def fault(self, key: str, message: str) -> InputError:
        """An error at a key."""
        return InputError(f"{self.where(key)}: {message}")

    def table(self, key: str, given: Numbers) -> Table:
        """The table that a key names, or else the description's own."""
        if (name := given.table or self.usual_table) is None:
            raise self.fault(key, "names a column, but no table is given")
        if name not in self._tables:
            self._tables[name] = read_table(self.path.parent / Path(name).expanduser())
        return self._tables[name]

    def column(self, key: str, given: Numbers, suffix: str = "") -> Column:
        """The column that a key names."""
        if given.column is None:
            raise self.fault(key, "needs values, or a column")
        found = self.table(key, given).column(given.column + suffix, given.block)
        if (count := len(found.block.numbers)) > 100 * MOST_BINS:
            raise self.fault(key, f"has {count:,} rows, and may have {100 * MOST_BINS:,}")
        return found

    def values(
        self,
        key: str,
        given: Numbers,
        *,
        kind: str | None = None,
        unit: str | None = None,
        percent_of: np.ndarray | None = None,
        suffix: str = "",
        is_per_bin: bool = True,
        may_be_infinite: bool = False,
    ) -> Values:
        """A key's numbers. Those of a `kind` need a unit, and come in MeV or metres."""
        unit = given.unit or unit
        typed = given.values
        try:
            if schema.is_quantity(typed) and kind:
                return Values.given(self.where(key), schema.quantity(kind, typed))
            if unit and not kind and (unit != "%" or percent_of is None):
                raise ValueError(f"cannot have the unit {unit!r}")
            if percent_of is not None and typed is not None and (unit or schema.is_quantity(typed)):
                return self._percentages(key, typed, percent_of)
            if typed is not None:
                values = Values.given(self.where(key), typed, may_be_infinite=may_be_infinite)
            else:
                column = self.column(key, given, suffix)
                values = column.values(
                    self.rows if is_per_bin else None,
                    percent_of,
                    is_percent=unit == "%",
                    may_be_infinite=may_be_infinite,
                )
                if kind and unit and column.unit and column.unit.casefold() != unit.casefold():
                    raise ValueError(
                        f"is in {unit}, but its column {column.heading!r} is in {column.unit}"
                    )
                unit = unit or column.unit
            return values.times(schema.unit_factor(kind, unit or "")) if kind else values
        except InputError:
            raise
        except ValueError as error:
            raise self.fault(key, str(error)) from None

    def _percentages(self, key: str, typed: object, percent_of: np.ndarray) -> Values:
        """A text such as `5%`, or numbers with that unit."""
        if isinstance(typed, str) and "%" not in typed:
            return Values.given(self.where(key), schema.fraction(typed))
        check_percent_base(percent_of, self.where(key))
        numbers = Values.given(
            self.where(key), typed.strip(" %") if isinstance(typed, str) else typed
        )
        return numbers.for_bins(len(percent_of)).times(percent_of / 100)

    def spread(
        self,
        key: str,
        given: Numbers,
        owner: Column | None,
        percent_of: np.ndarray,
        choice: str | None,
        *,
        is_signed: bool,
    ) -> Values:
        """An error or a pull's size, which may be the label of HEPData's errors on `owner`.

        Errors with one label add in quadrature. A pull's size, which `is_signed`, is a single one.
        """
        if not (owner and (label := _label(given)) and owner.errors(label)):
            return self.values(key, given, percent_of=percent_of)
        self._check_labels(owner)
        all_names = [*self._error_names, *self._pull_names]
        errors = errors_left_to(owner, label, all_names)
        if not errors:
            if is_signed:
                raise self.fault(key, f"has nothing left: each error {label!r} is named by number")
            return Values.given(self.where(key), np.zeros(len(percent_of)))
        each = [signed_size(error, self.rows, percent_of, choice, self.path) for error in errors]
        sizes = np.array([size.array for size in each])
        if not is_signed:
            return replace(each[0], array=np.linalg.norm(sizes, axis=0))
        if (most := np.count_nonzero(sizes, axis=0).max()) > 1:
            raise self.fault(
                key,
                f"a value has {most} errors labelled {label!r}, and a pull moves with only one. "
                f'Give each its own pull, by number: "{label}_1", "{label}_2" and so on',
            )
        return replace(each[0], array=sizes.sum(axis=0))

    @property
    def _error_names(self) -> list[str]:
        return [label for each in self.described.data.errors if (label := _label(each))]

    @property
    def _pull_names(self) -> list[str]:
        return [label for each in self.described.pulls if (label := _label(each.size))]

    def _check_labels(self, owner: Column) -> None:
        """Once for a description: no error is counted twice, or overlooked."""
        if self._has_checked_labels:
            return
        self._has_checked_labels = True
        all_names = [*self._error_names, *self._pull_names]
        uses = Counter(map(plain, all_names))
        for name in self._error_names:
            if uses[plain(name)] > 1 and owner.errors(name):
                raise self.fault(
                    "data.errors",
                    f"{name!r} is named twice, among the errors or as a pull's size, and would "
                    "count twice. One name counts every error with that label",
                )
        check_unused(owner, all_names, self.rows)

    def matrix(self, key: str, given: Numbers, rows: int, *, is_symmetric: bool) -> Values:
        """A key's matrix, cut to the rows that are the bins."""
        if given.values is not None:
            return Values.given(self.where(key), given.values)
        if given.table is None:
            raise self.fault(key, "needs values, or a table")
        first, last = (self.rows.start, self.rows.stop) if self.rows else (0, rows)
        whole = read_matrix(
            self.table(key, given),
            block=given.block,
            column=given.column,
            rows=last,
            is_symmetric=is_symmetric,
            bins_rise=self.bins_rise,
        )
        if self.rows is None or len(whole.array) == rows:
            return whole
        if is_symmetric and whole.array.shape[0] != whole.array.shape[1]:
            return whole
        shift = first * is_symmetric
        cut = whole.array[first:last, shift : last if is_symmetric else None]
        return Values(cut, whole.origin, lambda i, j: whole.place(i + first, j + shift))


def _label(given: Numbers) -> str | None:
    """The name that a key gives, if it could be the label of an error on the data."""
    return None if given.table or given.block else given.column
