"""An experiment's data against no oscillation and the best fit."""

import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.frequentist import BestFit, Fit
from jaxsterile.oscillation import NULL
from jaxsterile.plots.plane import axes_or_new


def spectrum(
    experiment: Experiment,
    result: Fit | BestFit,
    name: str,
    ax: Axes | None = None,
    *,
    panel: int = 0,
) -> Axes:
    """One panel of the experiment `name`: a baseline, a cell, or all its bins.

    Predictions have their pulls at zero. Error bars are the diagonal of the covariance, without
    the pulls. Bins that are not measurements are left out, and only the predictions drawn.
    """
    minima = result.best_fit if isinstance(result, Fit) else result
    measurement = _measurement(experiment, minima, name)
    if not 0 <= panel < len(measurement.panels):
        raise InputError(f"{name} has panels 0 to {len(measurement.panels) - 1}, not {panel}")
    view, source = measurement.panels[panel], measurement.source
    first = sum(each.bins for each in measurement.panels[:panel])
    local = np.arange(first, first + view.bins)
    bins = experiment.slices[name].start + local
    x = np.array(view.centres or range(view.bins))

    null, best = (
        np.asarray(experiment.expected(point, normalised_to=minima.data))[bins]
        for point in (NULL, minima.point)
    )
    # Where only the differences between panels count, the spectrum's own shape would hide them.
    is_ratio = measurement.normalisation is not None and len(measurement.panels) > 1
    unit = null if is_ratio else 1.0
    ax = axes_or_new(ax)
    style = (
        {"drawstyle": "steps-mid"}
        if view.centres
        else {"ls": "", "marker": "_", "ms": 30, "mew": 2}
    )
    label = f"Best fit ({minima.best.dm2:.3g} eV$^2$, {minima.best.sin2_2theta_ee:.2g})"
    ax.plot(x, null / unit, color="0.55", label="No oscillation", **style)  # type: ignore[arg-type]
    ax.plot(x, best / unit, color="#0072b2", label=label, **style)  # type: ignore[arg-type]
    if source.is_measured or not minima.provenance.is_published_data:
        errors = np.sqrt(np.diag(measurement.covariance))[local]
        origin = source.origin if minima.provenance.is_published_data else "user-supplied"
        data = minima.data[bins]
        ax.errorbar(x, data / unit, errors / unit, fmt="ko", ms=3, lw=0.8, label=f"Data ({origin})")

    if view.names:
        ax.set_xticks(x, view.names, parse_math=False)
        ax.set_xlim(-0.5, view.bins - 0.5)
    ax.set(xlabel=view.x_label, ylabel="Ratio to no oscillation" if is_ratio else view.y_label)
    title = ", ".join(filter(None, (f"{source.title} ({source.description})", view.title)))
    ax.set_title(title, loc="left", fontsize=9, parse_math=False)
    ax.legend(fontsize=8, markerscale=1 if view.centres else 0.6)
    return ax


def spectra_figure(experiment: Experiment, result: Fit | BestFit, name: str) -> Figure:
    """All panels of the experiment `name`, on a new figure."""
    minima = result.best_fit if isinstance(result, Fit) else result
    measurement = _measurement(experiment, minima, name)
    count = len(measurement.panels)
    rows, columns = math.ceil(count / 2), min(count, 2)
    size = (4.2 * columns + 1.5, 1.7 * rows + 2.4)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for panel, ax in enumerate(grid.flat[:count]):
        spectrum(experiment, result, name, ax, panel=panel).label_outer()
        if panel:
            ax.get_legend().remove()
    source = measurement.source
    notes = [f"Best fit of {', '.join(minima.provenance.names)}.", source.caveat]
    notes += [] if source.is_measured else ["Only the predictions are drawn."]
    figure.supxlabel("\n".join(filter(None, notes)), fontsize=8, parse_math=False)
    return figure


def _measurement(experiment: Experiment, minima: BestFit, name: str) -> Measurement:
    if experiment.sources != minima.provenance.sources:
        raise InputError(
            f"the result is of other experiments: {', '.join(minima.provenance.names)}"
        )
    if name not in experiment.names:
        raise InputError(f"{name!r} is not among {', '.join(experiment.names)}")
    return experiment.measurements[experiment.names.index(name)]
