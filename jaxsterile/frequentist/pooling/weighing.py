"""The jobs that weigh a pool's trials. They throw each again, which costs far less than its fit."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int
from scipy import special

from jaxsterile.frequentist.pooling.histograms import BINS, bin_of
from jaxsterile.frequentist.pooling.knots import lowest_along
from jaxsterile.frequentist.trials import thrown
from jaxsterile.kernel import Kernel
from jaxsterile.kernel.fitter import DataSets
from jaxsterile.kernel.stream import PACKET, Packets, packets_of
from jaxsterile.physics import Point
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.compiling import jit_for_throughput

_TILES_A_CALL = 4
_TRIALS_FOR_EACH_PROFILED = 8

PerTrial = Float[Array | np.ndarray, " trials"]
Matrix = Float[Array, "trials points"]
Moments = Complex[Array, "..."]
"""A weight and its square as one complex number, so that a histogram adds both in one pass."""


class Thrower(NamedTuple):
    """What decides a pool's trials, and how many of them and of the tested points go together."""

    kernel: Kernel
    members: Point
    seed: int
    chunk: int
    tile: int

    def statistics(self, first_trial: int) -> tuple[DataSets, PerTrial]:
        """Those of a chunk, and each trial's objective at the member that threw it."""
        numbers = (first_trial + np.arange(0, self.chunk, PACKET)) // PACKET
        packets = packets_of(self.members, self.seed, numbers, x64=self.kernel.is_general)
        return _thrown_again(self.kernel, packets)

    def tiles(self, points: Point, numbers: range) -> list[Point]:
        """Some of the points in tiles. The last is filled up, so that all compile as one."""
        padded = np.arange(numbers.start, numbers.stop + -len(numbers) % self.tile)
        rows = points.rows().reshape(*points.shape, -1)[padded.clip(max=numbers.stop - 1)]
        tiles = np.split(rows, len(rows) // self.tile)
        return [point_from_rows(points.names, tile) for tile in tiles]


@dataclass(frozen=True, eq=False)
class DensityJob:
    """For each trial, ln of the mixture's likelihood, plus half the objective at its member."""

    thrower: Thrower
    dtype = np.dtype([("log_density", "<f4", (PACKET,))])

    @property
    def size(self) -> int:
        """The packets of a call."""
        return self.thrower.chunk // PACKET

    def prepare(self) -> None:
        """Compile."""
        self._log_densities(0, members=1)

    def __call__(self, start: int) -> np.ndarray:
        """The records of `size` packets."""
        found = self._log_densities(start * PACKET, self.thrower.members.size)
        return found.astype("<f4").view(self.dtype)

    def _log_densities(self, first_trial: int, members: int) -> Float[np.ndarray, " trials"]:
        thrower, sums = self.thrower, []
        with jax.enable_x64(thrower.kernel.is_general):
            statistics, at_member = thrower.statistics(first_trial)
            for tile in thrower.tiles(thrower.members, range(members)):
                _, minus_2_log = _compared(thrower.kernel, statistics, tile)
                sums.append(_log_sum(minus_2_log, at_member, members))
        return special.logsumexp(np.array(sums, float), axis=0) - np.log(members)


@dataclass(frozen=True, eq=False)
class HistogramJob:
    """For each chunk of trials in turn, a record for each tested point, and some empty ones."""

    thrower: Thrower
    first_trial: int
    delta_chi2: Float[np.ndarray, " trials"]
    """Of each trial from the first, at its member."""
    log_density: Float[np.ndarray, " trials"]
    points: Point
    knots: Point | None
    """As (points, branches, knots), where the statistic is profiled."""
    dtype = np.dtype([("sums", "<f4", (BINS, 2)), ("totals", "<f4", (2,))])

    @property
    def size(self) -> int:
        """The points of a call."""
        return self.thrower.tile * min(_TILES_A_CALL, -(-self.points.size // self.thrower.tile))

    @property
    def records_a_chunk(self) -> int:
        """The points, rounded up to whole calls."""
        return self.points.size + -self.points.size % self.size

    def prepare(self) -> None:
        """Nothing: most of its code is that of `DensityJob`, and its calls are not timed."""

    def __call__(self, start: int) -> np.ndarray:
        """The records of `size` points."""
        thrower, kernel = self.thrower, self.thrower.kernel
        chunk, first = divmod(start, self.records_a_chunk)
        own = slice(chunk * thrower.chunk, (chunk + 1) * thrower.chunk)
        numbers = range(first, min(first + self.size, self.points.size))
        tiles = thrower.tiles(self.points, numbers)
        knots = [None] * len(tiles) if self.knots is None else thrower.tiles(self.knots, numbers)
        records = np.zeros((self.size // thrower.tile, thrower.tile), self.dtype)
        generator = np.random.default_rng([thrower.seed, self.first_trial + own.start])
        uniform = 1 - generator.random(thrower.chunk, np.float32)
        with jax.enable_x64(kernel.is_general):
            statistics, at_member = thrower.statistics(self.first_trial + own.start)
            lowest = np.asarray(at_member) - self.delta_chi2[own]
            log_mixture = self.log_density[own] - np.asarray(at_member) / 2
            for filled, tile, its_knots in zip(records, tiles, knots, strict=False):
                compared = _compared(kernel, statistics, tile)
                if its_knots is None:
                    sums = _histograms(*_weighed(*compared, lowest, log_mixture))
                    totals = np.asarray(sums).sum(axis=0)
                else:
                    *sample, totals = _profiled(
                        kernel, statistics, its_knots, *compared, lowest, log_mixture, uniform
                    )
                    sums = _histograms(*sample)
                filled["sums"] = _parted(np.asarray(sums).T)
                filled["totals"] = _parted(np.asarray(totals))
        return records.ravel()


def _parted(moments: Complex[np.ndarray, "..."]) -> Float[np.ndarray, "... 2"]:
    return np.stack([moments.real, moments.imag], axis=-1)


@jit_for_throughput
def _thrown_again(kernel: Kernel, packets: Packets) -> tuple[DataSets, PerTrial]:
    statistics, tested = thrown(kernel, packets)
    return statistics, tested.objective


@jit_for_throughput
def _compared(kernel: Kernel, statistics: DataSets, points: Point) -> tuple[Matrix, Matrix]:
    return kernel.compare(statistics, points)


@jit_for_throughput
def _log_sum(minus_2_log: Matrix, at_member: PerTrial, count: int) -> PerTrial:
    is_member = jnp.arange(minus_2_log.shape[1]) < count
    return jax.nn.logsumexp((at_member[:, None] - minus_2_log) / 2, axis=1, where=is_member)


def _weights(minus_2_log: Matrix, log_mixture: PerTrial) -> Matrix:
    return jnp.exp(-minus_2_log / 2 - log_mixture[:, None]).astype(jnp.float32)


def _cells(delta_chi2: Matrix) -> Int[Array, "trials points"]:
    """The place of each value in a flat table of (bins, points)."""
    points = delta_chi2.shape[1]
    return bin_of(delta_chi2) * points + jnp.arange(points, dtype=jnp.int32)


@jit_for_throughput
def _weighed(
    chi2: Matrix, minus_2_log: Matrix, lowest: PerTrial, log_mixture: PerTrial
) -> tuple[Int[Array, "trials points"], Moments]:
    weights = _weights(minus_2_log, log_mixture)
    return _cells(chi2 - lowest[:, None]), jax.lax.complex(weights, weights**2)


@jit_for_throughput
def _profiled(
    kernel: Kernel,
    statistics: DataSets,
    knots: Point,
    chi2: Matrix,
    minus_2_log: Matrix,
    lowest: PerTrial,
    log_mixture: PerTrial,
    uniform: PerTrial,
) -> tuple[Int[Array, "sample points"], Moments, Moments]:
    """`_weighed` for the trials that matter most to each point's tail, and the totals of all.

    The sample is unbiased: see Duffield, Lund and Thorup, "Priority sampling for estimation of
    arbitrary subset sums".
    """
    weights, trials = _weights(minus_2_log, log_mixture), len(lowest)
    # Profiling only lowers delta chi2, so a trial that starts low is seldom in the tail.
    importance = (1 + jnp.maximum(chi2 - lowest[:, None], 0).astype(jnp.float32)) ** 2
    priorities = (weights * importance).T / uniform
    highest, chosen = jax.lax.top_k(priorities, trials // _TRIALS_FOR_EACH_PROFILED + 1)
    chosen = chosen[:, :-1]
    own, own_importance, own_chi2 = (
        jnp.take_along_axis(each.T, chosen, axis=1) for each in (weights, importance, chi2)
    )
    raised = jnp.maximum(own, highest[:, -1:] / own_importance).T

    def profile(each: tuple[Point, Int[Array, " sample"]]) -> PerTrial:
        its_knots, numbers = each
        sample = jax.tree.map(lambda values: values[numbers], statistics)
        along, _ = kernel.compare(sample, jax.tree.map(jnp.ravel, its_knots))
        return lowest_along(along.reshape(-1, *its_knots.shape))

    delta_chi2 = jnp.minimum(jax.lax.map(profile, (knots, chosen)), own_chi2) - lowest[chosen]
    totals = jax.lax.complex(weights.sum(axis=0), (weights**2).sum(axis=0))
    return _cells(delta_chi2.T), jax.lax.complex(raised, raised**2), totals


@jit_for_throughput
def _histograms(cells: Int[Array, "trials points"], moments: Moments) -> Moments:
    """As (bins, points). Compiled together with `_weighed`, this would stop that vectorising."""
    sums = jnp.zeros(BINS * cells.shape[1], moments.dtype)
    return sums.at[cells.ravel()].add(moments.ravel()).reshape(BINS, -1)
