"""Confidence regions and the trials behind them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patches import Polygon
from scipy import stats

from jaxsterile.errors import InputError
from jaxsterile.frequentist import FeldmanCousins, Fit, Regions, Scan, Trials, wilks_critical_value
from jaxsterile.frequentist.pooling.levels import USUAL_LEVELS
from jaxsterile.frequentist.regions import Method
from jaxsterile.frequentist.tail import Tail
from jaxsterile.neural import NetworkFit
from jaxsterile.plots.plane import (
    add_legend,
    axes_or_new,
    drawn_edges,
    drawn_grid,
    name_experiments,
    percent,
    say_what_is_profiled,
    set_up_plane,
    widen_to,
    zoom_to,
)
from jaxsterile.runs.checks import checked_level, checked_levels

_WILKS_COLOUR = "#d55e00"
_LINE_STYLES = ("solid", "dashed", "dotted", "dashdot")
_LINE_INCHES = 4.8
BEST_FIT_STYLE: dict[str, Any] = {"color": "gold", "mec": "black", "ms": 11, "zorder": 3}
DELTA_CHI2 = r"$\Delta\chi^2$"


def regions(
    result: Regions,
    ax: Axes | None = None,
    *,
    levels: Sequence[float | str] | None = None,
    zoom: bool = False,
    wilks: bool = True,
) -> Axes:
    """The regions allowed by trials, filled, under those of Wilks' theorem.

    Args:
        result: a `Fit`, or one of its `planes`. With one axis fixed, delta chi2 is drawn along the
            other.
        ax: the axes to draw on. Default: new ones.
        levels: confidence levels, such as 0.95 or `"3sigma"`. Default: 90, 95 and 99%.
        zoom: whether to narrow the axes to the widest region.
        wilks: whether to draw the regions of Wilks' theorem too.

    >>> js.plots.regions(js.fit(js.load("builtin")), zoom=True)  # doctest: +SKIP
    """
    chosen = checked_levels(result.usual_levels if levels is None else levels)
    scanned, space = result.scan, result.provenance.space
    if _is_a_line(scanned):
        return _profile_with_critical_values(result, chosen, wilks, axes_or_new(ax, _LINE_INCHES))
    margins = [result.critical_values(level) - result.delta_chi2 for level in chosen]
    amplitude, dm2, plane = scanned.amplitude, scanned.dm2, scanned.plane
    set_up_plane(ax := axes_or_new(ax), space, plane)
    widen_to(ax, amplitude, margins[0] >= 0)

    shades = colormaps["Blues"](np.linspace(0.7, 0.25, len(chosen)))
    for depth, (level, margin, shade) in enumerate(zip(chosen, margins, shades, strict=True)):
        ax.contourf(amplitude, dm2, margin, [0, np.inf], colors=[shade], zorder=1 - depth / 100)
        label = f"{percent(level)}, Feldman-Cousins"
        ax.add_artist(Polygon(np.empty((0, 2)), color=shade, label=label))
    for position, level in enumerate(chosen if wilks else []):
        outline(result, ax, level=level, method="wilks", style=_LINE_STYLES[position % 4])
    best = result.best_fit.point
    ax.plot(plane.amplitude(best), best["dm2"], "*", **BEST_FIT_STYLE, label="Best fit")

    if zoom and (margins[-1] >= 0).any():
        zoom_to(ax, amplitude, dm2, margins[-1] >= 0)
    say_what_is_profiled(ax, space, plane)
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def scan(result: Scan, ax: Axes | None = None, *, levels: Sequence[float] = USUAL_LEVELS) -> Axes:
    """The regions of a scan by Wilks' theorem alone, as a likelihood map allows no trials.

    Args:
        result: a `Scan`. Its regions are measured from the global minimum, which it may not hold.
        ax: the axes to draw on. Default: new ones.
        levels: confidence levels. Default: 90, 95 and 99%.

    >>> js.plots.scan(js.scan(js.load("icecube")))  # doctest: +SKIP
    """
    if not isinstance(result, Scan):
        raise InputError(f"expected a Scan, as jaxsterile.scan gives, not {type(result).__name__}")
    levels, delta_chi2 = checked_levels(levels), result.delta_chi2
    space, dof = result.provenance.space, result.degrees_of_freedom
    if _is_a_line(result):
        ax = axes_or_new(ax, _LINE_INCHES)
        _draw_profile(result, delta_chi2, wilks_critical_value(levels[-1], dof), ax)
        _draw_wilks_levels(levels, dof, ax)
        add_legend(ax)
        return ax
    set_up_plane(ax := axes_or_new(ax), space, result.plane)
    say_what_is_profiled(ax, space, result.plane)
    shades = colormaps["Oranges"](np.linspace(0.6, 0.2, len(levels)))
    for depth, (level, shade) in enumerate(zip(levels, shades, strict=True)):
        margin = wilks_critical_value(level, dof) - delta_chi2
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
    """The edge of one confidence region, as a labelled line to draw over another figure.

    Args:
        result: a `Fit`, one of its `planes`, or a `NetworkFit`.
        ax: the axes to draw on. Default: new ones.
        level: the confidence level.
        method: `"trials"` or `"wilks"`.
        colour, style: those of the line, as matplotlib names them.

    >>> js.plots.outline(other_fit, js.plots.regions(fit), colour="black")  # doctest: +SKIP
    """
    if ax is None:
        set_up_plane(ax := axes_or_new(None), result.provenance.space, result.scan.plane)
        say_what_is_profiled(ax, result.provenance.space, result.scan.plane)
        name_experiments(ax, result.provenance)
    if isinstance(result, Regions):
        critical = result.critical_values(level, method)
        name = "Wilks" if method == "wilks" else "Feldman-Cousins"
    else:
        critical, name = result.critical_values(level), result.description
    margin, scan = critical - result.delta_chi2, result.scan
    grid = drawn_grid(scan.amplitude, scan.dm2, margin)
    ax.contour(*grid, [0], colors=colour, linestyles=style, linewidths=0.9)
    ax.plot([], [], color=colour, linestyle=style, linewidth=0.9, label=f"{percent(level)}, {name}")
    add_legend(ax)
    return ax


def critical_values(
    result: Regions | FeldmanCousins, ax: Axes | None = None, *, level: float = 0.95
) -> Axes:
    """The critical delta chi2 at each point of the trials' grid, with Wilks' value marked.

    Dots along a fit's contour have the colours of the pooled critical values there.

    Args:
        result: a `Fit`, one of its `planes`, or a `FeldmanCousins`.
        ax: the axes to draw on. Default: new ones.
        level: the confidence level.

    >>> js.plots.critical_values(fit, level=0.9)  # doctest: +SKIP
    """
    construction = result.feldman_cousins if isinstance(result, Regions) else result
    values = construction.critical_values(level)
    dof = construction.provenance.space.degrees_of_freedom_in(construction.plane)
    wilks = wilks_critical_value(level, dof)
    ax, mesh = draw_on_grid(construction, values, ax, vmin=min(values.min(), wilks))
    for contour in result.contours if isinstance(result, Regions) else []:
        if contour.level == checked_level(level):
            place = construction.plane.amplitude_of(contour.mixing), contour.dm2
            ax.scatter(*place, 14, mesh.to_rgba(contour.critical), edgecolors="white", lw=0.3)
    label = f"{percent(level)} critical {DELTA_CHI2} (line: Wilks, {wilks:.2f})"
    ax.figure.colorbar(mesh, ax=ax, label=label).ax.axhline(wilks, color=_WILKS_COLOUR)
    return ax


def null_distribution(result: Fit, ax: Axes | None = None) -> Axes:
    """How often trials without oscillation exceed each delta chi2, against Wilks' theorem.

    Args:
        result: a `Fit`.
        ax: the axes to draw on. Default: new ones.

    >>> js.plots.null_distribution(fit)  # doctest: +SKIP
    """
    observed = result.best_fit.searched_delta_chi2_null
    ax = draw_survival(result.null_trials, observed, len(result.provenance.parameters), ax)
    draw_tail(result.tail, ax)
    ax.set_xlabel(f"{DELTA_CHI2} of no oscillation")
    add_legend(ax)
    return ax


def draw_tail(tail: Tail | None, ax: Axes) -> None:
    """Carry the curve of `draw_survival` on by any weighted trials that pass their checks."""
    if tail is None or tail.faults():
        return
    at = np.linspace(0, 1.15 * tail.target, 200)[1:]
    order = np.argsort(-tail.delta_chi2)
    log_shares = np.logaddexp.accumulate(tail.log_weights[order]) - np.log(len(order))
    shares = np.exp(np.interp(-at, -tail.delta_chi2[order], log_shares))
    ax.plot(at, shares, ":", color="#009e73", lw=2, label=f"{len(order):,} weighted trials")
    ax.set(xlim=(0, at[-1]), ylim=(min(max(shares[-1], 1e-300) / 3, ax.get_ylim()[0]), 1.5))


def draw_on_grid(
    construction: FeldmanCousins, values: np.ndarray, ax: Axes | None, **style: Any
) -> tuple[Axes, QuadMesh]:
    """A value for each point of the trials' grid, as colours."""
    plane, space = construction.plane, construction.provenance.space
    set_up_plane(ax := axes_or_new(ax), space, plane)
    say_what_is_profiled(ax, space, plane)
    x_edges = _cell_edges(np.asarray(plane.amplitude_of(construction.mixing)))
    y_edges = _cell_edges(construction.dm2)
    mesh = ax.pcolormesh(x_edges, y_edges, values, rasterized=True, **style)
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    name_experiments(ax, construction.provenance, label_inches=0.6)
    return ax, mesh


