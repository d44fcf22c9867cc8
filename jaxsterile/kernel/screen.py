"""The dense search of one channel, which finds where the minima are.

The signal's curve at each dm2 node is cut into chords, on each of which chi2 is a parabola with a
closed-form minimum.
"""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.kernel.candidates import Candidates, at_nodes, lowest_dips
from jaxsterile.kernel.templates import STRONG_SIGMAS, Curves, Templates, curvatures

_CHORDS, _TEMPLATES = 8, 3


class Screen(eqx.Module):
    """The templates give chi2 at the ends of every chord."""

    log_dm2: Float[np.ndarray, " nodes"]
    templates: Templates
    amplitudes: Float[np.ndarray, "ends nodes"]
    curvatures: Float[np.ndarray, "chords nodes"]

    @classmethod
    def along(
        cls,
        log_dm2: Float[np.ndarray, " nodes"],
        amplitudes: Float[np.ndarray, " amplitudes"],
        curves: Curves,
        positions: int,
    ) -> Self:
        """The screen for curves that are given at these amplitudes."""
        ends = np.array([_chord_ends(length) for length in curves.lengths])
        curves = Curves(*(field[np.arange(len(log_dm2))[:, None], ends] for field in curves))
        templates, slopes = Templates.spanning(curves, positions, _TEMPLATES)
        return cls(log_dm2, templates, amplitudes[ends].T, curvatures(slopes, curves.asimov).T)

    def candidates(
        self, statistics: Sequence[Float[Array, "batch rank"]], count: int
    ) -> Candidates:
        """The `count` lowest local minima along dm2."""
        projections = self.templates.project(*statistics)
        dips = lowest_dips(self.log_dm2, self._profile(projections, slice(None))[0], count)
        _, amplitude = self._profile([at_nodes(each, dips.node) for each in projections], dips.node)
        return Candidates(dips.depth, dips.log_dm2, dips.node_spacing, 0 * dips.node, (amplitude,))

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
            if chord == 0:
                # Where no mixing is best, nearly favouring some still makes a node a minimum.
                value = jnp.where(fall > 0, value, 0.01 * half_inverse * fall**2)
            values.append(value)
            best_amplitudes.append(amplitudes[chord] * (1 - t) + amplitudes[chord + 1] * t)
            start = end

        lowest, best = values[0], best_amplitudes[0]
        for value, amplitude in zip(values[1:], best_amplitudes[1:], strict=True):
            lowest, best = (
                jnp.where(value < lowest, value, lowest),
                jnp.where(value < lowest, amplitude, best),
            )
        return lowest, best


def _chord_ends(length: Float[np.ndarray, " amplitudes"]) -> Int[np.ndarray, " ends"]:
    """Even steps along a weak signal's curve, and growing steps along a strong one."""
    stretched = np.arcsinh(length / STRONG_SIGMAS)
    ends = np.interp(np.linspace(0, stretched[-1], _CHORDS + 1), stretched, range(len(length)))
    return np.rint(ends).astype(int)
