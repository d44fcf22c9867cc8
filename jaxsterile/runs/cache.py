"""Tables and compiled code on disk, under a hash of all that decides them."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
import pooch

from jaxsterile.runs.files import written_whole

_MOST_BYTES = 10**9  # Of tables, and again of compiled code.
_SHORTEST_COMPILATION_S = 0.1

Arrays = dict[str, np.ndarray]


def cache_directory() -> Path | None:
    """`JAXSTERILE_CACHE`, or else a folder in the user's cache. `off` means none."""
    chosen = os.environ.get("JAXSTERILE_CACHE") or pooch.os_cache("jaxsterile") / "compiled"
    return None if str(chosen).lower() == "off" else Path(chosen).expanduser()


def cache_compiled_code() -> None:
    """Let JAX keep what it compiles, so that later processes start sooner. Call it before any fit.

    It sets JAX's own persistent cache, unless you have. The command line does so by itself.
    """
    if (folder := cache_directory()) is None or jax.config.values["jax_compilation_cache_dir"]:
        return
    with suppress(OSError):
        (folder := folder / "code").mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            _trim(folder)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", _SHORTEST_COMPILATION_S)


def cached(inputs: Iterable[bytes], compute: Callable[[], Arrays]) -> Arrays:
    """The arrays that these inputs give. A cache that cannot be read or written is passed over."""
    if (folder := cache_directory()) is None:
        return compute()
    digest = hashlib.sha256(_code_hash())
    for part in inputs:
        digest.update(hashlib.sha256(part).digest())
    path = folder / "tables" / f"{digest.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as raw:
        arrays = dict(np.load(raw))
        with suppress(OSError):
            path.touch()
        return arrays
    arrays = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _trim(path.parent)
        with written_whole(path) as draft:
            np.savez(draft, allow_pickle=False, **arrays)
    return arrays


@cache
def _code_hash() -> bytes:
    """Of the code that builds tables, and of the versions of what it calls."""
    digest = hashlib.sha256(" ".join(map(version, ("jax", "numpy", "scipy"))).encode())
    for package in ("runs", "oscillation", "experiments", "kernel"):
        for source in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def _trim(folder: Path) -> None:
    """Delete the least recent files that do not fit."""
    total, files = 0, [(path.stat(), path) for path in folder.iterdir()]
    for status, path in sorted(files, key=lambda each: -each[0].st_mtime):
        if (total := total + status.st_size) > _MOST_BYTES:
            path.unlink()
