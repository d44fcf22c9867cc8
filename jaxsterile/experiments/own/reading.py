"""Reading a table of any supported kind."""

from os import PathLike
from pathlib import Path

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.delimited import read_delimited
from jaxsterile.experiments.own.hepdata import read_hepdata_yaml
from jaxsterile.experiments.own.hepdata_json import read_hepdata_json
from jaxsterile.experiments.own.table import Table
from jaxsterile.runs.paths import checked_path

_MOST_MEGABYTES = 400
_MOST_HEPDATA_MEGABYTES = 20


def read_text(path: Path, most_megabytes: float) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    try:
        if (size := path.stat().st_size / 1e6) > most_megabytes:
            raise InputError(f"{path} has {size:.0f} MB, and may have {most_megabytes:g} MB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8, or as CSV") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_table(path: str | PathLike[str]) -> Table:
    """Read CSV, TSV or whitespace text, or HEPData's YAML, JSON or CSV export.

    Args:
        path: the file. Its ending tells YAML and JSON from text.

    `table["name"]` is then a column as an array, in the file's own unit.

    >>> read_table("spectrum.csv")["events"]  # doctest: +SKIP
    """
    path = checked_path("path", path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_hepdata_yaml(path, read_text(path, _MOST_HEPDATA_MEGABYTES))
    if path.suffix.lower() == ".json":
        return read_hepdata_json(path, read_text(path, _MOST_HEPDATA_MEGABYTES))
    return read_delimited(path, read_text(path, _MOST_MEGABYTES))
