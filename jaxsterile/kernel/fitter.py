"""The kernel: a sum of terms, a coarse scan of it, and a refinement of each likely minimum."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.chart import Chart
from jaxsterile.kernel.refinement import LONGEST_STEP, LONGEST_STRIDE, Candidates, Refinement
from jaxsterile.kernel.search.scan import CoarseScan, Projections
from jaxsterile.kernel.terms.table import TableTerm
from jaxsterile.kernel.terms.term import Comparison, Statistics, Term
from jaxsterile.numerics.minima import FAR, LocalMinima, lowest_minima, lowest_of_bands
from jaxsterile.numerics.newton import Batch, Minima
from jaxsterile.physics import Point

# The tested point is also a start if the signal is strong, or if it is visible and no other search
# starts beside it.
_STRONG_CHI2, _VISIBLE_CHI2 = 80.0, 8.0
_MOST_FOR_COVARIANCES_CHI2 = 4.0
_RESIDUE_CHI2 = 1e-9

DataSets = tuple[Statistics, ...]
"""Each term's statistics of a batch of data sets."""

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Several = TypeVar("Several", Candidates, Minima)


class Effort(NamedTuple):
    """Which starts are refined. The margins allow for how far the coarse scan can misjudge."""

    minima: int
    """The most local minima on each branch."""
    margin_chi2: float
    margin_share: float
    """Of the depth."""
    covariance_share: float = 0.0
    """More of the depth, up to a limit, for a scan that holds a varying covariance fixed."""
    bands: int = 0
    """Equal parts of the scan whose lowest nodes are starts too, lest ripples take every place."""
    starts_at_tested: bool = False
    """For a scan that is rough on strong signals."""
    revisits: bool = False
    """Whether doubtful data are also refined from every likely node, minimum or not."""


class Fits(NamedTuple):
    """The global minimum of each data set."""

    objective: Batch
    point: Point
    converged: Bool[Array, " batch"]


class Tested(NamedTuple):
    """The point that each data set is held against, and its objective there."""

    point: Point
    objective: Batch
    is_solved: Bool[Array, " batch"]


class _Rounds(NamedTuple):
    number: Int[Array, ""]
    best: Minima
    likely_so_far: Int[Array, "batch places"]
    """How many nodes, up to each, are to be revisited."""


def at_own_precision(
    method: Callable[Concatenate["Kernel", Arguments], Returned],
) -> Callable[Concatenate["Kernel", Arguments], Returned]:
    """Run at the kernel's precision, since one job may hold kernels of both."""

    @wraps(method)
    def wrapped(
        kernel: "Kernel", /, *arguments: Arguments.args, **named: Arguments.kwargs
    ) -> Returned:
        def cast(value: object) -> object:
            is_real = (
                isinstance(value, float) or getattr(value, "dtype", np.dtype(bool)).kind == "f"
            )
            return jnp.asarray(value, float) if is_real else value

        with jax.enable_x64(kernel.is_general):
            return method(kernel, *jax.tree.map(cast, arguments), **jax.tree.map(cast, named))

    return wrapped


