"""Experiments: their data, their likelihood, and where both come from."""

from jaxsterile.experiments.combining import combine
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.registry import load
from jaxsterile.experiments.source import Source

__all__ = ["Experiment", "Source", "combine", "load"]
