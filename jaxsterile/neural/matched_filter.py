"""A summary from Asimov templates, with coordinates that magnify the place where they match.

Posteriors run from flat to a thousandth of the prior's width, which plain networks cannot follow.
In these coordinates each is a broad bump. The noise is whitened by simulations of no oscillation,
so nothing here knows the likelihood.
"""

from functools import partial
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.experiments import Experiment
from jaxsterile.kernel.search.nodes import node_density, scan_nodes
from jaxsterile.neural.summary import (
    KNOT_POSITIONS,
    Context,
    Place,
    Reading,
    Scalar,
    Summary,
    whitening,
)
from jaxsterile.neural.warps import Warp
from jaxsterile.numerics.axis import Axis, along_both
from jaxsterile.numerics.linalg import leading_basis
from jaxsterile.physics import NULL
from jaxsterile.physics.points import amplitude_of, mixing_of
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.workers import in_chunks

_SPLINE_ERROR = 0.05  # In standard deviations.
LOST_SHARE = 0.05  # Of a template's length, from cutting the rank.
_TYPICAL_SIGMAS = 5.0  # Each filter has the shape of a signal this strong.
_AMPLITUDES = np.linspace(0, 1, 17)
_PEAK_STEPS = 5
_AMPLITUDE_STEPS = 2
_FARTHEST_NODES = 6
_COMPONENTS = 8
DEEPEST = 24.0

Whitened = Float[Array, " rank"]


class Frame(NamedTuple):
    """A whitened data set, the amplitude of its best match, and the warp of log10 dm2."""

    whitened: Whitened
    amplitude: Scalar
    warp: Warp


class _Match(NamedTuple):
    """The best template so far, the error of its x, and the next step in x and in the amplitude."""

    x: Scalar
    amplitude: Scalar
    spread: Scalar
    residual: Whitened
    move: Scalar
    change: Scalar


