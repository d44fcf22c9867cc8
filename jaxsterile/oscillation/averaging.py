"""The average of sin^2(1.267 dm2 L/E) over each bin's baselines and energies.

The phase reaches thousands of radians, so sampling it at nodes would alias into false signals.
Instead L, E and dm2 share one fine logarithmic grid. There the distribution of L/E is a
convolution, each of its cells is integrated in closed form, and the average at every dm2 is one
more convolution.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy import ndimage, signal

from jaxsterile.errors import InputError
from jaxsterile.oscillation.parameters import DM2_RANGE_EV2, MAX_DM2_EV2, Sterile
from jaxsterile.oscillation.probability import PHASE_RAD, Channel, channel_probability
from jaxsterile.runs.cache import Arrays, cached

LOG_STEP = 4e-4
"""The width of a cell in ln L, ln E and ln dm2."""

_MIN_DM2_EV2 = 1e-4  # Below it the phase is small, and the average grows as dm2^2.
_STRIDES = (32, 16, 8, 4, 2)  # Cells between the nodes of a table.
_BINS_AT_A_TIME = 256
_PADDING = 12 * _STRIDES[0]  # Cells beyond each end, in which a spline's edge effects die out.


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
        first, size = below.min(), np.ptp(below) + 2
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

    def mix(self, matrix: Float[np.ndarray, "new_rows rows"]) -> "LogHistogram":
        """Linear combinations of the rows, as a response matrix makes them."""
        return LogHistogram(self.first_cell, matrix @ self.weights)

    def __truediv__(self, other: "LogHistogram") -> "LogHistogram":
        """The distribution of the ratio of two independent quantities. Rows broadcast."""
        weights = signal.fftconvolve(self.weights, other.weights[:, ::-1], axes=1)
        return LogHistogram(self.first_cell - other.end_cell + 1, weights)


class AveragedOscillation(eqx.Module):
    """Each bin's mean of sin^2(1.267 dm2 L/E), as a cubic spline in ln dm2.

    `l_over_e` has one row a bin, in m/MeV. Over the fit range the spline is within
    `tolerance`, which may differ from bin to bin.

    >>> bin = AveragedOscillation(LogHistogram.flat(9, 11) / LogHistogram.flat(3, 4))
    >>> round(float(bin(100.0)[0]), 3)
    0.5
    """

    coefficients: Float[Array, "nodes bins"]
    first_log_dm2: float = eqx.field(static=True)
    log_step: float = eqx.field(static=True)

    def __init__(self, l_over_e: LogHistogram, tolerance: ArrayLike = 1e-5) -> None:
        allowed = np.broadcast_to(np.asarray(tolerance, float), len(l_over_e.weights))
        first = math.floor(math.log(_MIN_DM2_EV2) / LOG_STEP) - _PADDING
        end = math.ceil(math.log(MAX_DM2_EV2) / LOG_STEP) + _PADDING
        inputs = b"averages", str((l_over_e.first_cell, l_over_e.weights.shape)).encode()
        table = cached(
            [*inputs, l_over_e.weights.tobytes(), allowed.tobytes()],
            lambda: _table(l_over_e, first, end, allowed),
        )
        # float32 rounds far below the tolerance, and lets both precisions share one copy.
        with jax.ensure_compile_time_eval():
            self.coefficients = jnp.asarray(table["coefficients"])
        self.first_log_dm2 = first * LOG_STEP
        self.log_step = int(table["stride"]) * LOG_STEP

    def __call__(self, dm2: ArrayLike) -> Float[Array, " bins"]:
        """The averages at one mass splitting in eV^2. NaN outside [0, 1000]."""
        dm2 = jnp.asarray(dm2, float)
        tabulated = jnp.maximum(dm2, _MIN_DM2_EV2)
        position = (jnp.log(tabulated) - self.first_log_dm2) / self.log_step
        node = jnp.floor(position).astype(jnp.int32)
        t = position - node
        basis = ((1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 3 * (t + t**2 - t**3) + 1, t**3)
        rows = (self.coefficients[node + offset].astype(dm2.dtype) for offset in range(-1, 3))
        spline = sum(weight / 6 * row for weight, row in zip(basis, rows, strict=True))
        small_phase = jnp.where(dm2 < _MIN_DM2_EV2, (dm2 / _MIN_DM2_EV2) ** 2, 1.0)
        return jnp.where((dm2 >= 0) & (dm2 <= MAX_DM2_EV2), spline * small_phase, jnp.nan)

    def probability(self, channel: Channel, point: Sterile) -> Float[Array, " bins"]:
        """Each bin's mean probability at one point."""
        return channel_probability(channel, point, self(point.dm2))


def _table(
    l_over_e: LogHistogram, first: int, end: int, tolerance: Float[np.ndarray, " bins"]
) -> Arrays:
    """The spline with the largest stride that suits every bin. A few bins are done at a time."""
    totals = l_over_e.weights.sum(axis=1)
    if not (totals > 0).all():
        raise InputError(f"bin {np.argmin(totals > 0)} has no events to average over")
    checked_cells = round(math.log(DM2_RANGE_EV2[1]) / LOG_STEP) - first

    def spline(start: int, strides: Sequence[int]) -> tuple[int, np.ndarray]:
        rows = LogHistogram(l_over_e.first_cell, l_over_e.weights[start : start + _BINS_AT_A_TIME])
        stride, found = _coarsest_spline(
            _averages(rows, first, end),
            checked_cells,
            strides,
            tolerance[start : start + _BINS_AT_A_TIME],
        )
        return stride, found.T.astype(np.float32)

    parts = {start: spline(start, _STRIDES) for start in range(0, len(totals), _BINS_AT_A_TIME)}
    finest = min(stride for stride, _ in parts.values())
    columns = [
        found if stride == finest else spline(start, [finest])[1]
        for start, (stride, found) in parts.items()
    ]
    return {"stride": np.array(finest), "coefficients": np.hstack(columns)}


def _averages(l_over_e: LogHistogram, first: int, end: int) -> Float[np.ndarray, "bins cells"]:
    """The averages at every dm2 cell from `first` up to `end`."""
    totals = l_over_e.weights.sum(axis=1, keepdims=True)
    cells = np.arange(first + l_over_e.first_cell, end + l_over_e.end_cell - 1)
    double_phase = 2 * PHASE_RAD * np.exp(cells * LOG_STEP)
    cell_average = (1 - np.cos(double_phase) * np.sinc(double_phase * LOG_STEP / (2 * np.pi))) / 2
    shares = (l_over_e.weights / totals)[:, ::-1]
    return signal.fftconvolve(cell_average[None], shares, mode="valid", axes=1)


def _coarsest_spline(
    averages: Float[np.ndarray, "bins cells"],
    checked_cells: int,
    strides: Sequence[int],
    tolerance: Float[np.ndarray, " bins"],
) -> tuple[int, Float[np.ndarray, "bins nodes"]]:
    """The largest stride, with its B-spline, that is within tolerance midway between nodes."""
    for stride in strides:
        spline = ndimage.spline_filter1d(averages[:, ::stride], order=3, axis=1)
        midway = (spline[:, :-3] + 23 * (spline[:, 1:-2] + spline[:, 2:-1]) + spline[:, 3:]) / 48
        exact = averages[:, 3 * stride // 2 : checked_cells : stride]
        if (np.abs(midway[:, : exact.shape[1]] - exact).max(axis=1) < tolerance).all():
            return stride, spline
    raise InputError(
        "L/E is too sharply defined to follow the oscillation up to 100 eV^2: "
        "give the source or the detector a size, or the energy a resolution"
    )
