"""What every term of a kernel provides."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.numerics.newton import Batch, Expansion, Vectors, expansion
from jaxsterile.physics import Channel, Point

Statistics = Float[Array, "batch size"]
Scalar = Float[Array, ""]
Comparison = tuple[Float[Array, "batch points"], Float[Array, "batch points"]]

PointAt = Callable[[Float[Array, "dimensions *batch"]], Point]
"""The points at some coordinates. It is a pytree, whose arrays have one entry for each search."""


class Rough(NamedTuple):
    """For a coarse scan, chi2 at one point is about `slopes` . rough statistics + `constant`."""

    slopes: Float[Array | np.ndarray, "*points rank"]
    constant: Float[Array | np.ndarray, "*points"]
    asimov: Float[Array | np.ndarray, "*points rank"]
    """The rough statistics of the point's own Asimov data."""


class Term(eqx.Module):
    """Some blocks. Its objective is their chi2, less any term in the data alone."""

    bins: Int[np.ndarray, " bins"]
    """Where its data lie in the experiment's."""
    channels: tuple[Channel, ...] = eqx.field(static=True)

    @property
    @abstractmethod
    def random_numbers(self) -> int:
        """How many standard normal numbers `throw` takes."""

    @property
    def is_costly(self) -> bool:
        """Whether one objective solves a large system."""
        return False

    @property
    def has_varying_covariance(self) -> bool:
        """Whether its errors follow the prediction, which `rough` ignores."""
        return False

    @abstractmethod
    def statistics(self, data: Float[Array, "batch all_bins"]) -> Statistics:
        """What the other methods take in place of the experiment's data."""

    @abstractmethod
    def throw(self, point: Point, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        """The statistics of the pseudoexperiments that these standard normal numbers stand for."""

    @abstractmethod
    def objective(self, statistics: Float[Array, " size"], point: Point) -> Scalar:
        """That of one data set at one point."""

    def is_solved(self, statistics: Float[Array, " size"], point: Point) -> Bool[Array, ""]:
        """Whether any solver within `objective` ends before its last step."""
        return jnp.array(True)

    @abstractmethod
    def compare(self, statistics: Statistics, points: Point) -> Comparison:
        """The objective of every data set at every point, and -2 ln L with the same freedom."""

    @abstractmethod
    def expand(self, statistics: Statistics, point_at: PointAt, at: Vectors) -> Expansion:
        """Each data set's objective, with its derivatives in the coordinates, at its own place."""

    @abstractmethod
    def rough_statistics(self, statistics: Statistics) -> Float[Array, "batch rank"]:
        """Numbers that are about standard normal without oscillation."""

    @abstractmethod
    def rough(self, point: Point) -> Rough:
        """The objective at one point, as a linear function of those."""


def expansion_of(
    function: Callable[..., Scalar], point_at: PointAt, at: Vectors, *rows: Array
) -> Expansion:
    """A function of one point, and of one of each of `rows`, expanded in the coordinates."""

    def values(at: Vectors) -> Batch:
        points = jax.tree.map(lambda value: jnp.broadcast_to(value, at.shape[1:]), point_at(at))
        return jax.vmap(function)(points, *rows)

    return expansion(values, at)
