"""The kernel of experiments whose chi2 is a product of data and point in each channel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.candidates import Candidates
from jaxsterile.kernel.features import Features
from jaxsterile.kernel.fitter import Batch, Comparison, Kernel, Signals, Statistics, Tolerance
from jaxsterile.kernel.joint_polish import Expansion, expansion, polish_jointly
from jaxsterile.kernel.joint_screen import JointScreen
from jaxsterile.kernel.polish import Fits, polish
from jaxsterile.kernel.screen import Screen
from jaxsterile.kernel.surface import Quadratic, Surface
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import matmul

TOLERANCE, _COUNTING_TOLERANCE = Tolerance(4, 0.3, 0.02), Tolerance(8, 0.2, 0.03)
_JOINT_TOLERANCE = Tolerance(4, 1.0, 0.08)

Local = Callable[[Batch, Sequence[Batch]], Any]
"""The objective at ln dm2 and each channel's amplitude, right to second order about one point."""


class Part(eqx.Module):
    """The tables of the measurements in one channel."""

    features: Features
    surface: Surface

    @property
    def rank(self) -> int:
        """The length of its statistics and its signals."""
        return self.surface.coefficients.shape[-1]


class TabulatedKernel(Kernel):
    """Its statistics and its signals are those of its parts, side by side."""

    parts: tuple[Part, ...]
    bins: tuple[Int[np.ndarray, " _"], ...]
    """Where each part's data lie."""
    screen: Screen | JointScreen | None
    """None within a larger kernel, which has its own."""

    @property
    def random_numbers(self) -> int:
        return sum(part.features.random_numbers for part in self.parts)

    @property
    def rank(self) -> int:
        """The length of the tables' statistics."""
        return sum(part.rank for part in self.parts)

    @property
    def is_position(self) -> Bool[np.ndarray, " rank"]:
        """Which of them enter the objective as a squared distance, and not as a product."""
        return np.concatenate([np.arange(p.rank) < p.surface.positions for p in self.parts])

    def statistics(self, data: Float[Array, "batch bins"]) -> Statistics:
        each = [
            jax.vmap(part.features.statistics)(data[:, bins])
            for part, bins in zip(self.parts, self.bins, strict=True)
        ]
        return jnp.hstack(each).astype(jnp.float32)

    def signal(self, point: Sterile) -> Float[Array, " rank"]:
        pairs = zip(self.parts, self.space.amplitudes(point), strict=True)
        log_dm2 = jnp.log(point.dm2)
        return jnp.concatenate([part.surface.signal(log_dm2, jnp.asarray(a)) for part, a in pairs])

    def throw(self, point: Sterile, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        counts = np.cumsum([part.features.random_numbers for part in self.parts])
        shares = self.split(self.signal(point)), jnp.split(normals, counts[:-1], axis=1)
        return jnp.hstack(
            [
                jax.vmap(part.features.throw, (None, None, 0))(point, signal, own)
                for part, signal, own in zip(self.parts, *shares, strict=True)
            ]
        )

    def objective(self, statistics: Float[Array, " rank"], signal: Float[Array, " rank"]) -> Array:
        return jnp.sum(jnp.where(self.is_position, (statistics - signal) ** 2, statistics * signal))

    def compare(self, statistics: Statistics, points: Sterile) -> Comparison:
        signals, is_position = jax.vmap(self.signal)(points), self.is_position
        values = matmul(statistics, (signals * np.where(is_position, -2, 1)).T)
        values += jnp.sum(signals**2 * is_position, axis=1)
        values += jnp.sum(statistics**2 * is_position, axis=1, keepdims=True)
        blocks = [block for part in self.parts for block in part.features.other_blocks]
        log_dets = jax.vmap(lambda at: sum((b.log_det(at) for b in blocks), jnp.zeros(())))(points)
        return values, values + log_dets

    def points(self, fits: Fits) -> Sterile:
        coordinates = [each.clip(0, 1) for each in fits.coordinates]
        return self.space.point(math.e**fits.log_dm2, fits.sheet, coordinates)

    def split(self, vectors: Float[Array, "*batch rank"]) -> list[Array]:
        """Each part's share of statistics or signals."""
        return jnp.split(vectors, np.cumsum([part.rank for part in self.parts]), axis=-1)[:-1]

    def around(self, statistics: Statistics, log_dm2: Batch, amplitudes: Sequence[Batch]) -> Local:
        """Each data set's objective near its own point."""
        shares = zip(self.parts, self.split(statistics), amplitudes, strict=True)
        each = [part.surface.expand(own, log_dm2, amplitude) for part, own, amplitude in shares]

        def total(new_log_dm2: Batch, new_amplitudes: Sequence[Batch]) -> Any:
            moves = zip(each, map(jnp.subtract, new_amplitudes, amplitudes), strict=True)
            return sum(quadratic.moved(new_log_dm2 - log_dm2, move) for quadratic, move in moves)

        return total

    @property
    def _tolerance(self) -> Tolerance:
        if not isinstance(self.screen, Screen):
            return _JOINT_TOLERANCE
        return TOLERANCE if self.screen.skews is None else _COUNTING_TOLERANCE

    @property
    def _largest_fall(self) -> float:
        return 1.0

    def _candidates(self, statistics: Statistics, count: int) -> Candidates:
        assert self.screen is not None
        return self.screen.candidates(self.split(statistics), count)

    def _polish(
        self, statistics: Statistics, candidates: Candidates, wanted: Array, near: Signals | None
    ) -> Fits:
        if len(self.parts) == 1:
            is_rough = self._tolerance != TOLERANCE
            return polish(
                self._expand,
                statistics,
                candidates,
                wanted,
                has_long_valleys=is_rough,
                largest_fall=self._largest_fall,
            )
        return polish_jointly(self._expand_jointly, statistics, candidates, wanted)

    def _expand(self, statistics: Statistics, log_dm2: Batch, amplitude: Batch) -> Quadratic:
        return self.parts[0].surface.expand(statistics, log_dm2, amplitude)

    def _expand_jointly(self, statistics: Statistics, sheet: Any, at: Sequence[Batch]) -> Expansion:
        local = self.around(statistics, at[0], self.space.amplitudes_at(sheet, at[1:]))
        return expansion(lambda u, *rest: local(u, self.space.amplitudes_at(sheet, rest)), at)
