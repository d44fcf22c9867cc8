"""Best fits, and what trials make of them: regions, significance, tension and limits."""

from jaxsterile.frequentist.exclusion import Sensitivity, sensitivity
from jaxsterile.frequentist.global_fit import Fit, fit
from jaxsterile.frequentist.minima import BestFit, Minimum, best_fit
from jaxsterile.frequentist.neyman import FeldmanCousins, feldman_cousins
from jaxsterile.frequentist.parameter_goodness import Tension, tension
from jaxsterile.frequentist.regions import Regions
from jaxsterile.frequentist.scanning import Scan, scan
from jaxsterile.frequentist.significance import TrialsPValue, WilksPValue, wilks_critical_value
from jaxsterile.frequentist.tail import Tail, tail_trials
from jaxsterile.frequentist.trials import Trials, run_trials
from jaxsterile.frequentist.wilks_study import WilksStudy, wilks

__all__ = [
    "BestFit",
    "FeldmanCousins",
    "Fit",
    "Minimum",
    "Regions",
    "Scan",
    "Sensitivity",
    "Tail",
    "Tension",
    "Trials",
    "TrialsPValue",
    "WilksPValue",
    "WilksStudy",
    "best_fit",
    "feldman_cousins",
    "fit",
    "run_trials",
    "scan",
    "sensitivity",
    "tail_trials",
    "tension",
    "wilks",
    "wilks_critical_value",
]
