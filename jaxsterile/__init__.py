"""Global fits of sterile-neutrino data, calibrated by pseudoexperiments."""

import importlib
from importlib.metadata import version
from types import ModuleType

from jaxsterile import bayesian, cosmology
from jaxsterile.bayesian import ExactPosterior, Posterior, Prior, Volume, posterior
from jaxsterile.errors import ConvergenceError, DataUnavailableError, InputError, JaxsterileError
from jaxsterile.experiments import Experiment, combine, load
from jaxsterile.experiments.own.arrays import from_arrays
from jaxsterile.experiments.own.reading import read_table
from jaxsterile.experiments.toys import toy
from jaxsterile.frequentist import (
    BestFit,
    FeldmanCousins,
    Fit,
    Scan,
    Sensitivity,
    Tail,
    Tension,
    Trials,
    WilksStudy,
    best_fit,
    feldman_cousins,
    fit,
    run_trials,
    scan,
    sensitivity,
    tail_trials,
    tension,
    wilks,
)
from jaxsterile.neural import (
    Comparison,
    Estimator,
    NetworkFit,
    NetworkStatistic,
    Simulations,
    Simulator,
    UnfamiliarDataWarning,
    compare,
    cross_validate,
    network_fit,
    simulate,
    train,
)
from jaxsterile.physics import NULL, Parameter, Physics, Point, Sterile, probability
from jaxsterile.runs.cache import cache_compiled_code
from jaxsterile.runs.results import load_result

__version__ = version("jaxsterile")
__all__ = [
    "NULL",
    "BestFit",
    "Comparison",
    "ConvergenceError",
    "DataUnavailableError",
    "Estimator",
    "ExactPosterior",
    "Experiment",
    "FeldmanCousins",
    "Fit",
    "InputError",
    "JaxsterileError",
    "NetworkFit",
    "NetworkStatistic",
    "Parameter",
    "Physics",
    "Point",
    "Posterior",
    "Prior",
    "Scan",
    "Sensitivity",
    "Simulations",
    "Simulator",
    "Sterile",
    "Tail",
    "Tension",
    "Trials",
    "UnfamiliarDataWarning",
    "Volume",
    "WilksStudy",
    "bayesian",
    "best_fit",
    "cache_compiled_code",
    "combine",
    "compare",
    "cosmology",
    "cross_validate",
    "feldman_cousins",
    "fit",
    "from_arrays",
    "load",
    "load_result",
    "network_fit",
    "posterior",
    "probability",
    "read_table",
    "run_trials",
    "scan",
    "sensitivity",
    "simulate",
    "tail_trials",
    "tension",
    "toy",
    "train",
    "wilks",
]


def __getattr__(name: str) -> ModuleType:
    # `plots` brings matplotlib, so it loads on first use.
    if name == "plots":
        return importlib.import_module("jaxsterile.plots")
    raise AttributeError(f"module 'jaxsterile' has no attribute {name!r}")
