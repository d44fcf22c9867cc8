"""An experiment's data against no oscillation and the best fit."""

import math
import textwrap

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Array
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.frequentist import BestFit, Fit
from jaxsterile.physics import Point
from jaxsterile.physics.channels import AMPLITUDE_NAMES
from jaxsterile.plots.plane import axes_or_new
from jaxsterile.runs.compiling import jit_for_one_run

_MOST_LEVEL_NAMES = 8
_LETTERS_A_TITLE = 52
_LETTERS_AN_INCH = 16  # Of the notes under a figure.


def spectrum(
    experiment: Experiment,
    result: Fit | BestFit,
    name: str,
    ax: Axes | None = None,
    *,
    panel: int = 0,
) -> Axes:
    """One panel of the experiment `name`: a baseline, a cell, or all its bins.

    Predictions have their pulls and free normalisations fitted, and error bars are what is left:
    the diagonal of the covariance, or the root of a count.
    Bins that are not measurements are not drawn.

    Args:
        experiment: the one that was fitted.
        result: its `Fit` or `BestFit`.
        name: one of `experiment.names`.
        ax: the axes to draw on. Default: new ones.
        panel: which of that part's panels, counted from 0.

    >>> js.plots.spectrum(experiment, js.best_fit(experiment), "danss")  # doctest: +SKIP
    """
    minima = result.best_fit if isinstance(result, Fit) else result
    measurement = _measurement(experiment, minima, name)
    if not 0 <= panel < len(measurement.panels):
        raise InputError(f"{name} has panels 0 to {len(measurement.panels) - 1}, not {panel}")
    view, source = measurement.panels[panel], measurement.source
    first = sum(each.bins for each in measurement.panels[:panel])
    local = np.arange(first, first + view.bins)
    bins = experiment.slices[source.name].start + local
    x = np.array(view.centres or range(view.bins))

    curves_at = _predictions(
        experiment.rescaled, minima.point, experiment.rescaled_data(minima.data)
    )
    nominal, null, best = (np.asarray(each, float)[bins] * measurement.unit for each in curves_at)
    # Where the spectrum's own shape is free, it would hide the small differences that count.
    is_ratio = measurement.normalisation is not None and len(measurement.panels) > 1
    is_ratio |= measurement.free_templates is not None
    unit = np.where(null > 0, null, np.nan) if is_ratio else 1.0
    at_best = "Best fit"
    if "dm2" in minima.provenance.parameters and "ue4" in minima.point.names:
        amplitude = minima.point[AMPLITUDE_NAMES[measurement.prediction.channels[-1]]]
        at_best += f" ({minima.best.dm2:.3g} eV$^2$, {amplitude:.2g})"
    curves = [(best, at_best, "#0072b2", "solid"), (null, "No oscillation", "0.45", "dashed")]
    if measurement.pull_names and measurement.normalisation is None and not is_ratio:
        curves.append((nominal, "No oscillation, pulls at zero", "0.45", "dotted"))
    ax = axes_or_new(ax)
    padded = np.pad(x, 1, "reflect", reflect_type="odd") if len(x) > 1 else x + np.arange(-1, 2)
    edges = np.array(view.edges) if view.edges else (padded[:-1] + padded[1:]) / 2
    for values, label, colour, style in curves:
        ax.stairs(values / unit, edges, baseline=None, color=colour, ls=style, lw=1.4, label=label)
    if _has_data_to_draw(experiment, minima, measurement):
        covariance = measurement.covariance
        variances = minima.data[bins] if covariance is None else np.diag(covariance)[local]
        errors = np.sqrt(variances) * measurement.unit
        origin = source.origin if minima.provenance.is_published_data else "user-supplied"
        data = minima.data[bins] / unit
        ax.errorbar(x, data, errors / unit, fmt="ko", ms=3, lw=0.8, label=f"Data ({origin})")

    if view.names:
        ax.set_xticks(x, view.names, parse_math=False)
        if len(view.names) > _MOST_LEVEL_NAMES:
            ax.tick_params("x", labelrotation=90, labelsize=6)
    ax.set(xlabel=view.x_label, ylabel="Ratio to no oscillation" if is_ratio else view.y_label)
    parts = list(filter(None, (f"{source.title} ({source.description})", view.title)))
    title = (", " if len("".join(parts)) <= _LETTERS_A_TITLE else "\n").join(parts)
    ax.set_title(title, loc="left", fontsize=9, parse_math=False)
    ax.legend(fontsize=8)
    return ax


