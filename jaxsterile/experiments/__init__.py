"""Experiments: their data, their likelihood, and where both come from."""

from jaxsterile.experiments.experiment import Experiment, combine
from jaxsterile.experiments.measurement import Source
from jaxsterile.experiments.registry import load

__all__ = ["Experiment", "Source", "combine", "load"]
