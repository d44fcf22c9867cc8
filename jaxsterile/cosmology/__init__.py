"""Sterile neutrinos against cosmology: LambdaCDM + r + one sterile state, on real CMB spectra."""

from jaxsterile.cosmology.comparison import CosmologyTest, compare
from jaxsterile.cosmology.marginal import MarginalLikelihood, marginal_likelihood
from jaxsterile.cosmology.model import CosmologyLikelihood, emulate, load
from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.sampling import CosmologyPosterior, posterior
from jaxsterile.cosmology.short_baseline import MassLikelihood

__all__ = [
    "Cosmology",
    "CosmologyLikelihood",
    "CosmologyPosterior",
    "CosmologyTest",
    "MarginalLikelihood",
    "MassLikelihood",
    "compare",
    "emulate",
    "load",
    "marginal_likelihood",
    "posterior",
]
