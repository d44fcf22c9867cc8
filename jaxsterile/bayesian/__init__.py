"""Priors, the exact posterior, and two samplers that are checked against it."""

from jaxsterile.bayesian.analysis import posterior
from jaxsterile.bayesian.coordinates import Volume
from jaxsterile.bayesian.exact import ExactPosterior
from jaxsterile.bayesian.numpyro_model import model
from jaxsterile.bayesian.priors import Prior
from jaxsterile.bayesian.result import Posterior

__all__ = ["ExactPosterior", "Posterior", "Prior", "Volume", "model", "posterior"]
