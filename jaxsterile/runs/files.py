"""Files that appear whole or not at all, and that one process writes at a time."""

import errno
import io
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
from filelock import FileLock, Timeout

from jaxsterile.errors import InputError
from jaxsterile.runs.paths import check_can_be_file
from jaxsterile.runs.seals import SEAL_BYTES, DamagedFileError, seal

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# Causes that lie in a file's contents: HDF5's own errors, and reads at an impossible address.
_ERRNOS_OF_DAMAGE = (None, errno.EINVAL, errno.EOVERFLOW)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` only if the block ends without an error."""
    check_can_be_file(path)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _QuietFile(io.FileIO):
    """Keeps a failed write to itself. HDF5 crashes the process if it cannot finish a file."""

    failure: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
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
def hdf5_written_whole(path: Path, unfilled: Sequence[str] = ()) -> Iterator[h5py.File]:
    """`written_whole`, for an HDF5 file with a checksum. A full disk is an ordinary `OSError`.

    The checksum leaves out the values of the `unfilled` datasets, which will be written in place.
    """
    with written_whole(path) as draft:
        with _QuietFile(draft, "w+") as raw:
            try:
                # From its format 1.8 on, HDF5 checks the little that it reads to open a file.
                with h5py.File(
                    raw, "w", libver=("v108", "v110"), userblock_size=SEAL_BYTES
                ) as file:
                    yield file
                    spans = [bytes_of(file[name]) for name in unfilled]
            finally:
                if raw.failure:
                    raise raw.failure
        seal(draft, spans)


def bytes_of(dataset: h5py.Dataset) -> range:
    """Where in its file a dataset's values lie."""
    start = dataset.id.get_offset()
    return range(start, start + dataset.nbytes)


@contextmanager
def hdf5_opened(path: Path) -> Iterator[h5py.File]:
    """A file to read. Whatever goes wrong with it in the block is named in an `InputError`."""
    try:
        with h5py.File(path, "r") as file:
            yield file
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"there is no file {path}") from None
    except BlockingIOError:
        raise InputError(f"{path} is locked: close it in the program that is writing it") from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno not in _ERRNOS_OF_DAMAGE:
            raise InputError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from None
        raise DamagedFileError(path, "it is not a whole jaxsterile result") from error


@contextmanager
def held_alone(path: Path) -> Iterator[None]:
    """Keep other runs from `path`. The system lets go of the lock if the process is killed."""
    check_can_be_file(path)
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
