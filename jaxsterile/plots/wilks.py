"""Trials against Wilks' theorem, and the tension between two experiments."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.patches import Polygon
from scipy import stats

from jaxsterile.errors import InputError
from jaxsterile.frequentist import Tension, WilksStudy
from jaxsterile.plots.frequentist import (
    BEST_FIT_STYLE,
    DELTA_CHI2,
    draw_on_grid,
    draw_survival,
    draw_tail,
)
from jaxsterile.plots.plane import (
    add_legend,
    axes_or_new,
    drawn_grid,
    name_experiments,
    percent,
    say_what_is_profiled,
    set_up_plane,
)

_TRIALS_COLOUR, _CUMULATIVE_COLOUR = "#d55e00", "#0072b2"
_BINS = 50


def distribution(result: WilksStudy, name: str = "global", ax: Axes | None = None) -> Axes:
    """One statistic's density and cumulative share in trials, against the chi2 distribution.

    Args:
        result: a `WilksStudy`.
        name: `"global"`, `"appearance"`, `"disappearance"` or `"pg"`.
        ax: the axes to draw on. Default: new ones.

    >>> js.plots.distribution(js.wilks(js.toy("linear")), "pg")  # doctest: +SKIP
    """
    found = result[name]
    values, dof, figures = found.values, found.degrees_of_freedom, found.summary()
    edges = np.linspace(0, max(np.quantile(values, 0.999), stats.chi2.ppf(0.999, dof)), _BINS + 1)
    counts, middles, width = np.histogram(values, edges)[0], (edges[:-1] + edges[1:]) / 2, edges[1]
    unit, smooth = len(values) * width, np.linspace(0, edges[-1], 400)

    ax = axes_or_new(ax, height_inches=5.0)
    style: dict[str, Any] = {"fmt": "o", "ms": 2.5, "lw": 0.7, "color": _TRIALS_COLOUR}
    ax.errorbar(
        middles, counts / unit, counts**0.5 / unit, width / 2, **style, label="Trials, density"
    )
    ax.plot(
        edges[1:],
        counts.cumsum() / len(values),
        "s",
        ms=2.5,
        color=_CUMULATIVE_COLOUR,
        label="Trials, cumulative",
    )
    in_bins = np.diff(stats.chi2.cdf(edges, dof)) / width
    ax.plot(middles, in_bins, color=_TRIALS_COLOUR, lw=1, label=f"Wilks, {dof} dof")
    ax.plot(smooth, stats.chi2.cdf(smooth, dof), color=_CUMULATIVE_COLOUR, lw=1)
    for key, label, dashes in (
        ("wilks_critical_90", "Wilks", "--"),
        ("critical_90", "trials", "-"),
    ):
        ax.axvline(
            figures[key], color="0.3", ls=dashes, lw=0.8, label=f"90%, {label}: {figures[key]:.2f}"
        )
    label = r"$\chi^2_\mathrm{PG}$" if name == "pg" else f"{DELTA_CHI2} of the {name} fit"
    ax.set(
        xlabel=label, ylabel="Density, and cumulative share", xlim=(0, edges[-1]), ylim=(0, None)
    )
    name_experiments(ax, found.trials.provenance)
    add_legend(ax)
    return ax


def wilks_coverage(result: WilksStudy, ax: Axes | None = None, *, level: float = 0.9) -> Axes:
    """How often Wilks' region really holds the true point, across the plane.

    Args:
        result: a `WilksStudy` whose parameters lie in one plane.
        ax: the axes to draw on. Default: new ones.
        level: the region's nominal confidence level.

    >>> js.plots.wilks_coverage(js.wilks(js.load("danss")))  # doctest: +SKIP
    """
    coverage = 100 * result.coverage(level)
    assert result.across_plane is not None
    scale = TwoSlopeNorm(100 * level, min(coverage.min(), 100 * level - 10), 100)
    ax, mesh = draw_on_grid(result.across_plane, coverage, ax, cmap="RdBu", norm=scale)
    bar = ax.figure.colorbar(
        mesh, ax=ax, label=f"True coverage of Wilks' {percent(level)} region [%]"
    )
    bar.ax.set_yscale("linear")
    return ax


def tension_regions(result: Tension, ax: Axes | None = None, *, level: float = 0.95) -> Axes:
    """What each side allows by Feldman-Cousins, with the best fits apart and together.

    Args:
        result: a `Tension`.
        ax: the axes to draw on. Default: new ones.
        level: the confidence level.

    >>> js.plots.tension_regions(js.tension(js.load("danss"), js.load("gallium")))  # doctest: +SKIP
    """
    if not result.regions:
        raise InputError("the two sides share no plane: they measure different single channels")
    plane = result.regions[0].scan.plane
    space = result.provenance.space
    set_up_plane(ax := axes_or_new(ax), space, plane)
    say_what_is_profiled(ax, space, plane)
    for side, letter, shades in zip(result.regions, "AB", ("Blues", "Oranges"), strict=True):
        margin = side.critical_values(level) - side.delta_chi2
        dm2 = side.scan.dm2 if len(side.scan.dm2) > 1 else space.dm2.steps(2)
        grid = drawn_grid(side.scan.amplitude, dm2, margin)
        light, dark = colormaps[shades]([0.5, 0.9])
        ax.contourf(*grid, [0, np.inf], colors=[light], alpha=0.55)
        ax.contour(*grid, [0], colors=[dark], linewidths=0.5)
        names = ", ".join(side.provenance.names)
        label = f"{letter}, {percent(level)} ({names if len(names) < 24 else names[:21] + '...'})"
        ax.add_artist(Polygon(np.empty((0, 2)), color=light, alpha=0.55, label=label))
        best, label = side.best_fit.point, f"Best fit of {letter}"
        place = plane.amplitude(best), best.get("dm2", 1.0)
        ax.plot(*place, "o", color=dark, mec="white", label=label, zorder=3)
    place = plane.amplitude(result.joint.point), result.joint.point.get("dm2", 1.0)
    ax.plot(*place, "*", **BEST_FIT_STYLE, label="Joint best fit")
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def tension_distribution(result: Tension, ax: Axes | None = None) -> Axes:
    """How often trials at the joint best fit exceed each value of the PG statistic.

    Args:
        result: a `Tension`.
        ax: the axes to draw on. Default: new ones.

    >>> js.plots.tension_distribution(result)  # doctest: +SKIP
    """
    ax = draw_survival(result.trials, result.searched_chi2_pg, result.degrees_of_freedom, ax)
    draw_tail(result.tail, ax)
    ax.set_xlabel(r"$\chi^2_\mathrm{PG}$")
    add_legend(ax)
    return ax
