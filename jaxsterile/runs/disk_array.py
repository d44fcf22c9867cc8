"""An array that is too large to keep in memory."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from types import EllipsisType

import numpy as np
from jaxtyping import ArrayLike, Float
from numpy.typing import DTypeLike

from jaxsterile.errors import InputError

_DTYPE = np.dtype("<f4")
_VALUES_AT_A_TIME = 2**20

_Index = int | np.integer | slice | EllipsisType | np.ndarray


class DiskArray:
    """float32 values in a nameless temporary file.

    `np.asarray` reads them all. Indexing the leading axes reads only that part.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        needed = math.prod(shape) * _DTYPE.itemsize
        folder = tempfile.gettempdir()
        if needed > shutil.disk_usage(folder).free:
            raise InputError(f"the trials need {needed / 1e9:.1f} GB in {folder}: set TMPDIR")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the array.
        weakref.finalize(self, self._file.close)

    def __repr__(self) -> str:
        return f"DiskArray(shape={self.shape})"

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Float[np.ndarray, "..."]:
        return np.array(np.memmap(self._file, _DTYPE, "r", shape=self.shape)[index])[()]

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> Float[np.ndarray, "..."]:
        return np.asarray(self[...], dtype)

    def rows(self) -> Iterator[Float[np.ndarray, "rows last_axis"]]:
        """The runs along the last axis, in order, a few megabytes at a time."""
        count, length = math.prod(self.shape[:-1]), self.shape[-1]
        step = max(_VALUES_AT_A_TIME // length, 1)
        for start in range(0, count, step):
            yield np.array(np.memmap(self._file, _DTYPE, "r", shape=(count, length))[start:][:step])

    def write(self, starts: Iterable[int], runs: Iterable[ArrayLike]) -> None:
        """Write runs of values, each from its own place in row-major order."""
        for start, values in zip(starts, runs, strict=True):
            self._file.seek(int(start) * _DTYPE.itemsize)
            self._file.write(np.asarray(values, _DTYPE).tobytes())
        self._file.flush()
