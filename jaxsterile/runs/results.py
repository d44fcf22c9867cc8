"""Results as HDF5 files. docs/formats.md describes the layout."""

import dataclasses
import itertools
import json
import types
import typing
from os import PathLike
from typing import Any, ClassVar, Self

import h5py
import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.runs.disk_array import DiskArray
from jaxsterile.runs.files import hdf5_opened, hdf5_written_whole
from jaxsterile.runs.paths import checked_destination, checked_path
from jaxsterile.runs.seals import DamagedFileError, check_seal

FORMAT_VERSION = 4
RESULT_FILE = "result.h5"
NOT_STORED = {"stored": False}
"""The metadata of a field that files leave out."""

_FORMATS_WITHOUT_CHECKSUM = (1, 2, 3)


class Result:
    """The base of frozen dataclasses that hold an analysis, and that save and load.

    Fields may be arrays or dicts of them, what JSON can hold, and dataclasses or tuples of them.
    A field with a default may be missing from an older file, and one that was renamed has its
    old name as the metadata `formerly`.
    """

    _kinds: ClassVar[dict[str, type["Result"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, *, kind: str) -> None:
        cls.kind = kind
        Result._kinds[kind] = cls

    def __repr__(self) -> str:
        return str(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file with a checksum, which appears whole or not at all."""
        with hdf5_written_whole(checked_destination("path", path, "HDF5")) as file:
            self.to_file(file)

    def to_file(self, file: h5py.File) -> None:
        """Fill the root of an open file."""
        file.attrs.update(format="jaxsterile", format_version=FORMAT_VERSION, kind=self.kind)
        _write(file, self)

    @classmethod
    def from_file(cls, file: h5py.File) -> Self:
        """The result at the root of an open file."""
        return _read(file, cls)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a file that `save` wrote, or the result in a folder that a command wrote."""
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
    """Read a saved result of any kind."""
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
        elif dataclasses.is_dataclass(value):
            _write(group.create_group(field.name), value)
        elif isinstance(value, tuple):
            items = group.create_group(field.name)
            for position, item in enumerate(value):
                _write(items.create_group(str(position)), item)
        else:
            group.attrs[field.name] = json.dumps(value)


def _read(group: h5py.Group, record_type: Any) -> Any:
    hints = typing.get_type_hints(record_type)
    values = {}
    for field in _stored_fields(record_type):
        name = field.name
        if (formerly := field.metadata.get("formerly")) and formerly in group:
            values[name] = group[formerly][...]
            continue
        if isinstance(hints[name], types.UnionType):
            hints[name] = typing.get_args(hints[name])[0]
        has_default = {field.default, field.default_factory} != {dataclasses.MISSING}
        if name in group.attrs:
            values[name] = json.loads(group.attrs[name])
        elif has_default and name not in group:
            continue
        elif hints[name] is DiskArray:
            dataset = group[name]
            values[name] = DiskArray(dataset.shape)
            rows = (dataset[row] for row in np.ndindex(dataset.shape[:-1]))
            values[name].write(range(0, dataset.size, dataset.shape[-1]), rows)
        elif isinstance(group[name], h5py.Dataset):
            values[name] = group[name][...]
        elif typing.get_origin(hints[name]) is dict:
            values[name] = {key: dataset[...] for key, dataset in group[name].items()}
        elif typing.get_origin(hints[name]) is tuple:
            items, item_type = group[name], typing.get_args(hints[name])[0]
            values[name] = tuple(_read(items[str(i)], item_type) for i in range(len(items)))
        else:
            values[name] = _read(group[name], hints[name])
    return record_type(**values)
