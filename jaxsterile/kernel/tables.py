"""Building a kernel's tables, in float64. Their sizes follow from the experiment's own signal."""

from collections import OrderedDict

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.experiments import Experiment
from jaxsterile.kernel.axis import Axis, along_both
from jaxsterile.kernel.features import Features
from jaxsterile.kernel.fitter import Kernel
from jaxsterile.kernel.screen import Screen, screen_nodes
from jaxsterile.kernel.surface import Surface
from jaxsterile.oscillation import LOG_DM2_RANGE, Sterile
from jaxsterile.runs.workers import in_chunks

# Both in standard deviations of the data.
_SPLINE_ERROR = 0.003
_RANK_ERROR = 0.005

_LOG_DM2_PROBES = np.linspace(*LOG_DM2_RANGE, 4097)
_AMPLITUDE_PROBES = np.linspace(0, 1, 513)
# Crowded towards both ends, where a strong signal's curve is fastest.
_CURVE_AMPLITUDES = np.sin(np.linspace(0, np.pi / 2, 49)) ** 2

_KERNELS_KEPT = 8
_recent: OrderedDict[str, Kernel] = OrderedDict()

Grid = Float[np.ndarray, "dm2 amplitude rank"]


def compile_kernel(experiment: Experiment) -> Kernel:
    """The experiment's kernel. It takes some seconds to build, so the last few are kept."""
    key = experiment.fingerprint
    _recent[key] = _recent.pop(key) if key in _recent else _build(experiment)
    if len(_recent) > _KERNELS_KEPT:
        _recent.popitem(last=False)
    return _recent[key]


def _build(experiment: Experiment) -> Kernel:
    with jax.enable_x64(True):
        full = Features.uncompressed(experiment)
        along_dm2, _ = _tabulate(full, _LOG_DM2_PROBES, np.array([0.3, 1.0]))
        along_amplitude, _ = _tabulate(full, _LOG_DM2_PROBES[::256], _AMPLITUDE_PROBES)
        log_dm2 = Axis.following(_LOG_DM2_PROBES, along_dm2, _SPLINE_ERROR)
        amplitude = Axis.following(
            _AMPLITUDE_PROBES, along_amplitude.swapaxes(0, 1), _SPLINE_ERROR / 3
        )
        signals, asimov = _tabulate(full, log_dm2.nodes, amplitude.nodes)

    signals = signals - signals[0, 0]  # No oscillation becomes the origin.
    features, projection = full.compressed(signals.reshape(-1, signals.shape[-1]), _RANK_ERROR)
    signals, asimov = signals @ projection, asimov @ projection
    nodes = screen_nodes(_LOG_DM2_PROBES, along_dm2)
    resample = log_dm2.spline()(nodes), amplitude.spline()(_CURVE_AMPLITUDES)
    curves = along_both(*resample, signals), along_both(*resample, asimov)
    screen = Screen.along(nodes, _CURVE_AMPLITUDES, *curves, features.positions)
    surface = Surface.through(log_dm2, amplitude, signals, features.positions)
    with jax.enable_x64(False):
        return jax.device_put(Kernel(features, surface, screen))


def _tabulate(features: Features, log_dm2: ArrayLike, amplitude: ArrayLike) -> tuple[Grid, Grid]:
    """The signal on a grid, and the statistics of each point's Asimov data."""
    dm2, amplitude = np.meshgrid(np.exp(log_dm2), amplitude, indexing="ij")
    points = Sterile.from_amplitude(dm2.ravel(), amplitude.ravel(), np.zeros(dm2.size))
    tables = in_chunks(lambda chunk: _signal_and_asimov(features, chunk), points)
    signals, asimov = (table.reshape(*dm2.shape, -1) for table in tables)
    return signals, np.concatenate([signals[..., : features.positions], asimov], axis=-1)


@jax.jit
def _signal_and_asimov(features: Features, points: Sterile) -> tuple[Array, Array]:
    return jax.vmap(features.signal)(points), jax.vmap(features.asimov_weights)(points)
