"""What a module of the catalogue provides."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.settings import Options, Setting
from jaxsterile.experiments.source import Source


@dataclass(frozen=True)
class Entry:
    """An experiment that can be listed without building or downloading anything."""

    source: Source
    bins: int
    groups: tuple[str, ...]
    position: int
    """Orders the members of a group, and so the group's data array."""
    build: Callable[[Options], Measurement]
    releases: tuple[str, ...] = ()
    """The downloads that it needs."""
    settings: tuple[Setting, ...] = ()
    """What `build` finds in its options."""
