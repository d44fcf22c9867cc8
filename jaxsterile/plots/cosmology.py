"""The marginal likelihood of a sterile state, and the two tests against short baselines."""

import numpy as np
from matplotlib.axes import Axes

from jaxsterile.bayesian.result import JEFFREYS_SCALE
from jaxsterile.cosmology import CosmologyTest, MarginalLikelihood
from jaxsterile.cosmology.comparison import THREE_SIGMA_CHI2
from jaxsterile.cosmology.emulator import (
    MOST_DELTA_N_EFF,
    MOST_M_EFF_EV,
    MOST_THERMAL_MASS_EV,
    heaviest_ev,
)
from jaxsterile.cosmology.parameters import checked_scenario
from jaxsterile.plots.plane import add_legend, axes_or_new, name_experiments

_DELTA_N = r"$\Delta N_\mathrm{eff}$"
_SCENARIOS = {"thermal": ("Thermal", "solid"), "dw": ("Dodelson-Widrow", "dashed")}
_CONTOUR_CHI2 = (2.30, 6.18, 11.83)
_SLICES = (0.1, 0.3, 0.6, 1.0)
_DEEPEST_SHOWN = 12.0


def marginal_likelihood(
    result: MarginalLikelihood, ax: Axes | None = None, *, scenario: str | None = None
) -> Axes:
    """ln L against Delta N_eff and m_eff, or against the physical mass of a `scenario`."""
    delta_n = MOST_DELTA_N_EFF * np.linspace(0, 1, 300) ** 2
    mass = (MOST_THERMAL_MASS_EV if scenario else MOST_M_EFF_EV) * np.linspace(0, 1, 300) ** 2
    values = (
        result.at_mass(mass, delta_n[:, None], scenario)
        if scenario
        else result.at_effective_mass(mass, delta_n[:, None])
    )
    top, ax = np.nanmax(values), axes_or_new(ax, height_inches=5.6)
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
    """Cosmology's likelihood of the mass at four Delta N_eff, beside the short-baseline one."""
    mass, ax = np.geomspace(0.1, MOST_THERMAL_MASS_EV, 300), axes_or_new(ax, height_inches=5.2)
    for number, delta_n in enumerate(_SLICES):
        for scenario, (_, style) in _SCENARIOS.items():
            label = f"Delta N_eff = {delta_n:g}" if scenario == "thermal" else None
            ax.plot(
                mass,
                result.marginal.at_mass(mass, delta_n, scenario),
                f"C{number}",
                ls=style,
                label=label,
            )
    ax.plot([], [], "k--", label="Dodelson-Widrow")
    top, own = (
        max(np.nanmax(line.get_ydata(), initial=0) for line in ax.lines),
        result.short_baseline,
    )
    shape = np.maximum(own.log_likelihood - own.log_likelihood.max(), -1e3)
    ax.stairs(shape, own.edges_ev, baseline=-1e3, color="0.8", fill=True, label="Short baselines")
    ax.set(xscale="log", xlim=mass[[0, -1]], ylim=(-_DEEPEST_SHOWN, top + 1), xlabel="$m_s$ [eV]")
    ax.set_ylabel("ln L, less that of no sterile state")
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax


def bayes_factor(result: CosmologyTest, ax: Axes | None = None) -> Axes:
    """The updating Bayes factor, with the Jeffreys scale. Draw several on one `ax` to compare."""
    ax = _curves(result, result.log_bayes_factor, result.log_bayes_factor_at_edge, ax)
    for threshold, _ in JEFFREYS_SCALE:
        for sign in (-1, 1):
            ax.axhline(sign * threshold, color="0.85", lw=0.7, zorder=0)
    ax.set(ylabel=r"ln $B_{10}^\mathrm{upd}$ (lines: 1, 2.5 and 5)")
    return ax


def consistency(result: CosmologyTest, ax: Axes | None = None) -> Axes:
    """How far cosmology and short baselines disagree on the mass."""
    ax = _curves(result, result.consistency_delta_chi2, result.consistency_delta_chi2_at_edge, ax)
    for value in (1, 4, THREE_SIGMA_CHI2):
        ax.axhline(value, color="0.85", lw=0.7, zorder=0)
    ax.set(ylabel=r"$\Delta\chi^2$ (lines: 1, 2 and 3 sigma)")
    return ax


def _curves(
    result: CosmologyTest, values: np.ndarray, at_edge: np.ndarray, ax: Axes | None
) -> Axes:
    (name, style), ax = _SCENARIOS[result.scenario], axes_or_new(ax, height_inches=5.0)
    (line,) = ax.plot(result.delta_n_eff, values, ls=style, label=name)
    if not np.allclose(values, at_edge, atol=0.02):
        label = "If as at the emulator's edge beyond it"
        ax.plot(result.delta_n_eff, at_edge, ":", color=line.get_color(), label=label)
    ax.set(xlabel=_DELTA_N, xlim=(0, 1))
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax
