"""What a result was computed from."""

from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Protocol, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment, checked_experiment
from jaxsterile.experiments.measurement import Source
from jaxsterile.oscillation import Channel, Chart, Plane, Space
from jaxsterile.oscillation.space import plane_of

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
    channels: list[Channel] = field(default_factory=lambda: ["ee"])
    parameters: list[str] = field(default_factory=lambda: ["dm2", "ue4"])
    """Those that the experiments constrain."""
    has_counts: bool = False
    device: str = field(default="not recorded", compare=False)

    @classmethod
    def of(cls, subject: Subject, data: ArrayLike | None = None, **settings: Any) -> Self:
        """The record of an analysis that is run now."""
        if not hasattr(subject, "space"):
            checked_experiment(subject)
        versions, space = (version("jaxsterile"), version("jax")), subject.space
        return cls(
            subject.sources,
            subject.fingerprint,
            data is None,
            settings,
            *versions,
            list(space.channels),
            space.parameters,
            any(each.covariance is None for each in getattr(subject, "measurements", ())),
            device_name(),
        )

    @property
    def tie_chi2(self) -> float:
        """Counts repeat exactly. A fit's own error must not decide whether they reach the data."""
        return _COUNTING_TIE_CHI2 if self.has_counts else 0.0

    @property
    def plane(self) -> Plane:
        """The plane of a result of one channel."""
        return plane_of(self.channels)

    @property
    def chart(self) -> Chart:
        """The plane of a result of one channel, or else all three parameters."""
        return Space(tuple(self.channels)).chart

    @property
    def names(self) -> list[str]:
        """The experiments' names."""
        return [source.name for source in self.sources]

    def __str__(self) -> str:
        width = max(map(len, self.names))
        lines = ["Experiments" + ("" if self.is_published_data else " (with the user's data)")]
        for source in self.sources:
            lines.append(f"  {source.name:{width}}  {source.description}")
            lines += [f"  {'':{width}}  {source.caveat}"] if source.caveat else []
        return "\n".join(lines)


def simulable(experiment: object) -> Experiment:
    """Refuse anything but an experiment that can be simulated."""
    (checked := checked_experiment(experiment)).check_can_simulate()
    return checked


def check_has_dm2(experiment: Experiment, what: str) -> None:
    """Refuse a toy without a mass splitting."""
    if "dm2" not in checked_experiment(experiment).space.parameters:
        raise InputError(f"{what} needs experiments that depend on dm2")


def chart_for(experiment: Experiment, what: str) -> Chart:
    """The parameters of an experiment, for an analysis that needs dm2."""
    check_has_dm2(experiment, what)
    return experiment.space.chart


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
