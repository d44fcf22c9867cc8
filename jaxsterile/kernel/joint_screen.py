"""The dense search of several channels: at every dm2 node, a net of mixings over each sheet."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.interpolate import make_interp_spline

from jaxsterile.kernel.candidates import FAR, Candidates, Dips, at_nodes, lowest_dips
from jaxsterile.kernel.templates import Curves, Templates
from jaxsterile.oscillation import Space

_MESH_SIGMAS = 0.55  # No weak signal is further than this from a knot of the net.
_WIDENING_SIGMAS = 3.0  # Beyond this strength, the mesh grows with the signal.
_KNOTS_A_STEP, _MOST_KNOTS = 8, 512
_TEMPLATES = 3
_COORDINATES = np.union1d(np.geomspace(1e-5, 1, 60), np.linspace(0, 1, 21))


class JointScreen(eqx.Module):
    """chi2 at each knot is `loadings` . (all channels' projections on their templates, 1)."""

    log_dm2: Float[np.ndarray, " nodes"]
    templates: tuple[Templates, ...]
    knots: Float[np.ndarray, "sheets 2 knots"]
    loadings: Float[np.ndarray, "sheets nodes knots templates+1"]

    @classmethod
    def over(
        cls,
        space: Space,
        log_dm2: Float[np.ndarray, " nodes"],
        amplitudes: Sequence[Float[np.ndarray, " amplitudes"]],
        curves: Sequence[Curves],
        positions: Sequence[int],
    ) -> Self:
        """The screen for each channel's curves, given at its own amplitudes."""
        knots = nets(space, amplitudes, [each.lengths.max(axis=0) for each in curves])
        wanted = np.stack([space.amplitudes_at(k, net) for k, net in enumerate(knots)], axis=1)
        templates, offsets, loadings = [], [], []
        for given, at, curve, size in zip(amplitudes, wanted, curves, positions, strict=True):
            spanning, _ = Templates.spanning(curve, size, _TEMPLATES)
            templates.append(Templates(spanning.bases, spanning.shapes, np.zeros(0), np.zeros(0)))
            offsets.append(make_interp_spline(given, spanning.offsets)(at))
            loadings.append(make_interp_spline(given, spanning.loadings.swapaxes(0, 1))(at))
        table = np.concatenate([*loadings, np.sum(offsets, axis=0)[:, :, None]], axis=2)
        return cls(log_dm2, tuple(templates), knots, np.moveaxis(table, -1, 1))

    def candidates(self, statistics: Sequence[Float[Array, "batch _"]], count: int) -> Candidates:
        """The `count` lowest local minima along dm2, on each sheet."""
        return self._at(statistics, lambda profile: lowest_dips(self.log_dm2, profile, count))

    def everywhere(self, statistics: Sequence[Float[Array, "batch _"]], stride: int) -> Candidates:
        """The best knot of each sheet at every `stride`-th node, whether it is a minimum or not."""
        node = np.tile(np.arange(0, len(self.log_dm2), stride), (len(statistics[0]), 1))
        log_dm2, spacing = jnp.asarray(self.log_dm2)[node], jnp.gradient(self.log_dm2)[node]
        return self._at(
            statistics,
            lambda profile: Dips(jnp.asarray(node), profile[:, ::stride], log_dm2, spacing),
        )

    def _at(self, statistics: Sequence[Array], choose: Callable[[Array], Dips]) -> Candidates:
        projections = [
            projection
            for templates, own in zip(self.templates, statistics, strict=True)
            for projection in templates.project(own)
        ]

        def on_sheet(tables: tuple[Array, Array, Array]) -> Candidates:
            sheet, knots, loadings = tables
            dips = choose(_profile(loadings, projections))
            overlaps = [at_nodes(each, dips.node)[..., None] for each in projections]
            values = _chi2(jnp.moveaxis(loadings[dips.node], -1, 0), overlaps)
            best, sheet = tuple(knots[:, values.argmin(axis=-1)]), jnp.full_like(dips.node, sheet)
            return Candidates(dips.depth, dips.log_dm2, dips.node_spacing, sheet, best)

        found = jax.lax.map(on_sheet, (jnp.arange(len(self.knots)), self.knots, self.loadings))
        return jax.tree.map(lambda field: field.swapaxes(0, 1).reshape(field.shape[1], -1), found)


def _chi2(loadings: Float[Array, "templates+1 ..."], overlaps: Sequence[Array]) -> Array:
    return reduce(jnp.add, map(jnp.multiply, loadings, overlaps), loadings[-1])


def _profile(
    loadings: Float[Array, "nodes knots templates+1"],
    projections: Sequence[Float[Array, "batch nodes"]],
) -> Float[Array, "batch nodes"]:
    """The lowest chi2 over a net, at every node."""

    def at_node(tables: tuple[Array, Array]) -> Float[Array, " batch"]:
        steps, overlaps = tables[0].reshape(-1, _KNOTS_A_STEP, len(tables[1]) + 1), list(tables[1])

        def lower(lowest: Array, knots: Array) -> tuple[Array, None]:
            for knot in knots:
                lowest = jnp.where((value := _chi2(knot, overlaps)) < lowest, value, lowest)
            return lowest, None

        return jax.lax.scan(lower, jnp.full_like(overlaps[0], FAR), steps)[0]

    # A CPU is six times faster with one node at a time, which stays in its nearest cache.
    together = None if jax.default_backend() == "cpu" else len(loadings)
    by_node = jnp.stack(projections).transpose(2, 0, 1)
    return jax.lax.map(at_node, (loadings, by_node), batch_size=together).T


def nets(
    space: Space,
    amplitudes: Sequence[Float[np.ndarray, " amplitudes"]],
    lengths: Sequence[Float[np.ndarray, " amplitudes"]],
    most: int = _MOST_KNOTS,
    also: Callable[[int, np.ndarray], Float[np.ndarray, "more points"]] | None = None,
) -> Float[np.ndarray, "sheets coordinates knots"]:
    """Knots on each sheet, each put where the signal is furthest from all before it.

    `also` gives more components of the signal, at coordinates of a sheet.
    """
    square = np.reshape(np.meshgrid(_COORDINATES, _COORDINATES), (2, -1))
    if len(space.channels) == 1:
        square = np.union1d(np.geomspace(1e-6, 1, 400), np.linspace(0, 1, 101))[None]
    sigmas = np.array(
        [
            list(map(np.interp, space.amplitudes_at(sheet, square), amplitudes, lengths))
            for sheet in range(space.sheets)
        ]
    )
    if also is not None:
        sigmas = np.hstack([sigmas, [also(sheet, square) for sheet in range(space.sheets)]])
    places = _WIDENING_SIGMAS * np.arcsinh(sigmas / _WIDENING_SIGMAS)
    # No mixing is left out, so that a node that nearly favours some is still a minimum.
    gaps = np.linalg.norm(places, axis=1)
    chosen: list[np.ndarray] = []
    while len(chosen) < most and (
        gaps.max() > _MESH_SIGMAS or len(chosen) % _KNOTS_A_STEP or not chosen
    ):
        chosen.append(gaps.argmax(axis=1))
        newest = np.take_along_axis(places, chosen[-1][:, None, None], axis=2)
        gaps = np.minimum(gaps, np.linalg.norm(places - newest, axis=1))
    return square[:, np.transpose(chosen)].swapaxes(0, 1)
