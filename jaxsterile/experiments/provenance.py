"""What a result was computed from."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.measurement import Source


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

    @classmethod
    def of(cls, experiment: Experiment, data: ArrayLike | None = None, **settings: Any) -> Self:
        """The record of an analysis that is run now."""
        checked_experiment(experiment)
        versions = version("jaxsterile"), version("jax")
        return cls(experiment.sources, experiment.fingerprint, data is None, settings, *versions)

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


def checked_experiment(experiment: Experiment) -> Experiment:
    """Refuse a name, or anything else, in place of an experiment."""
    if not isinstance(experiment, Experiment):
        raise InputError(f"expected an experiment from jaxsterile.load, not {experiment!r}")
    return experiment


def one_data_set(experiment: Experiment, data: ArrayLike | None) -> Float[np.ndarray, " bins"]:
    """`data`, or else the published data, checked and in float64."""
    if data is None:
        return np.concatenate([each.observed for each in experiment.measurements])
    if (shape := experiment.checked_data(data).shape) != (experiment.n_bins,):
        raise InputError(f"data must be one array of {experiment.n_bins} bins, not shape {shape}")
    return np.asarray(data, float)
