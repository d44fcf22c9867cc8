"""The nodes of a coarse scan along its first coordinate, which as a rule is ln dm2."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxsterile.numerics.axis import difference_sizes, spread_nodes

_NODE_ERROR = 2.0  # In chi2, midway between nodes, before interpolation.
_LARGEST_PHASE_STEP = 1.0  # Radians between nodes, unless the oscillation is faint.
_FAINT_SIGMAS = 0.1
_NOISE_SIGMAS = 4.0  # Signals up to this strength must be told from noise.


def node_density(
    signals: Float[np.ndarray, "probes amplitudes rank"],
) -> Float[np.ndarray, " probes"]:
    """Nodes for each probe, to resolve every oscillation of chi2 that is large enough to matter."""
    slope, curvature = (
        ndimage.maximum_filter1d(
            difference_sizes(signals, order), max(len(signals) // 100, 1), axis=0
        )
        for order in (1, 2)
    )
    # A signal that swings by `swing` sigmas at `frequency` radians a probe has these differences.
    slope, curvature = slope + 1e-12, curvature + 1e-12
    frequency, swing = curvature / slope, slope**2 / curvature
    visible = np.minimum(swing, _NOISE_SIGMAS)
    for_depth = np.sqrt(visible * (_NOISE_SIGMAS + visible) / 4 / _NODE_ERROR)
    for_phase = np.sqrt(np.minimum(swing / _FAINT_SIGMAS, 1)) / _LARGEST_PHASE_STEP
    density = (frequency * np.maximum(for_depth, for_phase)).max(axis=1)
    # Interpolation between nodes needs their spacing to change slowly.
    return ndimage.gaussian_filter1d(density, len(signals) / 100, mode="nearest")


def scan_nodes(
    densities: Sequence[Float[np.ndarray, " _"]], ends: Sequence[float]
) -> Float[np.ndarray, " nodes"]:
    """Nodes from end to end that are as dense as each of `densities` needs."""
    probes = np.linspace(ends[0], ends[1], max(map(len, densities)))
    needs = [
        np.interp(probes, np.linspace(ends[0], ends[1], len(each)), each) * len(each) / len(probes)
        for each in densities
    ]
    return np.interp(spread_nodes(np.max(needs, axis=0)), range(len(probes)), probes)
