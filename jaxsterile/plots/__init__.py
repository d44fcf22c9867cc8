"""Figures of results. Each function draws on the `Axes` that it is given, or on a new one."""

from jaxsterile.plots.bayesian import credible_regions, marginal, nuisances, predictive_checks
from jaxsterile.plots.cosmology import (
    bayes_factor,
    consistency,
    marginal_likelihood,
    mass_likelihoods,
)
from jaxsterile.plots.exclusion import limits, sensitivity
from jaxsterile.plots.frequentist import critical_values, null_distribution, outline, regions, scan
from jaxsterile.plots.neural import coverage, log_scores, loss_curves, map_errors
from jaxsterile.plots.plane import overlay_limit
from jaxsterile.plots.spectra import spectra_figure, spectrum
from jaxsterile.plots.wilks import (
    distribution,
    tension_distribution,
    tension_regions,
    wilks_coverage,
)

__all__ = [
    "bayes_factor",
    "consistency",
    "coverage",
    "credible_regions",
    "critical_values",
    "distribution",
    "limits",
    "log_scores",
    "loss_curves",
    "map_errors",
    "marginal",
    "marginal_likelihood",
    "mass_likelihoods",
    "nuisances",
    "null_distribution",
    "outline",
    "overlay_limit",
    "predictive_checks",
    "regions",
    "scan",
    "sensitivity",
    "spectra_figure",
    "spectrum",
    "tension_distribution",
    "tension_regions",
    "wilks_coverage",
]
