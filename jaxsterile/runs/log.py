"""Finished chunks, one after another in a file. docs/formats.md describes the layout."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_HEADER = struct.Struct("<IfI")  # The payload's bytes, the seconds that it took, and a CRC-32.
_SECONDS = struct.Struct("<f")
_MOST_PAYLOAD_BYTES = 2**27  # Any four characters of text, read as a length, give more.


class Log:
    """A file of chunks. Whatever follows a torn or damaged one is dropped."""

    def __init__(self, path: Path, dtype: np.dtype) -> None:
        self.path = path
        self.dtype = dtype
        self.end = 0

    def chunks(self) -> Iterator[tuple[np.ndarray, float]]:
        """Each whole chunk, with its seconds. Read them all before appending."""
        with self.path.open("a+b") as file:
            size = file.tell()
            file.seek(0)
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, seconds, checksum = _HEADER.unpack(header)
                if not 0 < length <= size:
                    return
                payload = file.read(length)
                # Chunks of format 1 left their seconds out of the checksum.
                if checksum != _checksum(payload, seconds) and checksum != zlib.crc32(payload):
                    return
                self.end = file.tell()
                yield np.frombuffer(payload, self.dtype), seconds

    def append(self, chunk: np.ndarray, seconds: float) -> None:
        """Keep one more chunk."""
        payload = chunk.tobytes()
        header = _HEADER.pack(len(payload), seconds, _checksum(payload, seconds))
        os.truncate(self.path, self.end)
        with self.path.open("ab") as file:
            self.end += file.write(header + payload)


def begins_like_log(path: Path) -> bool:
    """Whether a file is empty or starts with a chunk's header, as a log of text does not."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return not header
    length, _, _ = _HEADER.unpack(header)
    return length < _MOST_PAYLOAD_BYTES


def _checksum(payload: bytes, seconds: float) -> int:
    return zlib.crc32(payload, zlib.crc32(_SECONDS.pack(seconds)))
