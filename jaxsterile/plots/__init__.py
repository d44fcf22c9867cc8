"""Figures of results. Each function draws on the `Axes` that it is given, or on a new one."""

from jaxsterile.plots.frequentist import critical_values, null_distribution, regions
from jaxsterile.plots.plane import overlay_limit
from jaxsterile.plots.spectra import spectra_figure, spectrum

__all__ = [
    "critical_values",
    "null_distribution",
    "overlay_limit",
    "regions",
    "spectra_figure",
    "spectrum",
]
