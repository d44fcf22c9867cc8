"""The toy experiments of Hardin, "Wilks's theorem, global fits, and neutrino oscillations".

Each has electron and muon disappearance, as ratios with normal errors, and appearance, as counts
over a background. Bins are points at the middles of equal steps in x, which stands for L/E.
"""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.measurement import Measurement, Panel, Prediction, Source
from jaxsterile.oscillation import CHANNELS, Channel, Space, Sterile
from jaxsterile.oscillation.probability import channel_probability
from jaxsterile.oscillation.space import Coordinates
from jaxsterile.runs.checks import checked_count

TOYS = ("linear", "oscillatory")

_X_RANGE = (0.2, 2.0)
_RATIO_ERROR = 0.1
_BACKGROUND_PER_UNIT_X, _SIGNAL_PER_BIN = 1000.0, 50.0
_MOST_BINS = 500
_CITATION = 'Hardin, "Wilks\'s theorem, global fits, and neutrino oscillations"'


def slope(mixing: Any) -> Any:
    """The paper's f(A), which rises from 0 to 1 and then falls to -1.

    >>> [round(float(slope(a)), 6) for a in (0.0, 0.4, 1.0)]
    [0.0, 1.0, -1.0]
    """
    return jnp.minimum(2.5 * mixing, 1 - (mixing - 0.4) * 10 / 3)


@dataclass(frozen=True)
class Slopes(Space):
    """The linear toy's two slopes. A point holds each A as a disappearance amplitude."""

    steepest: float
    """Slopes are searched up to it, short of where an appearance rate would turn negative."""

    @property
    def parameters(self) -> list[str]:
        return ["slope_e", "slope_mu"] if len(self.channels) > 1 else [f"slope_{self.channels[0]}"]

    @property
    def sheets(self) -> int:
        return 1

    def amplitudes(self, point: Sterile) -> list[Any]:
        e, mu = (slope(a) / self.steepest for a in (point.sin2_2theta_ee, point.sin2_2theta_mumu))
        return self._in_channels(e, mu)

    def amplitudes_at(self, sheet: Any, coordinates: Coordinates) -> list[Any]:
        return self._in_channels(*self._shares(coordinates))

    def point(self, dm2: ArrayLike, sheet: Any, coordinates: Coordinates) -> Sterile:
        falling = (0.7 - 0.3 * self.steepest * share for share in self._shares(coordinates))
        return Sterile.from_amplitude(dm2, *falling)

    def _shares(self, coordinates: Coordinates) -> tuple[Any, Any]:
        """Both slopes, over the steepest."""
        first, last = 2 * coordinates[0] - 1, 2 * coordinates[-1] - 1
        return (first, 1 + 0 * first) if self.channels == ("mue",) else (first, last)

    def _in_channels(self, e: Any, mu: Any) -> list[Any]:
        shares = {"ee": e, "mumu": mu, "mue": e * mu}
        return [(shares[channel] + 1) / 2 for channel in self.channels]


class _Oscillatory(Prediction):
    """Eqs. 11 to 13, with m as dm2 and A as |U|^2."""

    channel: Channel = eqx.field(static=True)
    x: Float[np.ndarray, " bins"]
    background: float
    gain: float

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        probability = channel_probability(self.channel, point, jnp.sin(point.dm2 * self.x) ** 2)
        return self.background + self.gain * probability

    @property
    def space(self) -> Space:
        return Space((self.channel,))


class _Linear(_Oscillatory):
    """Eqs. 14 to 16."""

    steepest: float

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        e, mu = slope(point.sin2_2theta_ee), slope(point.sin2_2theta_mumu)
        level, rise = {"ee": (1, -e), "mumu": (1, -mu), "mue": (0, 4 * e * mu)}[self.channel]
        return self.background + self.gain * (level + rise * (self.x - np.mean(_X_RANGE)))

    @property
    def space(self) -> Space:
        return Slopes((self.channel,), self.steepest)


def toy(model: str, bins: int = 20) -> Experiment:
    """The `linear` or the `oscillatory` toy, with `bins` in each of its three data sets.

    >>> toy("linear").names
    ('linear_ee', 'linear_mumu', 'linear_mue')
    """
    if (model := str(model).lower()) not in TOYS:
        raise InputError(f"unknown toy {model!r}: choose from {', '.join(TOYS)}")
    bins = checked_count("bins", bins, 2, _MOST_BINS)
    edges = np.linspace(*_X_RANGE, bins + 1)
    x, events = (edges[:-1] + edges[1:]) / 2, _BACKGROUND_PER_UNIT_X * (edges[1] - edges[0])
    steepest = min(1.0, float(0.9 * events / (2 * _SIGNAL_PER_BIN * np.ptp(edges))) ** 0.5)

    def measurement(channel: Channel) -> Measurement:
        counts = channel == "mue"
        scale: tuple[float, float] = (events, _SIGNAL_PER_BIN) if counts else (0.0, 1.0)
        return Measurement(
            source=Source(
                f"{model}_{channel}",
                f"{model.capitalize()} {channel}",
                "toy model",
                _CITATION,
                variant=f"{bins} bins",
            ),
            panels=(Panel("", "x", "Events" if counts else "Ratio", tuple(x)),),
            observed=np.full(bins, events if counts else 1.0),
            covariance=None if counts else _RATIO_ERROR**2 * np.eye(bins),
            prediction=_Linear(channel, x, *scale, steepest)
            if model == "linear"
            else _Oscillatory(channel, x, *scale),
        )

    return Experiment([measurement(channel) for channel in CHANNELS])
