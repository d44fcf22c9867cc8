"""A folder that keeps the finished chunks of a long run. docs/formats.md describes the layout."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.runs.files import held_alone, written_whole

STORE_VERSION = 1
_IDENTITY_FILE = "store.json"
_HEADER = struct.Struct("<IfI")  # The payload's bytes, the seconds that it took, and its CRC-32.


class Log:
    """Chunks one after another in a file. Whatever follows a torn or damaged one is dropped."""

    def __init__(self, path: Path, dtype: np.dtype) -> None:
        self.path, self.dtype, self.end = path, dtype, 0

    def chunks(self) -> Iterator[tuple[np.ndarray, float]]:
        """Each whole chunk, with its seconds. Read them all before appending."""
        with self.path.open("a+b") as file:
            size = file.tell()
            file.seek(0)
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, seconds, checksum = _HEADER.unpack(header)
                if not 0 < length <= size or zlib.crc32(payload := file.read(length)) != checksum:
                    return
                self.end = file.tell()
                yield np.frombuffer(payload, self.dtype), seconds

    def append(self, chunk: np.ndarray, seconds: float) -> None:
        """Keep one more chunk."""
        payload = chunk.tobytes()
        os.truncate(self.path, self.end)
        with self.path.open("ab") as file:
            self.end += file.write(
                _HEADER.pack(len(payload), seconds, zlib.crc32(payload)) + payload
            )


@contextmanager
def open_store(folder: Path, identity: dict[str, Any]) -> Iterator[Path]:
    """Hold a store for this process alone. One of another `identity` is refused, and left as is."""
    identity = _record(identity)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"cannot keep trials in {folder}: it is a file") from None
    with held_alone(path := folder / _IDENTITY_FILE):
        if not path.exists():
            if any(folder.glob("*.log")) or any(folder.glob("*.npy")):
                raise InputError(
                    f"{folder} holds .log or .npy files, but is no store: choose another folder"
                )
            with written_whole(path) as draft:
                draft.write_text(_text(identity), encoding="utf-8")
        try:
            stored = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(
                f"{path} is not the record of a store: choose another folder"
            ) from None
        if changed := [key for key in identity | stored if identity.get(key) != stored.get(key)]:
            key = changed[0]
            raise InputError(
                f"{folder} holds the trials of a different run ({key}: {stored.get(key)}, not "
                f"{identity.get(key)}): choose another folder"
            )
        yield folder


def remove_other_store(folder: Path, identity: dict[str, Any]) -> None:
    """Delete the trials in a store of another identity. This one's would come out the same."""
    if not (path := folder / _IDENTITY_FILE).exists():
        return
    with held_alone(path):
        if path.read_text(encoding="utf-8") != _text(_record(identity)):
            for each in [*folder.glob("*.log"), *folder.glob("*.npy"), path]:
                each.unlink()


def _record(identity: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({"format_version": STORE_VERSION, **identity}))


def _text(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2) + "\n"
