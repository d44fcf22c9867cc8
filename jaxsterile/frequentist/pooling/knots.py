"""The profile of many trials over one parameter, from chi2 at a few knots that they share.

The knots lie at even distances along the signal's own curve, where chi2 is nearly a parabola.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.kernel.profiling import Place, Section
from jaxsterile.kernel.search.sampler import Sampler, separation_chi2
from jaxsterile.physics import Point
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.workers import in_chunks

_KNOTS = 11
_EVEN_SHARES = np.linspace(0, 1, 25)
_SMALL_STEPS = np.geomspace(1e-5, 0.1, 6)  # As shares of the range. A strong signal needs them.
_POINTS_AT_A_TIME = 128


def knots_about(sampler: Sampler, section: Section, points: Point, sigmas: float) -> Point:
    """As (points, branches, knots): each point's place, with other values of what is profiled.

    They reach as far as the signal stays within `sigmas` of the point's own.
    """
    rows = points.rows()
    parts = (
        _knots(sampler, section, point_from_rows(points.names, part), sigmas)
        for part in np.array_split(rows, -(-len(rows) // _POINTS_AT_A_TIME))
    )
    return jax.tree.map(lambda *values: np.concatenate(values), *parts)


def lowest_along(chi2: Float[Array, "trials branches knots"]) -> Float[Array, " trials"]:
    """The minimum of the parabola through the lowest knot and its neighbours, on any branch."""
    middle = chi2.argmin(axis=-1, keepdims=True).clip(1, chi2.shape[-1] - 2)
    before, at, after = (jnp.take_along_axis(chi2, middle + k, axis=-1) for k in (-1, 0, 1))
    slope, curvature = (after - before) / 2, jnp.maximum(after + before - 2 * at, 1e-9)
    shift = jnp.clip(-slope / curvature, -1, 1)
    vertex = at + shift * (slope + shift * curvature / 2)
    return jnp.minimum(vertex.min(axis=(1, 2)), chi2.min(axis=(1, 2)))


def _knots(sampler: Sampler, section: Section, points: Point, sigmas: float) -> Point:
    branches = np.arange(1 + section.has_large_branch)[:, None] > 0
    centres = points.reshape(-1, 1, 1)
    own = in_chunks(partial(_share_of, section), points, x64=True)[:, None, None]
    shares = np.concatenate([own + _SMALL_STEPS, own - _SMALL_STEPS, 0 * own + _EVEN_SHARES], -1)
    shares = np.sort(shares.clip(0, 1)).repeat(len(branches), axis=1)

    def at(shares: Float[np.ndarray, "points branches count"]) -> Point:
        batch = jax.tree.map(
            lambda value: np.broadcast_to(value, shares.shape).ravel(), (centres, branches, shares)
        )
        return in_chunks(partial(_moved, section), batch, x64=True).reshape(*shares.shape)

    curve = sampler(at(shares))
    distances = np.sqrt(separation_chi2(curve, sampler(centres)))
    before, after = (jax.tree.map(lambda x, k=k: x[:, :, k], curve) for k in np.s_[:-1, 1:])
    lengths = np.cumsum(np.sqrt(separation_chi2(before, after)) + 1e-6, axis=-1)
    lengths = np.pad(lengths, ((0, 0), (0, 0), (1, 0)))

    knots = np.zeros((*shares.shape[:2], _KNOTS))
    for index in np.ndindex(shares.shape[:2]):
        length, spare = lengths[index], sigmas - distances[index]
        is_near = spare >= min(spare.max(), 0)
        first = (length - spare.clip(min=0))[is_near].min()
        last = (length + spare.clip(min=0))[is_near].max()
        even = np.linspace(max(first, 0), min(last, length[-1]), _KNOTS)
        knots[index] = np.interp(even, length, shares[index])
    return at(knots)


def _place_of(section: Section, points: Point) -> Place:
    mixing = jnp.asarray(section.plane.mixing(points))
    return Place(points.get("dm2", 1.0) + 0 * mixing, mixing)


@partial(jit_for_one_run, static_argnums=0)
def _share_of(section: Section, points: Point) -> Float[Array, " points"]:
    """How far along its range the profiled parameter is. With only branches to choose, it is 0."""
    low, high = section.bounds
    at = section.coordinates_of(_place_of(section, points), points)
    return jnp.sum((at.T - low) / (high - low), axis=1)


@partial(jit_for_one_run, static_argnums=0)
def _moved(section: Section, batch: tuple[Point, Array, Array]) -> Point:
    """A branch that is out of range gives way to the other."""
    points, is_large, shares = batch
    place, (low, high) = _place_of(section, points), section.bounds[..., None]
    if section.has_large_branch:
        is_within = section.holds(place._replace(is_large=is_large))
        place = place._replace(is_large=is_large == is_within)
    moved = section.point(place, low + shares * (high - low))
    return jax.tree.map(lambda value: jnp.broadcast_to(value, shares.shape), moved)
