"""Credible regions, marginals, and the checks of a posterior."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from scipy import stats

from jaxsterile.bayesian import Posterior
from jaxsterile.bayesian.result import LEVELS
from jaxsterile.errors import InputError
from jaxsterile.plots.plane import (
    LABELS,
    add_legend,
    axes_or_new,
    label_plainly,
    name_experiments,
    percent,
    set_up_plane,
    zoom_to,
)
from jaxsterile.runs.checks import checked_levels

_COLOUR = "#0072b2"
_UNDRAWN_TAIL = 1e-4


def credible_regions(
    result: Posterior,
    ax: Axes | None = None,
    *,
    levels: Sequence[float] = LEVELS,
    zoom: bool = False,
    plane: str | None = None,
) -> Axes:
    """The regions of highest density in (log10 dm2, log10 mixing), filled, and the MAP.

    `zoom` narrows the axes to the widest region. Three parameters have the marginal of a `plane`.
    """
    levels = checked_levels(LEVELS if levels is None else levels)
    chosen, density = result.density_in(plane)
    thresholds = [density.threshold(level) for level in levels]
    # The outer cells reach to the prior's edge.
    dm2, mixing = (
        np.r_[edges[0], middles, edges[-1]]
        for edges, middles in (
            (density.dm2_edges, density.dm2),
            (density.mixing_edges, density.mixing),
        )
    )
    values = np.pad(density.values, 1, "edge")
    amplitude = np.asarray(chosen.amplitude(chosen.point(0.0, mixing)))
    set_up_plane(ax := axes_or_new(ax), chosen)
    peak = float(chosen.amplitude(result.map))
    if min(peak, float(result.quantiles(chosen.amplitude_name, 0.05))) < ax.get_xlim()[0]:
        ax.set_xlim(left=amplitude[0])

    shades = colormaps["Blues"](np.linspace(0.85, 0.2, len(levels)))
    for depth, (level, lowest, shade) in enumerate(zip(levels, thresholds, shades, strict=True)):
        ax.contourf(
            amplitude, dm2, values, [lowest, np.inf], colors=[shade], zorder=1 - depth / 100
        )
        ax.add_artist(Polygon(np.empty((0, 2)), color=shade, label=f"{percent(level)} credible"))
    label = f"MAP ({result.description})"
    ax.plot(peak, result.map_dm2, "*", color="gold", mec="black", ms=11, label=label, clip_on=zoom)

    if zoom:
        zoom_to(ax, amplitude, dm2, values >= thresholds[-1])
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def marginal(result: Posterior, parameter: str = "dm2", ax: Axes | None = None) -> Axes:
    """The density of one of its `parameters`. Draw several on one `ax` to compare them."""
    edges, density = result.marginal(parameter)
    low, high = result.quantiles(parameter, [_UNDRAWN_TAIL, 1 - _UNDRAWN_TAIL])
    room = (high / low) ** 0.05
    shown = np.flatnonzero((edges[1:] >= low / room) & (edges[:-1] <= high * room))
    ax = axes_or_new(ax, height_inches=4.4)
    ax.set(xscale="log", xlabel=LABELS[parameter], ylabel="Probability per decade", xmargin=0)
    ax.stairs(density[shown], edges[shown[0] : shown[-1] + 2], lw=1.3, label=result.description)
    ax.set_ylim(bottom=0, auto=None)
    label_plainly(ax.xaxis)
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def nuisances(result: Posterior, ax: Axes | None = None) -> Axes:
    """The median and the central 68 and 95% of each of NUTS's nuisance parameters."""
    if not (names := [each.name for each in result.nuisances]):
        raise InputError("the result has no nuisance parameters: only the method 'nuts' keeps them")
    quantiles = np.array(
        [result.quantiles(name, [0.025, 0.16, 0.5, 0.84, 0.975]) for name in names]
    )
    rows = np.arange(len(names))
    ax = axes_or_new(ax, height_inches=2.2 + 0.17 * len(names))
    ax.axvspan(-1, 1, color="0.9", label="A pull's prior, 68%")
    ax.hlines(rows, *quantiles[:, [0, 4]].T, color=_COLOUR, linewidth=0.8, label="95%")
    ax.hlines(rows, *quantiles[:, [1, 3]].T, color=_COLOUR, linewidth=3, label="68%")
    ax.plot(quantiles[:, 2], rows, "o", color="white", mec=_COLOUR, ms=4)
    ax.set_yticks(rows, names, fontsize=8, parse_math=False)
    ax.set(xlabel="Value (a pull's is in standard deviations)", ylim=(len(names) - 0.3, -0.7))
    name_experiments(ax, result.provenance, label_inches=1.0)
    add_legend(ax)
    return ax


def predictive_checks(result: Posterior, ax: Axes | None = None) -> Axes:
    """Each experiment's chi2 over the posterior, against that of data replicated from it."""
    if not result.checks:
        raise InputError("the result has no measured experiment to check")
    shares, p_values = [0.025, 0.5, 0.975], result.predictive_p_values
    dof = np.array([check.degrees_of_freedom for check in result.checks])[:, None]
    replicas = stats.chi2.ppf(shares, dof) / dof
    data = np.array([c.quantiles(result.draws.weight, shares) for c in result.checks]) / dof
    rows = np.arange(len(dof))
    ax = axes_or_new(ax, height_inches=2.2 + 0.4 * len(rows))
    ax.hlines(rows, *replicas[:, ::2].T, color="0.8", linewidth=10, label="Replicated data, 95%")
    spread = abs(data[:, ::2] - data[:, 1:2]).T
    ax.errorbar(data[:, 1], rows, xerr=spread, fmt="o", color=_COLOUR, ms=4, label="Data, 95%")
    ax.set_yticks(rows, [f"{k}\np = {p:.2g}" for k, p in p_values.items()], parse_math=False)
    ax.set(xlabel=r"$\chi^2$ per degree of freedom", xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax
