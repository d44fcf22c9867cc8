"""Expected and observed limits. Each excludes what lies to its right."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from jaxsterile.frequentist import Sensitivity
from jaxsterile.frequentist.contours import Exclusion
from jaxsterile.frequentist.exclusion import METHODS
from jaxsterile.plots.plane import (
    add_legend,
    axes_or_new,
    drawn_edges,
    drawn_grid,
    name_experiments,
    percent,
    say_what_is_profiled,
    set_up_plane,
)

_BAND_COLOURS = {2: "#f5e663", 1: "#7fc97f"}
_METHOD_STYLES = (
    ("#0072b2", "solid"),
    ("black", "solid"),
    ("#d55e00", "dashed"),
    ("#009e73", "dotted"),
)


def sensitivity(
    result: Sensitivity, ax: Axes | None = None, *, method: str = "feldman_cousins"
) -> Axes:
    """One method's median expected limit, its 1 and 2 sigma bands, and the observed limit.

    The plane is the result's: dm2 in eV^2 against its amplitude or parameter.

    Args:
        result: from `jaxsterile.sensitivity`.
        ax: the axes to draw on. Default: new ones.
        method: one of its `methods`.

    >>> import jaxsterile as js
    >>> js.plots.sensitivity(js.sensitivity(js.load("danss")), method="cls")  # doctest: +SKIP
    """
    median = result.exclusion(method)
    ax = _plane(result, ax)
    for sigmas, colour in _BAND_COLOURS.items():
        strong = result.exclusion(method, f"strong_{sigmas}_sigma")
        weak = result.exclusion(method, f"weak_{sigmas}_sigma")
        # Filling to the strong edge and clearing beyond the weak one keeps thin bands whole.
        if (strong.margin > 0).any():
            grid = drawn_grid(result.amplitude, result.dm2, strong.margin)
            ax.contourf(*grid, [0, np.inf], colors=[colour], zorder=-sigmas)
        if (weak.margin > 0).any():
            beyond = _BAND_COLOURS.get(sigmas + 1, "white")
            grid = drawn_grid(result.amplitude, result.dm2, weak.margin)
            ax.contourf(*grid, [0, np.inf], colors=[beyond], zorder=sigmas / 10 - 0.5)
        label = f"Expected, {sigmas} sigma"
        if strong.excludes_no_oscillation:
            label += " (to no oscillation)"
        ax.add_artist(Polygon(np.empty((0, 2)), color=colour, label=label))
    title = f"{percent(result.level)} {METHODS[method]}"
    _draw(ax, median, f"{title}, median", color="black", ls="dashed")
    if "observed" in result.curves:
        _draw(ax, result.exclusion(method, "observed"), "Observed", color="black", lw=1.5)
    add_legend(ax)
    return ax


def limits(result: Sensitivity, ax: Axes | None = None, *, curve: str | None = None) -> Axes:
    """One curve by every method: by default the observed limit, or without data the median.

    The plane is the result's: dm2 in eV^2 against its amplitude or parameter.

    Args:
        result: from `jaxsterile.sensitivity`.
        ax: the axes to draw on. Default: new ones.
        curve: one of its `curves`.

    >>> import jaxsterile as js
    >>> js.plots.limits(js.sensitivity(js.load("danss")), curve="median")  # doctest: +SKIP
    """
    curve = curve or ("observed" if "observed" in result.curves else "median")
    ax = _plane(result, ax)
    for (method, title), (colour, style) in zip(METHODS.items(), _METHOD_STYLES, strict=True):
        if method in result.methods:
            label = f"{title}, {percent(result.level)}"
            _draw(ax, result.exclusion(method, curve), label, color=colour, ls=style)
    add_legend(ax, f"{curve.capitalize()} limits")
    return ax


def _plane(result: Sensitivity, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    set_up_plane(ax, result.provenance.space, result.plane)
    say_what_is_profiled(ax, result.provenance.space, result.plane)
    ax.set(xlim=result.amplitude[[0, -1]], axisbelow=False)
    name_experiments(ax, result.provenance)
    return ax


def _draw(
    ax: Axes, exclusion: Exclusion, label: str, *, color: str, ls: str = "solid", lw: float = 1.0
) -> None:
    lines = exclusion.lines
    for line in lines:
        dm2 = drawn_edges(line.dm2) if len(line.dm2) == 1 else line.dm2
        ax.plot(np.broadcast_to(line.amplitude, dm2.shape), dm2, color=color, ls=ls, lw=lw)
    ax.plot([], [], color=color, ls=ls, lw=lw, label=label if lines else f"{label}: {exclusion}")
