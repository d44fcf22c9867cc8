"""A matrix from a table: written out as a grid, or as labelled rows of (row, column, value)."""

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.table import Block, Table
from jaxsterile.experiments.own.values import MOST_BINS, Values


def read_matrix(
    table: Table,
    *,
    block: int | None,
    column: str | None,
    rows: int,
    is_symmetric: bool,
    bins_rise: bool = True,
) -> Values:
    """A table's matrix, expected to have this many rows. `column` holds labelled rows' values."""
    if column is not None:
        found = table.column(column, block)
        return _from_labelled_rows(found.block, found.index, is_symmetric, bins_rise)
    *others, chosen = table.chosen(block)
    if any(len(each.numbers) > 1 for each in others):
        raise InputError(
            f"{table.path} has {len(table.blocks)} blocks: choose one, or name a column"
        )
    # Two labels of 1 to 3 cells each, and a value, in more rows than a grid would have.
    is_long = len(chosen.numbers) > max(rows, chosen.width)
    has_edges = _is_binned(chosen, 0) or _is_binned(chosen, 1)
    if chosen.width in (3, 5, 7) and (is_long or has_edges):
        return _from_labelled_rows(chosen, chosen.width - 1, is_symmetric, bins_rise)
    return _from_grid(chosen)


def _from_grid(block: Block) -> Values:
    if max(len(block.numbers), block.width - 1) > MOST_BINS:
        raise InputError(f"{block.path} has over {MOST_BINS:,} rows or columns")
    # Rows have labels if the header's corner is empty or names them.
    corner = block.header[0].casefold() if block.header else None
    first = int(
        corner is not None
        and (corner in ("", "bin", "row", "index") or _is_label(block, block.cells(0)[0]))
    )
    array = np.empty((len(block.numbers), block.width - first))
    for row in range(len(array)):
        array[row] = [
            block.number(text, row, k) for k, text in enumerate(block.cells(row)[first:], first)
        ]
    return Values(array, f"the matrix in {block.path}", lambda i, j: block.place(i, j + first))


def _is_label(block: Block, text: str) -> bool:
    try:
        block.number(text, 0, 0)
    except InputError:
        return True
    return False


def _is_binned(block: Block, index: int) -> bool:
    """Whether a column is a HEPData variable that its two edges follow."""
    headings = block.header[index : index + 3]
    return len(headings) == 3 and headings[1:] == [f"{headings[0]} LOW", f"{headings[0]} HIGH"]


def _from_labelled_rows(block: Block, index: int, is_symmetric: bool, bins_rise: bool) -> Values:
    if index % 2 or not index:
        raise InputError(f"{block.path} must have a row's and a column's label before each value")
    first_label_width = index // 2
    if index == 4 and _is_binned(block, 0):  # HEPData may bin one of the two variables only.
        first_label_width = 3
    elif index == 4 and _is_binned(block, 1):
        first_label_width = 1
    count = len(block.numbers)
    cells = list(map(block.cells, range(count)))
    i, j = (
        _positions(block, [tuple(row[part]) for row in cells], bins_rise)
        for part in (slice(first_label_width), slice(first_label_width, index))
    )
    shape = i.max() + 1, j.max() + 1
    if max(shape) > MOST_BINS:
        raise InputError(f"{block.path} has over {MOST_BINS:,} rows or columns")
    source = np.full(shape, -1)
    source[i, j] = np.arange(count)
    if (is_lost := source[i, j] != np.arange(count)).any():
        row = int(is_lost.argmax())
        raise InputError(
            f"{block.path}: rows {block.numbers[row]} and "
            f"{block.numbers[source[i[row], j[row]]]} have the same labels"
        )
    if is_symmetric and shape[0] == shape[1]:  # One triangle is enough.
        source = np.where(source < 0, source.T, source)
    if (source < 0).any():
        row, column = np.argwhere(source < 0)[0] + 1
        raise InputError(f"{block.path} has no value for row {row}, column {column} of its matrix")
    values = np.array([block.number(row[index], number, index) for number, row in enumerate(cells)])
    return Values(
        values[source],
        f"the matrix in {block.path}",
        lambda a, b: block.place(int(source[a, b]), index),
    )


def _positions(block: Block, labels: list[tuple[str, ...]], bins_rise: bool) -> np.ndarray:
    """Labels that are numbers go in rising order, and others in that of their first appearance."""
    keys: dict[tuple[str, ...], tuple[float, ...]]
    keys = {label: (float(position),) for position, label in enumerate(dict.fromkeys(labels))}
    if not any(_is_label(block, text) for label in keys for text in label):
        keys = {label: tuple(block.number(text, 0, 0) for text in label) for label in keys}
    counted = [[(float(n + first),) for n in range(len(keys))] for first in (0, 1)]
    if not bins_rise and sorted(keys.values()) not in counted:
        raise InputError(
            f"{block.path}: the bins are not in rising order, so label the matrix by their numbers"
        )
    position = {key: number for number, key in enumerate(sorted(set(keys.values())))}
    return np.array([position[keys[label]] for label in labels])
