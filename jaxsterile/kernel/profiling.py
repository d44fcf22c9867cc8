"""The lowest chi2 at a place of a plane, over the parameters that the plane leaves free.

Data and trials get the same search: a coarse net, and then Newton's method from its two best
knots that lie apart.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float
from scipy.stats import qmc

from jaxsterile.kernel.chart import Chart, Coordinate
from jaxsterile.kernel.fitter import DataSets, Kernel, at_own_precision
from jaxsterile.kernel.refinement import LONGEST_STEP, expand_sum
from jaxsterile.numerics.newton import Batch, Expansion, Starts, Vectors, minimise
from jaxsterile.physics import Plane, Point
from jaxsterile.physics.points import MIXINGS, Value

_KNOTS_ON_A_LINE, _KNOTS = 11, 32
_APART = 0.25  # As a share of a coordinate's range.
_RATIO_SPAN = 6.0  # The coordinate along a curve of constant appearance counts as so many e-folds.
_SMALL_KNEE = 1e-3
_TIE_CHI2 = 2e-3  # Where a large mixing is no better than this, the small one is kept.


class Place(NamedTuple):
    """Where in a plane."""

    dm2: Value
    mixing: Value
    is_large: Bool[Array, "*batch"] | bool = False
    """Whether the mixing is the one beyond maximal that has the same amplitude."""


class Profiled(NamedTuple):
    """The lowest objective of each data set at its own place."""

    objective: Batch
    at: Float[Array, "batch dimensions"]
    is_large: Bool[Array, " batch"]
    converged: Bool[Array, " batch"]


@dataclass(frozen=True)
class Section:
    """Coordinates for what a plane leaves free."""

    chart: Chart
    plane: Plane

    @cached_property
    def names(self) -> list[str]:
        """Those of the parameters. In appearance, `ue4` stands for the ratio of both mixings."""
        names = self.chart.space.profiled_in(self.plane)
        return names if self._is_product else [n for n in names if n != self.plane.mixing_name]

    @property
    def has_large_branch(self) -> bool:
        """Whether the plane's own amplitude also comes from a large mixing."""
        is_profiled = self.plane.mixing_name in self.chart.space.profiled_in(self.plane)
        return is_profiled and not self._is_product

    @property
    def bounds(self) -> Float[np.ndarray, "2 dimensions"]:
        """The box of the coordinates."""
        ends = [
            (0, _RATIO_SPAN) if self._is_ratio(name) else self.chart.coordinates[name].bounds
            for name in self.names
        ]
        return np.reshape(ends, (-1, 2)).T

    def point(self, place: Place, at: Float[Array, "dimensions *batch"]) -> Point:
        """The points at these places and coordinates."""
        chart, own = self.chart, self.plane.mixing_name
        values = {"dm2": place.dm2}
        for name, coordinate in zip(self.names, at, strict=True):
            if self._is_ratio(name):
                values |= self._with_product(place.mixing, coordinate / _RATIO_SPAN)
            else:
                values[name] = chart.coordinates[name].value(coordinate)
        if not self._is_product:
            large = jnp.sqrt(1 - place.mixing**2) if self.has_large_branch else place.mixing
            values[own] = jnp.where(place.is_large, large, place.mixing)
            if set(MIXINGS) <= values.keys():
                first, second = MIXINGS[::-1] if own == "umu4" else MIXINGS
                values[second] = chart.squeezed(second, values[second], values[first])
        return chart.space.point_with(**values)

    def coordinates_of(self, place: Place, point: Point) -> Float[Array, "dimensions *batch"]:
        """The inverse of `point`, near enough to start from."""
        found = [jnp.zeros((0, *point.shape))]
        for name in self.names:
            own = self.chart.coordinates[name].of(jnp.asarray(point[name]))
            if self._is_ratio(name):
                low, high = self._ends_of_curve(place.mixing)
                share = (self._along_curve.of(point[name]) - low) / jnp.maximum(high - low, 1e-9)
                own = _RATIO_SPAN * share
            found.append(jnp.expand_dims(own, 0))
        return jnp.concatenate(found)

    def holds(self, place: Place) -> Bool[Array, "*batch"]:
        """Whether a place's branch lies within the range."""
        own = self.chart.space.range_of(self.plane.mixing_name)
        value = jnp.where(place.is_large, jnp.sqrt(1 - place.mixing**2), place.mixing)
        return (value >= own.lowest * (1 - 1e-5)) & (value <= own.high * (1 + 1e-5))

    @property
    def _is_product(self) -> bool:
        return self.plane.channel == "mue" and not self.chart.space.is_two_flavour

    def _is_ratio(self, name: str) -> bool:
        return self._is_product and name == "ue4"

    @property
    def _along_curve(self) -> Coordinate:
        """That of |U_e4| along a curve of constant appearance. It is logarithmic all the way."""
        own = self.chart.coordinates["ue4"]
        return replace(own, knee=min(own.knee or _SMALL_KNEE, _SMALL_KNEE) if own.is_angle else 0.0)

    def _ends_of_curve(self, mixing: Value) -> tuple[Value, Value]:
        """Where the curve with this amplitude leaves the ranges, or unitarity."""
        electron, muon = map(self.chart.space.range_of, MIXINGS)
        sine = jnp.maximum(mixing, 1e-15)
        cosine = jnp.sqrt(1 - sine**2)
        low = jnp.maximum(jnp.maximum(sine, sine * cosine / muon.high), electron.lowest)
        high = jnp.minimum(cosine, electron.high)
        if muon.lowest:
            high = jnp.minimum(high, sine * cosine / muon.lowest)
        return self._along_curve.of(low), self._along_curve.of(jnp.maximum(high, low))

    def _with_product(self, mixing: Value, share: Value) -> dict[str, Value]:
        low, high = self._ends_of_curve(mixing)
        ue4 = self._along_curve.value(low + share * (high - low))
        return {"ue4": ue4, "umu4": mixing * jnp.sqrt(1 - mixing**2) / ue4}


