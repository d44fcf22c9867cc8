"""Which of HEPData's error columns a label names.

A value may have several errors with one label. The exports number them, as `sys_1` and `sys_2`,
and leave a plain `sys` on any value that has only one. Here `sys` names them all.
"""

import re
from collections.abc import Callable, Iterable
from itertools import count, takewhile
from typing import NamedTuple

UNLABELLED = "error"
"""HEPData's name for an error without a label."""

NUMBERED = re.compile(r"(?P<label>.*)_(?P<number>[1-9]\d{0,5})")
_HEADING = re.compile(r"(?:(?P<label>.*) )?(?P<side>[+-])")


class Places(NamedTuple):
    """The indices of the columns `label +` and `label -` of one error."""

    up: int
    down: int


class ErrorLabels:
    """The errors whose headings follow a column. `rows_of` gives a column's rows that are not 0."""

    def __init__(
        self, headings: Iterable[tuple[int, str]], rows_of: Callable[[int], set[int]]
    ) -> None:
        sides: dict[str, dict[str, list[int]]] = {}
        for index, heading in headings:
            if not (found := _HEADING.fullmatch(heading)):
                break
            label = found["label"] or ""
            if re.fullmatch(r"(_\d+)?", label):  # The export of an empty label.
                label = UNLABELLED + label
            sides.setdefault(label, {"+": [], "-": []})[found["side"]].append(index)
        self._by_label = {
            label: list(map(Places, each["+"], each["-"])) for label, each in sides.items()
        }
        self._unpaired = [
            label for label, each in sides.items() if len(each["+"]) != len(each["-"])
        ]
        self._rows_of = rows_of

    def labels(self) -> list[str]:
        """Names that together stand for every error, each once."""
        found = []
        for label in self._by_label:
            numbered = NUMBERED.fullmatch(label)
            is_repeat = numbered and self._repeats(numbered["label"])
            found.append(numbered["label"] if numbered and is_repeat else label)
        return list(dict.fromkeys(found))

    def lacking_a_side(self, name: str) -> str | None:
        """A label under this name that has only one of its two columns."""
        for label in self._unpaired:
            numbered = NUMBERED.fullmatch(label)
            if name == label or (numbered and name == numbered["label"]):
                return label
        return None

    def named(self, name: str) -> list[Places]:
        """All errors with a label; or with a number after it, as in `sys_2`, one of them."""
        own = self._by_label.get(name, [])
        if repeats := self._repeats(name):
            return [*own, *repeats]
        if not (numbered := NUMBERED.fullmatch(name)):
            return own
        number = int(numbered["number"])
        unnumbered = self._by_label.get(numbered["label"], [])
        if not own and len(unnumbered) > 1:  # A header may repeat a label without numbering it.
            return unnumbered[number - 1 : number]
        if number == 1 and self._repeats(numbered["label"]):
            return [*unnumbered, *own]  # A value's only error is also its first.
        return own

    def _repeats(self, label: str) -> list[Places]:
        """The errors `label_1`, `label_2` and so on, if they are a label's numbered repeats."""
        names = takewhile(self._by_label.__contains__, (f"{label}_{n}" for n in count(1)))
        numbered = [self._by_label[name] for name in names]
        if len(numbered) < 2:
            return []
        # On one value, `sys` beside `sys_1` is the authors' own labelling, such as of a total.
        if self._rows(self._by_label.get(label, [])) & self._rows(numbered[0]):
            return []
        return [each for errors in numbered for each in errors]

    def _rows(self, errors: list[Places]) -> set[int]:
        return {row for error in errors for index in error for row in self._rows_of(index)}
