"""A likelihood that the kernel can tabulate, to find the minima of one that it cannot."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Prediction, Pull
from jaxsterile.experiments.model import unoscillated
from jaxsterile.oscillation import Space, Sterile

_FAINT_PULL_CHI2 = 1.0
_ADDED_EVENTS = 0.2  # In all bins that have no background. One event still stands out.


class _WithBackground(Prediction):
    """Counts whose logarithm stays smooth where the mixing vanishes."""

    counts: Prediction
    added: Float[np.ndarray, " bins"]

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        return self.counts(point) + self.added

    @property
    def space(self) -> Space:
        return self.counts.space


class _Root(Prediction):
    """The mean of `stabilised` counts."""

    counts: Prediction

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        return 2 * jnp.sqrt(self.counts(point) + 1 / 8)

    @property
    def space(self) -> Space:
        return self.counts.space


def stabilised(x: Float[Array, "*batch bins"], is_root: Bool[np.ndarray, " bins"]) -> Array:
    """Data for the surrogate. Anscombe's root makes counts nearly normal, with unit variance."""
    return jnp.where(is_root, 2 * jnp.sqrt(abs(x) + 3 / 8), x)


def needing_surrogates(experiment: Experiment) -> set[str]:
    """The measurements whose chi2 is no product of data and point within one channel."""
    names = set()
    for block in experiment.tabulable_blocks:
        if not block.is_bilinear or len({each.space for each in block.predictions}) > 1:
            names |= {n for n, span in experiment.slices.items() if span.start in block.bins}
    return names


def surrogate_of(experiment: Experiment) -> tuple[Experiment, Bool[np.ndarray, " bins"]]:
    """The stand-in, and which of its bins are roots of counts."""
    needy, originals = needing_surrogates(experiment), experiment.measurements
    parts = [_stand_in(each) if each.source.name in needy else each for each in originals]
    is_root = [np.full(len(each.observed), isinstance(each.prediction, _Root)) for each in parts]
    return Experiment(parts), np.concatenate(is_root)


def _stand_in(measurement: Measurement) -> Measurement:
    """Its pulls keep their size without oscillation, and are shared within a channel only."""
    null, (channel,) = (
        unoscillated((measurement.prediction,)),
        measurement.prediction.space.channels,
    )
    shifts = {
        f"{pull.name} in {channel}": np.asarray(
            pull.shift_at(null) if pull.relative else pull.shift
        )
        for pull in measurement.pulls
    }
    if measurement.covariance is not None:
        return replace(measurement, pulls=tuple(map(Pull, shifts, shifts.values())))
    lacks_background = (null == 0) & ~measurement.empty_bins
    if (
        sum(np.sum(shift**2 / np.where(null, null, 1)) for shift in shifts.values())
        < _FAINT_PULL_CHI2
    ):
        prediction = measurement.prediction
        if lacks_background.any():
            added = lacks_background * _ADDED_EVENTS / np.count_nonzero(lacks_background)
            prediction = _WithBackground(prediction, added)
        return replace(measurement, prediction=prediction, pulls=())
    root, free = np.sqrt(null + 1 / 8), measurement.normalisation
    return replace(
        measurement,
        observed=2 * np.sqrt(measurement.observed + 3 / 8),
        covariance=np.eye(len(null)),
        prediction=_Root(measurement.prediction),
        is_empty=None,
        pulls=tuple(Pull(name, shift / root) for name, shift in shifts.items()),
        normalisation=free and FreeNormalisation(free.group, root),
    )
