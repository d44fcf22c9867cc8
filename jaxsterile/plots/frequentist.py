"""Confidence regions and the trials behind them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patches import Polygon
from scipy import stats

from jaxsterile.errors import InputError
from jaxsterile.frequentist import FeldmanCousins, Fit, Regions, Scan, Trials, wilks_critical_value
from jaxsterile.frequentist.regions import USUAL_LEVELS, Method
from jaxsterile.neural import NetworkFit
from jaxsterile.plots.plane import (
    add_legend,
    axes_or_new,
    name_experiments,
    percent,
    set_up_plane,
    widen_to,
    zoom_to,
)
from jaxsterile.runs.checks import checked_levels

_WILKS_COLOUR = "#d55e00"
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")
DELTA_CHI2 = r"$\Delta\chi^2$"


def regions(
    result: Regions,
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
    levels = checked_levels(result.usual_levels if levels is None else levels)
    margins = [result.critical_values(level) - result.delta_chi2 for level in levels]
    amplitude, dm2 = result.scan.amplitude, result.scan.dm2
    set_up_plane(ax := axes_or_new(ax), plane := result.scan.plane)
    if result.scan.channel == "mumu":  # Beside a large U_e4, appearance needs very little of it.
        ax.set_xlim(left=1e-4)
    widen_to(ax, amplitude, margins[0] >= 0)

    shades = colormaps["Blues"](np.linspace(0.7, 0.25, len(levels)))
    for depth, (level, margin, shade) in enumerate(zip(levels, margins, shades, strict=True)):
        ax.contourf(amplitude, dm2, margin, [0, np.inf], colors=[shade], zorder=1 - depth / 100)
        label = f"{percent(level)}, Feldman-Cousins"
        ax.add_artist(Polygon(np.empty((0, 2)), color=shade, label=label))
    for position, level in enumerate(levels if wilks else []):
        outline(result, ax, level=level, method="wilks", style=_LINE_STYLES[position % 4])
    best = result.best_fit.point
    ax.plot(
        plane.amplitude(best), best.dm2, "*", color="gold", mec="black", ms=11, label="Best fit"
    )

    if zoom and (margins[-1] >= 0).any():
        zoom_to(ax, amplitude, dm2, margins[-1] >= 0)
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def scan(result: Scan, ax: Axes | None = None, *, levels: Sequence[float] = USUAL_LEVELS) -> Axes:
    """The regions of a scan by Wilks' theorem alone, as a likelihood map allows no trials.

    They are measured from the global minimum, which a partial scan may not hold.
    """
    if not isinstance(result, Scan):
        raise InputError(f"expected a Scan, as jaxsterile.scan gives, not {type(result).__name__}")
    levels, delta_chi2 = checked_levels(levels), result.delta_chi2
    set_up_plane(ax := axes_or_new(ax), result.plane)
    shades = colormaps["Oranges"](np.linspace(0.6, 0.2, len(levels)))
    for depth, (level, shade) in enumerate(zip(levels, shades, strict=True)):
        margin = wilks_critical_value(level) - delta_chi2
        ax.contourf(
            result.amplitude,
            result.dm2,
            margin,
            [0, np.inf],
            colors=[shade],
            zorder=1 - depth / 100,
        )
        ax.add_artist(Polygon(np.empty((0, 2)), color=shade, label=f"{percent(level)}, Wilks"))
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def outline(
    result: Regions | NetworkFit,
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    method: Method = "trials",
    colour: str = _WILKS_COLOUR,
    style: str = "solid",
) -> Axes:
    """The edge of one confidence region, as a labelled line to draw over another figure."""
    if ax is None:
        set_up_plane(ax := axes_or_new(None), result.scan.plane)
        name_experiments(ax, result.provenance)
    if isinstance(result, Regions):
        critical = result.critical_values(level, method)
        name = "Wilks" if method == "wilks" else "Feldman-Cousins"
    else:
        critical, name = result.critical_values(level), result.description
    margin, scan = critical - result.delta_chi2, result.scan
    ax.contour(
        scan.amplitude, scan.dm2, margin, [0], colors=colour, linestyles=style, linewidths=0.9
    )
    ax.plot([], [], color=colour, linestyle=style, linewidth=0.9, label=f"{percent(level)}, {name}")
    add_legend(ax)
    return ax


def critical_values(
    result: Regions | FeldmanCousins, ax: Axes | None = None, *, level: float = 0.95
) -> Axes:
    """The critical delta chi2 at each point of the trials' grid, with Wilks' value marked."""
    construction = result.feldman_cousins if isinstance(result, Regions) else result
    values, wilks = construction.critical_values(level), wilks_critical_value(level)
    ax, mesh = draw_on_grid(construction, values, ax, vmin=min(values.min(), wilks))
    label = f"{percent(level)} critical {DELTA_CHI2} (line: Wilks, {wilks:.2f})"
    ax.figure.colorbar(mesh, ax=ax, label=label).ax.axhline(wilks, color=_WILKS_COLOUR)
    return ax


def null_distribution(result: Fit, ax: Axes | None = None) -> Axes:
    """How often trials without oscillation exceed each delta chi2, against Wilks' theorem."""
    observed, tail = result.best_fit.delta_chi2_null, result.tail
    ax = draw_survival(result.null_trials, observed, len(result.provenance.parameters), ax)
    if tail is not None and not tail.faults():
        at = np.linspace(0, 1.15 * observed, 200)[1:]
        order = np.argsort(-tail.delta_chi2)
        log_shares = np.logaddexp.accumulate(tail.log_weights[order]) - np.log(len(order))
        shares = np.exp(np.interp(-at, -tail.delta_chi2[order], log_shares))
        ax.plot(at, shares, ":", color="#009e73", lw=2, label=f"{len(order):,} weighted trials")
        ax.set(xlim=(0, at[-1]), ylim=(min(max(shares[-1], 1e-300) / 3, ax.get_ylim()[0]), 1.5))
    ax.set_xlabel(f"{DELTA_CHI2} of no oscillation")
    add_legend(ax)
    return ax


