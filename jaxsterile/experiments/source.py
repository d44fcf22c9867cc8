"""Where an experiment's numbers come from, and how its bins are drawn."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

Origin = Literal[
    "official",
    "digitised",
    "rebuilt",
    "a third party's table",
    "derived from the official map",
    "derived from the official release",
    "derived from published figures",
    "the user's simulator",
    "toy model",
    "the user's",
    "planned",
    "compressed",
    "assumed",
]


@dataclass(frozen=True)
class Source:
    """Where an experiment's numbers come from. Every output shows it."""

    name: str
    title: str
    origin: Origin
    citation: str
    caveat: str = ""
    variant: str = ""
    """The choice of model, where there is one."""
    file: str = field(default="", compare=False)
    """The description that a user's experiment was read from."""

    @property
    def description(self) -> str:
        """The origin and the choice of model."""
        return f"{self.origin}; {self.variant}" if self.variant else self.origin

    @property
    def is_measured(self) -> bool:
        """Whether the bins are data, and not a stand-in that reproduces a published result."""
        return self.has_data and not self.is_stand_in

    @property
    def is_stand_in(self) -> bool:
        """Whether the bins only reproduce a published result, so that chi2 has no absolute size."""
        return self.origin.startswith("derived from")

    @property
    def is_users(self) -> bool:
        """Whether a user described the experiment, in a file or by arrays."""
        return bool(self.file) or self.origin in ("the user's", "planned")

    @property
    def has_data(self) -> bool:
        """Whether there is anything to fit but pseudoexperiments."""
        return self.origin not in ("toy model", "planned")


@dataclass(frozen=True)
class Panel:
    """The next run of bins that belongs on one pair of axes: at `centres`, or at `names`."""

    title: str
    x_label: str
    y_label: str
    centres: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    """Without them, bins meet midway between their centres."""

    @classmethod
    def between(cls, title: str, x_label: str, y_label: str, edges: np.ndarray) -> Self:
        """The panel of bins with these edges."""
        centres = (edges[:-1] + edges[1:]) / 2
        return cls(title, x_label, y_label, tuple(centres.tolist()), edges=tuple(edges.tolist()))

    @property
    def bins(self) -> int:
        """How many bins the panel takes."""
        return len(self.centres or self.names)
