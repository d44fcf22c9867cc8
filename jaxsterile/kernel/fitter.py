"""The global fit: screen every dm2, then polish each minimum that could be the lowest."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.candidates import Candidates
from jaxsterile.kernel.features import Features
from jaxsterile.kernel.joint_polish import Expansion, expansion, polish_jointly
from jaxsterile.kernel.joint_screen import JointScreen
from jaxsterile.kernel.polish import Fits, polish
from jaxsterile.kernel.screen import Screen
from jaxsterile.kernel.surface import Quadratic, Surface
from jaxsterile.oscillation import Space, Sterile
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import matmul


class Tolerance(NamedTuple):
    """How far a screen can misjudge one minimum against another."""

    candidates: int
    """The most that are polished on each sheet."""
    chi2: float
    share: float
    """Of the depth."""


TOLERANCE, _COUNTING_TOLERANCE = Tolerance(4, 0.3, 0.02), Tolerance(8, 0.2, 0.03)
_JOINT_TOLERANCE = Tolerance(4, 1.0, 0.08)
_CANDIDATES_LISTED = 12

Statistics = Float[Array, "batch rank"]
Batch = Float[Array, " batch"]


class Part(eqx.Module):
    """The tables of the measurements in one channel."""

    features: Features
    surface: Surface

    @property
    def rank(self) -> int:
        """The length of its statistics and its signals."""
        return self.surface.coefficients.shape[-1]


class Kernel(eqx.Module):
    """Fits of one experiment, in float32. `compile_kernel` builds it.

    The objective is chi2 less a term that depends on the data alone.
    """

    space: Space = eqx.field(static=True)
    parts: tuple[Part, ...]
    bins: tuple[Int[np.ndarray, " _"], ...]
    """Where each part's data lie."""
    screen: Screen | JointScreen

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `throw` takes."""
        return sum(part.features.random_numbers for part in self.parts)

    def statistics(self, data: Float[Array, "batch bins"]) -> Statistics:
        """What the other methods take in place of data."""
        each = [
            jax.vmap(part.features.statistics)(data[:, bins])
            for part, bins in zip(self.parts, self.bins, strict=True)
        ]
        return jnp.hstack(each).astype(jnp.float32)

    def signal(self, point: Sterile) -> Float[Array, " rank"]:
        """What the other methods take in place of a point within the fit range."""
        pairs = zip(self.parts, self.space.amplitudes(point), strict=True)
        log_dm2 = jnp.log(point.dm2)
        return jnp.concatenate([part.surface.signal(log_dm2, jnp.asarray(a)) for part, a in pairs])

    def throw(self, point: Sterile, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        """The statistics of the pseudoexperiments that these standard normal numbers stand for."""
        counts = np.cumsum([part.features.random_numbers for part in self.parts])
        shares = self.split(self.signal(point)), jnp.split(normals, counts[:-1], axis=1)
        return jnp.hstack(
            [
                jax.vmap(part.features.throw, (None, None, 0))(point, signal, own)
                for part, signal, own in zip(self.parts, *shares, strict=True)
            ]
        )

    def objective(self, statistics: Float[Array, " rank"], signal: Float[Array, " rank"]) -> Array:
        """The objective of one data set at one point."""
        return jnp.sum(
            jnp.where(self._is_position, (statistics - signal) ** 2, statistics * signal)
        )

    def compare(
        self, statistics: Statistics, points: Sterile
    ) -> tuple[Float[Array, "batch points"], Float[Array, "batch points"]]:
        """The objective of every data set at every point, and -2 ln L with the same freedom."""
        signals, is_position = jax.vmap(self.signal)(points), self._is_position
        values = matmul(statistics, (signals * np.where(is_position, -2, 1)).T)
        values += jnp.sum(signals**2 * is_position, axis=1)
        values += jnp.sum(statistics**2 * is_position, axis=1, keepdims=True)
        blocks = [block for part in self.parts for block in part.features.other_blocks]
        log_dets = jax.vmap(lambda at: sum((b.log_det(at) for b in blocks), jnp.zeros(())))(points)
        return values, values + log_dets

    def fit(self, statistics: Statistics) -> Fits:
        """The global minimum of each data set."""
        count, margin, share = self._tolerance
        candidates = self._candidates(statistics, count)
        best = candidates.depth.min(axis=1, keepdims=True)
        found = self._polish(
            statistics, candidates, candidates.depth <= best + margin - share * best
        )
        winner = found.objective.argmin(axis=1, keepdims=True)
        fits = jax.tree.map(lambda field: jnp.take_along_axis(field, winner, axis=1)[:, 0], found)
        return fits._replace(converged=found.converged.all(axis=1) & jnp.isfinite(fits.objective))

    def delta_chi2(
        self, statistics: Statistics, signals: Float[Array, "batch rank"]
    ) -> tuple[Batch, Bool[Array, " batch"]]:
        """chi2 at each tested signal less the global minimum, and whether the fit converged.

        The tested point is a candidate in its own fit, so the difference is never negative.
        """
        fits = self.fit(statistics)
        tested = jax.vmap(self.objective)(statistics, signals)
        return jnp.maximum(tested - fits.objective, 0), fits.converged

    def local_minima(self, data: Float[np.ndarray, " bins"]) -> Fits:
        """The lowest dozen local minima of one data set, on each sheet."""
        with jax.enable_x64(False):
            return jax.device_get(_local_minima(self, data))

    def points(self, fits: Fits) -> Sterile:
        """Where fits ended."""
        coordinates = [each.clip(0, 1) for each in fits.coordinates]
        return self.space.point(math.e**fits.log_dm2, fits.sheet, coordinates)

    def split(self, vectors: Float[Array, "*batch rank"]) -> list[Array]:
        """Each part's share of statistics or signals."""
        return jnp.split(vectors, np.cumsum([part.rank for part in self.parts]), axis=-1)[:-1]

    @property
    def _is_position(self) -> Bool[np.ndarray, " rank"]:
        return np.concatenate([np.arange(p.rank) < p.surface.positions for p in self.parts])

    @property
    def _tolerance(self) -> Tolerance:
        if isinstance(self.screen, JointScreen):
            return _JOINT_TOLERANCE
        return TOLERANCE if self.screen.skews is None else _COUNTING_TOLERANCE

    def _candidates(self, statistics: Statistics, count: int) -> Candidates:
        return self.screen.candidates(self.split(statistics), count)

    def _polish(self, statistics: Statistics, candidates: Candidates, wanted: Array) -> Fits:
        if len(self.parts) == 1:
            is_rough = self._tolerance != TOLERANCE
            return polish(self._expand, statistics, candidates, wanted, has_long_valleys=is_rough)
        return polish_jointly(self._expand_jointly, statistics, candidates, wanted)

    def _expand(self, statistics: Statistics, log_dm2: Batch, amplitude: Batch) -> Quadratic:
        return self.parts[0].surface.expand(statistics, log_dm2, amplitude)

    def _expand_jointly(
        self, statistics: Statistics, sheet: Array, at: Sequence[Batch]
    ) -> Expansion:
        amplitudes = self.space.amplitudes_at(sheet, at[1:])
        each = [
            part.surface.expand(own, at[0], amplitude)
            for part, own, amplitude in zip(
                self.parts, self.split(statistics), amplitudes, strict=True
            )
        ]

        def total(log_dm2: Batch, *coordinates: Batch) -> Any:
            moves = map(jnp.subtract, self.space.amplitudes_at(sheet, coordinates), amplitudes)
            return sum(q.moved(log_dm2 - at[0], move) for q, move in zip(each, moves, strict=True))

        return expansion(total, at)


@jit_for_one_run
def _local_minima(kernel: Kernel, data: Float[Array, " bins"]) -> Fits:
    statistics = kernel.statistics(data[None])
    candidates = kernel._candidates(statistics, _CANDIDATES_LISTED)
    wanted = candidates.depth < jnp.maximum(candidates.depth.min(), 0) + 1
    found = kernel._polish(statistics, candidates, wanted)
    found = found._replace(converged=found.converged & jnp.isfinite(found.objective))
    return jax.tree.map(lambda field: field[0], found)
