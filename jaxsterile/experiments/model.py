"""The means of some measurements: their predictions, pulls and free normalisations."""

from abc import abstractmethod
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import linalg

from jaxsterile.errors import InputError
from jaxsterile.experiments.measurement import Measurement, Prediction, Pull
from jaxsterile.oscillation import NULL, Sterile
from jaxsterile.runs.precision import matmul

Bins = Float[Array, " bins"]
Scalar = Float[Array, ""]


class Model(eqx.Module):
    """What normal and counting likelihoods share.

    A *shape* has each free-normalisation group divided by its own weighted sum, in units of the
    observed one.
    """

    bins: Int[np.ndarray, " bins"]
    """Where the block's bins lie in the experiment's data array."""
    predictions: tuple[Prediction, ...]
    membership: Float[np.ndarray, "bins groups"]
    group_weights: Float[np.ndarray, "groups bins"]
    null_shape: Float[np.ndarray, " bins"]
    fixed_shifts: Float[np.ndarray, "pulls bins"]
    relative_pulls: tuple[tuple[Pull, ...], ...]
    """For each name, the pull as each measurement declares it."""
    pull_names: tuple[str, ...] = eqx.field(static=True)
    """The fixed pulls, then the relative ones."""
    used_bins: tuple[int, ...] = eqx.field(static=True)
    """Those of the block's bins that are not empty."""

    def __init__(self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"]) -> None:
        self.bins = bins
        is_empty = np.concatenate([each.empty_bins for each in measurements])
        self.used_bins = tuple(np.flatnonzero(~is_empty).tolist())
        self.predictions = tuple(each.prediction for each in measurements)
        self.membership, self.group_weights = normalisation_groups(measurements)
        self.relative_pulls = _pulls_by_name(measurements, relative=True)
        fixed_pulls = _pulls_by_name(measurements, relative=False)
        self.pull_names = tuple(parts[0].name for parts in fixed_pulls + self.relative_pulls)
        self.fixed_shifts = np.reshape(
            [np.concatenate([pull.shift for pull in parts]) for parts in fixed_pulls],
            (-1, len(bins)),
        )
        null = unoscillated(self.predictions)
        self.null_shape = null / (1 + self.membership @ (self.group_weights @ null - 1))

    @property
    def degrees_of_freedom(self) -> int:
        """Those of the chi2 distribution that `chi2` follows at the true point."""
        return len(self.used_bins) - len(self.group_weights)

    @property
    def is_empty(self) -> Bool[np.ndarray, " bins"]:
        """Which bins are 0 at every point."""
        return ~np.isin(np.arange(len(self.bins)), self.used_bins)

    @abstractmethod
    def chi2(self, point: Sterile, x: Bins) -> Scalar:
        """The statistic of fits, at the best pulls and free normalisations."""

    def misfit(self, point: Sterile, x: Bins) -> Scalar:
        """The part of `chi2` that measures the goodness of fit, which is all of it."""
        return self.chi2(point, x)

    def normalisations(self, x: Bins) -> Float[Array, " groups"]:
        """Each group's weighted sum, in units of the observed one."""
        return matmul(self.group_weights, x)

    def per_bin(self, factors: Float[Array, " groups"]) -> Bins:
        """For each bin, its group's factor, or 1 if it is in none."""
        return matmul(self.membership, factors) + (1 - self.membership.sum(axis=1))

    def scale(self, x: Bins) -> Bins:
        """For each bin, its group's normalisation, or 1 if it is in none."""
        return self.per_bin(self.normalisations(x))

    def shape(self, x: Bins) -> Bins:
        """`x` with each group rescaled to the observed normalisation."""
        return x / self.scale(x)

    def expected(self, point: Sterile) -> Bins:
        """The prediction, at the observed normalisation where that is free."""
        return self.shape(_predict(self.predictions, point))

    def relative_shifts(self, expected: Bins) -> Float[Array, "pulls bins"]:
        """How one sigma of each relative pull moves this prediction."""
        if not self.relative_pulls:
            return jnp.zeros((0, len(expected)))
        sizes = [len(pull.shift) for pull in self.relative_pulls[0]]
        parts = jnp.split(expected, np.cumsum(sizes)[:-1])
        return jnp.stack(
            [jnp.concatenate(list(map(Pull.shift_at, each, parts))) for each in self.relative_pulls]
        )


def unoscillated(predictions: tuple[Prediction, ...]) -> Float[np.ndarray, " bins"]:
    """The predictions without oscillation, in float64."""
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return np.asarray(_predict(predictions, NULL))


def _pulls_by_name(
    measurements: Sequence[Measurement], *, relative: bool
) -> tuple[tuple[Pull, ...], ...]:
    """Each relative, or each fixed, pull in every measurement: with no shift where it is absent."""
    kinds = {(pull.name, pull.relative): None for each in measurements for pull in each.pulls}
    if (names := [name for name, _ in kinds]) != list(dict.fromkeys(names)):
        raise InputError("a shared pull must be relative in every experiment or in none")
    declared = [{pull.name: pull for pull in each.pulls} for each in measurements]
    return tuple(
        tuple(
            pulls.get(name, Pull(name, np.zeros(len(each.observed)), relative))
            for each, pulls in zip(measurements, declared, strict=True)
        )
        for name, kind in kinds
        if kind == relative
    )


@jax.jit
def _predict(predictions: tuple[Prediction, ...], point: Sterile) -> Bins:
    return jnp.concatenate([prediction(point) for prediction in predictions])


def normalisation_groups(
    measurements: Sequence[Measurement],
) -> tuple[Float[np.ndarray, "bins groups"], Float[np.ndarray, "groups bins"]]:
    """Which bins each free normalisation covers, and weights that make its observed sum 1."""
    memberships, weights = [], []
    for each in measurements:
        if each.normalisation is None:
            member = weight = np.zeros((0, len(each.observed)))
        else:
            member = 1.0 * (
                np.unique(each.normalisation.group)[:, None] == each.normalisation.group
            )
            weight = member * each.normalisation.weight
        memberships.append(member.T)
        weights.append(weight / (weight @ each.observed)[:, None])
    return linalg.block_diag(*memberships), linalg.block_diag(*weights)
