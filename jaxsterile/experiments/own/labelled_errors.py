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
    """A table has errors without a label, which its description does not name."""


def errors_left_to(owner: Column, label: str, all_names: Sequence[str]) -> list[ErrorColumns]:
    """The errors with a label, less those that the description also names by number."""
    taken = set()
    for name in map(_without_side, all_names):
        numbered = NUMBERED.fullmatch(name)
        if numbered and numbered["label"] == plain(label):
            taken.update(owner.errors(name))
    return [error for error in owner.errors(label) if error not in taken]


def warn_of_unlabelled(owner: Column, all_names: Sequence[str], rows: range | None) -> None:
    """Errors without a label are easily overlooked, so none is left out in silence."""
    used = {error for name in all_names for error in owner.errors(_without_side(name))}
    unused = [error for error in owner.errors(UNLABELLED) if error not in used]
    affected = {row for error in unused for side in error for row in side.rows_not_zero()}
    if rows is not None:
        affected.intersection_update(rows)
    if affected:
        warnings.warn(
            f"{owner.block.place(min(affected), owner.index)} has an error without a label, "
            f'which is not used: to count all such, add "{UNLABELLED}" to the errors',
            UnusedErrorsWarning,
            stacklevel=1,
        )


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
