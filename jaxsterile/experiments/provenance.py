"""What a result was computed from."""

from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any, Protocol, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment, checked_experiment
from jaxsterile.experiments.source import Source
from jaxsterile.physics import Channel, Space

_COUNTING_TIE_CHI2 = 0.02


class Subject(Protocol):
    """An experiment, or a simulator."""

    @property
    def sources(self) -> tuple[Source, ...]: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def space(self) -> Space: ...


@dataclass(frozen=True)
class Provenance:
    """The experiments, the settings and the software behind a result."""

    sources: tuple[Source, ...]
    fingerprint: str
    is_published_data: bool
    """False if the user passed data of their own, such as a pseudoexperiment."""
    settings: dict[str, Any]
    jaxsterile_version: str
    jax_version: str
    space: Space
    """The model, and the ranges of the analysis."""
    has_counts: bool
    device: str = field(compare=False)

    @classmethod
    def of(cls, subject: Subject, data: ArrayLike | None = None, **settings: Any) -> Self:
        """The record of an analysis that is run now."""
        if not hasattr(subject, "space"):
            checked_experiment(subject)
        return cls(
            sources=subject.sources,
            fingerprint=subject.fingerprint,
            is_published_data=data is None,
            settings=settings,
            jaxsterile_version=version("jaxsterile"),
            jax_version=version("jax"),
            space=subject.space,
            has_counts=isinstance(subject, Experiment) and subject.has_counts,
            device=device_name(),
        )

    @property
    def tie_chi2(self) -> float:
        """Counts repeat exactly. A fit's own error must not decide whether they reach the data."""
        return _COUNTING_TIE_CHI2 if self.has_counts else 0.0

    @property
    def channels(self) -> list[Channel]:
        """Those that the experiments measure."""
        return self.space.channels

    @property
    def parameters(self) -> list[str]:
        """Those that the analysis determines."""
        return self.space.parameters

    @property
    def names(self) -> list[str]:
        """The experiments' names."""
        return [source.name for source in self.sources]

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds of it."""
        return asdict(self) | {"channels": self.channels, "parameters": self.parameters}

    def __str__(self) -> str:
        width = max(map(len, self.names))
        lines = ["Experiments" + ("" if self.is_published_data else " (with the user's data)")]
        for source in self.sources:
            lines.append(f"  {source.name:{width}}  {source.description}")
            lines += [f"  {'':{width}}  {source.caveat}"] if source.caveat else []
        if words := self.space.in_words:
            lines.append(f"With {'; '.join(words)}")
        return "\n".join(lines)


def simulable(experiment: object) -> Experiment:
    """Refuse anything but an experiment that can be simulated."""
    (checked := checked_experiment(experiment)).check_can_simulate()
    return checked


def one_data_set(experiment: Experiment, data: ArrayLike | None) -> Float[np.ndarray, " bins"]:
    """`data`, or else the published data, checked and in float64."""
    array = experiment.own_data(data)
    if array.ndim != 1:
        raise InputError(
            f"data must be one array of {experiment.n_bins} bins, not shape {array.shape}"
        )
    return array


def device_name() -> str:
    """The kind of device that this process computes on, such as `cpu` or `NVIDIA H100`."""
    return jax.local_devices()[0].device_kind