class Kernel(eqx.Module):
    """Throws and fits of one experiment. `compile_kernel` builds it.

    The objective is chi2 less a term that depends on the data alone.
    """

    terms: tuple[Term, ...]
    scan: CoarseScan
    refinement: Refinement
    chart: Chart = eqx.field(static=True)
    effort: Effort = eqx.field(static=True)
    is_general: bool = eqx.field(static=True)
    """The general fitter runs on the experiment's own chi2 in float64. Tuned ones use float32."""

    @property
    def is_slow(self) -> bool:
        """Whether a fit may take nearer a millisecond than ten microseconds."""
        return not all(isinstance(term, TableTerm) for term in self.terms)

    @property
    def is_quick_plane(self) -> bool:
        """Whether it has two parameters, and fits them in tens of microseconds at most."""
        has_costly_term = any(term.is_costly for term in self.terms)
        return len(self.chart.knees) <= 2 and not self.is_general and not has_costly_term

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `throw` takes."""
        return sum(term.random_numbers for term in self.terms)

    @at_own_precision
    def statistics(self, data: Float[Array, "batch bins"]) -> DataSets:
        """What the other methods take in place of rescaled data."""
        return tuple(term.statistics(data) for term in self.terms)

    @at_own_precision
    def throw(self, point: Point, normals: Float[Array, "batch random_numbers"]) -> DataSets:
        """The pseudoexperiments at one point that these standard normal numbers stand for."""
        ends = np.cumsum([term.random_numbers for term in self.terms])
        shares = jnp.split(normals, ends[:-1], axis=1)
        return tuple(term.throw(point, own) for term, own in zip(self.terms, shares, strict=True))

    @at_own_precision
    def tested(self, statistics: DataSets, point: Point) -> Tested:
        """Each data set at one point that all share, or at a point of its own."""
        is_shared = not any(np.ndim(value) for value in point.values)
        points = jax.tree.map(lambda v: jnp.broadcast_to(v, len(statistics[0])), point)

        def one(own: DataSets, at: Point) -> tuple[Array, Array]:
            pairs = list(zip(self.terms, own, strict=True))
            objective = sum(term.objective(x, at) for term, x in pairs)
            return jnp.asarray(objective), jnp.array([t.is_solved(x, at) for t, x in pairs]).all()

        batched = jax.vmap(one, (0, None if is_shared else 0))
        return Tested(points, *batched(statistics, point if is_shared else points))

    @at_own_precision
    def compare(self, statistics: DataSets, points: Point) -> Comparison:
        """The objective of every data set at every point, and -2 ln L with the same freedom."""
        each = [term.compare(own, points) for term, own in zip(self.terms, statistics, strict=True)]
        return jax.tree.map(lambda *parts: sum(parts), *each)

    @at_own_precision
    def fit(
        self, statistics: DataSets, tested: Point, window: Int[Array, "batch 2"] | None = None
    ) -> Fits:
        """The global minimum of each data set, which is to be held against a `tested` point.

        With a `window`, searches start only from the nodes from its first number up to its second.
        """
        projections = self.scan.project(self.terms, statistics)
        profile = self._profile(projections, window)
        starts, depth = self._local_minima(projections, profile)
        if (scan := self.scan.hopeful()) is not None:
            hopeful = replace(self, scan=scan, effort=self.effort._replace(bands=0))
            extra, _ = hopeful._local_minima(projections, hopeful._profile(projections, window))
            starts = _with_new(starts, extra)
        if self.effort.starts_at_tested:
            starts = self._with_tested(starts, depth, tested)
        if self.effort.revisits:
            found = self._revisited(statistics, starts, projections, profile)
        else:
            found = _lowest(self.refinement.refine(self.terms, statistics, starts))
        point = self.refinement.point(found.position[:, 0])
        ended = self.tested(statistics, point)
        is_sound = jnp.isfinite(found.value[:, 0]) & ended.is_solved
        return Fits(found.value[:, 0], ended.point, found.converged[:, 0] & is_sound)

    def delta_chi2(
        self, statistics: DataSets, tested: Tested
    ) -> tuple[Batch, Bool[Array, " batch"]]:
        """chi2 at the tested point less the global minimum, and whether the fit converged.

        The tested point is a candidate in its own fit, so the difference is never negative.
        """
        fits = self.fit(statistics, tested.point)
        return above(tested.objective, fits.objective), fits.converged & tested.is_solved

    def _profile(
        self, projections: Projections, window: Int[Array, "batch 2"] | None
    ) -> Float[Array, "batch branches nodes"]:
        profile = self.scan.profile(projections)
        if window is None:
            return profile
        node = jnp.arange(profile.shape[-1])
        is_inside = (node >= window[:, :1]) & (node < window[:, 1:])
        return jnp.where(is_inside[:, None], profile, FAR)

    def _margin(self, lowest: Array) -> Array:
        effort, depth = self.effort, abs(lowest)
        for_covariances = jnp.minimum(effort.covariance_share * depth, _MOST_FOR_COVARIANCES_CHI2)
        return effort.margin_chi2 + effort.margin_share * depth + for_covariances

    def _starts_at(
        self, projections: Projections, branch: Array, node: Array, shift: Array, is_wanted: Array
    ) -> Candidates:
        spacing = self.scan.spacings[node]
        first = jnp.asarray(self.scan.nodes)[node] + shift * spacing
        others = self.scan.best_others(projections, branch, node)
        return Candidates(jnp.concatenate([first[..., None], others], axis=-1), spacing, is_wanted)

    def _local_minima(
        self, projections: Projections, profile: Float[Array, "batch branches nodes"]
    ) -> tuple[Candidates, Float[Array, "batch 1"]]:
        """The lowest few on each branch, and the depth of the very lowest."""
        batch, branches, nodes = profile.shape
        curves = profile.reshape(-1, nodes)
        found = lowest_minima(curves, self.effort.minima)
        lowest = found.depth.reshape(batch, -1).min(axis=1, keepdims=True)
        highest = (lowest + self._margin(lowest)).repeat(branches, axis=0)
        is_wanted = found.depth <= highest
        if self.effort.bands:
            found, is_wanted = self._with_bands(curves, found, is_wanted, highest)
        node, shift, is_wanted = (
            each.reshape(batch, -1)
            for each in (found.node, found.shift, is_wanted & (found.depth < FAR / 2))
        )
        branch = jnp.broadcast_to(np.arange(branches).repeat(found.node.shape[1]), node.shape)
        return self._starts_at(projections, branch, node, shift, is_wanted), lowest

    def _with_bands(
        self,
        curves: Float[Array, "curves nodes"],
        found: LocalMinima,
        is_wanted: Bool[Array, "curves minima"],
        highest: Float[Array, "curves 1"],
    ) -> tuple[LocalMinima, Bool[Array, "curves minima+bands"]]:
        """With the lowest node of each band in which no search starts yet."""
        nodes, bands = jnp.asarray(self.scan.nodes), self.effort.bands
        band = jnp.minimum((nodes - nodes[0]) / jnp.ptp(nodes) * bands, bands - 1).astype(int)
        added = lowest_of_bands(curves, band, bands)
        is_within = band[found.node][:, None] == jnp.arange(bands)[:, None]
        is_searched = (is_within & is_wanted[:, None]).any(axis=-1)
        both = LocalMinima(*map(jnp.hstack, zip(found, added, strict=True)))
        return both, jnp.hstack([is_wanted, (added.depth <= highest) & ~is_searched])

    def _with_tested(
        self, starts: Candidates, depth: Float[Array, "batch 1"], tested: Point
    ) -> Candidates:
        position = jnp.broadcast_to(self.refinement.position(tested), starts.position[:, 0].shape)
        position = jnp.clip(position, *self.chart.bounds.astype(position.dtype))[:, None]
        spacing = jnp.interp(position[..., 0], self.scan.nodes, self.scan.spacings)
        extra = Candidates(position, spacing, depth < -_VISIBLE_CHI2)
        is_new = extra.is_wanted & ~_within_a_stride(starts, extra).any(axis=-1)
        return _joined(starts, extra._replace(is_wanted=is_new | (depth < -_STRONG_CHI2)))

    def _revisited(
        self,
        statistics: DataSets,
        first: Candidates,
        projections: Projections,
        profile: Float[Array, "batch branches nodes"],
    ) -> Minima:
        """The lowest of the first starts, and then of every node that may yet hide a lower minimum.

        Those are the likely nodes of a strong signal, and of data that the scan has misjudged.
        """
        batch, count = first.is_wanted.shape
        flat = profile.reshape(batch, -1)
        lowest = flat.min(axis=1, keepdims=True)
        at_null = self.tested(statistics, self.chart.space.null).objective[:, None]

        def likely_so_far(best: Minima) -> Int[Array, "batch places"]:
            misjudged = jnp.nan_to_num(abs(best.value - at_null - lowest), posinf=0)
            is_doubtful = (lowest < -_STRONG_CHI2) | (misjudged > self.effort.margin_chi2)
            highest = lowest + jnp.maximum(self._margin(lowest), 2 * misjudged)
            return jnp.cumsum(is_doubtful & (flat <= highest) & (flat < FAR / 2), axis=1)

        def one_round(state: _Rounds) -> _Rounds:
            numbers = (state.number - 1) * count + jnp.arange(1, count + 1)
            place = jax.vmap(jnp.searchsorted, (0, None))(state.likely_so_far, numbers)
            branch, node = jnp.divmod(place.clip(max=flat.shape[1] - 1), profile.shape[-1])
            is_wanted = numbers <= state.likely_so_far[:, -1:]
            later = self._starts_at(projections, branch, node, 0 * node, is_wanted)
            is_first = state.number == 0
            starts = jax.tree.map(partial(jnp.where, is_first), first, later)
            to_beat = state.best.value[:, 0]
            found = self.refinement.refine(self.terms, statistics, starts, to_beat)
            best = _lowest(_joined(state.best, found))
            so_far = jnp.where(is_first, likely_so_far(best), state.likely_so_far)
            return _Rounds(state.number + 1, best, so_far)

        def is_unfinished(state: _Rounds) -> Bool[Array, ""]:
            return (state.number - 1) * count < state.likely_so_far[:, -1].max()

        nothing = Minima(lowest + jnp.inf, first.position[:, :1], jnp.ones((batch, 1), bool))
        start = _Rounds(jnp.array(0), nothing, jnp.zeros(flat.shape, int))
        return jax.lax.while_loop(is_unfinished, one_round, start).best


def above(objective: Batch, lowest: Batch) -> Batch:
    """Delta chi2. What rounding leaves of a zero differs between compilations, so it becomes 0."""
    difference = objective - lowest
    return jnp.where(difference < _RESIDUE_CHI2, 0, difference)


def _with_new(starts: Candidates, extra: Candidates) -> Candidates:
    """Both, less any extra one that is within a step of a wanted start."""
    gaps = abs(extra.position[:, :, None, 1:] - starts.position[:, None, :, 1:])
    is_beside = _within_a_stride(starts, extra) & (gaps < LONGEST_STEP).all(axis=-1)
    return _joined(starts, extra._replace(is_wanted=extra.is_wanted & ~is_beside.any(axis=-1)))


def _within_a_stride(starts: Candidates, extra: Candidates) -> Bool[Array, "batch extra starts"]:
    """The wanted starts that are beside each extra one, in the scanned coordinate."""
    gaps = abs(extra.position[:, :, None, 0] - starts.position[:, None, :, 0])
    return (gaps < LONGEST_STRIDE * extra.node_spacing[..., None]) & starts.is_wanted[:, None]


def _joined(first: Several, second: Several) -> Several:
    return jax.tree.map(lambda *both: jnp.concatenate(both, axis=1), first, second)


def _lowest(found: Minima) -> Minima:
    """Each data set's lowest. It has converged only if all its searches have."""
    winner = found.value.argmin(axis=1, keepdims=True)
    return Minima(
        jnp.take_along_axis(found.value, winner, axis=1),
        jnp.take_along_axis(found.position, winner[..., None], axis=1),
        found.converged.all(axis=1, keepdims=True),
    )
