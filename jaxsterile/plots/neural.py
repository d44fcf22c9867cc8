"""Training curves, and the scores of estimators."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from jaxsterile.neural import Comparison, Estimator
from jaxsterile.neural.scores import SIGNAL_LOG10_UE4, Scores
from jaxsterile.physics.points import MIXINGS
from jaxsterile.plots.plane import add_legend, axes_or_new, name_experiments

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_REFERENCES = {"exact": "black", "gaussian": "black", "prior": "0.6"}
_HEIGHT_INCHES = 4.8


def loss_curves(estimator: Estimator, ax: Axes | None = None) -> Axes:
    """The loss after each epoch. SNPE-C rounds train on another loss, and are shaded.

    Args:
        estimator: a trained one.
        ax: where to draw. By default on a new figure.

    >>> js.plots.loss_curves(js.train(js.load("danss")))  # doctest: +SKIP
    """
    ax = axes_or_new(ax, _HEIGHT_INCHES)
    amortised = estimator.provenance.settings["epochs"]
    epochs = 1 + np.arange(len(estimator.validation_loss))
    ax.plot(epochs[:amortised], estimator.training_loss[:amortised], ".-", label="Training")
    ax.plot(epochs, estimator.validation_loss, ".-", label="Validation")
    if len(epochs) > amortised:
        ax.axvspan(amortised + 0.5, epochs[-1] + 0.5, color="0.9", label="SNPE-C rounds")
    ax.set(xlabel="Epoch", ylabel=f"Loss of {estimator.method}")
    name_experiments(ax, estimator.provenance)
    add_legend(ax)
    return ax


def log_scores(result: Comparison, ax: Axes | None = None) -> Axes:
    """The distribution of the log-density at the truth.

    Args:
        result: from `compare`.
        ax: where to draw. By default on a new figure.

    >>> js.plots.log_scores(js.compare(danss, [npe]))  # doctest: +SKIP
    """
    ax = axes_or_new(ax, _HEIGHT_INCHES)
    pooled = np.concatenate([scores.log_scores for scores in result.scores.values()])
    edges = np.linspace(np.quantile(pooled, 0.002) - 0.1, pooled.max() + 0.1, 50)
    for scores, style in _styled(result):
        ax.stairs(np.histogram(np.maximum(scores.log_scores, edges[0]), edges)[0], edges, **style)
    ax.set(xlabel="Log-score", ylabel="Simulations", yscale="log")
    return _finished(ax, result)


def map_errors(result: Comparison, ax: Axes | None = None) -> Axes:
    """The cumulative distribution of the MAP's squared error, for strong signals.

    Args:
        result: from `compare`.
        ax: where to draw. By default on a new figure.

    >>> js.plots.map_errors(js.compare(danss, [npe]))  # doctest: +SKIP
    """
    ax = axes_or_new(ax, _HEIGHT_INCHES)
    for scores, style in _styled(result):
        if (errors := scores.map_errors[scores.map_errors > 0]).size:
            ax.ecdf(errors, **style)
    label = "Squared error of the MAP"
    if set(MIXINGS) & set(result.provenance.space.free_names):
        label += rf", where $\log_{{10}}$ of a mixing is over ${SIGNAL_LOG10_UE4}$"
    ax.set(xlabel=label, ylabel="Share of simulations", xscale="log")
    return _finished(ax, result)


def coverage(result: Comparison, ax: Axes | None = None) -> Axes:
    """Expected coverage less the credibility: the ranks' departure from a uniform distribution.

    Args:
        result: from `compare`.
        ax: where to draw. By default on a new figure.

    >>> js.plots.coverage(js.compare(danss, [npe]))  # doctest: +SKIP
    """
    ax = axes_or_new(ax, _HEIGHT_INCHES)
    levels = np.linspace(0, 1, 201)
    band = stats.kstwo.ppf(0.95, result.provenance.settings["test_size"])
    ax.axhspan(-band, band, color="0.92", label="95% band of the KS test")
    for scores, style in _styled(result):
        ax.plot(levels, stats.ecdf(scores.ranks).cdf.evaluate(levels) - levels, **style)
    ax.set(xlabel="Credibility of the region", ylabel="Coverage less credibility", xlim=(0, 1))
    return _finished(ax, result)


def _styled(result: Comparison) -> Iterator[tuple[Scores, dict[str, Any]]]:
    colours = cycle(_COLOURS)
    for name, scores in result.scores.items():
        yield scores, {"label": name, "color": _REFERENCES.get(name) or next(colours), "lw": 1.2}


def _finished(ax: Axes, result: Comparison) -> Axes:
    name_experiments(ax, result.provenance)
    add_legend(ax)
    return ax