def _cell_edges(nodes: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes+1"]:
    """Cells meet midway on the axis's own scale, and the outer ones end on their nodes."""
    if len(nodes) == 1:
        return drawn_edges(nodes)
    middles = np.sqrt(nodes[:-1] * nodes[1:]) if nodes[0] > 0 else (nodes[:-1] + nodes[1:]) / 2
    return np.r_[nodes[0], middles, nodes[-1]]


def _is_a_line(result: Scan) -> bool:
    return min(result.chi2.shape) == 1


def _along(result: Scan) -> tuple[str, Float[np.ndarray, " points"]]:
    """The name and the values of a line's one axis."""
    if len(result.dm2) > 1:
        return "dm2", result.dm2
    return result.plane.amplitude_name, result.amplitude


def _draw_profile(result: Scan, delta_chi2: np.ndarray, highest_level: float, ax: Axes) -> None:
    """delta chi2 along a scan in which one axis is fixed."""
    (name, values), space = _along(result), result.provenance.space
    ax.plot(values, delta_chi2.ravel(), color="black", lw=1.4, label="Data")
    ax.set(xscale="log" if values[0] > 0 else "linear", xmargin=0, ylim=(0, 2 * highest_level))
    ax.set(xlabel=space.label(name), ylabel=DELTA_CHI2)
    say_what_is_profiled(ax, space, result.plane)
    name_experiments(ax, result.provenance)


def _draw_wilks_levels(levels: Sequence[float], dof: int, ax: Axes) -> None:
    for level, style in zip(levels, itertools.cycle(_LINE_STYLES)):
        label = f"{percent(level)}, Wilks"
        ax.axhline(
            wilks_critical_value(level, dof), color=_WILKS_COLOUR, ls=style, lw=0.9, label=label
        )


def _profile_with_critical_values(
    result: Regions, levels: Sequence[float], wilks: bool, ax: Axes
) -> Axes:
    """A level allows the points where the data lie within its shade."""
    _, values = _along(result.scan)
    shades = colormaps["Blues"](np.linspace(0.7, 0.25, len(levels)))
    for depth, (level, shade) in enumerate(zip(levels, shades, strict=True)):
        critical, label = (
            result.critical_values(level).ravel(),
            f"{percent(level)}, Feldman-Cousins",
        )
        ax.fill_between(values, critical, color=shade, zorder=1 - depth / 100, label=label)
    _draw_profile(result.scan, result.delta_chi2, critical.max(), ax)
    _draw_wilks_levels(levels if wilks else [], result.scan.degrees_of_freedom, ax)
    add_legend(ax)
    return ax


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
