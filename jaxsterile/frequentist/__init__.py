"""Best fits, Wilks' theorem, pseudoexperiments and the Feldman-Cousins construction."""

from jaxsterile.frequentist.global_fit import Fit, fit
from jaxsterile.frequentist.minima import BestFit, Minimum, best_fit
from jaxsterile.frequentist.neyman import FeldmanCousins, feldman_cousins
from jaxsterile.frequentist.scanning import Scan, scan
from jaxsterile.frequentist.significance import TrialsPValue, WilksPValue, wilks_critical_value
from jaxsterile.frequentist.trials import Trials, run_trials

__all__ = [
    "BestFit",
    "FeldmanCousins",
    "Fit",
    "Minimum",
    "Scan",
    "Trials",
    "TrialsPValue",
    "WilksPValue",
    "best_fit",
    "feldman_cousins",
    "fit",
    "run_trials",
    "scan",
    "wilks_critical_value",
]
