"""A folder that keeps the finished chunks of a long run. docs/formats.md describes the layout.

Its record lists each file before the file is made. No other file is read, changed or removed.
"""

import hashlib
import io
import json
import tokenize
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.runs.files import held_alone, written_whole
from jaxsterile.runs.log import Log
from jaxsterile.runs.seals import DamagedFileError
from jaxsterile.runs.unlisted import unlisted_files

STORE_VERSION = 2
_RECORD_FILE = "store.json"

RunIdentity = Mapping[str, object]
"""All that decides a run's trials, but for their number, as JSON can hold it."""


@dataclass
class StoreFolder:
    """The run that a folder's trials belong to, and the files that hold them."""

    folder: Path
    identity: RunIdentity
    files: dict[str, str | None]
    """In the order of their making, with an array's SHA-256. A log holds its own checksums."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The store that a folder's record describes."""
        path = folder / _RECORD_FILE
        try:
            record = json.loads(path.read_bytes())
        except ValueError:
            raise DamagedFileError(path, "it is not JSON") from None
        if not isinstance(record, dict) or not record.keys() & {"format_version", "analysis"}:
            raise InputError(f"{path} is not the record of a store: choose another folder")
        checksum = record.pop("sha256", None)
        if checksum is None and record.get("format_version") == 1:
            del record["format_version"]
            found = unlisted_files(folder, record.get("analysis"))
            return cls(folder, record, {each.name: _checksum_to_list(each) for each in found})
        if checksum != _sha256(json.dumps(record).encode()):
            raise DamagedFileError(path)
        if record.pop("format_version") > STORE_VERSION:
            raise InputError(f"{folder} is from a newer jaxsterile: upgrade to use it")
        files = record.pop("files")
        return cls(folder, record, files)

    def write_record(self) -> None:
        """Bring the folder's record up to date."""
        record = {"format_version": STORE_VERSION, **self.identity, "files": self.files}
        record["sha256"] = _sha256(json.dumps(record).encode())
        with written_whole(self.folder / _RECORD_FILE) as draft:
            draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    def log(self, name: str, dtype: np.dtype) -> Log:
        """The log of this name, which may be new."""
        path = self._own_path(f"{name}.log")
        if path.name not in self.files:
            self.files[path.name] = None
            self.write_record()
        return Log(path, dtype)

    def array(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The array of this name, computed if it is not there."""
        path = self._own_path(f"{name}.npy")
        if not path.exists():
            buffer = io.BytesIO()
            np.save(buffer, compute())
            checksum = _sha256(buffer.getvalue())
            if self.files.get(path.name, checksum) != checksum:
                # It has come out otherwise than before, so trials made since may not match it.
                names = list(self.files)
                self.remove(names[names.index(path.name) :])
            self.files[path.name] = checksum
            self.write_record()
            with written_whole(path) as draft:
                draft.write_bytes(buffer.getvalue())
        return self._checked_array(path)

    def remove(self, names: list[str]) -> None:
        """Delete these of the listed files."""
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            del self.files[name]

    def remove_damaged_arrays(self) -> None:
        """They stay listed, so that one that comes out the same again keeps its trials."""
        for name in self.files:
            path = self.folder / name
            if path.suffix == ".npy" and path.exists():
                try:
                    self._checked_array(path)
                except DamagedFileError:
                    path.unlink()

    def _own_path(self, name: str) -> Path:
        path = self.folder / name
        if name not in self.files and (path.exists() or path.is_symlink()):
            raise InputError(
                f"{path} is not one of this store's files, and is in the way: "
                "move it, or choose another folder"
            )
        return path

    def _checked_array(self, path: Path) -> np.ndarray:
        content = path.read_bytes()
        if _sha256(content) != self.files[path.name]:
            raise DamagedFileError(path)
        try:
            return np.lib.format.read_array(io.BytesIO(content))
        except (ValueError, SyntaxError, tokenize.TokenError):
            # Format 1 had no checksum, so the listed one may be of what was damaged already.
            raise DamagedFileError(path, "it is not a whole array") from None


@contextmanager
def open_store(folder: Path, identity: RunIdentity) -> Iterator[StoreFolder]:
    """Hold a store for this process alone. One of another `identity` is refused, and left as is."""
    identity = _as_stored(identity)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"cannot keep trials in {folder}: it is a file") from None
    path = folder / _RECORD_FILE
    with held_alone(path):
        store = StoreFolder.read(folder) if path.exists() else StoreFolder(folder, identity, {})
        stored = store.identity
        for key in (*identity, *stored):
            if identity.get(key) != stored.get(key):
                raise InputError(
                    f"{folder} holds the trials of a different run ({key}: {stored.get(key)}, not "
                    f"{identity.get(key)}): choose another folder"
                )
        store.write_record()
        yield store


def clear_for(folder: Path, identity: RunIdentity) -> None:
    """Delete what is damaged or of another identity. This one's trials would come out the same."""
    path = folder / _RECORD_FILE
    if not path.exists():
        return
    with held_alone(path):
        try:
            store = StoreFolder.read(folder)
        except DamagedFileError:
            names = [each.name for each in unlisted_files(folder, analysis=None)]
            store = StoreFolder(folder, {}, dict.fromkeys(names))
        if store.identity == _as_stored(identity):
            store.write_record()
            store.remove_damaged_arrays()
        else:
            store.remove(list(store.files))
            path.unlink()


def _as_stored(identity: RunIdentity) -> RunIdentity:
    return json.loads(json.dumps(identity))


def _checksum_to_list(path: Path) -> str | None:
    return _sha256(path.read_bytes()) if path.suffix == ".npy" else None


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