def spectra_figure(experiment: Experiment, result: Fit | BestFit, name: str) -> Figure:
    """All panels of the experiment `name`, on a new figure.

    Args:
        experiment: the one that was fitted.
        result: its `Fit` or `BestFit`.
        name: one of `experiment.names`.

    >>> js.plots.spectra_figure(experiment, fit, "prospect")  # doctest: +SKIP
    """
    minima = result.best_fit if isinstance(result, Fit) else result
    measurement = _measurement(experiment, minima, name)
    count = len(measurement.panels)
    rows, columns = math.ceil(count / 2), min(count, 2)
    size = (4.2 * columns + 1.5, 1.7 * rows + 2.4)
    alike = measurement.varying is None  # The other panels are of different kinds of event.
    figure, grid = plt.subplots(
        rows, columns, figsize=size, sharex=alike, sharey=alike, squeeze=False, layout="constrained"
    )
    for panel, ax in enumerate(grid.flat[:count]):
        spectrum(experiment, result, name, ax, panel=panel).legend().remove()
        if alike:
            ax.label_outer()
    for empty in range(count, grid.size):
        grid.flat[empty].remove()
        above = grid.flat[empty - columns]
        above.set_xlabel(measurement.panels[empty - columns].x_label)
        above.tick_params(labelbottom=True)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside upper center", ncols=2 * columns, fontsize=8, frameon=False
    )
    source = measurement.source
    notes = [f"Best fit of {', '.join(minima.provenance.names)}.", source.caveat]
    if not _has_data_to_draw(experiment, minima, measurement):
        notes.append("Only the predictions are drawn.")
    elif measurement.varying:
        notes.append("Error bars include correlated systematic errors.")
    elif measurement.pull_names:
        notes.append("Pulls are fitted, and are not in the error bars.")
    lines = [
        line for note in notes for line in textwrap.wrap(note, int(_LETTERS_AN_INCH * size[0]))
    ]
    figure.supxlabel("\n".join(lines), fontsize=8, parse_math=False)
    return figure


def _has_data_to_draw(experiment: Experiment, minima: BestFit, measurement: Measurement) -> bool:
    """A stand-in's own bins are none, even where a user has passed them back."""
    bins = experiment.slices[measurement.source.name]
    own = measurement.observed * measurement.unit
    return not (measurement.source.is_stand_in and np.allclose(minima.data[bins], own, 1e-6, 0))


@jit_for_one_run
def _predictions(experiment: Experiment, best: Point, data: Array) -> tuple[Array, ...]:
    both = jax.tree.map(lambda *fields: jnp.array(fields), experiment.space.null, best)
    return experiment.expected(both)[0], *experiment.fitted(both, data)


def _measurement(experiment: Experiment, minima: BestFit, name: str) -> Measurement:
    fitted = ", ".join(minima.provenance.names)
    if list(checked_experiment(experiment).names) != minima.provenance.names:
        raise InputError(f"the result is of other experiments: {fitted}")
    # The ranges of the fit do not change what its best point predicts.
    fingerprints = experiment.fingerprint, minima.provenance.fingerprint
    if len({each.partition("-")[0] for each in fingerprints}) > 1:
        raise InputError(f"the result is of another version of {fitted}: the data or model differ")
    name = experiment.own_name(name)
    if name in [table.name for table in experiment.maps]:
        raise InputError(f"{name} is a likelihood map, so it has no spectrum")
    return experiment.measurements[experiment.names.index(name)]
