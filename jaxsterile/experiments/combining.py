"""Joining experiments."""

from collections.abc import Sequence

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment, checked_experiment
from jaxsterile.physics import THREE_PLUS_ONE, Physics
from jaxsterile.runs.checks import flattened


def combine(*experiments: Experiment | Sequence[Experiment]) -> Experiment:
    """Several experiments as one. Nuisance parameters with the same name are shared.

    Args:
        *experiments: one by one or in a list. They must follow one model. A range that any of them
            has chosen holds for all.

    >>> import jaxsterile as js
    >>> js.combine(js.load("danss"), js.load("best")).n_bins
    26
    """
    parts = list(map(checked_experiment, flattened(experiments)))
    measurements = [each for part in parts for each in part.measurements]
    return Experiment(measurements, _shared_physics([part.physics for part in parts]))


def _shared_physics(models: Sequence[Physics]) -> Physics:
    shared = models[0] if models else THREE_PLUS_ONE
    for other in models[1:]:
        if not other.is_same_model(shared):
            raise InputError(
                f"these experiments follow different models, {shared.name!r} and {other.name!r}: "
                "put them under one"
            )
        for name, ends in other.chosen.items():
            if shared.chosen.get(name, ends) != ends:
                raise InputError(f"these experiments have different ranges of {name}: choose one")
        shared = shared.within(**other.chosen)
    return shared
