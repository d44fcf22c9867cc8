"""The dense search in dm2: a few matrix products that find where the minima are.

At each dm2 node the signal traces a curve as the amplitude grows. The curve nearly lies in a space
of a few templates, and is cut into chords, on each of which chi2 is a parabola with a closed-form
minimum.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from jaxsterile.kernel.axis import difference_sizes, spread_nodes
from jaxsterile.kernel.features import leading_basis
from jaxsterile.runs.precision import matmul

_NODE_ERROR = 2.0  # In chi2, midway between nodes, before interpolation.
_LARGEST_PHASE_STEP = 1.0  # Radians between nodes, unless the oscillation is faint.
_FAINT_SIGMAS = 0.1
_NOISE_SIGMAS = 4.0  # Signals up to this strength must be told from noise.
_STRONG_SIGMAS = 10.0  # Beyond it, minima are far apart in chi2 and errors may grow.
_CHORDS = 8
_TEMPLATES = 3
_TEMPLATE_ERROR = 0.05  # In chi2, from cutting the templates' rank.
_FAR = np.float32(1e30)

Curves = Float[np.ndarray, "nodes amplitudes rank"]


class Candidates(NamedTuple):
    """The lowest local minima of each data set, best first."""

    depth: Float[Array, "batch count"]
    """chi2 less that of no oscillation. It is huge where there are not so many minima."""
    log_dm2: Float[Array, "batch count"]
    amplitude: Float[Array, "batch count"]
    node_spacing: Float[Array, "batch count"]


def screen_nodes(
    probes: Float[np.ndarray, " probes"], signals: Curves
) -> Float[np.ndarray, " nodes"]:
    """Nodes in ln dm2 that resolve every oscillation of chi2 that is large enough to matter."""
    slope, bend = (
        ndimage.maximum_filter1d(difference_sizes(signals, order), len(probes) // 100, axis=0)
        for order in (1, 2)
    )
    # A signal that swings by `swing` sigmas at `frequency` radians a probe has these differences.
    slope, bend = slope + 1e-12, bend + 1e-12
    frequency, swing = bend / slope, slope**2 / bend
    visible = np.minimum(swing, _NOISE_SIGMAS)
    for_depth = np.sqrt(visible * (_NOISE_SIGMAS + visible) / 4 / _NODE_ERROR)
    for_phase = np.sqrt(np.minimum(swing / _FAINT_SIGMAS, 1)) / _LARGEST_PHASE_STEP
    density = (frequency * np.maximum(for_depth, for_phase)).max(axis=1)
    # Interpolation between nodes needs their spacing to change slowly.
    density = ndimage.gaussian_filter1d(density, len(probes) / 100, mode="nearest")
    return np.interp(spread_nodes(density), range(len(probes)), probes)


class Screen(eqx.Module):
    """chi2 at the ends of every chord is `offsets + loadings . (statistics @ basis @ template)`."""

    log_dm2: Float[np.ndarray, " nodes"]
    bases: tuple[Float[np.ndarray, "rank _"], ...]
    templates: tuple[Float[np.ndarray, "_ nodes"], ...]
    amplitudes: Float[np.ndarray, "ends nodes"]
    offsets: Float[np.ndarray, "ends nodes"]
    loadings: Float[np.ndarray, "templates ends nodes"]
    curvatures: Float[np.ndarray, "chords nodes"]

    @classmethod
    def along(
        cls,
        log_dm2: Float[np.ndarray, " nodes"],
        amplitudes: Float[np.ndarray, " amplitudes"],
        signals: Curves,
        asimov: Curves,
        positions: int,
    ) -> Self:
        """The screen for these signals, given the statistics of their own Asimov data."""
        # chi2 less the null's is statistics . slopes + |s|^2.
        slopes = signals * np.where(np.arange(signals.shape[-1]) < positions, -2, 1)
        lengths = np.cumsum(np.sqrt(_curvatures(slopes, asimov)), axis=1)
        lengths = np.pad(lengths, ((0, 0), (1, 0)))
        ends = np.array([_chord_ends(length) for length in lengths])
        nodes = np.arange(len(log_dm2))[:, None]
        slopes, asimov, lengths = slopes[nodes, ends], asimov[nodes, ends], lengths[nodes, ends]
        on_asimov = (asimov * slopes).sum(axis=-1) + (asimov[..., :positions] ** 2).sum(axis=-1)
        slopes[..., positions] = 0  # The constant needs no template.

        weighted = slopes / (1 + (lengths[..., None] / _STRONG_SIGMAS) ** 2)
        shapes, sizes, directions = np.linalg.svd(weighted, full_matrices=False)
        scaled = directions * (sizes * np.abs(shapes).max(axis=1))[..., None]
        bases = [
            leading_basis(scaled[:, k], _TEMPLATE_ERROR)
            for k in range(min(_TEMPLATES, sizes.shape[1]))
        ]
        bases = [basis for basis in bases if basis.size]
        templates = [directions[:, k] @ basis for k, basis in enumerate(bases)]
        kept = np.stack([t @ basis.T for t, basis in zip(templates, bases, strict=True)], axis=1)
        loadings = slopes @ np.linalg.pinv(kept, rcond=1e-3)
        slopes = loadings @ kept
        return cls(
            log_dm2,
            tuple(np.ascontiguousarray(basis) for basis in bases),
            tuple(template.T for template in templates),
            amplitudes[ends].T,
            # Whatever the templates leave out, each end is exact on its own Asimov data.
            (on_asimov - (asimov * slopes).sum(axis=-1)).T,
            loadings.T,
            _curvatures(slopes, asimov).T,
        )

    def candidates(self, statistics: Float[Array, "batch rank"], count: int) -> Candidates:
        """The `count` lowest local minima along dm2."""
        projections = [
            matmul(matmul(statistics, basis), template)
            for basis, template in zip(self.bases, self.templates, strict=True)
        ]
        profile, _ = self._profile(projections, slice(None))
        padded = jnp.pad(profile, ((0, 0), (1, 1)), constant_values=_FAR)
        before, after = padded[:, :-2], padded[:, 2:]
        is_minimum = (profile <= before) & (profile < after)
        depth, _ = _vertex(before, profile, after)
        node, depth = _lowest(jnp.where(is_minimum, depth, _FAR), count)

        def at(values: Array, offset: int = 0) -> Array:
            return jnp.take_along_axis(values, node + offset, axis=1, mode="promise_in_bounds")

        _, shift = _vertex(at(padded), at(profile), at(padded, 2))
        _, amplitude = self._profile([at(each) for each in projections], node)
        spacing = jnp.gradient(self.log_dm2)[node]
        return Candidates(
            depth, jnp.asarray(self.log_dm2)[node] + shift * spacing, amplitude, spacing
        )

    def _profile(
        self, projections: list[Array], nodes: slice | Int[Array, "batch count"]
    ) -> tuple[Array, Array]:
        """The lowest chi2 over the amplitude, and that amplitude, at some or all nodes."""
        amplitudes, offsets, loadings, curvatures = (
            jnp.asarray(table)[..., nodes]
            for table in (self.amplitudes, self.offsets, self.loadings, self.curvatures)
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


def _curvatures(slopes: Curves, asimov: Curves) -> Float[np.ndarray, "nodes chords"]:
    """The chi2 between neighbouring amplitudes: the mean of each on the other's Asimov data."""
    return np.maximum(-(np.diff(asimov, axis=1) * np.diff(slopes, axis=1)).sum(axis=-1) / 2, 1e-12)


