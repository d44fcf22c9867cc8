"""What a network sees of a data set, and the coordinates in which it sees the parameters.

A summary maps the prior's coordinates onto the unit cube, in a way that may depend on the data.
Networks learn densities on that cube, so they cannot leave the prior's ranges.
"""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.runs.precision import matmul

KNOTS = 64
KNOT_POSITIONS = ((np.arange(KNOTS) + 0.5) / KNOTS).astype(np.float32)
"""Even steps along the unit cube's first axis."""

Place = Float[Array, " parameters"]
Scalar = Float[Array, ""]
Frame = Any
"""What a summary needs for one data set's map onto the cube. Each kind has a tuple of its own."""


class Context(NamedTuple):
    """A network's input."""

    features: Float[Array, " features"]
    knots: Float[Array, "knots channels"]
    """What the data say about the mass splitting at each of `KNOT_POSITIONS`."""


class Reading(NamedTuple):
    """One data set, summarised."""

    context: Context
    misfit: Scalar
    """A squared distance from anything that the simulator usually returns."""
    frame: Frame


class Summary(eqx.Module):
    """Arrays alone, so that an estimator's file holds all of it."""

    log10_bounds: Float[np.ndarray, "2 parameters"]
    """The prior's `bounds`. A parameter with a linear range has its own values here."""

    @abstractmethod
    def read(self, data: Float[Array, " bins"]) -> Reading:
        """Summarise one data set."""

    @abstractmethod
    def to_unit(self, frame: Frame, coordinates: Place) -> tuple[Place, Scalar]:
        """The place of some coordinates on the cube, and the log of the Jacobian."""

    @abstractmethod
    def from_unit(self, frame: Frame, unit: Place) -> tuple[Place, Scalar]:
        """The inverse of `to_unit`, and the same log-Jacobian."""


class Plain(Summary):
    """The standardised bins themselves, and coordinates that ignore the data."""

    mean: Float[np.ndarray, " bins"]
    scale: Float[np.ndarray, " bins"]
    whiten: Float[np.ndarray, "bins bins"]

    @classmethod
    def of(cls, bounds: np.ndarray, data: Float[np.ndarray, "count bins"]) -> Self:
        """The summary for these simulations from the prior."""
        return cls(bounds, *_moments(data))

    def read(self, data: Float[Array, " bins"]) -> Reading:
        """Summarise one data set."""
        # The arcsinh keeps a heavy tail from swamping the gradients.
        features = 3 * jnp.arcsinh((data - self.mean) / self.scale / 3)
        misfit = jnp.sum(matmul(data - self.mean, self.whiten) ** 2)
        return Reading(Context(features, jnp.asarray(2 * KNOT_POSITIONS[:, None] - 1)), misfit, ())

    def to_unit(self, frame: Frame, coordinates: Place) -> tuple[Place, Scalar]:
        """Rescale the ranges."""
        low, high = self.log10_bounds
        return (coordinates - low) / (high - low), -jnp.log(high - low).sum()

    def from_unit(self, frame: Frame, unit: Place) -> tuple[Place, Scalar]:
        """Rescale back."""
        low, high = self.log10_bounds
        return low + unit * (high - low), -jnp.log(high - low).sum()


def whitening(data: Float[np.ndarray, "count bins"]) -> Float[np.ndarray, "bins bins"]:
    """A matrix that gives these data unit covariance. It copes with bins that never vary."""
    return _moments(data)[2]


def _moments(data: Float[np.ndarray, "count bins"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the spread and the whitening matrix, in float64 without a copy of all the data."""
    mean, covariance = data.mean(axis=0, dtype=float), np.zeros((data.shape[1],) * 2)
    for rows in np.array_split(data, 16):
        centred = rows - mean
        covariance += centred.T @ centred / len(data)
    spread = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), 1))
    variances, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
    return mean, spread, axes / np.sqrt(np.maximum(variances, 1e-6)) / spread[:, None]
