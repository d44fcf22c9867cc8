"""Distributions of baselines and of energies, on one fine logarithmic grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy import signal

LOG_STEP = 4e-4
"""The width of a cell in ln L, ln E and ln dm2."""


@dataclass(frozen=True)
class LogHistogram:
    """Distributions of a positive quantity, one a row. Cell k is centred on exp(k LOG_STEP)."""

    first_cell: int
    weights: Float[np.ndarray, "rows cells"]

    @classmethod
    def from_samples(cls, values: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """One row from weighted values, each shared between its two nearest cells."""
        position = np.log(np.ravel(values)) / LOG_STEP
        weights = np.broadcast_to(weights, np.shape(values)).ravel()
        below = np.floor(position).astype(int)
        first = below.min()
        size = np.ptp(below) + 2
        upper_share = weights * (position - below)
        row = np.bincount(below - first, weights - upper_share, size)
        row += np.bincount(below - first + 1, upper_share, size)
        return cls(int(first), row[None])

    @classmethod
    def from_density(
        cls, density: Callable[[np.ndarray], ArrayLike], low: ArrayLike, high: ArrayLike
    ) -> Self:
        """Rows from a density on [low, high]. Either may differ from row to row."""
        low, high = np.reshape(low, (-1, 1)), np.reshape(high, (-1, 1))
        first, last = (round(math.log(end) / LOG_STEP) for end in (low.min(), high.max()))
        edges = np.exp((np.arange(first, last + 2) - 0.5) * LOG_STEP)
        widths = np.diff(np.clip(edges, low, high))
        return cls(first, widths * density(np.sqrt(edges[:-1] * edges[1:])))

    @classmethod
    def from_bins(
        cls, edges: Float[np.ndarray, " bins+1"], contents: Float[np.ndarray, "rows bins"]
    ) -> Self:
        """Rows that are flat within each bin. No bin that starts at 0 may have contents."""
        filled = np.flatnonzero(contents.any(axis=0))
        first, last = (round(math.log(edges[i]) / LOG_STEP) for i in (filled[0], filled[-1] + 1))
        at = np.exp((np.arange(first, last + 2) - 0.5) * LOG_STEP)
        below = np.pad(np.cumsum(contents, axis=1), ((0, 0), (1, 0)))
        return cls(first, np.array([np.diff(np.interp(at, edges, row)) for row in below]))

    @classmethod
    def flat(cls, low: ArrayLike, high: ArrayLike) -> Self:
        """A row of unit density for each interval."""
        return cls.from_density(np.ones_like, low, high)

    @classmethod
    def stack(cls, parts: Sequence["LogHistogram"]) -> Self:
        """The rows of all parts, in order."""
        first = min(part.first_cell for part in parts)
        end = max(part.end_cell for part in parts)
        padded = [
            np.pad(part.weights, ((0, 0), (part.first_cell - first, end - part.end_cell)))
            for part in parts
        ]
        return cls(first, np.concatenate(padded))

    @property
    def end_cell(self) -> int:
        """One past the last cell."""
        return self.first_cell + self.weights.shape[1]

    @property
    def centres(self) -> Float[np.ndarray, " cells"]:
        """The value at the middle of each cell."""
        return np.exp(np.arange(self.first_cell, self.end_cell) * LOG_STEP)

    @property
    def totals(self) -> Float[np.ndarray, " rows"]:
        """The weight of each row."""
        return self.weights.sum(axis=1)

    def take(self, rows: slice | Int[np.ndarray, " chosen"]) -> "LogHistogram":
        """Some of the rows."""
        return LogHistogram(self.first_cell, self.weights[rows])

    def mix(self, matrix: Float[np.ndarray, "new_rows rows"]) -> "LogHistogram":
        """Linear combinations of the rows, as a response matrix makes them."""
        return LogHistogram(self.first_cell, matrix @ self.weights)

    def over(self, other: "LogHistogram") -> "LogHistogram":
        """The distribution of the ratio of two independent quantities. Rows broadcast."""
        weights = signal.fftconvolve(self.weights, other.weights[:, ::-1], axes=1)
        return LogHistogram(self.first_cell - other.end_cell + 1, weights)
