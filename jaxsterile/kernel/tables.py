"""Building a kernel's tables, in float64. Their sizes follow from the experiment's own signal."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.kernel.axis import APPEARANCE_KNEE, Axis, along_both, stretched
from jaxsterile.kernel.candidates import node_density, screen_nodes
from jaxsterile.kernel.features import Features
from jaxsterile.kernel.joint_screen import JointScreen
from jaxsterile.kernel.screen import Screen
from jaxsterile.kernel.surface import Surface
from jaxsterile.kernel.tabulated import Part, TabulatedKernel
from jaxsterile.kernel.templates import Curves
from jaxsterile.oscillation import LOG_DM2_RANGE, NULL, Space, Sterile
from jaxsterile.runs.workers import in_chunks

# Both in standard deviations of the data.
_SPLINE_ERROR = 0.003
_RANK_ERROR = 0.005

_PROBE_STEPS = (4096, 16384, 65536)  # Along dm2: the first that can follow the signal is taken.
_AMPLITUDE_PROBES = np.linspace(0, 1, 513)
# Crowded towards both ends, where a strong signal's curve is fastest.
_CURVE_AMPLITUDES = np.sin(np.linspace(0, np.pi / 2, 49)) ** 2
_COUNTING_CURVE_AMPLITUDES = np.sin(np.linspace(0, np.pi / 2, 129)) ** 2

Grid = Float[np.ndarray, "dm2 amplitude rank"]


class Tabulated(NamedTuple):
    """One channel's part, with what a screen needs of it."""

    part: Part
    signals: Grid
    asimov: Grid
    density: Float[np.ndarray, " probes"]
    """The screen's nodes for each step of an even grid in ln dm2."""


def tabulate_channel(experiment: Experiment) -> Tabulated:
    """The tables of an experiment of one channel."""
    space = experiment.space
    knee = APPEARANCE_KNEE if space.channels == ("mue",) else None
    with jax.enable_x64(True):
        full = Features.uncompressed(experiment)
        for steps in _PROBE_STEPS:
            probes = np.linspace(*LOG_DM2_RANGE, steps + 1)
            along_dm2, _ = _tabulate(full, space, probes, np.array([0.3, 1.0]))
            if Axis.can_follow(along_dm2, _SPLINE_ERROR):
                break
        else:
            raise InputError(
                f"the signal of {', '.join(experiment.names)} changes too fast with dm2 to be "
                "tabulated: check its errors, and its energy resolution"
            )
        amplitudes = stretched(_AMPLITUDE_PROBES, knee)
        along_amplitude, _ = _tabulate(full, space, probes[:: steps // 16], amplitudes)
        log_dm2 = Axis.following(probes, along_dm2, _SPLINE_ERROR)
        amplitude = Axis.following(
            amplitudes, along_amplitude.swapaxes(0, 1), _SPLINE_ERROR / 3, knee
        )
        signals, asimov = _tabulate(full, space, log_dm2.nodes, amplitude.nodes)
        null, _ = _tabulate(full, space, probes[:1], np.array(space.amplitudes(NULL)))

    signals = signals - null  # No oscillation becomes the origin.
    features, projection = full.compressed(signals.reshape(-1, signals.shape[-1]), _RANK_ERROR)
    signals, asimov = signals @ projection, asimov @ projection
    surface = Surface.through(log_dm2, amplitude, signals, features.positions)
    return Tabulated(Part(features, surface), signals, asimov, node_density(along_dm2))


def assemble(
    experiment: Experiment, channels: list[Tabulated], with_screen: bool
) -> TabulatedKernel:
    """The kernel of an experiment, from the tables of each of its channels."""
    space, parts = experiment.space, tuple(each.part for each in channels)
    bins = tuple(experiment.bins_of(experiment.names_in(each)) for each in space.channels)
    if not with_screen:
        return TabulatedKernel(space, parts, bins, None)
    nodes = screen_nodes([each.density for each in channels], LOG_DM2_RANGE)
    has_counts = len(parts) == 1 and any(
        each.covariance is None for each in experiment.measurements
    )
    shares = _COUNTING_CURVE_AMPLITUDES if has_counts else _CURVE_AMPLITUDES
    amplitudes = [stretched(shares, part.surface.amplitude.knee) for part in parts]
    curves, positions = [], [part.surface.positions for part in parts]
    for (part, signals, asimov, _), at in zip(channels, amplitudes, strict=True):
        resample = part.surface.log_dm2.spline()(nodes), part.surface.amplitude.spline()(at)
        on_nodes = along_both(*resample, signals), along_both(*resample, asimov)
        curves.append(Curves.of(*on_nodes, part.surface.positions))
    screen = (
        Screen.along(nodes, amplitudes[0], curves[0], positions[0], has_counts)
        if len(parts) == 1
        else JointScreen.over(space, nodes, amplitudes, curves, positions)
    )
    return TabulatedKernel(space, parts, bins, screen)


def _tabulate(
    features: Features, space: Space, log_dm2: ArrayLike, amplitude: ArrayLike
) -> tuple[Grid, Grid]:
    """The signal on a grid, and the statistics of each point's Asimov data."""
    dm2, amplitude = np.meshgrid(np.exp(log_dm2), amplitude, indexing="ij")
    points = space.point(dm2.ravel(), 0, [amplitude.ravel()])
    points = jax.tree.map(lambda field: np.broadcast_to(field, dm2.size), points)
    tables = in_chunks(lambda chunk: _signal_and_asimov(features, chunk), points)
    signals, asimov = (table.reshape(*dm2.shape, -1) for table in tables)
    return signals, np.concatenate([signals[..., : features.positions], asimov], axis=-1)


@jax.jit
def _signal_and_asimov(features: Features, points: Sterile) -> tuple[Array, Array]:
    return jax.vmap(features.signal)(points), jax.vmap(features.asimov_weights)(points)
