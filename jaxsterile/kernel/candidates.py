"""The dm2 nodes of the dense search, and the lowest local minima along them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from jaxsterile.kernel.axis import difference_sizes, spread_nodes

_NODE_ERROR = 2.0  # In chi2, midway between nodes, before interpolation.
_LARGEST_PHASE_STEP = 1.0  # Radians between nodes, unless the oscillation is faint.
_FAINT_SIGMAS = 0.1
_NOISE_SIGMAS = 4.0  # Signals up to this strength must be told from noise.
FAR = np.float32(1e30)

PerCandidate = Float[Array, "batch count"]


class Candidates(NamedTuple):
    """Where searches start."""

    depth: PerCandidate
    """chi2 less that at amplitude 0. It is huge where there are not so many minima."""
    log_dm2: PerCandidate
    node_spacing: PerCandidate
    sheet: Int[Array, "batch count"]
    coordinates: tuple[PerCandidate, ...]


class Dips(NamedTuple):
    """Local minima of a profile, lowest first."""

    node: Int[Array, "batch count"]
    depth: PerCandidate
    log_dm2: PerCandidate
    node_spacing: PerCandidate


def lowest_dips(
    log_dm2: Float[np.ndarray, " nodes"], profile: Float[Array, "batch nodes"], count: int
) -> Dips:
    """The `count` lowest local minima of each row, placed between the nodes by parabolas."""
    padded = jnp.pad(profile, ((0, 0), (1, 1)), constant_values=FAR)
    before, after = padded[:, :-2], padded[:, 2:]
    is_minimum = (profile <= before) & (profile < after)
    depth, _ = _vertex(before, profile, after)
    node, depth = _lowest(jnp.where(is_minimum, depth, FAR), count)
    _, shift = _vertex(at_nodes(padded, node), at_nodes(profile, node), at_nodes(padded, node + 2))
    spacing = jnp.gradient(log_dm2)[node]
    return Dips(node, depth, jnp.asarray(log_dm2)[node] + shift * spacing, spacing)


def at_nodes(values: Float[Array, "batch nodes"], node: Int[Array, "batch count"]) -> PerCandidate:
    """Each row's values at its own nodes."""
    return jnp.take_along_axis(values, node, axis=1, mode="promise_in_bounds")


def node_density(
    signals: Float[np.ndarray, "probes amplitudes rank"],
) -> Float[np.ndarray, " probes"]:
    """Nodes for each probe, to resolve every oscillation of chi2 that is large enough to matter."""
    slope, bend = (
        ndimage.maximum_filter1d(difference_sizes(signals, order), len(signals) // 100, axis=0)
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
    return ndimage.gaussian_filter1d(density, len(signals) / 100, mode="nearest")


def screen_nodes(
    densities: Sequence[Float[np.ndarray, " _"]], ends: Sequence[float]
) -> Float[np.ndarray, " nodes"]:
    """Nodes in the logarithm of dm2 that are as dense as every channel needs."""
    probes = np.linspace(ends[0], ends[1], max(map(len, densities)))
    needs = [
        np.interp(probes, np.linspace(ends[0], ends[1], len(each)), each) * len(each) / len(probes)
        for each in densities
    ]
    return np.interp(spread_nodes(np.max(needs, axis=0)), range(len(probes)), probes)


def _vertex(before: Array, middle: Array, after: Array) -> tuple[Array, Array]:
    """The lowest value of the parabola through three nodes, and its shift from the middle one."""
    bend = before - 2 * middle + after
    shift = jnp.where((bend > 1e-6) & (bend < FAR / 2), (before - after) / (2 * bend), 0)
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
