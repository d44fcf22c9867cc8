"""The means of some measurements: their predictions, linear pulls and free normalisations."""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import linalg

from jaxsterile.errors import InputError
from jaxsterile.experiments.blocks.block import Bins, Block
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Prediction
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.precision import for_tracing, matmul

_SMALLEST_SCALE = 1e-9  # A group may have no counts at all.


class _Scaled(eqx.Module):
    """A pull whose size is a function of its own measurement's prediction."""

    pull: Pull
    row: int = eqx.field(static=True)
    start: int = eqx.field(static=True)


class LinearPulls(eqx.Module):
    """One sigma of each pull moves a prediction by `constant + fraction * prediction`."""

    constant: Float[np.ndarray, "pulls bins"]
    fraction: Float[np.ndarray, "pulls bins"]
    scaled: tuple[_Scaled, ...]
    names: tuple[str, ...] = eqx.field(static=True)
    fixed: int = eqx.field(static=True)
    """How many of them come first, and do not depend on the prediction."""

    @classmethod
    def of(cls, measurements: Sequence[Measurement]) -> Self:
        """Those of these measurements. A name that several have is one pull."""
        every = [pull for each in measurements for pull in each.pulls]
        relative = dict.fromkeys(pull.name for pull in every if pull.relative)
        fixed = dict.fromkeys(pull.name for pull in every if pull.name not in relative)
        rows = {name: row for row, name in enumerate([*fixed, *relative])}
        starts = np.cumsum([0, *(len(each.observed) for each in measurements)]).tolist()
        constant, fraction = np.zeros((2, len(rows), starts[-1]))
        scaled = []
        for each, start, end in zip(measurements, starts, starts[1:], strict=False):
            for pull in each.pulls:
                place = rows[pull.name], slice(start, end)
                if not pull.relative:
                    constant[place] += pull.shift
                    continue
                fraction[place] += pull.shift
                if pull.offset is not None:
                    constant[place] -= pull.shift * pull.offset
                if pull.scale is not None:
                    scaled.append(_Scaled(pull, rows[pull.name], start))
        return cls(constant, fraction, tuple(scaled), tuple(rows), len(fixed))

    @property
    def fixed_shifts(self) -> Float[np.ndarray, "fixed bins"]:
        """The shifts that are the same at every point."""
        return self.constant[: self.fixed]

    def relative_shifts(self, prediction: Bins) -> Float[Array, "relative bins"]:
        """The other shifts, for this prediction."""
        shifts = self.constant[self.fixed :] + prediction * self.fraction[self.fixed :]
        for each in self.scaled:
            assert each.pull.scale is not None
            own = slice(each.start, each.start + len(each.pull.shift))
            is_own = np.zeros(shifts.shape, bool)
            is_own[each.row - self.fixed, own] = True
            shifts = jnp.where(is_own, shifts * each.pull.scale(prediction[own]), shifts)
        return shifts

    def shifts(self, prediction: Bins) -> Float[Array, "pulls bins"]:
        """All the shifts."""
        return jnp.concatenate([self.fixed_shifts, self.relative_shifts(prediction)])


class Means(Block):
    """What the likelihoods of binned data share.

    A *shape* has each free-normalisation group divided by its own weighted sum, in units of the
    observed one.
    """

    predictions: tuple[Prediction, ...]
    pulls: LinearPulls
    membership: Float[np.ndarray, "bins groups"]
    group_weights: Float[np.ndarray, "groups bins"]
    free_templates: Float[np.ndarray, "templates bins"]
    null_shape: Float[np.ndarray, " bins"]
    used_bins: tuple[int, ...] = eqx.field(static=True)
    """Those of the block's bins that are not empty."""

    def __init__(
        self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"], null: Point
    ) -> None:
        self.bins = bins
        self.names = tuple(each.source.name for each in measurements)
        self.predictions = tuple(each.prediction for each in measurements)
        self.pulls = LinearPulls.of(measurements)
        nonlinear = (name for each in self.predictions for name in each.pull_names)
        self.pull_names = tuple(dict.fromkeys([*self.pulls.names, *nonlinear]))
        self.membership, self.group_weights = normalisation_groups(measurements)
        self.free_templates = linalg.block_diag(*map(_free_templates, measurements))
        is_empty = np.concatenate([each.empty_bins for each in measurements])
        self.used_bins = tuple(np.flatnonzero(~is_empty).tolist())
        at_null = predicted(self.predictions, null)
        if at_null.shape != bins.shape or not np.isfinite(at_null).all():
            raise InputError(
                f"without oscillation, the prediction of {', '.join(self.names)} must be a finite "
                f"number in each of {len(bins)} bins"
            )
        self.null_shape = at_null / (1 + self.membership @ (self.group_weights @ at_null - 1))

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.used_bins) - len(self.group_weights) - len(self.free_templates)

    @property
    def is_empty(self) -> Bool[np.ndarray, " bins"]:
        """Which bins are 0 at every point."""
        return ~np.isin(np.arange(len(self.bins)), self.used_bins)

    def normalisations(self, x: Bins) -> Float[Array, " groups"]:
        """Each group's weighted sum, in units of the observed one."""
        return matmul(self.group_weights, x)

    def per_bin(self, factors: Float[Array, " groups"]) -> Bins:
        """For each bin, its group's factor, or 1 if it is in none."""
        return matmul(self.membership, factors) + (1 - self.membership.sum(axis=1))

    def scale(self, x: Bins) -> Bins:
        """For each bin, its group's normalisation, or 1 if it is in none."""
        return jnp.maximum(self.per_bin(self.normalisations(x)), _SMALLEST_SCALE)

    def shape(self, x: Bins) -> Bins:
        """`x` with each group rescaled to the observed normalisation."""
        return x / self.scale(x) if len(self.group_weights) else x

    def expected(self, point: Point) -> Bins:
        return self.as_expected(_predict(self.predictions, point))

    def pull_shifts(self, point: Point) -> Float[Array, "pulls bins"]:
        """How one sigma of each pull moves the prediction, to first order."""
        return self.pulls.shifts(self.expected(point))

    def as_expected(self, prediction: Bins) -> Bins:
        """A prediction as the likelihood takes it."""
        return self.shape(prediction)


def predicted(predictions: tuple[Prediction, ...], point: Point) -> Float[np.ndarray, " bins"]:
    """The predictions at one point, in float64."""
    with jax.enable_x64(True), jax.core.eval_context():
        return np.asarray(_predict_once(for_tracing(predictions), point))


def _predict(predictions: tuple[Prediction, ...], point: Point) -> Bins:
    return jnp.concatenate([prediction(point) for prediction in predictions])


_predict_once = jit_for_one_run(_predict)


def _free_templates(measurement: Measurement) -> Float[np.ndarray, "templates bins"]:
    if measurement.free_templates is None:
        return np.zeros((0, len(measurement.observed)))
    return measurement.free_templates


def normalisation_groups(
    measurements: Sequence[Measurement],
) -> tuple[Float[np.ndarray, "bins groups"], Float[np.ndarray, "groups bins"]]:
    """Which bins each free normalisation covers, and weights that make its observed sum 1."""
    memberships, weights = [], []
    for each in measurements:
        if each.normalisation is None:
            member = weight = np.zeros((0, len(each.observed)))
        else:
            groups = each.normalisation.group
            member = (np.unique(groups)[:, None] == groups).astype(float)
            weight = member * each.normalisation.weight
        memberships.append(member.T)
        weights.append(weight / (weight @ each.observed)[:, None])
    return linalg.block_diag(*memberships), linalg.block_diag(*weights)
