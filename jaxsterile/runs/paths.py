"""Checks of the paths that callers give."""

from pathlib import Path
from typing import Literal

from jaxsterile.errors import InputError

Format = Literal["HDF5", "CSV", "NetCDF"]

# The usual suffix of each format comes first.
_OWN_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "HDF5": (".h5", ".hdf5", ".hdf"),
    "CSV": (".csv", ".txt", ".dat"),
    "NetCDF": (".nc", ".nc4", ".netcdf"),
}
# Any other suffix, such as that of "fit_0.95", promises nothing.
_KNOWN_SUFFIXES = {
    *(suffix for suffixes in _OWN_SUFFIXES.values() for suffix in suffixes),
    *(".tsv", ".json", ".jsonl", ".toml", ".yaml", ".yml", ".xml", ".html", ".md", ".tex", ".log"),
    *(".npy", ".npz", ".mat", ".root", ".fits", ".parquet", ".feather", ".zarr", ".xls", ".xlsx"),
    *(".pkl", ".pickle", ".joblib", ".pt", ".pth", ".eqx", ".msgpack", ".safetensors", ".onnx"),
    *(".png", ".pdf", ".svg", ".eps", ".ps", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".webp"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".py", ".ipynb"),
}


def checked_path(name: str, path: object) -> Path:
    """The argument `name` as a path, with `~` expanded."""
    try:
        given = Path(path)  # type: ignore[arg-type]
    except TypeError:
        raise InputError(f"{name} must be a path, not {type(path).__name__}") from None
    if path == "" or "\0" in str(given):
        raise InputError(f"{name} must be a path, not {path!r}")
    try:
        return given.expanduser()
    except RuntimeError:
        raise InputError(f"there is no home folder {given.parts[0]}") from None


def checked_destination(name: str, path: object, file_format: Format) -> Path:
    """Where to write a file of this format. A name that promises another format is refused."""
    destination = checked_path(name, path)
    check_can_be_file(destination)
    suffixes = _OWN_SUFFIXES[file_format]
    if destination.suffix.lower() in _KNOWN_SUFFIXES.difference(suffixes):
        raise InputError(
            f"cannot save {destination}: this writes {file_format}, not {destination.suffix}, "
            f"so name the file {destination.with_suffix(suffixes[0]).name}"
        )
    return destination


def check_can_be_file(path: Path) -> None:
    """Refuse a folder, and a path in a folder that is not there."""
    if not path.parent.is_dir():
        raise InputError(f"cannot save {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"cannot save {path}: it is a folder, so name a file")
