"""A checksum of a file's bytes, kept in the file's first line.

It is checked before the contents are parsed, because a damaged HDF5 file can crash its reader.
The line starts a block of 512 bytes, which HDF5 leaves to its user.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from jaxsterile.errors import InputError

SEAL_BYTES = 512

_FIRST_LINE = "jaxsterile sha256 {}\n"
_FIRST_LINE_BYTES = len(_FIRST_LINE.format(hashlib.sha256().hexdigest()))
_BYTES_AT_A_TIME = 2**20


class DamagedFileError(InputError):
    """A stored file is no longer what was written."""

    def __init__(self, path: Path, evidence: str = "it does not match its checksum") -> None:
        super().__init__(path, evidence)
        self.path = path
        self.evidence = evidence

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.evidence})"


def seal(path: Path, unfilled: Sequence[range] = ()) -> None:
    """Fill the block that was left at a file's start. The `unfilled` bytes may yet change."""
    spans = "".join(f"unfilled {span.start} {span.stop}\n" for span in unfilled)
    rest_of_block = spans.encode().ljust(SEAL_BYTES - _FIRST_LINE_BYTES, b"\0")
    with path.open("r+b") as file:
        first_line = _first_line(file, rest_of_block)
        file.seek(0)
        file.write(first_line + rest_of_block)


def check_seal(path: Path) -> None:
    """Refuse a file that has changed since it was sealed."""
    with path.open("rb") as file:
        first_line = file.read(_FIRST_LINE_BYTES)
        rest_of_block = file.read(SEAL_BYTES - _FIRST_LINE_BYTES)
        if first_line != _first_line(file, rest_of_block):
            raise DamagedFileError(path)


def _first_line(file: BinaryIO, rest_of_block: bytes) -> bytes:
    """The line with the checksum of all that follows it, but for the unfilled bytes."""
    digest = hashlib.sha256(rest_of_block)
    size = file.seek(0, os.SEEK_END)
    spans = re.findall(rb"unfilled (\d+) (\d+)\n", rest_of_block)
    unfilled = sorted((int(start), int(stop)) for start, stop in spans)
    file.seek(SEAL_BYTES)
    for start, stop in [*unfilled, (size, size)]:
        while block := file.read(min(_BYTES_AT_A_TIME, max(start - file.tell(), 0))):
            digest.update(block)
        file.seek(min(stop, size))
    return _FIRST_LINE.format(digest.hexdigest()).encode()
