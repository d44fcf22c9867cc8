"""Credible regions, marginals, and the checks of a posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from scipy import stats

from jaxsterile.bayesian import Posterior
from jaxsterile.bayesian.density import Density
from jaxsterile.bayesian.result import LEVELS
from jaxsterile.errors import InputError
from jaxsterile.physics.channels import AMPLITUDE_NAMES
from jaxsterile.plots.plane import (
    add_legend,
    axes_or_new,
    label_plainly,
    name_experiments,
    percent,
    say_what_is_profiled,
    set_up_plane,
    zoom_to,
)
from jaxsterile.runs.checks import checked_levels

_COLOUR = "#0072b2"
_NEARLY_FULL = 0.9
_UNDRAWN_TAIL = 1e-4
_STAR: dict[str, Any] = {"marker": "*", "ls": "", "color": "gold", "mec": "black", "ms": 11}


def credible_regions(
    result: Posterior,
    ax: Axes | None = None,
    *,
    levels: Sequence[float] = LEVELS,
    zoom: bool = False,
    plane: str | None = None,
) -> Axes:
    """The regions of highest density in a plane, filled, and the MAP.

    Other parameters are marginalised. With dm2 or the plane's mixing held fixed, it draws the
    marginal of the other one, and shades the intervals.

    Args:
        result: a posterior.
        ax: where to draw. By default on a new figure.
        levels: the probability within each region.
        zoom: whether to narrow the axes to the widest region.
        plane: one of `result.densities`. By default the first.

    >>> js.plots.credible_regions(js.posterior(js.load("gallium")))  # doctest: +SKIP
    """
    levels = checked_levels(LEVELS if levels is None else levels)
    space = result.provenance.space
    chosen, density = result.density_in(plane)
    if 1 in density.mass.shape:
        return _credible_intervals(result, density, levels, ax)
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
    amplitude = np.asarray(chosen.amplitude_of(mixing))
    set_up_plane(ax := axes_or_new(ax), space, chosen)
    peak = float(chosen.amplitude(result.map))
    lowest, low = result.quantiles(chosen.amplitude_name, [_UNDRAWN_TAIL, 0.05])
    if chosen.channel and min(peak, low) < ax.get_xlim()[0]:
        ax.set_xlim(left=max(amplitude[0], min(peak, lowest) / 2))

    shades = colormaps["Blues"](np.linspace(0.85, 0.2, len(levels)))
    for depth, (level, threshold, shade) in enumerate(zip(levels, thresholds, shades, strict=True)):
        ax.contourf(
            amplitude, dm2, values, [threshold, np.inf], colors=[shade], zorder=1 - depth / 100
        )
        ax.add_artist(Polygon(np.empty((0, 2)), color=shade, label=f"{percent(level)} credible"))
    ax.plot(peak, result.map["dm2"], label=_map_label(result), clip_on=zoom, **_STAR)

    if zoom:
        zoom_to(ax, amplitude, dm2, values >= thresholds[-1])
    name_experiments(ax, result.provenance)
    say_what_is_profiled(ax, space, chosen, verb="Marginalised")
    add_legend(ax)
    return ax


def _credible_intervals(
    result: Posterior, density: Density, levels: list[float], ax: Axes | None
) -> Axes:
    """The regions of a plane that has only one free axis."""
    name = "dm2" if len(density.mass) > 1 else density.plane.amplitude_name
    ax = marginal(result, name, ax)
    edges, heights = result.marginal(name)
    ax.set_xlim(ax.get_xlim())
    shades = colormaps["Blues"](np.linspace(0.85, 0.2, len(levels)))
    for depth, (level, shade) in enumerate(zip(levels, shades, strict=True)):
        inside = np.where(density.values.ravel() >= density.threshold(level), heights, 0)
        label = f"{percent(level)} credible"
        ax.fill_between(
            edges, np.r_[inside, 0], step="post", color=shade, lw=0, zorder=-depth, label=label
        )
    ax.plot(result.map[name], 0, label=_map_label(result), clip_on=False, zorder=5, **_STAR)
    earlier = len(ax.texts)
    say_what_is_profiled(ax, result.provenance.space, density.plane, verb="Marginalised")
    for text in ax.texts[earlier:]:
        text.set_y(0.93)  # The intervals are shaded from the bottom.
    add_legend(ax)
    return ax


def _map_label(result: Posterior) -> str:
    edge = ", on the prior's edge" if result.map_on_edge else ""
    return f"MAP{edge} ({result.description})"


def marginal(result: Posterior, parameter: str = "dm2", ax: Axes | None = None) -> Axes:
    """The density of one parameter. Draw several results on one `ax` to compare them.

    An amplitude's density has a pole at 1. Where that would dwarf the bulk of the probability below
    0.9, one bin spans 0.9 to 1.

    Args:
        result: a posterior.
        parameter: one of its `parameters`.
        ax: where to draw. By default on a new figure.

    >>> js.plots.marginal(js.posterior(js.load("gallium")), "ue4")  # doctest: +SKIP
    """
    edges, density = result.marginal(parameter)
    if edges[0] == edges[-1]:
        raise InputError(f"{parameter} is held fixed, so it has no marginal")
    if parameter in AMPLITUDE_NAMES.values():
        edges, density = _joined_near_full_mixing(edges, density)
    low, high = result.quantiles(parameter, [_UNDRAWN_TAIL, 1 - _UNDRAWN_TAIL])
    if is_log := result.is_log(parameter):
        low, high = low * (low / high) ** 0.05, high * (high / low) ** 0.05
    shown = np.flatnonzero((edges[1:] >= low) & (edges[:-1] <= high))
    ax = axes_or_new(ax, height_inches=4.4)
    ax.set(
        xscale="log" if is_log else "linear",
        xlabel=result.provenance.space.label(parameter),
        ylabel="Probability per decade" if is_log else "Probability density",
        xmargin=0,
    )
    ax.stairs(density[shown], edges[shown[0] : shown[-1] + 2], lw=1.3, label=result.description)
    ax.set_ylim(bottom=0, auto=None)
    if is_log:
        label_plainly(ax.xaxis)
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def _joined_near_full_mixing(
    edges: Float[np.ndarray, " bins+1"], density: Float[np.ndarray, " bins"]
) -> tuple[Float[np.ndarray, " fewer+1"], Float[np.ndarray, " fewer"]]:
    """An amplitude's density has a pole at 1, which would flatten the rest of a figure."""
    first = int(np.searchsorted(edges, _NEARLY_FULL))
    widths = np.diff(np.log(edges))
    mass = density * widths
    is_mostly_below = mass[:first].sum() > mass[first:].sum()
    if not (is_mostly_below and density[-1] > density[:first].max()):
        return edges, density
    mean = np.average(density[first:], weights=widths[first:])
    return np.append(edges[: first + 1], edges[-1]), np.append(density[:first], mean)


def nuisances(result: Posterior, ax: Axes | None = None) -> Axes:
    """The median and the central 68 and 95% of each of NUTS's nuisance parameters.

    Args:
        result: a posterior by `nuts`.
        ax: where to draw. By default on a new figure.

    >>> js.plots.nuisances(js.posterior(js.load("gallium"), method="nuts"))  # doctest: +SKIP
    """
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
    """Each experiment's chi2 over the posterior, against that of data replicated from it.

    Args:
        result: a posterior.
        ax: where to draw. By default on a new figure.

    >>> js.plots.predictive_checks(js.posterior(js.load("gallium")))  # doctest: +SKIP
    """
    if not result.checks:
        raise InputError("the result has no measured experiment to check")
    shares = [0.025, 0.5, 0.975]
    p_values = result.predictive_p_values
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
