"""The transitions that experiments measure."""

from typing import Literal

Channel = Literal["ee", "mumu", "mue"]
CHANNELS: tuple[Channel, ...] = ("ee", "mumu", "mue")

Transition = Literal["ee", "mumu", "mue", "mue_bar"]
"""What a model is asked for. Only in appearance can antineutrinos differ from neutrinos."""
TRANSITIONS: tuple[Transition, ...] = (*CHANNELS, "mue_bar")

AMPLITUDE_NAMES: dict[Channel, str] = {channel: f"sin2_2theta_{channel}" for channel in CHANNELS}
MIXINGS_IN: dict[Channel, tuple[str, ...]] = {
    "ee": ("ue4",),
    "mumu": ("umu4",),
    "mue": ("ue4", "umu4"),
}

PHASE_RAD = 1.266933
"""1 / (4 hbar c), in radians per eV^2 m / MeV."""


def channel_of(transition: Transition) -> Channel:
    """The channel of neutrinos or of antineutrinos."""
    return "mue" if transition == "mue_bar" else transition


def without_oscillation(transition: Transition) -> float:
    """The probability if nothing oscillates."""
    return 0.0 if channel_of(transition) == "mue" else 1.0
