"""Building a table and its coarse scan, in float64. Their sizes follow from the signal itself."""

from typing import Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.experiments import Experiment
from jaxsterile.kernel.search.chords import ChordScan
from jaxsterile.kernel.search.nodes import node_density, scan_nodes
from jaxsterile.kernel.search.templates import Curves
from jaxsterile.kernel.terms.features import Features
from jaxsterile.kernel.terms.strength import Strength
from jaxsterile.kernel.terms.surface import Surface
from jaxsterile.numerics.axis import Axis, along_both, stretched
from jaxsterile.physics import Point
from jaxsterile.runs.precision import for_tracing
from jaxsterile.runs.workers import in_chunks

# Both in standard deviations of the data.
_SPLINE_ERROR = 0.003
_RANK_ERROR = 0.005

_PROBE_STEPS = (4096, 16384, 65536)  # Along dm2: the first that can follow the signal is taken.
_STRENGTH_PROBES = np.linspace(0, 1, 513)
# Crowded towards both ends, where a strong signal's curve is fastest.
_CURVE_STRENGTHS = np.sin(np.linspace(0, np.pi / 2, 49)) ** 2
_COUNTING_CURVE_STRENGTHS = np.sin(np.linspace(0, np.pi / 2, 129)) ** 2
_MOST_CELLS, _MOST_VALUES = 150_000, 10**8

Grid = Float[np.ndarray, "dm2 strength rank"]


class Tabulated(eqx.Module):
    """What a `TableTerm` needs, and the scan for a kernel that has no other term."""

    features: Features
    surface: Surface
    scan: ChordScan

    @classmethod
    def of(
        cls, experiment: Experiment, strength: Strength, log_dm2_range: tuple[float, float]
    ) -> Self | None:
        """The tables of an experiment's blocks. None if they would be too large."""
        with jax.enable_x64(True):
            full = Features.uncompressed(for_tracing(experiment), strength, log_dm2_range)
            for steps in _PROBE_STEPS:
                probes = np.linspace(*log_dm2_range, steps + 1)
                along_dm2, _ = _tabulate(full, strength, probes, np.array([0.3, 1.0]))
                if Axis.can_follow(along_dm2, _SPLINE_ERROR):
                    break
            else:
                return None
            strengths = stretched(_STRENGTH_PROBES, strength.knee)
            along_strength, _ = _tabulate(full, strength, probes[:: steps // 16], strengths)
            log_dm2 = Axis.following(probes, along_dm2, _SPLINE_ERROR)
            second = Axis.following(
                strengths, along_strength.swapaxes(0, 1), _SPLINE_ERROR / 3, strength.knee
            )
            cells = len(log_dm2.nodes) * len(second.nodes)
            if cells > _MOST_CELLS or cells * along_dm2.shape[-1] > _MOST_VALUES:
                return None
            signals, asimov = _tabulate(full, strength, log_dm2.nodes, second.nodes)

        signals = signals - signals[0, 0]  # No oscillation becomes the origin.
        features, projection = full.compressed(signals.reshape(-1, signals.shape[-1]), _RANK_ERROR)
        signals, asimov = signals @ projection, asimov @ projection
        surface = Surface.through(log_dm2, second, signals, features.positions)

        nodes = scan_nodes([node_density(along_dm2)], log_dm2_range)
        shares = _COUNTING_CURVE_STRENGTHS if experiment.has_counts else _CURVE_STRENGTHS
        strengths = stretched(shares, strength.knee)
        resample = log_dm2.spline()(nodes), second.spline()(strengths)
        on_nodes = along_both(*resample, signals), along_both(*resample, asimov)
        curves = Curves.of(*on_nodes, features.positions)
        scan = ChordScan.along(nodes, strengths, curves, features.positions, experiment.has_counts)
        return cls(features, surface, scan)


def _tabulate(
    features: Features, strength: Strength, log_dm2: np.ndarray, strengths: ArrayLike
) -> tuple[Grid, Grid]:
    """The signal on a grid, and the statistics of each point's Asimov data."""
    points = strength.point(np.exp(log_dm2)[:, None], np.asarray(strengths))
    tables = in_chunks(lambda chunk: _signal_and_asimov(features, chunk), points.reshape(-1))
    signals, asimov = (table.reshape(*points.shape, -1) for table in tables)
    return signals, np.concatenate([signals[..., : features.positions], asimov], axis=-1)


@jax.jit
def _signal_and_asimov(features: Features, points: Point) -> tuple[Array, Array]:
    return jax.vmap(features.signal)(points), jax.vmap(features.asimov_weights)(points)
