"""The average of a shape over each bin's baselines and energies, for every mass splitting.

The phase reaches thousands of radians, so sampling it at nodes would alias into false signals.
Instead L, E and dm2 share one fine logarithmic grid. There the distribution of L/E is a
convolution, each of its cells is integrated by the shape itself, and the average at every dm2 is
one more convolution.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int
from scipy import fft, ndimage

from jaxsterile.errors import InputError
from jaxsterile.numerics.splines import smooth_step, uniform_basis
from jaxsterile.physics.channels import PHASE_RAD
from jaxsterile.physics.exposure import SLICE_STEP, Exposure
from jaxsterile.physics.histograms import LOG_STEP, LogHistogram
from jaxsterile.physics.parameters import DM2_RANGE_EV2, MIN_DM2_EV2
from jaxsterile.physics.points import MAX_DM2_EV2
from jaxsterile.physics.terms import Shape
from jaxsterile.runs.cache import Arrays, cached
from jaxsterile.runs.progress import progress_bar

_STRIDES = (32, 16, 8, 4, 2)  # Cells between the nodes of a table.
_PADDING = 12 * _STRIDES[0]  # Cells beyond each end, in which a spline's edge effects die out.
_FIRST_CELL = math.floor(math.log(MIN_DM2_EV2) / LOG_STEP) - _PADDING
_END_CELL = math.ceil(math.log(MAX_DM2_EV2) / LOG_STEP) + _PADDING
_ROUNDING = 1e-5
_SERIES_AT_A_TIME = 512  # Bins times functions, or bins times energies.
# Beyond the usual range, sharp edges leave ripples that no spline follows. A table may miss them
# by this many times the tolerance, but by no more than the second number.
_HEAVY_LEEWAY = 30
_LARGEST_HEAVY_ERROR = 3e-3
# There single simulated events leave far larger ones, which are only the simulation's noise.
# So each event is spread in ln(L/E), with a share that rises between these mass splittings.
_EVENT_SPREAD = 0.005
_SPREAD_FROM_EV2 = (DM2_RANGE_EV2[1], 1.5 * DM2_RANGE_EV2[1])

Averages = Float[np.ndarray, "bins functions dm2"]


class ShapeTable(eqx.Module):
    """Each bin's mean of a shape's functions, as a cubic spline in ln dm2."""

    # float32 rounds far below the tolerance, and lets both precisions share one copy.
    coefficients: Float[Array, "nodes functions bins"]
    first_log_dm2: float = eqx.field(static=True)
    log_step: float = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        shape: Shape,
        exposure: Exposure,
        tolerance: ArrayLike,
        highest_dm2_ev2: float,
        *,
        slice_step: float = SLICE_STEP,
        model: str = "",
    ) -> Self:
        """A table that is within `tolerance` up to this mass splitting, or the shape's own.

        `model` tells the code that the shape calls from any other, for the cache.
        """
        l_over_e = exposure.l_over_e()
        if not (l_over_e.totals > 0).all():
            raise InputError(f"bin {np.argmin(l_over_e.totals > 0)} has no events to average over")
        allowed = np.broadcast_to(np.maximum(tolerance, shape.tolerance), len(l_over_e.weights))
        energies_mev = np.sqrt([np.prod(exposure.energy_range_mev)])
        if shape.depends_on_energy:
            energies_mev = exposure.slice_energies_mev(slice_step)
        inputs = [
            model.encode(),
            repr((l_over_e.first_cell, l_over_e.weights.shape)).encode(),
            repr((highest_dm2_ev2, exposure.is_simulated)).encode(),
            l_over_e.weights.tobytes(),
            allowed.tobytes(),
            _values_of(shape, energies_mev).tobytes(),
        ]
        if shape.depends_on_energy:
            inputs += [energies_mev.tobytes(), exposure.l_over_e(np.log).weights.tobytes()]

        def build() -> Arrays:
            slices = [(float(energies_mev[0]), l_over_e)]
            if shape.depends_on_energy:
                slices = exposure.slices(slice_step)
            spreads_events = exposure.is_simulated and highest_dm2_ev2 > _SPREAD_FROM_EV2[0]
            convolution = _Convolution(shape, slices, l_over_e.totals, spreads_events)
            return _table(convolution, allowed, highest_dm2_ev2)

        table = cached(inputs, build)
        with jax.ensure_compile_time_eval():
            coefficients = jnp.asarray(table["coefficients"])
        return cls(coefficients, _FIRST_CELL * LOG_STEP, int(table["stride"]) * LOG_STEP)

    def __call__(
        self,
        dm2: ArrayLike,
        first: Int[Array, ""] | int = 0,
        count: int | None = None,
        *,
        vanishes_with_the_phase: bool = True,
    ) -> Float[Array, "count bins"]:
        """`count` functions from `first` at a mass splitting in eV^2. NaN outside [0, 1000]."""
        dm2 = jnp.asarray(dm2, float)
        position = (jnp.log(jnp.maximum(dm2, MIN_DM2_EV2)) - self.first_log_dm2) / self.log_step
        node, shares = uniform_basis(position)
        _, functions, bins = self.coefficients.shape
        spline = jnp.zeros((), dm2.dtype)
        for offset, share in enumerate(shares):
            corner = jnp.array([node + offset, first, 0], jnp.int32)
            rows = jax.lax.dynamic_slice(self.coefficients, corner, (1, count or functions, bins))
            spline += share * rows[0].astype(dm2.dtype)
        if vanishes_with_the_phase:
            spline *= jnp.where(dm2 < MIN_DM2_EV2, (dm2 / MIN_DM2_EV2) ** 2, 1.0)
        return jnp.where((dm2 >= 0) & (dm2 <= MAX_DM2_EV2 * (1 + _ROUNDING)), spline, jnp.nan)


def _values_of(
    shape: Shape, energies_mev: Float[np.ndarray, " energies"]
) -> Float[np.ndarray, "energies functions phases"]:
    """Values that tell a shape from any other, and from its own edited code."""
    phases_rad = np.geomspace(1e-3, 1e4, 256)
    return np.array([shape.cell_averages(phases_rad, energy_mev) for energy_mev in energies_mev])


def _table(
    convolution: "_Convolution",
    tolerance: Float[np.ndarray, " bins"],
    highest_dm2_ev2: float,
) -> Arrays:
    """The spline with the largest stride that suits every bin. A few bins are done at a time."""
    series_a_bin = max(convolution.functions, len(convolution.slices), 2)
    size = max(_SERIES_AT_A_TIME // series_a_bin, 1)
    groups = [slice(start, start + size) for start in range(0, len(tolerance), size)]

    def spline(rows: slice, strides: Sequence[int]) -> tuple[int, Averages]:
        return _coarsest_spline(convolution.of(rows), strides, tolerance[rows], highest_dm2_ev2)

    found: list[tuple[int, Averages]] = []
    is_long = convolution.functions > 1 and len(groups) > 2
    with progress_bar("Averaging the oscillation", len(groups), show=is_long) as advance:
        for rows in groups:
            coarsest = found[-1][0] if found else _STRIDES[0]
            found.append(spline(rows, [stride for stride in _STRIDES if stride <= coarsest]))
            advance(1)
    finest = found[-1][0]
    columns = [
        coefficients if stride == finest else spline(rows, [finest])[1]
        for rows, (stride, coefficients) in zip(groups, found, strict=True)
    ]
    coefficients = np.ascontiguousarray(np.concatenate(columns).transpose(2, 1, 0))
    return {"stride": np.array(finest), "coefficients": coefficients}


class _Convolution:
    """The cell averages of a shape, in Fourier space, ready for any bins of an exposure."""

    def __init__(
        self,
        shape: Shape,
        slices: Sequence[tuple[float, LogHistogram]],
        totals: Float[np.ndarray, " bins"],
        spreads_events: bool,
    ) -> None:
        self.slices = [ratios for _, ratios in slices]
        self.totals = totals
        self.spreads_events = spreads_events
        ratios = self.slices[0]
        cells = np.arange(_FIRST_CELL + ratios.first_cell, _END_CELL + ratios.end_cell - 1)
        self.length = _STRIDES[0] * fft.next_fast_len(math.ceil(len(cells) / _STRIDES[0]))
        phase_rad = PHASE_RAD * np.exp(cells * LOG_STEP)
        self.spectra = np.stack(
            [fft.rfft(shape.cell_averages(phase_rad, mev), self.length).T for mev, _ in slices],
            axis=1,
        )
        self.functions = self.spectra.shape[-1]

    def of(self, rows: slice) -> Callable[[int], Averages]:
        """For these bins, a function that gives the averages at every so many cells of dm2."""
        shares = np.stack([each.weights[rows] for each in self.slices], axis=1)
        shares /= self.totals[rows, None, None]
        is_used = abs(shares).sum(axis=2).max(axis=0) > 1e-9
        weights = fft.rfft(shares[:, is_used], self.length).conj().transpose(2, 0, 1)
        product = weights @ self.spectra[:, is_used]

        def averages(step: int) -> Averages:
            sharp = self._every(step, product)
            if not self.spreads_events:
                return sharp
            frequency = 2 * np.pi * fft.rfftfreq(self.length, LOG_STEP)
            damping = np.exp(-((frequency * _EVENT_SPREAD) ** 2) / 2)
            spread = self._every(step, product * damping[:, None, None])
            log_dm2 = (_FIRST_CELL + step * np.arange(sharp.shape[-1])) * LOG_STEP
            share = smooth_step(log_dm2, *np.log(_SPREAD_FROM_EV2))
            return sharp + share * (spread - sharp)

        return averages

    def _every(self, step: int, spectrum: Complex[np.ndarray, "waves bins functions"]) -> Averages:
        """Every `step`-th value of a real series. Folding its spectrum picks them."""
        length = self.length // step
        if step > 1:
            folded = spectrum[:-1].reshape(step // 2, length, *spectrum.shape[1:]).sum(axis=0)
            # The negative frequencies mirror these. The lowest and the highest have no twin.
            folded[0] += (spectrum[-1] - spectrum[0]) / 2
            waves = np.arange(length // 2 + 1)
            spectrum = (folded[waves] + folded[-waves].conj()) / step
        values = fft.irfft(spectrum, length, axis=0)
        return np.moveaxis(values[: math.ceil((_END_CELL - _FIRST_CELL) / step)], 0, -1)


def _coarsest_spline(
    averages: Callable[[int], Averages],
    strides: Sequence[int],
    tolerance: Float[np.ndarray, " bins"],
    highest_dm2_ev2: float,
) -> tuple[int, Averages]:
    """The largest stride, with its B-spline, that is within tolerance midway between nodes."""
    for stride in strides:
        values = averages(stride // 2)
        spline = ndimage.spline_filter1d(values[..., ::2], order=3, axis=-1)
        midway = (
            spline[..., :-3] + 23 * (spline[..., 1:-2] + spline[..., 2:-1]) + spline[..., 3:]
        ) / 48
        exact = values[..., 3::2][..., : midway.shape[-1]]
        errors = abs(midway - exact).max(axis=1)

        dm2 = np.exp((_FIRST_CELL + stride * (1.5 + np.arange(errors.shape[1]))) * LOG_STEP)
        heavy = np.maximum(np.minimum(_HEAVY_LEEWAY * tolerance, _LARGEST_HEAVY_ERROR), tolerance)
        allowed = np.where(dm2 <= DM2_RANGE_EV2[1], tolerance[:, None], heavy[:, None])
        is_in_range = (dm2 >= MIN_DM2_EV2) & (dm2 <= highest_dm2_ev2)
        if (errors < allowed)[:, is_in_range].all():
            return stride, spline.astype(np.float32)
    raise InputError(
        f"L/E is too sharply defined to follow the oscillation up to {highest_dm2_ev2:g} eV^2: "
        "give the source or the detector a size, or the energy a resolution"
    )