def draw_on_grid(
    construction: FeldmanCousins, values: np.ndarray, ax: Axes | None, **style: Any
) -> tuple[Axes, QuadMesh]:
    """A value for each point of the trials' grid, as colours."""
    plane = construction.plane
    amplitude = np.asarray(plane.amplitude(plane.point(0.0, construction.mixing)))
    set_up_plane(ax := axes_or_new(ax), plane)
    # Cells meet midway in the logarithm, and the outer ones end on their nodes.
    x_edges, y_edges = (
        np.r_[nodes[0], np.sqrt(nodes[:-1] * nodes[1:]), nodes[-1]]
        for nodes in (amplitude, construction.dm2)
    )
    mesh = ax.pcolormesh(x_edges, y_edges, values, rasterized=True, **style)
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    name_experiments(ax, construction.provenance, label_inches=0.6)
    return ax, mesh


def draw_survival(
    trials: Trials, observed: float, degrees_of_freedom: int, ax: Axes | None
) -> Axes:
    """The share of trials above each value, that of the chi2 distribution, and the data's value."""
    values = np.sort(np.ravel(trials.delta_chi2))
    at = np.linspace(0, 1.1 * max(values[-1], min(observed, 2 * values[-1]), 1), 400)
    share = 1 - values.searchsorted(at) / len(values)
    ax = axes_or_new(ax)
    ax.plot(at[share > 0], share[share > 0], color="#0072b2", label=f"{len(values):,} trials")
    far = np.linspace(0, max(at[-1], 1.15 * observed), 400)
    label = f"Wilks, {degrees_of_freedom} dof"
    ax.plot(far, stats.chi2.sf(far, degrees_of_freedom), "--", color=_WILKS_COLOUR, label=label)
    ax.axvline(observed, color="black", linewidth=1, label=f"Data: {observed:.1f}")
    ax.set(yscale="log", xlim=(0, at[-1]), ylim=(0.1 / len(values), 1.5), ylabel="p-value")
    name_experiments(ax, trials.provenance)
    return ax
