"""Tables and compiled code on disk, under a hash of all that decides them."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
import pooch
from jax._src import compilation_cache

from jaxsterile.errors import InputError
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.seals import SEAL_BYTES, DamagedFileError, check_seal, seal

_MOST_BYTES = 10**9  # Of tables, and again of compiled code.
_SHORTEST_COMPILATION_S = 0.1
_SUFFIX = ".entry"
_ENDINGS_TO_TRIM = (_SUFFIX, ".npz", "-cache")  # Earlier releases wrote the last two.

Arrays = dict[str, np.ndarray]


class Entries:
    """Bytes by key, in files with checksums. What is damaged or cannot be read is absent."""

    def __init__(self, folder: Path) -> None:
        self._path = folder  # JAX expects this name of a cache.

    def get(self, key: str) -> bytes | None:
        """What was put under this key, if it is whole."""
        path = self._path / f"{key}{_SUFFIX}"
        try:
            check_seal(path)
            value = path.read_bytes()[SEAL_BYTES:]
        except (OSError, DamagedFileError):
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: str, value: bytes) -> None:
        """Keep a value in place of any other, if the folder can be written."""
        with suppress(OSError, InputError):
            self._path.mkdir(parents=True, exist_ok=True)
            with written_whole(self._path / f"{key}{_SUFFIX}") as draft:
                draft.write_bytes(bytes(SEAL_BYTES) + value)
                seal(draft)

    def trim(self) -> None:
        """Delete the least recent entries that do not fit. Another process may be at it too."""
        found = {}
        with suppress(OSError):
            for path in self._path.iterdir():
                with suppress(OSError):
                    if path.name.endswith(_ENDINGS_TO_TRIM) and path.is_file():
                        found[path] = path.stat()
        total_bytes = 0
        for path in sorted(found, key=lambda path: found[path].st_mtime, reverse=True):
            total_bytes += found[path].st_size
            if total_bytes > _MOST_BYTES:
                with suppress(OSError):
                    path.unlink()


def cache_directory() -> Path | None:
    """`JAXSTERILE_CACHE`, or else a folder in the user's cache. `off` means none."""
    chosen = os.environ.get("JAXSTERILE_CACHE") or pooch.os_cache("jaxsterile") / "compiled"
    return None if str(chosen).lower() == "off" else Path(chosen).expanduser()


def cache_compiled_code() -> None:
    """Let JAX keep what it compiles, so that later processes start sooner. Call it before any fit.

    It sets JAX's own persistent cache, unless you have. The command line does so by itself. The
    folder is `JAXSTERILE_CACHE`, or else one in the user's cache, and is trimmed to 1 GB of code.
    With `JAXSTERILE_CACHE=off`, nothing is kept. Before JAX 0.11 it also turns off JAX's log,
    unless you have set its level, since every entry that is read gives a false alarm there.

    >>> import jaxsterile as js
    >>> js.cache_compiled_code()  # doctest: +SKIP
    """
    root = cache_directory()
    if root is None or jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = root / "code"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            entries = Entries(folder)
            entries.trim()
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", _SHORTEST_COMPILATION_S)
            if (
                jax.__version_info__ < (0, 11)
                and jax.config.values["jax_logging_level"] == "NOTSET"
            ):
                # It logs a long false alarm about the CPU's features for every entry that it reads.
                jax.config.update("jax_logging_level", "CRITICAL")
            # JAX's own files can be left half written, and it never replaces a damaged one.
            # It has no public way to keep them otherwise.
            compilation_cache._cache = entries  # type: ignore[assignment]


def cached(inputs: Iterable[bytes], compute: Callable[[], Arrays]) -> Arrays:
    """The arrays that these inputs give. A cache that cannot be read or written is passed over."""
    if (folder := cache_directory()) is None:
        return compute()
    digest = hashlib.sha256(_code_hash())
    for part in inputs:
        digest.update(hashlib.sha256(part).digest())
    key = digest.hexdigest()[:32]
    entries = Entries(folder / "tables")
    if stored := entries.get(key):
        return dict(np.load(io.BytesIO(stored)))
    arrays = compute()
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    entries.trim()
    entries.put(key, buffer.getvalue())
    return arrays


@cache
def _code_hash() -> bytes:
    """Of the code that builds tables, and of the versions of what it calls."""
    digest = hashlib.sha256(" ".join(map(version, ("jax", "numpy", "scipy"))).encode())
    for package in ("runs", "numerics", "physics", "experiments", "kernel"):
        for source in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()
