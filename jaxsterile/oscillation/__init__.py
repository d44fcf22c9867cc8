"""The 3+1 model: parameters, probabilities, and their averages over L/E."""

from jaxsterile.oscillation.averaging import AveragedOscillation, LogHistogram
from jaxsterile.oscillation.parameters import DM2_RANGE_EV2, LOG_DM2_RANGE, NULL, UE4_RANGE, Sterile
from jaxsterile.oscillation.probability import CHANNELS, Channel, probability
from jaxsterile.oscillation.space import Chart, Plane, Space, Volume

__all__ = [
    "CHANNELS",
    "DM2_RANGE_EV2",
    "LOG_DM2_RANGE",
    "NULL",
    "UE4_RANGE",
    "AveragedOscillation",
    "Channel",
    "Chart",
    "LogHistogram",
    "Plane",
    "Space",
    "Sterile",
    "Volume",
    "probability",
]