class MatchedFilter(Summary):
    """Whitened templates: a spline over the plane, and a bank of filters along dm2."""

    null: Float[np.ndarray, " bins"]
    whiten: Float[np.ndarray, "bins bins"]
    """Its first columns span the templates."""
    log10_dm2: Axis
    amplitude: Axis
    spline: Float[np.ndarray, "dm2 amplitude rank"]
    nodes: Float[np.ndarray, " nodes"]
    node_at_step: Float[np.ndarray, " steps"]
    """The fractional number of the node, at even steps through the range."""
    filters: Float[np.ndarray, "rank nodes"]
    responses: Float[np.ndarray, "nodes amplitudes"]
    """Each filter's output on its own Asimov data."""

    @classmethod
    def of(
        cls,
        bounds: Float[np.ndarray, "2 2"],
        templates: Experiment,
        null_data: Float[np.ndarray, "count bins"],
    ) -> Self:
        """The filter for these templates, in the noise of these simulations."""
        whiten = whitening(null_data)
        with jax.enable_x64(True):
            null = np.asarray(templates.expected(NULL))

        def signals(x: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
            grid = np.stack(np.meshgrid(10**x, amplitude, indexing="ij"), -1)
            with jax.enable_x64(True):
                asimov = in_chunks(
                    lambda at: templates.expected(
                        templates.space.point([at[:, 0], mixing_of(at[:, 1])])
                    ),
                    grid.reshape(-1, 2),
                )
            return ((asimov - null) @ whiten).reshape(len(x), len(amplitude), -1)

        x_probes = np.linspace(bounds[0, 0], bounds[1, 0], 4097)
        amplitude_probes = np.linspace(0, 1, 129)
        along_x = signals(x_probes, np.array([0.3, 1.0]))
        along_amplitude = signals(x_probes[::256], amplitude_probes).swapaxes(0, 1)
        x_axis = Axis.following(x_probes, along_x, _SPLINE_ERROR)
        amplitude_axis = Axis.following(amplitude_probes, along_amplitude, _SPLINE_ERROR)
        table = signals(x_axis.nodes, amplitude_axis.nodes)
        rows = table.reshape(-1, len(null))
        basis = leading_basis(rows / np.hypot(np.linalg.norm(rows, axis=1), 1)[:, None], LOST_SHARE)
        if not basis.size:
            basis = np.eye(len(null), 1)
        table = table @ basis
        rest = np.linalg.svd(basis)[0][:, basis.shape[1] :]

        nodes = scan_nodes([node_density(along_x)], bounds[:, 0].tolist())
        curves = along_both(x_axis.spline()(nodes), amplitude_axis.spline()(_AMPLITUDES), table)
        strength = np.linalg.norm(curves[:, 1:], axis=-1)
        typical = abs(strength - _TYPICAL_SIGMAS).argmin(axis=1)
        filters = curves[np.arange(len(nodes)), 1 + typical]
        filters /= np.linalg.norm(filters, axis=1, keepdims=True) + 1e-30
        responses = np.maximum.accumulate(np.einsum("nar,nr->na", curves, filters), axis=1)
        return cls(
            bounds,
            null,
            whiten @ np.c_[basis, rest],
            x_axis,
            amplitude_axis,
            along_both(x_axis.spline().c, amplitude_axis.spline().c, table),
            nodes,
            np.interp(x_probes, nodes, np.arange(len(nodes))),
            filters.T,
            responses + 1e-6 * _AMPLITUDES,
        )

    def read(self, data: Float[Array, " bins"]) -> Reading:
        """The profile along dm2, its peak, and the peak's width."""
        whitened, unmatched = jnp.split(matmul(data - self.null, self.whiten), [len(self.filters)])
        sigmas = matmul(whitened, self.filters)
        depths = _depth(sigmas, self.responses[:, -1])
        best = depths.argmax()
        x, amplitude, spread, residual, *_ = self._peak(whitened, best, sigmas[best])
        strength = jnp.sqrt(jnp.maximum(depths[best], 0))
        # A peak that noise could have made is not worth magnifying.
        width = 1.5 * spread + 2 * jnp.exp(-(strength**2) / 4)
        frame = Frame(whitened, amplitude, Warp.around(x, width, self.log10_bounds[:, 0]))

        at = frame.warp.inverse(jnp.asarray(KNOT_POSITIONS))
        knot_sigmas, reach = between_nodes(self, at, jnp.stack([sigmas, self.responses[:, -1]]))
        depth = _depth(knot_sigmas, jnp.abs(reach))
        knots = [
            jnp.maximum(depth - depth.max(), -DEEPEST) / 8,
            jnp.arcsinh(knot_sigmas) / 2,
            jnp.log1p(jnp.abs(reach)) / 2 - 1,
            at / 2,
            -frame.warp.log_slope(at) / 2,
            jnp.maximum(-(((at - x) / spread) ** 2), -DEEPEST) / 8,
        ]
        allowed = amplitude_of(10 ** jnp.asarray(self.log10_bounds)[:, 1])
        nearest = self._template(x, jnp.clip(amplitude, *jnp.asarray(allowed)))[0]
        misfit = jnp.sum((whitened - nearest) ** 2) + jnp.sum(unmatched**2)
        # What the cut rank leaves over.
        misfit /= 1 + LOST_SHARE**2 * matmul(nearest, nearest) / len(data)
        mixing = self._mixing_warp(frame, x)
        features = [
            *dm2_features(x, spread, width, strength),
            2 * amplitude - 1,
            mixing.centre + 1,
            jnp.log(mixing.width) / 2 + 1,
            jnp.log(misfit / len(data) + 0.1),
        ]
        components = jnp.arcsinh(residual[:_COMPONENTS])
        context = Context(jnp.r_[jnp.array(features), components], jnp.stack(knots, axis=1))
        return Reading(context, misfit, frame)

    def to_unit(self, frame: Frame, coordinates: Place) -> tuple[Place, Scalar]:
        """Warp dm2, then the mixing given dm2."""
        x, y = coordinates
        mixing = self._mixing_warp(frame, x)
        unit = jnp.array([frame.warp.forward(x), mixing.forward(y)])
        return unit, frame.warp.log_slope(x) + mixing.log_slope(y)

    def from_unit(self, frame: Frame, unit: Place) -> tuple[Place, Scalar]:
        """Undo both warps."""
        mixing = self._mixing_warp(frame, x := frame.warp.inverse(unit[0]))
        y = mixing.inverse(unit[1])
        return jnp.array([x, y]), frame.warp.log_slope(x) + mixing.log_slope(y)

    def _template(self, x: Scalar, amplitude: Scalar) -> Float[Array, "3 rank"]:
        """The template, and its derivatives in x and in the amplitude."""
        row, (along_x, x_slope, _) = self.log10_dm2.weights(x)
        column, (along_a, a_slope, _) = self.amplitude.weights(amplitude)
        rank = self.spline.shape[-1]
        stencil = jax.lax.dynamic_slice(self.spline, (row, column, 0 * row), (4, 4, rank))
        pairs = ((along_x, along_a), (x_slope, along_a), (along_x, a_slope))
        weights = jnp.stack([jnp.outer(*pair).ravel() for pair in pairs])
        return matmul(weights, stencil.reshape(16, rank))

    def _peak(self, whitened: Whitened, node: Array, sigmas: Scalar) -> _Match:
        """Gauss-Newton steps from a node. A step that makes the match worse is cut back."""
        nodes = jnp.asarray(self.nodes)
        reach = _FARTHEST_NODES * jnp.gradient(nodes)[node]

        def step(_: Array, best: _Match) -> _Match:
            x, amplitude = best.x + best.move, best.amplitude + best.change
            template, along_x, along_a = self._template(x, amplitude)
            residual = whitened - template
            xx = matmul(along_x, along_x) + 1
            xa = matmul(along_x, along_a)
            aa = matmul(along_a, along_a) + 1e-6
            curvature = jnp.maximum(xx - xa**2 / aa, 1)
            move = jnp.clip(
                matmul(along_x - along_a * xa / aa, residual) / curvature, -reach, reach
            )
            wanted = amplitude + (matmul(along_a, residual) - xa * move) / aa
            change = jnp.clip(wanted, amplitude / 4, 1) - amplitude
            move = jnp.clip((matmul(along_x, residual) - xa * change) / xx, -reach, reach)
            move = jnp.clip(x + move, *self.log10_bounds[:, 0]) - x
            tried = _Match(x, amplitude, curvature**-0.5, residual, move, change)
            retry = best._replace(move=best.move / 3, change=best.change / 3)
            is_better = matmul(residual, residual) < matmul(best.residual, best.residual)
            return jax.tree.map(partial(jnp.where, is_better), tried, retry)

        amplitude = jnp.interp(jnp.maximum(sigmas, 0.5), self.responses[node], _AMPLITUDES)
        start = _Match(nodes[node], amplitude, reach, whitened + jnp.inf, 0 * reach, 0 * reach)
        return jax.lax.fori_loop(0, _PEAK_STEPS, step, start)

    def _mixing_warp(self, frame: Frame, x: Scalar) -> Warp:
        """Centred on the amplitude that matches at x, or on its upper limit if none does."""
        amplitude = frame.amplitude
        for _ in range(_AMPLITUDE_STEPS):
            amplitude = jnp.clip(amplitude, 0, 1)
            template, _, slope = self._template(x, amplitude)
            error = (matmul(slope, slope) + 1e-4) ** -0.5
            amplitude += matmul(slope, frame.whitened - template) * error**2
        sigmas = jnp.exp(jnp.arcsinh(amplitude / error / 2))  # Always positive.
        top = jnp.minimum(sigmas * error, 1)
        lower = top / (1 + jax.lax.rsqrt(1 + sigmas**2))
        centre, below = jnp.log10(mixing_of(jnp.array([top, lower])))
        width = (centre - below) * (1.5 + 5 / (1 + sigmas**2))
        return Warp.around(centre, width, self.log10_bounds[:, 1])


def dm2_features(x: Scalar, spread: Scalar, width: Scalar, strength: Scalar) -> list[Scalar]:
    """What a network is told of the peak along dm2."""
    return [
        x / 2,
        *(jnp.sin(x * 2.0**octave + phase) for octave in range(1, 5) for phase in (0, 1.57)),
        jnp.log(spread) / 3 + 1,
        jnp.log(width) / 3 + 1,
        jnp.arcsinh(strength) - 2,
        jnp.tanh(strength - 4),
    ]


class Bank(Protocol):
    """A summary with filters at nodes along dm2."""

    @property
    def log10_bounds(self) -> Float[np.ndarray, "2 parameters"]: ...
    @property
    def nodes(self) -> Float[np.ndarray, " nodes"]: ...
    @property
    def node_at_step(self) -> Float[np.ndarray, " steps"]: ...


def between_nodes(summary: Bank, x: Array, tables: Float[Array, "tables nodes"]) -> Array:
    """Parabolic interpolation of values at a summary's `nodes`."""
    low, high = summary.log10_bounds[:, 0]
    node_at_step = jnp.asarray(summary.node_at_step)
    position = (x - low) / (high - low) * (len(node_at_step) - 1)
    step = jnp.clip(position.astype(jnp.int32), 0, len(node_at_step) - 2)
    before = node_at_step[step]
    position = before + (position - step) * (node_at_step[step + 1] - before)
    node = jnp.clip(jnp.rint(position).astype(jnp.int32), 1, len(summary.nodes) - 2)
    t = position - node
    weights = {-1: t * (t - 1) / 2, 0: 1 - t**2, 1: t * (t + 1) / 2}
    return jnp.asarray(sum(w * tables[:, node + k] for k, w in weights.items()))


def _depth(sigmas: Array, reach: Array | np.ndarray) -> Array:
    """How much of the squared residual a filter removes, with an amplitude from 0 to 1."""
    matched = jnp.clip(sigmas, 0, reach)
    return matched * (2 * sigmas - matched)
