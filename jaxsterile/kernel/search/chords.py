"""The coarse scan of one table, over dm2 and its strength.

The signal's curve at each dm2 node is cut into chords, on each of which chi2 is a parabola with a
closed-form minimum.
"""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.search.sampler import STRONG_SIGMAS
from jaxsterile.kernel.search.scan import CoarseScan, Projections
from jaxsterile.kernel.search.templates import Curves, Templates, curvatures
from jaxsterile.kernel.terms.term import Statistics, Term
from jaxsterile.numerics.minima import at_nodes

_CHORDS, _TEMPLATES = 8, 3
# Counts make chi2 logarithmic in the amplitude, and so further from a parabola.
_COUNTING_CHORDS, _COUNTING_TEMPLATES, _COUNTING_STRONG_SIGMAS = 16, 6, 3.0


class ChordScan(CoarseScan):
    """The templates give chi2 at the ends of every chord."""

    templates: Templates
    amplitudes: Float[np.ndarray, "ends nodes"]
    curvatures: Float[np.ndarray, "chords nodes"]
    skews: Float[np.ndarray, "chords 2 nodes"] | None
    """For counts: the parabola's minimum at t lacks t (1 - t) (skews[0] + skews[1] t)."""

    @classmethod
    def along(
        cls,
        log_dm2: Float[np.ndarray, " nodes"],
        amplitudes: Float[np.ndarray, " amplitudes"],
        curves: Curves,
        positions: int,
        has_counts: bool,
    ) -> Self:
        """The scan for curves that are given at these amplitudes."""
        chords, most, strong = (
            (_COUNTING_CHORDS, _COUNTING_TEMPLATES, _COUNTING_STRONG_SIGMAS)
            if has_counts
            else (_CHORDS, _TEMPLATES, STRONG_SIGMAS)
        )
        ends = np.array([_chord_ends(length, chords, strong) for length in curves.lengths])
        at_ends = curves.at(ends)
        templates, slopes = Templates.spanning(at_ends, positions, most)
        chord_chi2 = curvatures(slopes, at_ends.asimov)
        skews = (
            _skews(curves, ends, chord_chi2, positions).transpose(1, 2, 0) if has_counts else None
        )
        return cls(log_dm2, templates, amplitudes[ends].T, chord_chi2.T, skews)

    def project(self, terms: Sequence[Term], statistics: Sequence[Statistics]) -> Projections:
        return self.templates.project(*statistics)

    def profile(self, projections: Projections) -> Float[Array, "batch 1 nodes"]:
        return self._profile(projections, slice(None))[0][:, None]

    def best_others(
        self,
        projections: Projections,
        branch: Int[Array, "batch count"],
        node: Int[Array, "batch count"],
    ) -> Float[Array, "batch count 1"]:
        _, strength = self._profile([at_nodes(each, node) for each in projections], node)
        return strength[..., None]

    def _profile(
        self, projections: list[Array], nodes: slice | Int[Array, "batch count"]
    ) -> tuple[Array, Array]:
        """The lowest chi2 over the amplitude, and that amplitude, at some or all nodes."""
        amplitudes, offsets, loadings, curvatures = (
            jnp.asarray(table)[..., nodes]
            for table in (
                self.amplitudes,
                self.templates.offsets,
                self.templates.loadings,
                self.curvatures,
            )
        )
        half_inverses = 0.5 / curvatures
        start, values, best_amplitudes = jnp.zeros_like(projections[0]), [], []
        for chord, (curvature, half_inverse) in enumerate(
            zip(curvatures, half_inverses, strict=True)
        ):
            end = offsets[chord + 1] + sum(map(jnp.multiply, loadings[:, chord + 1], projections))
            fall = start - end + curvature
            t = fall * half_inverse
            t = jnp.where(t > 0, jnp.where(t < 1, t, 1), 0)  # jnp.clip also tests for NaN: slower.
            value = start + t * (curvature * t - fall)
            if self.skews is not None:
                level, rise = jnp.asarray(self.skews)[chord][:, nodes]
                value += t * (1 - t) * (level + rise * t)
            if chord == 0:
                # Where no mixing is best, nearly favouring some still makes a node a minimum.
                value = jnp.where(fall > 0, value, 0.01 * half_inverse * fall**2)
            values.append(value)
            best_amplitudes.append(amplitudes[chord] * (1 - t) + amplitudes[chord + 1] * t)
            start = end

        lowest, best = values[0], best_amplitudes[0]
        for value, amplitude in zip(values[1:], best_amplitudes[1:], strict=True):
            best = jnp.where(value < lowest, amplitude, best)
            lowest = jnp.where(value < lowest, value, lowest)
        return lowest, best


def _chord_ends(
    length: Float[np.ndarray, " amplitudes"], chords: int, strong_sigmas: float
) -> Int[np.ndarray, " ends"]:
    """Even steps along a weak signal's curve, and growing steps along a strong one."""
    stretched = np.arcsinh(length / strong_sigmas)
    ends = np.interp(np.linspace(0, stretched[-1], chords + 1), stretched, range(len(length)))
    return np.rint(ends).astype(int)


def _skews(
    curves: Curves,
    ends: Int[np.ndarray, "nodes ends"],
    chord_chi2: Float[np.ndarray, "nodes chords"],
    positions: int,
) -> Float[np.ndarray, "nodes chords 2"]:
    """The terms that make each chord's minimum right on Asimov data from within it."""
    low, high = curves.at(ends[:, :-1]), curves.at(ends[:, 1:])
    terms, lacks = [], []
    for share in (0.25, 0.5, 0.75):
        within = curves.at(np.rint(ends[:, :-1] + share * np.diff(ends)).astype(int))
        start, end, true = (each.chi2(within.asimov, positions) for each in (low, high, within))
        fall = start - end + chord_chi2
        t = np.clip(fall / (2 * chord_chi2), 0, 1)
        terms.append(np.stack([t * (1 - t), t**2 * (1 - t)], axis=-1))
        lacks.append(true - start - t * (chord_chi2 * t - fall))
    design = np.stack(terms, axis=-2)
    normal = design.swapaxes(-1, -2) @ design + 1e-5 * np.eye(2)
    wanted = design.swapaxes(-1, -2) @ np.stack(lacks, axis=-1)[..., None]
    return np.linalg.solve(normal, wanted)[..., 0]
