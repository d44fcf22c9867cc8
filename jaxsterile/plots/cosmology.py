"""The marginal likelihood of a sterile state, and the two tests against short baselines."""

from functools import partial

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jaxsterile.bayesian.result import JEFFREYS_SCALE
from jaxsterile.cosmology import CosmologyTest, MarginalLikelihood
from jaxsterile.cosmology.carrying import Curve
from jaxsterile.cosmology.comparison import SHOWN_ROWS, THREE_SIGMA_CHI2
from jaxsterile.cosmology.emulator import (
    MOST_DELTA_N_EFF,
    MOST_M_EFF_EV,
    MOST_THERMAL_MASS_EV,
    heaviest_ev,
)
from jaxsterile.cosmology.parameters import checked_scenario
from jaxsterile.errors import InputError
from jaxsterile.plots.plane import add_legend, axes_or_new, name_experiments

_DELTA_N = r"$\Delta N_\mathrm{eff}$"
_SCENARIOS = {"thermal": ("Thermal", "solid"), "dw": ("Dodelson-Widrow", "dashed")}
_CONTOUR_CHI2 = (2.30, 6.18, 11.83)
_DEEPEST_SHOWN = 12.0
_FAR_BELOW = -1e3
_NO_SIGNAL_COLOUR = "#f0dcb4"


def marginal_likelihood(
    result: MarginalLikelihood, ax: Axes | None = None, *, scenario: str | None = None
) -> Axes:
    """ln L against Delta N_eff and the sterile state's mass in eV.

    Args:
        result: from `jaxsterile.cosmology.marginal_likelihood`.
        ax: the axes to draw on. Default: new ones.
        scenario: `"thermal"` or `"dw"`, to draw against that physical mass. Default: against m_eff.

    >>> import jaxsterile as js
    >>> table = js.cosmology.marginal_likelihood()
    >>> js.plots.marginal_likelihood(table, scenario="thermal").get_xlabel()
    'Thermal $m_s$ [eV]'
    """
    _check_kind(result, MarginalLikelihood)
    fractions = np.linspace(0, 1, 300) ** 2
    delta_n = MOST_DELTA_N_EFF * fractions
    if scenario:
        mass = MOST_THERMAL_MASS_EV * fractions
        values = result.at_mass(mass, delta_n[:, None], scenario)
    else:
        mass = MOST_M_EFF_EV * fractions
        values = result.at_effective_mass(mass, delta_n[:, None])
    ax = axes_or_new(ax, height_inches=5.6)
    top = np.nanmax(values)
    levels = np.arange(np.floor(top - _DEEPEST_SHOWN), np.ceil(top) + 0.5, 0.5)
    filled = ax.contourf(mass, delta_n, values, levels, cmap="YlGnBu", extend="min")
    ax.figure.colorbar(filled, ax=ax, label="ln L, less that of no sterile state")
    ax.contour(
        mass,
        delta_n,
        2 * (top - values),
        _CONTOUR_CHI2,
        colors="black",
        linestyles="dashed",
        linewidths=0.8,
    )
    ax.plot([], [], "k--", lw=0.8, label="Nominal 1, 2, 3 sigma")
    ax.plot([], [], "s", color="0.85", label="Outside the emulator's region")
    if scenario:
        label = f"{_SCENARIOS[checked_scenario(scenario)][0]} $m_s$ [eV]"
    else:
        label = r"$m_\mathrm{eff}$ [eV]"
        ax.plot(heaviest_ev(delta_n), delta_n, color="#d55e00", label="Thermal mass of 10 eV")
    ax.set(
        xlabel=label,
        ylabel=_DELTA_N,
        xlim=(0, 5 if scenario else 1.5),
        ylim=(0, 1.6),
        facecolor="0.85",
    )
    name_experiments(ax, result.provenance, label_inches=0.8)
    add_legend(ax)
    return ax