def _chord_ends(length: Float[np.ndarray, " amplitudes"]) -> Int[np.ndarray, " ends"]:
    """Even steps along a weak signal's curve, and growing steps along a strong one."""
    stretched = np.arcsinh(length / _STRONG_SIGMAS)
    ends = np.interp(np.linspace(0, stretched[-1], _CHORDS + 1), stretched, range(len(length)))
    return np.rint(ends).astype(int)


def _vertex(before: Array, middle: Array, after: Array) -> tuple[Array, Array]:
    """The lowest value of the parabola through three nodes, and its shift from the middle one."""
    bend = before - 2 * middle + after
    shift = jnp.where((bend > 1e-6) & (bend < _FAR / 2), (before - after) / (2 * bend), 0)
    return middle - shift * (before - after) / 4, shift


def _lowest(
    values: Float[Array, "batch nodes"], count: int
) -> tuple[Int[Array, "batch count"], Float[Array, "batch count"]]:
    """The positions and values of the lowest entries of each row.

    Each entry's position is written into its last bits, so a plain minimum finds both. On a CPU
    that is ten times faster than `argmin` or `top_k`.
    """
    mask = (1 << values.shape[1].bit_length()) - 1
    # The shift keeps a tagged zero from being flushed as a denormal number.
    bits = (values - 1).astype(jnp.float32).view(jnp.int32)
    tagged = (bits & ~mask | jnp.arange(values.shape[1], dtype=jnp.int32)).view(jnp.float32)
    found = [tagged.min(axis=1)]
    while len(found) < count:
        found.append(jnp.where(tagged > found[-1][:, None], tagged, jnp.inf).min(axis=1))
    lowest = jnp.stack(found, axis=1)
    return lowest.view(jnp.int32) & mask, lowest + 1
