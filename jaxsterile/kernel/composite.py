"""The kernel of experiments that include varying covariances or likelihood maps.

Its statistics are those of the other measurements' tables, and then the data themselves. Its signal
is ln dm2 and the coordinates of both angles.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.experiments.maps import Map
from jaxsterile.experiments.varying import factorised_terms
from jaxsterile.kernel.angles import coordinates_of, limits_of, point_at, rotations_at
from jaxsterile.kernel.candidates import Candidates
from jaxsterile.kernel.direct import Amplitudes
from jaxsterile.kernel.fitter import (
    Batch,
    Comparison,
    Kernel,
    Signals,
    Statistics,
    Tolerance,
    with_failures_marked,
)
from jaxsterile.kernel.joint_polish import Expansion, expansion, polish_jointly
from jaxsterile.kernel.joint_screen import JointScreen
from jaxsterile.kernel.polish import Fits
from jaxsterile.kernel.reduced import Place, Reduced
from jaxsterile.kernel.surface import Quadratic
from jaxsterile.kernel.tabulated import TabulatedKernel
from jaxsterile.oscillation import CHANNELS, Sterile

_TOLERANCE = Tolerance(6, 2.0, 0.08)
_LONGEST_STEP, _LONGEST_STRIDE = 0.06, 3  # In each angle's coordinate, and in nodes along dm2.
_SOFTENING_SIGMAS = 5.0
# A trial is also searched from its truth if its signal is strong, or if it is visible and no other
# search starts beside it.
_STRONG_CHI2, _VISIBLE_CHI2 = 80.0, 8.0
_NODES_BETWEEN_STARTS = 2


class CompositeKernel(Kernel):
    """The screen holds every covariance fixed. Newton's method then runs on chi2 itself."""

    tabulated: TabulatedKernel | None
    tabulated_bins: Int[np.ndarray, " _"]
    reduced: tuple[Reduced, ...]
    reduced_bins: tuple[Int[np.ndarray, " _"], ...]
    maps: tuple[Map, ...]
    screen: JointScreen | None
    """None while it is being built."""
    usual_sheets: int = eqx.field(static=True, default=1)
    """Those that trials search. The others are so far from no oscillation that only data thrown
    there end there, and those are searched from their truth."""

    is_slow: ClassVar[bool] = True

    @property
    def random_numbers(self) -> int:
        return sum(self._random_numbers)

    def statistics(self, data: Float[Array, "batch bins"]) -> Statistics:
        first = data[:, self.tabulated_bins]
        first = self.tabulated.statistics(first) if self.tabulated else first
        return jnp.hstack([first, *(data[:, b] for b in self.reduced_bins)]).astype(jnp.float32)

    def signal(self, point: Sterile) -> Place:
        return jnp.array([jnp.log(point.dm2), *coordinates_of(point)], jnp.float32)

    def throw(self, point: Sterile, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        first, *others = jnp.split(normals, np.cumsum(self._random_numbers)[:-1], axis=1)
        thrown = [self.tabulated.throw(point, first) if self.tabulated else first]
        for each, own in zip(self.reduced, others, strict=True):
            mean = each.mean(self.signal(point))
            thrown.append(mean + jax.vmap(each.covariance.noise, (None, 0))(mean, own))
        return jnp.hstack(thrown)

    def objective(self, statistics: Float[Array, " rank"], signal: Place) -> Array:
        (first, *data), point = self._split(statistics), self.amplitudes(signal)
        total = self.fixed_terms(signal, with_log_dets=True)
        if self.tabulated:
            total += self.tabulated.objective(first, self.tabulated.signal(point))
        return sum((r.misfit(x, signal) for r, x in zip(self.reduced, data, strict=True)), total)

    def are_solved(self, statistics: Statistics, signals: Signals) -> Bool[Array, " batch"]:
        first, *data = self._split(statistics)
        solved = jnp.ones(len(statistics), bool)
        if tabulated := self.tabulated:
            own_signals = jax.vmap(lambda at: tabulated.signal(self.amplitudes(at)))(signals)
            solved &= tabulated.are_solved(first, own_signals)
        for each, x in zip(self.reduced, data, strict=True):
            solved &= jax.vmap(each.is_solved)(x, signals)
        return solved

    def ended_solved(self, statistics: Statistics, fits: Fits) -> Bool[Array, " batch"]:
        return self.are_solved(statistics, jnp.column_stack([fits.log_dm2, *fits.coordinates]))

    def compare(self, statistics: Statistics, points: Sterile) -> Comparison:
        first, *data = self._split(statistics)
        offsets = [jnp.linalg.slogdet(each.precision)[1] for each in self.reduced]

        def at(signal: Place) -> tuple[Batch, Batch]:
            chi2 = jnp.full(len(statistics), self.fixed_terms(signal, with_log_dets=False))
            left_out = jnp.zeros(())
            for each, x, offset in zip(self.reduced, data, offsets, strict=True):
                misfit, log_det = factorised_terms(each.covariance, each.mean(signal), x)
                log_det += offset
                chi2 += misfit + each.covariance.chi2_has_log_det * log_det
                left_out += (not each.covariance.chi2_has_log_det) * log_det
            return chi2, chi2 + left_out

        own = jax.lax.map(at, jax.vmap(self.signal)(points))
        others = self.tabulated.compare(first, points) if self.tabulated else (0.0, 0.0)
        return own[0].T + others[0], own[1].T + others[1]

    def points(self, fits: Fits) -> Sterile:
        return point_at(math.e**fits.log_dm2, *fits.coordinates)

    def local_minima(self, data: Float[np.ndarray, " bins"]) -> Fits:
        """Where searches end that start all along dm2, so that nothing rests on the screen."""
        with jax.enable_x64(False):
            return jax.device_get(_from_everywhere(self, data))

    @staticmethod
    def amplitudes(at: Sequence[Any] | Array) -> Any:
        """All that tables read of the point at a place."""
        rotations = rotations_at(at[1], at[2])
        each = (getattr(rotations, f"sin2_2theta_{channel}") for channel in CHANNELS)
        return Amplitudes(jnp.exp(at[0]), *each)

    def fixed_terms(self, at: Place, *, with_log_dets: bool) -> Float[Array, ""]:
        """The terms of chi2 that do not depend on the data."""
        rotations = rotations_at(at[1], at[2])
        total = sum((each.chi2(jnp.exp(at[0]), rotations) for each in self.maps), 0 * at[0])
        for each in self.reduced:
            if with_log_dets and each.log_det is not None:
                total += each.log_det.derivatives(at[0], rotations.sin2_2theta_mue, 0)[0, 0, 0]
        return total

    def softened(self, means: Sequence[Array]) -> list[Array]:
        """Departures from no oscillation. Large ones shrink to logarithms, as their errors grow."""
        found = []
        for each, mean in zip(self.reduced, means, strict=True):
            null = each.covariance.null
            scale = 2 * null + _SOFTENING_SIGMAS * jax.lax.rsqrt(jnp.diag(each.precision))
            found.append(scale * jnp.arcsinh((mean - null) / scale))
        return found

    @property
    def _random_numbers(self) -> list[int]:
        first = self.tabulated.random_numbers if self.tabulated else 0
        return [first, *(each.covariance.random_numbers for each in self.reduced)]

    def _split(self, statistics: Float[Array, "*batch rank"]) -> list[Array]:
        sizes = [len(bins) for bins in self.reduced_bins]
        ends = np.cumsum([statistics.shape[-1] - sum(sizes), *sizes])
        return jnp.split(statistics, ends[:-1], axis=-1)

    @property
    def _tolerance(self) -> Tolerance:
        return _TOLERANCE

    def _screened(self, statistics: Statistics) -> list[Array]:
        first, *data = self._split(statistics)
        first = first[:, : self.tabulated.rank if self.tabulated else 0]
        return [jnp.hstack([jnp.ones((len(first), 1), first.dtype), first, *self.softened(data)])]

    def _candidates(self, statistics: Statistics, count: int) -> Candidates:
        assert self.screen is not None
        knots, loadings = (
            x[: self.usual_sheets] for x in (self.screen.knots, self.screen.loadings)
        )
        usual = replace(self.screen, knots=knots, loadings=loadings)
        return usual.candidates(self._screened(statistics), count)

    def _polish(
        self, statistics: Statistics, candidates: Candidates, wanted: Array, near: Signals | None
    ) -> Fits:
        assert self.screen is not None
        limits = limits_of(self.space)
        if near is not None:  # The screen is roughest for strong signals, whose truth is near.
            log_dm2, *angles = near.T[..., None]
            spacing = jnp.interp(
                log_dm2, self.screen.log_dm2, jnp.asarray(jnp.gradient(self.screen.log_dm2))
            )
            inside = tuple(
                jnp.clip(x, *ends) for x, ends in zip(angles, limits.tolist(), strict=True)
            )
            start = Candidates(0 * spacing, log_dm2, spacing, candidates.sheet[:, :1], inside)
            is_beside = wanted & (abs(candidates.log_dm2 - log_dm2) < _LONGEST_STRIDE * spacing)
            best = candidates.depth.min(axis=1, keepdims=True)
            is_needed = (best < -_STRONG_CHI2) | (best < -_VISIBLE_CHI2) & ~is_beside.any(1)[
                :, None
            ]
            candidates = jax.tree.map(lambda *both: jnp.hstack(both), candidates, start)
            wanted = jnp.hstack([wanted, is_needed])
        candidates = candidates._replace(node_spacing=_LONGEST_STRIDE * candidates.node_spacing)
        return polish_jointly(
            self._expand,
            statistics,
            candidates,
            wanted,
            limits=limits,
            longest_step=_LONGEST_STEP,
            gives_up=True,
        )

    def _expand(self, statistics: Statistics, sheet: Array, at: Sequence[Batch]) -> Expansion:
        (first, *data), centre = self._split(statistics), self.amplitudes(at)
        tabulated = self.tabulated
        local = tabulated and tabulated.around(first, at[0], tabulated.space.amplitudes(centre))
        log_dets = []
        for table in (each.log_det for each in self.reduced if each.log_det is not None):
            d = jax.vmap(table.derivatives, (0, 0, None), -1)(at[0], centre.sin2_2theta_mue, 2)
            log_dets.append(Quadratic(*d[[0, 1, 0, 2, 1, 0], [0, 0, 1, 0, 1, 2], 0]))

        def simple_terms(*place: Batch) -> Batch:
            point = self.amplitudes(place)
            total = jax.vmap(lambda *p: self.fixed_terms(jnp.stack(p), with_log_dets=False))(*place)
            if tabulated and local:
                total += local(place[0], tabulated.space.amplitudes(point))
            moves = place[0] - at[0], point.sin2_2theta_mue - centre.sin2_2theta_mue
            return sum((each.moved(*moves) for each in log_dets), total)

        found = expansion(simple_terms, at)
        for each, x in zip(self.reduced, data, strict=True):
            value, slopes, bends = jax.vmap(each.expand, out_axes=-1)(x, jnp.stack(at, axis=1))
            own = Expansion(value, list(slopes), [list(row) for row in bends])
            found = jax.tree.map(jnp.add, found, own)
        return found


@jax.jit
def _from_everywhere(kernel: CompositeKernel, data: Float[Array, " bins"]) -> Fits:
    assert kernel.screen is not None
    statistics = kernel.statistics(data[None])
    starts = kernel.screen.everywhere(kernel._screened(statistics), _NODES_BETWEEN_STARTS)
    # Each start is a batch's member of its own, so that the finished ones leave the queue.
    starts = jax.tree.map(jnp.transpose, starts)
    statistics = jnp.tile(statistics, (len(starts.depth), 1))
    found = kernel._polish(statistics, starts, jnp.ones(starts.depth.shape, bool), None)
    return with_failures_marked(kernel, statistics, jax.tree.map(jnp.ravel, found))
