"""Results as HDF5 files. docs/formats.md describes the layout."""

import dataclasses
import itertools
import json
import types
import typing
from os import PathLike
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import h5py
import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.runs.disk_array import DiskArray
from jaxsterile.runs.files import hdf5_opened, hdf5_written_whole
from jaxsterile.runs.paths import checked_destination, checked_path
from jaxsterile.runs.seals import DamagedFileError, check_seal
from jaxsterile.runs.upgrading import Tree, upgraded

FORMAT_VERSION = 7
RESULT_FILE = "result.h5"
NOT_STORED = {"stored": False}
"""The metadata of a field that files leave out."""

_FORMATS_WITHOUT_CHECKSUM = (1, 2, 3)
_ROOT_ATTRIBUTES = ("format", "format_version", "kind")


@runtime_checkable
class Named(Protocol):
    """Numbers or arrays by name, such as a point."""

    def as_dict(self) -> dict[str, Any]: ...

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Named": ...


class Result:
    """The base of frozen dataclasses that hold an analysis, and that save and load.

    Fields may be arrays or dicts of them, what JSON can hold, `Named` values, and dataclasses or
    tuples of them. A change to any field needs a step in `upgrading`.
    """

    _kinds: ClassVar[dict[str, type["Result"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, *, kind: str) -> None:
        cls.kind = kind
        Result._kinds[kind] = cls

    def __repr__(self) -> str:
        return str(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file with a checksum, which appears whole or not at all.

        Args:
            path: the file, such as `"fit.h5"`. `jaxsterile.load_result` reads it.

        >>> import jaxsterile as js
        >>> js.best_fit(js.load("best")).save("best_fit.h5")  # doctest: +SKIP
        """
        with hdf5_written_whole(checked_destination("path", path, "HDF5")) as file:
            self.to_file(file)

    def to_file(self, file: h5py.File) -> None:
        """Fill the root of an open file."""
        file.attrs.update(format="jaxsterile", format_version=FORMAT_VERSION, kind=self.kind)
        _write(file, self)

    @classmethod
    def from_file(cls, file: h5py.File) -> Self:
        """The result at the root of an open file."""
        return _built(_tree(file), cls, file.attrs["format_version"])

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a saved result. One of another kind is refused.

        Args:
            path: a file that `save` wrote, or the folder that a command wrote.

        >>> import jaxsterile as js
        >>> js.BestFit.load("best_fit.h5")  # doctest: +SKIP
        """
        path = checked_path("path", path)
        if path.is_dir():
            path = path / RESULT_FILE
        with hdf5_opened(path) as file:
            if file.userblock_size:
                check_seal(path)
            version = file.attrs["format_version"]
            if not file.userblock_size and version not in _FORMATS_WITHOUT_CHECKSUM:
                raise DamagedFileError(path, "it has lost its checksum")
            if version > FORMAT_VERSION:
                raise InputError(f"{path} is from a newer jaxsterile: upgrade to read it")
            stored = cls._kinds[file.attrs["kind"]]
            if not issubclass(stored, cls):
                raise InputError(f"{path} holds a {stored.__name__}, not a {cls.__name__}")
            return stored.from_file(file)


def load_result(path: str | PathLike[str]) -> Result:
    """Read a saved result of any kind, from this release or an earlier one.

    Args:
        path: a file that `save` wrote, or the folder that a command wrote.

    >>> import tempfile
    >>> import jaxsterile as js
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     js.cosmology.marginal_likelihood().save(f"{folder}/table.h5")
    ...     js.load_result(f"{folder}/table.h5").kind
    'marginal_likelihood'
    """
    return Result.load(path)


def _stored_fields(record: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(record) if field.metadata.get("stored", True)]


def _write(group: h5py.Group, record: Any) -> None:
    for field in _stored_fields(record):
        value = getattr(record, field.name)
        if isinstance(value, np.ndarray):
            group[field.name] = value
        elif field.type == dict[str, np.ndarray]:
            group.create_group(field.name).update(value)
        elif isinstance(value, DiskArray):
            dataset = group.create_dataset(field.name, value.shape, np.float32)
            rows = itertools.chain.from_iterable(value.rows())
            for index, row in zip(np.ndindex(value.shape[:-1]), rows, strict=True):
                dataset[index] = row
        elif isinstance(value, Named):
            named = group.create_group(field.name)
            named.attrs["names"] = json.dumps(list(value.as_dict()))
            named.update({name: np.asarray(each) for name, each in value.as_dict().items()})
        elif dataclasses.is_dataclass(value):
            _write(group.create_group(field.name), value)
        elif isinstance(value, tuple):
            items = group.create_group(field.name)
            for position, item in enumerate(value):
                _write(items.create_group(str(position)), item)
        else:
            group.attrs[field.name] = json.dumps(value)


def _tree(group: h5py.Group) -> Tree:
    """A group's contents. Datasets stay in the file, since some are too large for the memory."""
    attributes = {k: json.loads(v) for k, v in group.attrs.items() if k not in _ROOT_ATTRIBUTES}
    members = {k: _tree(v) if isinstance(v, h5py.Group) else v for k, v in group.items()}
    return attributes | members


def _built(tree: Tree, record_type: Any, version: int) -> Any:
    tree = upgraded(record_type.__name__, tree, version)
    hints = typing.get_type_hints(record_type)
    names = (field.name for field in _stored_fields(record_type))
    return record_type(**{name: _value(tree[name], hints[name], version) for name in names})


def _value(stored: Any, hint: Any, version: int) -> Any:
    """A field of the type `hint`, from what the file holds of it."""
    if isinstance(hint, types.UnionType):
        hint = typing.get_args(hint)[0]
    if hint is DiskArray:
        array = DiskArray(stored.shape)
        rows = (stored[row] for row in np.ndindex(stored.shape[:-1]))
        array.write(range(0, stored.size, stored.shape[-1]), rows)
        return array
    if isinstance(stored, h5py.Dataset):
        return stored[...]
    if not isinstance(stored, dict):
        return stored
    if hint == dict[str, np.ndarray]:
        return {name: dataset[...] for name, dataset in stored.items()}
    if typing.get_origin(hint) is tuple:
        item_type = typing.get_args(hint)[0]
        return tuple(_value(stored[str(k)], item_type, version) for k in range(len(stored)))
    if hasattr(hint, "from_dict"):
        arrays = {name: np.asarray(stored[name]) for name in stored["names"]}
        return hint.from_dict({k: v if v.ndim else float(v) for k, v in arrays.items()})
    if dataclasses.is_dataclass(hint):
        return _built(stored, hint, version)
    return stored