def mass_likelihoods(result: CosmologyTest, ax: Axes | None = None) -> Axes:
    """Cosmology's likelihood of the mass in eV at four Delta N_eff, beside the short-baseline one.

    Bars above the curves show which masses carry the result's two tests.

    Args:
        result: from `jaxsterile.cosmology.compare`.
        ax: the axes to draw on. Default: new ones.

    >>> import jaxsterile as js
    >>> test = js.cosmology.compare(js.cosmology.marginal_likelihood())
    >>> ax = js.plots.mass_likelihoods(test)
    """
    _check_kind(result, CosmologyTest)
    ax = axes_or_new(ax, height_inches=5.8)
    mass = MOST_THERMAL_MASS_EV * np.linspace(0, 1, 400) ** 3
    peaks = [0.0]
    for number, delta_n in enumerate(result.delta_n_eff[list(SHOWN_ROWS)]):
        for scenario, (_, style) in _SCENARIOS.items():
            label = f"Delta N_eff = {delta_n:g}" if scenario == "thermal" else None
            curve = result.marginal.at_mass(mass, delta_n, scenario)
            ax.plot(mass, curve, f"C{number}", ls=style, label=label)
            peaks.append(np.nanmax(curve))
    ax.plot([], [], "k--", label="Dodelson-Widrow")

    short_baseline = result.short_baseline
    shape = np.maximum(-short_baseline.delta_chi2 / 2, _FAR_BELOW)
    fill = partial(ax.stairs, edges=short_baseline.edges_ev, baseline=_FAR_BELOW, fill=True)
    fill(shape, color="0.8", label="Short baselines")
    if short_baseline.has_no_signal.any():
        without_signal = np.where(short_baseline.has_no_signal, shape, _FAR_BELOW)
        fill(without_signal, color=_NO_SIGNAL_COLOUR, label="Short baselines, no signal")

    # Every curve's peak stays in view, since the lowest may carry the answer.
    bottom = min(-_DEEPEST_SHOWN, min(peaks) - _DEEPEST_SHOWN / 2)
    spacing = (max(peaks) - bottom) / 25
    heights = max(peaks) + spacing * np.arange(len(SHOWN_ROWS), 0, -1)
    _mark_carrying_masses(result, heights, ax)
    ax.set_xscale("symlog", linthresh=0.1, linscale=0.4, subs=range(2, 10))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=mass[[0, -1]], ylim=(bottom, heights[0] + spacing))
    ax.set_xlabel("$m_s$ [eV] (linear below 0.1)")
    ax.set_ylabel("Cosmology: ln L, less that of no sterile state")
    ax.secondary_yaxis("right").set_ylabel("Short baselines: ln L, less its maximum")
    name_experiments(ax, result.provenance, label_inches=0.6)
    add_legend(ax)
    return ax


def _mark_carrying_masses(
    result: CosmologyTest, heights: Float[np.ndarray, " shown_rows"], ax: Axes
) -> None:
    masses = result.carrying_masses
    draw_bar = partial(ax.plot, lw=5, alpha=0.5, solid_capstyle="butt")
    for number, (row, height) in enumerate(zip(SHOWN_ROWS, heights, strict=True)):
        draw_bar([masses.low_ev[row], masses.high_ev[row]], [height, height], f"C{number}")
        ax.plot(masses.shared_mass_ev[row], height, f"C{number}o", ms=5, clip_on=False)
    scenario, _ = _SCENARIOS[result.scenario]
    draw_bar([], [], "k", label=f"90% of the Bayes factor ({scenario})")
    ax.plot([], [], "ko", ms=5, label="Mass of the consistency test")


def bayes_factor(result: CosmologyTest, ax: Axes | None = None) -> Axes:
    """ln of the updating Bayes factor against Delta N_eff, with the Jeffreys scale.

    Args:
        result: from `jaxsterile.cosmology.compare`.
        ax: the axes to draw on. Default: new ones. Draw several results on one to compare them.

    >>> import jaxsterile as js
    >>> test = js.cosmology.compare(js.cosmology.marginal_likelihood())
    >>> ax = js.plots.bayes_factor(test)
    """
    _check_kind(result, CosmologyTest)
    ax = _curves(result, result.log_bayes_factor, result.log_bayes_factor_at_edge, ax)
    for threshold, _ in JEFFREYS_SCALE:
        for sign in (-1, 1):
            ax.axhline(sign * threshold, color="0.85", lw=0.7, zorder=0)
    ax.set(ylabel=r"ln $B_{10}^\mathrm{upd}$ (lines: 1, 2.5 and 5)")
    return ax


def consistency(result: CosmologyTest, ax: Axes | None = None) -> Axes:
    """How far cosmology and short baselines disagree on the mass: delta chi2 against Delta N_eff.

    Args:
        result: from `jaxsterile.cosmology.compare`.
        ax: the axes to draw on. Default: new ones. Draw several results on one to compare them.

    >>> import jaxsterile as js
    >>> test = js.cosmology.compare(js.cosmology.marginal_likelihood())
    >>> ax = js.plots.consistency(test)
    """
    _check_kind(result, CosmologyTest)
    ax = _curves(result, result.consistency_delta_chi2, result.consistency_delta_chi2_at_edge, ax)
    for value in (1, 4, THREE_SIGMA_CHI2):
        ax.axhline(value, color="0.85", lw=0.7, zorder=0)
    ax.set(ylabel=r"$\Delta\chi^2$ (lines: 1, 2 and 3 sigma)")
    return ax


def _curves(result: CosmologyTest, values: Curve, at_edge: Curve, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, height_inches=5.0)
    name, style = _SCENARIOS[result.scenario]
    (line,) = ax.plot(result.delta_n_eff, values, ls=style, label=name)
    if not np.allclose(values, at_edge, atol=0.02):
        label = "If as at the emulator's edge beyond it"
        ax.plot(result.delta_n_eff, at_edge, ":", color=line.get_color(), label=label)
    if (without_signal := result.carrying_masses.is_mostly_without_signal).any():
        ax.plot(
            result.delta_n_eff,
            np.where(without_signal, values, np.nan),
            color=_NO_SIGNAL_COLOUR,
            lw=8,
            zorder=1,
            label="From masses with no short-baseline signal",
        )
    ax.set(xlabel=_DELTA_N, xlim=(0, 1))
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def _check_kind(result: object, wanted: type) -> None:
    if not isinstance(result, wanted):
        raise InputError(f"this figure needs a {wanted.__name__}, not a {type(result).__name__}")
