"""Confidence regions and the trials behind them."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from jaxsterile.frequentist import FeldmanCousins, Fit, wilks_critical_value
from jaxsterile.frequentist.global_fit import Method
from jaxsterile.neural import NetworkFit
from jaxsterile.oscillation import Sterile
from jaxsterile.plots.plane import (
    add_legend,
    axes_or_new,
    name_experiments,
    percent,
    set_up_plane,
    zoom_to,
)

_WILKS_COLOUR = "#d55e00"
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")
_DELTA_CHI2 = r"$\Delta\chi^2$"


def regions(
    result: Fit,
    ax: Axes | None = None,
    *,
    levels: Sequence[float] | None = None,
    zoom: bool = False,
    wilks: bool = True,
) -> Axes:
    """The regions allowed by trials, filled, under those of Wilks' theorem.

    `levels` defaults to those of 90, 95 and 99% that the trials support. `zoom` narrows the axes
    to the widest region.
    """
    levels = sorted(set(levels or result.usual_levels))
    margins = [result.critical_values(level) - result.delta_chi2 for level in levels]
    amplitude, dm2 = result.scan.sin2_2theta_ee, result.scan.dm2
    set_up_plane(ax := axes_or_new(ax))

    shades = colormaps["Blues"](np.linspace(0.7, 0.25, len(levels)))
    for depth, (level, margin, shade) in enumerate(zip(levels, margins, shades, strict=True)):
        ax.contourf(amplitude, dm2, margin, [0, np.inf], colors=[shade], zorder=1 - depth / 100)
        label = f"{percent(level)}, Feldman-Cousins"
        ax.add_artist(Polygon(np.empty((0, 2)), color=shade, label=label))
    for position, level in enumerate(levels if wilks else []):
        outline(result, ax, level=level, method="wilks", style=_LINE_STYLES[position % 4])
    best = result.best_fit.best
    ax.plot(best.sin2_2theta_ee, best.dm2, "*", color="gold", mec="black", ms=11, label="Best fit")

    if zoom and (margins[-1] >= 0).any():
        zoom_to(ax, amplitude, dm2, margins[-1] >= 0)
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def outline(
    result: Fit | NetworkFit,
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    method: Method = "trials",
    colour: str = _WILKS_COLOUR,
    style: str = "solid",
) -> Axes:
    """The edge of one confidence region, as a labelled line to draw over another figure."""
    if ax is None:
        set_up_plane(ax := axes_or_new(None))
        name_experiments(ax, result.provenance)
    if isinstance(result, Fit):
        critical = result.critical_values(level, method)
        name = "Wilks" if method == "wilks" else "Feldman-Cousins"
    else:
        critical, name = result.critical_values(level), result.description
    margin, scan = critical - result.delta_chi2, result.scan
    ax.contour(
        scan.sin2_2theta_ee, scan.dm2, margin, [0], colors=colour, linestyles=style, linewidths=0.9
    )
    ax.plot([], [], color=colour, linestyle=style, linewidth=0.9, label=f"{percent(level)}, {name}")
    add_legend(ax)
    return ax


def critical_values(
    result: Fit | FeldmanCousins, ax: Axes | None = None, *, level: float = 0.95
) -> Axes:
    """The critical delta chi2 at each point of the trials' grid, with Wilks' value marked."""
    construction = result.feldman_cousins if isinstance(result, Fit) else result
    values = construction.critical_values(level)
    amplitude = np.asarray(Sterile(0.0, construction.ue4).sin2_2theta_ee)
    set_up_plane(ax := axes_or_new(ax))

    # Cells meet midway in the logarithm, and the outer ones end on their nodes.
    x_edges, y_edges = (
        np.r_[nodes[0], np.sqrt(nodes[:-1] * nodes[1:]), nodes[-1]]
        for nodes in (amplitude, construction.dm2)
    )
    wilks = wilks_critical_value(level)
    mesh = ax.pcolormesh(x_edges, y_edges, values, vmin=min(values.min(), wilks), rasterized=True)
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    label = f"{percent(level)} critical {_DELTA_CHI2} (line: Wilks, {wilks:.2f})"
    ax.figure.colorbar(mesh, ax=ax, label=label).ax.axhline(wilks, color=_WILKS_COLOUR)
    name_experiments(ax, construction.provenance)
    return ax


def null_distribution(result: Fit, ax: Axes | None = None) -> Axes:
    """How often trials without oscillation exceed each delta chi2, against Wilks' theorem."""
    trials, observed = np.sort(result.null_trials.delta_chi2[...]), result.best_fit.delta_chi2_null
    at = np.linspace(0, 1.1 * max(trials[-1], min(observed, 2 * trials[-1])), 400)
    share = 1 - trials.searchsorted(at) / len(trials)
    ax = axes_or_new(ax)
    ax.plot(at[share > 0], share[share > 0], color="#0072b2", label=f"{len(trials):,} trials")
    ax.plot(at, np.exp(-at / 2), "--", color=_WILKS_COLOUR, label="Wilks, 2 degrees of freedom")
    ax.axvline(observed, color="black", linewidth=1, label=f"Data: {observed:.1f}")
    ax.set(yscale="log", xlim=(0, at[-1]), ylim=(0.1 / len(trials), 1.5))
    ax.set(xlabel=f"{_DELTA_CHI2} of no oscillation", ylabel="p-value")
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax
