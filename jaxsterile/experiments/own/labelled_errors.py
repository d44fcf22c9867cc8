"""The sizes of the HEPData errors that a description names by their labels."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.error_labels import NUMBERED, UNLABELLED
from jaxsterile.experiments.own.table import Column, ErrorColumns, plain
from jaxsterile.experiments.own.values import Values


class UnusedErrorsWarning(UserWarning):
    """A table has errors that its description does not name."""


def errors_left_to(owner: Column, label: str, all_names: Sequence[str]) -> list[ErrorColumns]:
    """The errors with a label, less those that the description also names by number."""
    taken = set()
    for name in map(_without_side, all_names):
        numbered = NUMBERED.fullmatch(name)
        if numbered and numbered["label"] == plain(label):
            taken.update(owner.errors(name))
    return [error for error in owner.errors(label) if error not in taken]


def check_unused(owner: Column, all_names: Sequence[str], rows: range | None) -> None:
    """No error is left out in silence, and none that stands in a named one's place at all."""
    wanted = set(rows or range(len(owner.block.numbers)))
    named = {name: owner.errors(_without_side(name)) for name in all_names}
    used = {error for errors in named.values() for error in errors}
    for label in owner.error_labels:
        unused = [error for error in owner.errors(label) if error not in used]
        if not (affected := wanted & _rows_with(unused)):
            continue
        place = owner.block.place(min(affected), owner.index)
        which = "without a label" if label == UNLABELLED else f"labelled {label!r}"
        remedy = f'to count all such, add "{label}" to the errors'
        for name, others in named.items():
            if (own_rows := _rows_with(others)) and affected.isdisjoint(own_rows):
                raise InputError(f"{place} has no error {name!r}, but one {which}: {remedy}")
        message = f"{place} has an error {which}, which is not used: {remedy}"
        warnings.warn(message, UnusedErrorsWarning, stacklevel=1)


def _rows_with(errors: Sequence[ErrorColumns]) -> set[int]:
    return {row for error in errors for side in error for row in side.rows_not_zero()}


def signed_size(
    error: ErrorColumns,
    rows: range | None,
    percent_of: np.ndarray,
    choice: str | None,
    description: Path,
) -> Values:
    """One size for each row, which is negative where the error's `up` lies below its `down`."""
    up, down = (side.values(rows, percent_of, blank="0") for side in error)
    differs = ~np.isclose(up.array, -down.array, rtol=1e-6, atol=0)
    if differs.any() and choice is None:
        i = int(differs.argmax())
        raise InputError(
            f"{up.place(i)}: the errors {up.array[i]:+g} and {down.array[i]:+g} are asymmetric. "
            f'Set asymmetric_errors = "larger" or "mean" in {description}, '
            "or use Poisson statistics"
        )
    both = abs(np.array([up.array, down.array]))
    size = both.mean(axis=0) if choice == "mean" else both.max(axis=0)
    return replace(up, array=np.where(up.array < down.array, -size, size))


def _without_side(name: str) -> str:
    """The label in a column's name, such as `sys_2 +`."""
    return plain(name).removesuffix(" +").removesuffix(" -")
