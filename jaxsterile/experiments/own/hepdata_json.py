"""HEPData's JSON: its export, which goes row by row, or the layout of its YAML."""

import json
import re
from pathlib import Path
from typing import TypedDict

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.hepdata import (
    Document,
    Entry,
    Variable,
    expecting_hepdata,
    table_of_documents,
)
from jaxsterile.experiments.own.table import Table

_REPEAT_MARK = re.compile(r"__\d+$")  # The export adds it to an independent variable's second use.


class _Export(TypedDict):
    headers: list[dict[str, str]]
    values: list[dict[str, list[Entry]]]


def read_hepdata_json(path: Path, text: str) -> Table:
    """The table in a file, or the tables in a list."""
    with expecting_hepdata(path):
        try:
            content = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, row {error.lineno}, is not valid JSON: {error.msg}"
            ) from None
        if "data_tables" in content:
            raise InputError(f"{path} only lists a record's tables: download the JSON of one")
        tables = content if isinstance(content, list) else [content]
        documents = [_by_variable(each) if "headers" in each else each for each in tables]
        return table_of_documents(path, documents)


def _by_variable(export: _Export) -> Document:
    """An export's rows of `x` and `y`, as the variables of the YAML that it was made from."""
    rows = export["values"]
    x_count = len(rows[0]["x"]) if rows else 0
    independent = [
        _variable(_REPEAT_MARK.sub("", header["name"]), [row["x"][index] for row in rows])
        for index, header in enumerate(export["headers"][:x_count])
    ]

    groups: dict[float, list[Entry]] = {}
    for row in rows:
        for position, entry in enumerate(row["y"]):
            groups.setdefault(float(entry.get("group", position)), []).append(entry)
    # Neighbouring variables of one name share a header, which spans them.
    names = (
        header["name"]
        for header in export["headers"][x_count:]
        for _ in range(int(float(header.get("colspan", 1))))
    )
    dependent = [
        _variable(name, groups[group])
        for group, name in zip(range(len(groups)), names, strict=False)
    ]
    return {"independent_variables": independent, "dependent_variables": dependent}


def _variable(heading: str, values: list[Entry]) -> Variable:
    return {"header": {"name": heading}, "values": values}
