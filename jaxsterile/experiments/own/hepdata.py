"""HEPData's YAML, laid out as its CSV export is: a block for each dependent variable."""

from pathlib import Path
from typing import Any

import yaml

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.delimited import MOST_ROWS
from jaxsterile.experiments.own.table import Block, Table

_MOST_CELLS = 5 * MOST_ROWS

Columns = list[tuple[str, list[str]]]


def read_hepdata_yaml(path: Path, text: str) -> Table:
    """The table in a data file. Rows are counted from 1 within each variable's values."""
    try:
        # Every value stays text, as in any other table.
        document = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        dependent, independent = (
            document[f"{kind}_variables"] or [] for kind in ("dependent", "independent")
        )
        cells = sum(len(each["values"]) for each in [*dependent, *independent])
        if cells > _MOST_CELLS:
            raise InputError(f"{path} has over {_MOST_CELLS:,} values")
        shared = [column for variable in independent for column in _independent(variable)]
        blocks = [_block(path, [*shared, *_dependent(variable)]) for variable in dependent]
    except yaml.MarkedYAMLError as error:
        row = f", row {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise InputError(f"{path}{row} is not valid YAML: {error.problem}") from None
    except KeyError as error:
        raise InputError(f"{path} is not a HEPData table: it lacks the key {error}") from None
    except (yaml.YAMLError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is not laid out as a HEPData table") from None
    if not blocks:
        raise InputError(f"{path} has no dependent variable")
    return Table(path, blocks)


def _heading(variable: Any) -> str:
    name, unit = variable["header"]["name"].strip(), variable["header"].get("units")
    return f"{name} [{unit.strip()}]" if unit else name


def _independent(variable: Any) -> Columns:
    heading, values = _heading(variable), variable["values"]
    columns = [
        (heading + suffix, [entry.get(key, "").strip() for entry in values])
        for key, suffix in (("value", ""), ("low", " LOW"), ("high", " HIGH"))
    ]
    return [(name, cells) for name, cells in columns if any(cells)]


def _dependent(variable: Any) -> Columns:
    values = variable["values"]
    columns = {_heading(variable): [entry["value"].strip() for entry in values]}
    for row, entry in enumerate(values):
        seen: list[str] = []
        for error in entry.get("errors") or []:
            seen.append(label := error.get("label") or "error")
            label += f"_{seen.count(label)}" * (seen.count(label) > 1)
            if "symerror" in error:
                up = error["symerror"].strip()
                down = up[1:] if up.startswith("-") else f"-{up.removeprefix('+')}"
            else:
                up, down = (error["asymerror"][side].strip() for side in ("plus", "minus"))
            for suffix, cell in ((" +", up), (" -", down)):
                if label + suffix not in columns:
                    columns[label + suffix] = [""] * len(values)
                columns[label + suffix][row] = cell
    return list(columns.items())


def _block(path: Path, columns: Columns) -> Block:
    (first, rows), *_ = columns
    for name, cells in columns:
        if len(cells) != len(rows) or not cells:
            raise InputError(
                f"{path} has {len(cells)} values of {name!r}, and {len(rows)} of {first!r}"
            )
    header = [name for name, _ in columns]
    return Block(
        path, header, len(header), range(1, len(rows) + 1), lambda i: [c[i] for _, c in columns]
    )
