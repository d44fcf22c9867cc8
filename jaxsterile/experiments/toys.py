"""The toy experiments of Hardin, "Wilks's theorem, global fits, and neutrino oscillations".

Each has electron and muon disappearance, as ratios with normal errors, and appearance, as counts
over a background. Bins are points at the middles of equal steps in x, which stands for L/E.
"""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Prediction, check_is_three_plus_one
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import (
    CHANNELS,
    DM2_RANGE_EV2,
    MIXING_RANGE,
    THREE_PLUS_ONE,
    Channel,
    Parameter,
    Physics,
    Point,
)
from jaxsterile.physics.channels import AMPLITUDE_NAMES, without_oscillation
from jaxsterile.physics.models.three_plus_one import signed_amplitude
from jaxsterile.physics.points import mixing_of
from jaxsterile.runs.checks import checked_count

TOYS = ("linear", "oscillatory")

_X_RANGE = (0.2, 2.0)
_RATIO_ERROR = 0.1
_BACKGROUND_PER_UNIT_X = 1000.0
_SIGNAL_PER_BIN = 50.0
_MOST_BINS = 500
_CITATION = 'Hardin, "Wilks\'s theorem, global fits, and neutrino oscillations"'


def slope(mixing: ArrayLike) -> Float[Array, "..."]:
    """The paper's f(A), which rises from 0 to 1 and then falls to -1.

    >>> [round(float(slope(a)), 6) for a in (0.0, 0.4, 1.0)]
    [0.0, 1.0, -1.0]
    """
    return jnp.minimum(2.5 * mixing, 1 - (mixing - 0.4) * 10 / 3)


class _Oscillatory(Prediction):
    """Eqs. 11 to 13, with m as dm2 and A as |U|^2."""

    channel: Channel = eqx.field(static=True)
    x: Float[np.ndarray, " bins"]
    background: float
    gain: float

    def __call__(self, point: Point) -> Float[Array, " bins"]:
        departure = signed_amplitude(self.channel, point) * jnp.sin(point["dm2"] * self.x) ** 2
        return self.background + self.gain * (without_oscillation(self.channel) + departure)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return (self.channel,)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset({"dm2", AMPLITUDE_NAMES[self.channel]})

    def under(self, physics: Physics) -> Self:
        check_is_three_plus_one(physics, "a toy has no baselines and no energies")
        return self


class _Linear(_Oscillatory):
    """Eqs. 14 to 16. A point holds each A as an amplitude of disappearance."""

    steepest: float

    def __call__(self, point: Point) -> Float[Array, " bins"]:
        e = slope(point.sin2_2theta_ee)
        mu = slope(point.sin2_2theta_mumu)
        level, rise = {"ee": (1, -e), "mumu": (1, -mu), "mue": (0, 4 * e * mu)}[self.channel]
        return self.background + self.gain * (level + rise * (self.x - np.mean(_X_RANGE)))

    @property
    def reads(self) -> frozenset[str]:
        # Appearance alone measures one product, which the first slope spans.
        return frozenset({"umu4" if self.channel == "mumu" else "ue4"})


def _with_mixings(mixing: Parameter) -> Physics:
    """3+1, with another default range of both mixings."""
    return Physics(
        THREE_PLUS_ONE.name,
        parameters={"dm2": DM2_RANGE_EV2, "ue4": mixing, "umu4": mixing},
        null={"ue4": 0, "umu4": 0},
        probability=THREE_PLUS_ONE.probability,
        terms=THREE_PLUS_ONE.terms,
    )


def toy(model: str, bins: int = 20) -> Experiment:
    """A toy experiment for studies of Wilks' theorem. It has no observed data.

    Args:
        model: `"linear"` or `"oscillatory"`.
        bins: the number in each of its three data sets, from 2 to 500.

    >>> toy("linear").names
    ('linear_ee', 'linear_mumu', 'linear_mue')
    """
    if (model := str(model).lower()) not in TOYS:
        raise InputError(f"unknown toy {model!r}: choose from {', '.join(TOYS)}")
    bins = checked_count("bins", bins, 2, _MOST_BINS)
    edges = np.linspace(*_X_RANGE, bins + 1)
    x = (edges[:-1] + edges[1:]) / 2
    events = _BACKGROUND_PER_UNIT_X * (edges[1] - edges[0])
    steepest = min(1.0, float(0.9 * events / (2 * _SIGNAL_PER_BIN * np.ptp(edges))) ** 0.5)

    def measurement(channel: Channel) -> Measurement:
        counts = channel == "mue"
        scale: tuple[float, float] = (events, _SIGNAL_PER_BIN) if counts else (0.0, 1.0)
        prediction = _Oscillatory(channel, x, *scale)
        if model == "linear":
            prediction = _Linear(channel, x, *scale, steepest)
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
            prediction=prediction,
        )

    if model == "oscillatory":
        physics = _with_mixings(Parameter(MIXING_RANGE[0], 1.0))
    else:
        # Along the falling part of f, and short of where an appearance rate would turn negative.
        low, high = (float(mixing_of(0.7 + 0.3 * sign * steepest)) for sign in (-1, 1))
        physics = _with_mixings(Parameter(low, high, is_bounded=True))
    return Experiment([measurement(channel) for channel in CHANNELS], physics)