@at_own_precision
def profile(kernel: Kernel, statistics: DataSets, place: Place, *, plane: Plane) -> Profiled:
    """Each data set's lowest objective at its own place."""
    section = Section(kernel.chart, plane)
    if not section.has_large_branch:
        return _on_branch(kernel, section, statistics, place, jnp.array(False))

    def on_branch(is_large: Bool[Array, ""]) -> Profiled:
        found = _on_branch(kernel, section, statistics, place, is_large)
        is_within = section.holds(place._replace(is_large=is_large))
        return found._replace(objective=jnp.where(is_within, found.objective, jnp.inf))

    both = jax.lax.map(on_branch, jnp.array([False, True]))
    small, large = (Profiled(*fields) for fields in zip(*both, strict=True))
    takes_large = large.objective < small.objective - _TIE_CHI2
    return jax.tree.map(lambda a, b: jnp.where(takes_large, a.T, b.T).T, large, small)


def _on_branch(
    kernel: Kernel, section: Section, statistics: DataSets, place: Place, is_large: Bool[Array, ""]
) -> Profiled:
    batch = len(statistics[0])
    dm2, mixing = jnp.broadcast_arrays(place.dm2, place.mixing)
    is_large = jnp.full(batch, is_large)
    place = Place(dm2, mixing, is_large)
    unit = _net(len(section.names))
    low, high = section.bounds
    knots = jnp.asarray(low + unit * (high - low), float)

    def objective(knot: Float[Array, " dimensions"]) -> Batch:
        at = jnp.broadcast_to(knot[:, None], (len(knot), batch))
        return kernel.tested(statistics, section.point(place, at)).objective

    values = jax.lax.map(objective, knots).T
    if not section.names:
        return Profiled(values[:, 0], jnp.zeros((batch, 0)), is_large, jnp.ones(batch, bool))
    best = values.argmin(axis=1)
    is_apart = jnp.asarray(abs(unit[:, None] - unit).max(axis=-1) > _APART)[best]
    position = knots[jnp.stack([best, jnp.where(is_apart, values, jnp.inf).argmin(axis=1)], axis=1)]
    starts = Starts(position, jnp.full_like(position, LONGEST_STEP), jnp.ones((batch, 2), bool))

    def expand(inputs: tuple[DataSets, Place], at: Vectors) -> Expansion:
        return expand_sum(kernel.terms, inputs[0], Partial(section.point, inputs[1]), at)

    inputs = statistics, place
    found = minimise(expand, inputs, starts, section.bounds, has_curved_valleys=kernel.is_general)
    winner = found.value.argmin(axis=1)
    lowest, at = (each[jnp.arange(batch), winner] for each in (found.value, found.position))
    return Profiled(lowest, at, is_large, found.converged.all(axis=1))


def _net(dimensions: int) -> Float[np.ndarray, "knots dimensions"]:
    """Knots in the unit cube, some of them on its faces."""
    if dimensions < 2:
        return np.linspace(0, 1, _KNOTS_ON_A_LINE)[:, None] if dimensions else np.zeros((1, 0))
    return np.clip(1.2 * qmc.Sobol(dimensions, seed=0).random(_KNOTS) - 0.1, 0, 1)
