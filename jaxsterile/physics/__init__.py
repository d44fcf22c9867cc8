"""Models of oscillation: their parameters and probabilities, and averages of those over L and E."""

from jaxsterile.physics.averaging import AveragedOscillation
from jaxsterile.physics.channels import CHANNELS, Channel
from jaxsterile.physics.exposure import (
    AtOneBaseline,
    Events,
    Exposure,
    Independent,
    SimulatedEvents,
    Stacked,
)
from jaxsterile.physics.histograms import LogHistogram
from jaxsterile.physics.model import CannotFollowError, Physics
from jaxsterile.physics.models.three_plus_one import PHYSICS as THREE_PLUS_ONE
from jaxsterile.physics.models.three_plus_one import probability
from jaxsterile.physics.parameters import DM2_RANGE_EV2, MIXING_RANGE, Parameter, Range
from jaxsterile.physics.planes import Plane
from jaxsterile.physics.points import NULL, Point, Sterile
from jaxsterile.physics.space import Space
from jaxsterile.physics.states import HeavyStates

__all__ = [
    "CHANNELS",
    "DM2_RANGE_EV2",
    "MIXING_RANGE",
    "NULL",
    "THREE_PLUS_ONE",
    "AtOneBaseline",
    "AveragedOscillation",
    "CannotFollowError",
    "Channel",
    "Events",
    "Exposure",
    "HeavyStates",
    "Independent",
    "LogHistogram",
    "Parameter",
    "Physics",
    "Plane",
    "Point",
    "Range",
    "SimulatedEvents",
    "Space",
    "Stacked",
    "Sterile",
    "probability",
]
