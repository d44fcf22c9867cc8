"""Posterior estimators that learn from simulations, and their scores against the exact posterior.

Flax, Optax, Distrax and Diffrax are slow to import, so they load when a network is first needed.
"""

from jaxsterile.neural.comparison import Comparison, compare, cross_validate
from jaxsterile.neural.estimator import Estimator, UnfamiliarDataWarning
from jaxsterile.neural.network_trials import NetworkFit, NetworkStatistic, network_fit
from jaxsterile.neural.simulations import Simulations, simulate
from jaxsterile.neural.simulator import Simulator
from jaxsterile.neural.training import train

__all__ = [
    "Comparison",
    "Estimator",
    "NetworkFit",
    "NetworkStatistic",
    "Simulations",
    "Simulator",
    "UnfamiliarDataWarning",
    "compare",
    "cross_validate",
    "network_fit",
    "simulate",
    "train",
]
