"""Reading a table of any supported kind."""

from os import PathLike
from pathlib import Path

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.delimited import read_delimited
from jaxsterile.experiments.own.hepdata import read_hepdata_yaml
from jaxsterile.experiments.own.table import Table

_MOST_MEGABYTES, _MOST_YAML_MEGABYTES = 400, 20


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
    """Read CSV, TSV or whitespace text, or HEPData's YAML or CSV export."""
    if (path := Path(path).expanduser()).suffix.lower() in (".yaml", ".yml"):
        return read_hepdata_yaml(path, read_text(path, _MOST_YAML_MEGABYTES))
    return read_delimited(path, read_text(path, _MOST_MEGABYTES))
