"""Files that appear whole or not at all, and that one process writes at a time."""

import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from filelock import FileLock, Timeout

from jaxsterile.errors import InputError


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` only if the block ends without an error."""
    if not path.parent.is_dir():
        raise InputError(f"cannot save {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"cannot save {path}: it is a folder, so name a file")
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _QuietFile(io.FileIO):
    """Keeps a failed write to itself. HDF5 crashes the process if it cannot finish a file."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        try:
            while len(left) and self.failure is None:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


@contextmanager
def hdf5_written_whole(path: Path) -> Iterator[h5py.File]:
    """`written_whole`, for an HDF5 file. A full disk is an ordinary `OSError`."""
    with written_whole(path) as draft, _QuietFile(draft, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


@contextmanager
def held_alone(path: Path) -> Iterator[None]:
    """Keep other runs from `path`. The system lets go of the lock if the process is killed."""
    if not path.parent.is_dir():
        raise InputError(f"cannot save {path}: there is no folder {path.parent}")
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is writing to {path.parent}: wait for it to end") from None
    with lock:
        yield


def remove_drafts(folder: Path) -> None:
    """Clear what a killed run left half written. Only the folder's holder may."""
    for path in folder.glob(f".draft-{'[0-9a-f]' * 8}.*"):
        path.unlink()
