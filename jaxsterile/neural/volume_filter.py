"""The matched filter of three parameters.

Its whitened templates are a few fixed functions of the mixings, each with a spline along dm2. At
one dm2 the match is then a small quadratic form, and the mixings' coordinates follow from it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

from jaxsterile.bayesian.windows import window_of
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.blocks.means import normalisation_groups
from jaxsterile.kernel.search.nodes import node_density, scan_nodes
from jaxsterile.neural.matched_filter import DEEPEST, LOST_SHARE, between_nodes, dm2_features
from jaxsterile.neural.summary import (
    KNOT_POSITIONS,
    Context,
    Place,
    Reading,
    Scalar,
    Summary,
    whitening,
)
from jaxsterile.neural.warps import Ramps, Warp
from jaxsterile.numerics.axis import Axis
from jaxsterile.numerics.linalg import leading_basis
from jaxsterile.numerics.splines import spline_coefficients
from jaxsterile.physics import NULL
from jaxsterile.runs.precision import matmul
from jaxsterile.runs.workers import in_chunks

_SPLINE_ERROR = 0.05  # In standard deviations, for signals up to this strength:
_STRONG_SIGMAS = 20.0
_FITTED_SQUARES = np.array([1e-5, 1e-3, 0.006, 0.02, 0.05, 0.1, 0.17, 0.25, 0.32, 0.39, 0.5])
_APPEARANCE_KNEES = (0.004, 0.025, 0.15)
_LINEAR = 1e4  # A scale, in standard deviations, that leaves a bin as it is.
_NODE_STEPS = 3
_PEAK_STEPS = 6
_FARTHEST_NODES = 6
_USUAL_MISFIT = 1.3
_LN_100 = math.log(100)

Whitened = Float[Array, " rank"]
Factors = Sequence[Array] | Array | np.ndarray
Values = Array | np.ndarray


def _terms(e: Values, mu: Values) -> list[Any]:
    """The functions of |U_e4|^2 and |U_mu4|^2. The first three are the amplitudes."""
    ee = 4 * e * (1 - e)
    mumu = 4 * mu * (1 - mu)
    mue = 4 * e * mu
    curved = [
        ee**2,
        ee**4,
        ee**12,
        mumu**2,
        mumu**5,
        *(mue**2 / (mue + k) for k in _APPEARANCE_KNEES),
    ]
    return [
        ee,
        mumu,
        mue,
        *curved,
        e,
        mu**2,
        2 * (e * mu) ** 0.5,
        mue * mumu,
        mue * ee / (mue + _APPEARANCE_KNEES[1]),
    ]


class Steadying(eqx.Module):
    """Keeps the noise of the data nearly the same, however strong the signal.

    Free normalisations are divided out. Bins whose errors grow with them are taken by an arcsinh.
    """

    group_weights: Float[np.ndarray, "groups bins"]
    membership: Float[np.ndarray, "bins groups"]
    scales: Float[np.ndarray, " bins"]

    @classmethod
    def of(cls, templates: Experiment, null_data: Float[np.ndarray, "count bins"]) -> Self:
        """For data like these."""
        mean, spread = abs(null_data.mean(axis=0, dtype=float)), null_data.std(axis=0, dtype=float)
        own = 1 / np.linalg.norm(whitening(null_data), axis=1)
        # A precise bin is logarithmic throughout, and a noisy one only well above its noise.
        scales = np.minimum((8 * own) ** 2 / (mean + own), 3 * (mean + spread)) + 1e-3 * (
            mean + own
        )
        grows = [
            np.full(len(each.observed), each.varying is not None or each.covariance is None)
            for each in templates.measurements
        ]
        membership, group_weights = normalisation_groups(templates.measurements)
        return cls(
            group_weights, membership, np.where(np.concatenate(grows), scales, _LINEAR * own)
        )

    def __call__(self, data: Any) -> Any:
        """For one data set or a batch, in NumPy or in JAX."""
        is_traced = isinstance(data, jax.Array)
        product, arcsinh = (matmul, jnp.arcsinh) if is_traced else (np.matmul, np.arcsinh)
        excess = product(product(data, self.group_weights.T) - 1, self.membership.T)
        return arcsinh(data / (1 + excess) / self.scales)


class Frame(NamedTuple):
    """A whitened data set, the terms of its best match, and the warp of log10 dm2."""

    whitened: Whitened
    terms: Float[Array, " terms"]
    temperature: Scalar
    """How much noisier than without oscillation it is, as a strong signal makes it."""
    widening: Scalar
    """Of the variance, in a part of the mixings' maps that allows for what that misses."""
    warp: Warp


class VolumeFilter(Summary):
    """Whitened templates: a spline of each term along dm2, and a bank of them at fixed nodes."""

    steadying: Steadying
    null: Float[np.ndarray, " bins"]
    whiten: Float[np.ndarray, "bins bins"]
    """Its first columns span the templates."""
    log10_dm2: Axis
    spline: Float[np.ndarray, "dm2 terms rank"]
    nodes: Float[np.ndarray, " nodes"]
    node_at_step: Float[np.ndarray, " steps"]
    filters: Float[np.ndarray, "rank terms*nodes"]
    overlaps: Float[np.ndarray, "terms terms nodes"]

    @classmethod
    def of(
        cls,
        bounds: Float[np.ndarray, "2 3"],
        templates: Experiment,
        null_data: Float[np.ndarray, "count bins"],
    ) -> Self:
        """The filter for these templates, in the noise of these simulations."""
        steady = Steadying.of(templates, null_data)
        taken = np.vstack(
            [steady(rows).astype(np.float32) for rows in np.array_split(null_data, 16)]
        )
        whiten = whitening(taken)
        with jax.enable_x64(True):
            null = steady(np.asarray(templates.expected(NULL)))

        def signals(x: np.ndarray, squares: np.ndarray) -> np.ndarray:
            rows = np.c_[np.repeat(10**x, len(squares)), np.tile(squares**0.5, (len(x), 1))]
            asimov = in_chunks(
                lambda at: templates.expected(templates.space.point(at.T)), rows, 256, x64=True
            )
            return ((steady(asimov) - null) @ whiten).reshape(len(x), len(squares), -1)

        probes = np.linspace(bounds[0, 0], bounds[1, 0], 4097)
        along_x = signals(probes, np.array([(0.1, 0), (0, 0.1), (0.05, 0.05)]))
        along_x /= np.maximum(np.linalg.norm(along_x, axis=-1).max(axis=0) / _STRONG_SIGMAS, 1)[
            :, None
        ]
        axis = Axis.following(probes, along_x, _SPLINE_ERROR)

        squares = np.stack(np.meshgrid(_FITTED_SQUARES, _FITTED_SQUARES), axis=-1).reshape(-1, 2)
        table = signals(axis.nodes, squares)
        lengths = np.linalg.norm(table, axis=-1, keepdims=True)
        basis = leading_basis((table / np.hypot(lengths, 1)).reshape(-1, len(null)), LOST_SHARE)
        basis = basis if basis.size else np.eye(len(null), 1)
        weights = 1 / np.hypot(lengths / _STRONG_SIGMAS, 1)
        fit = np.linalg.pinv(np.transpose(_terms(*squares.T)) * weights, 1e-5)
        table = fit @ (table @ basis * weights)

        nodes = scan_nodes([node_density(along_x)], bounds[:, 0].tolist())
        filters = np.tensordot(axis.spline()(nodes), table, axes=1).transpose(2, 1, 0)
        return cls(
            bounds,
            steady,
            taken.mean(axis=0, dtype=float),
            whiten @ np.c_[basis, np.linalg.svd(basis)[0][:, basis.shape[1] :]],
            axis,
            spline_coefficients(axis, table),
            nodes,
            np.interp(probes, nodes, np.arange(len(nodes))),
            filters.reshape(len(filters), -1),
            np.einsum("rkn,rln->kln", filters, filters),
        )

    def read(self, data: Float[Array, " bins"]) -> Reading:
        """The profile along dm2, its peak, and the peak's width."""
        taken = self.steadying(jnp.asarray(data)) - self.null
        whitened, unmatched = jnp.split(matmul(taken, self.whiten), [len(self.filters)])
        matches = matmul(whitened, self.filters).reshape(-1, len(self.nodes))
        reaches = [jnp.sqrt(self.overlaps[k, k]) + 1e-3 for k in range(3)]
        sigmas = [matches[k] / reach for k, reach in enumerate(reaches)]
        # One data set at a time, which stays in the cache.
        depths, *squares = sequential_vmap(VolumeFilter._profile)(self, matches, sigmas, reaches)
        best = depths.argmax()
        place, spread, residual = self._peak(whitened, best, *(each[best] for each in squares))
        x = place[0]
        terms = jnp.array(_terms(*place[1:]))
        temperature = jnp.maximum(jnp.mean(residual**2) / _USUAL_MISFIT, 1)
        strength = jnp.sqrt(jnp.maximum(depths[best], 0))
        spread *= temperature**0.5
        # A peak that noise could have made is not worth magnifying.
        width = 1.5 * spread + 2 * jnp.exp(-(strength**2) / 6)
        frame = Frame(
            whitened,
            terms,
            temperature,
            1 + jnp.minimum(strength / _STRONG_SIGMAS, 5) ** 2,
            Warp.around(x, width, self.log10_bounds[:, 0]),
        )

        at = frame.warp.inverse(jnp.asarray(KNOT_POSITIONS))
        tables = [depths, *sigmas, *map(jnp.log1p, reaches), *map(jnp.log10, squares)]
        depth, *others = between_nodes(self, at, jnp.stack(tables))
        knots = [
            jnp.maximum((depth - depth.max()) / temperature, -DEEPEST) / 8,
            *(jnp.arcsinh(each) / 2 for each in others[:3]),
            *(each / 3 - 1 for each in others[3:6]),
            *(each / 3 + 1 for each in others[6:]),
            jnp.arcsinh(depth / 4) / 2,
            at / 2,
            -frame.warp.log_slope(at) / 2,
            jnp.maximum(-(((at - x) / spread) ** 2), -DEEPEST) / 8,
        ]
        misfit = jnp.sum(residual**2) + jnp.sum(unmatched**2)
        features = [
            *dm2_features(x, spread, width, strength),
            *(jnp.log10(place[1:]) / 3 + 1),
            *(jnp.arcsinh(each[best]) / 2 for each in sigmas),
            jnp.log(temperature),
            jnp.log(misfit / len(data) + 0.1),
        ]
        # What the cut rank leaves over, and the noise of a strong signal, are no misfit.
        misfit /= 1 + (strength / _STRONG_SIGMAS) ** 2
        return Reading(Context(jnp.array(features), jnp.stack(knots, axis=1)), misfit, frame)

    def to_unit(self, frame: Frame, coordinates: Place) -> tuple[Place, Scalar]:
        """Warp dm2, then map each mixing given the parameters before it."""
        x, y, z = coordinates
        first, second = self._maps(frame, x)
        v, along_y = first.forward(y)
        w, along_z = second(y).forward(z)
        return jnp.array([frame.warp.forward(x), v, w]), frame.warp.log_slope(x) + along_y + along_z

    def from_unit(self, frame: Frame, unit: Place) -> tuple[Place, Scalar]:
        """Undo all three."""
        first, second = self._maps(frame, x := frame.warp.inverse(unit[0]))
        y, along_y = first.inverse(unit[1])
        z, along_z = second(y).inverse(unit[2])
        return jnp.array([x, y, z]), frame.warp.log_slope(x) + along_y + along_z

    def _maps(self, frame: Frame, x: Scalar) -> tuple[Ramps, Callable[[Scalar], Ramps]]:
        """The map of log10 ue4 at one dm2, and that of log10 umu4 for any ue4."""
        templates = self._templates(x)[0]
        bounds = self.log10_bounds
        # About the best match, so that float32 keeps the differences of a strong signal.
        matches = matmul(templates, frame.whitened - matmul(frame.terms, templates))
        overlaps = matmul(templates, templates.T)

        def log_density(y: Scalar, z: Scalar) -> Scalar:
            terms = _terms(jnp.exp(_LN_100 * y), jnp.exp(_LN_100 * z))
            changes = list(map(jnp.subtract, terms, frame.terms))
            return _depth(changes, matches, overlaps) / (2 * frame.temperature)

        def marginal(y: Scalar) -> Scalar:
            return window_of(partial(log_density, y), *bounds[:, 2]).log_integral

        def given(y: Scalar) -> Ramps:
            return Ramps.following(partial(log_density, y), bounds[:, 2], frame.widening)

        return Ramps.following(marginal, bounds[:, 1], frame.widening), given

    def _templates(self, x: Scalar) -> Float[Array, "2 terms rank"]:
        """Each term's template, and its derivative in x."""
        cell, weights = self.log10_dm2.weights(x)
        rows = (jnp.asarray(self.spline)[cell + k] for k in range(4))
        return jnp.asarray(sum(weights[:2, k, None, None] * row for k, row in enumerate(rows)))

    @property
    def _square_bounds(self) -> Float[Array, "2 2"]:
        return 100 ** jnp.asarray(self.log10_bounds)[:, 1:].T

    def _profile(
        self, matches: Array, sigmas: list[Array], reaches: list[Array]
    ) -> tuple[Array, Array, Array]:
        """At every node: the squared residual that the best mixings remove, and their squares."""
        overlaps = self.overlaps
        e_bounds, mu_bounds = self._square_bounds
        # Each channel alone, with both mixings raised by their errors as far as appearance needs.
        e, mu, product = (
            jnp.clip(s / r / 4, 0, 0.25) for s, r in zip(sigmas, reaches, strict=True)
        )
        de, dmu = (jnp.minimum(1 / reach, 1) for reach in reaches[:2])
        half = (e * dmu + mu * de) / 2
        lack = jnp.where(sigmas[2] > 1, jnp.maximum(product - e * mu, 0), 0)
        rise = lack / (half + jnp.sqrt(half**2 + de * dmu * lack) + 1e-12)
        start = jnp.clip(e + rise * de, *e_bounds), jnp.clip(mu + rise * dmu, *mu_bounds)

        def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            deepest, best_e, best_mu, e, mu = state
            terms, along = jax.linearize(lambda *x: jnp.stack(_terms(*x)), e, mu)
            by_e, by_mu = along(e**0, 0 * e), along(0 * e, e**0)
            fitted, with_e, with_mu = (_dot(overlaps, each) for each in (terms, by_e, by_mu))
            depth, left = _dot(terms, 2 * matches - fitted), matches - fitted
            ee, em, mm = _dot(by_e, with_e) + 1, _dot(by_e, with_mu), _dot(by_mu, with_mu) + 1
            push_e, push_mu = _dot(by_e, left), _dot(by_mu, left)
            new_e = jnp.clip(
                e + (mm * push_e - em * push_mu) / (ee * mm * 1.0001 - em**2), *e_bounds
            )
            new_mu = jnp.clip(mu + (push_mu - em * (new_e - e)) / mm, *mu_bounds)
            new_e = jnp.clip(e + (push_e - em * (new_mu - mu)) / ee, *e_bounds)
            retry = deepest, best_e, best_mu, (e + 2 * best_e) / 3, (mu + 2 * best_mu) / 3
            tried = depth, e, mu, new_e, new_mu
            return jax.tree.map(partial(jnp.where, depth > deepest), tried, retry)

        found = jax.lax.fori_loop(0, _NODE_STEPS + 1, step, (0 * e - jnp.inf, *start, *start))
        return found[:3]

    def _peak(
        self, whitened: Whitened, node: Array, e: Scalar, mu: Scalar
    ) -> tuple[Place, Scalar, Whitened]:
        """The best (x, e, mu), the error of x, and the residual, by Gauss-Newton steps."""
        reach = _FARTHEST_NODES * jnp.gradient(jnp.asarray(self.nodes))[node]
        low, high = jnp.vstack([self.log10_bounds[:, 0], self._square_bounds]).T

        def step(_: Array, best: tuple[Array, ...]) -> tuple[Array, ...]:
            at = best[0] + best[3]
            templates, turning = self._templates(at[0])
            terms, along = jax.linearize(lambda *x: jnp.array(_terms(*x)), at[1], at[2])
            weights = jnp.stack([terms, along(1.0, 0.0), along(0.0, 1.0)])
            template, *slopes = matmul(weights, templates)
            jacobian = jnp.stack([matmul(terms, turning), *slopes])
            residual = whitened - template
            push = matmul(jacobian, residual)
            # A mixing that presses on its bound stays there.
            is_free = ~((at <= low * 1.001) & (push < 0) | (at >= high * 0.999) & (push > 0))
            is_free = is_free.at[0].set(True)
            fisher = matmul(jacobian, jacobian.T) * jnp.outer(is_free, is_free) + jnp.eye(3)
            scale = jax.lax.rsqrt(jnp.diag(fisher))
            fisher = fisher * jnp.outer(scale, scale) + 1e-5 * jnp.eye(3)
            cofactors = jnp.cross(jnp.roll(fisher, -1, 0), jnp.roll(fisher, -2, 0))
            inverse = cofactors / jnp.sum(fisher[0] * cofactors[0]) * jnp.outer(scale, scale)
            move = jnp.sum(inverse * push * is_free, axis=1)
            move = jnp.clip(at + move / jnp.maximum(abs(move[0]) / reach, 1), low, high) - at
            tried = at, jnp.sqrt(jnp.clip(inverse[0, 0], 1e-12, 1)), residual, move
            is_better = jnp.sum(residual**2) < jnp.sum(best[2] ** 2)
            return jax.tree.map(partial(jnp.where, is_better), tried, (*best[:3], best[3] / 3))

        start = jnp.array([jnp.asarray(self.nodes)[node], e, mu])
        return jax.lax.fori_loop(
            0, _PEAK_STEPS, step, (start, reach, whitened + jnp.inf, 0 * start)
        )[:3]


def _dot(left: Factors, right: Factors) -> Array:
    """A short sum of products, written out so that it fuses."""
    return jnp.asarray(sum(a * b for a, b in zip(left, right, strict=True)))


def _depth(terms: list[Array], matches: Array, overlaps: Array) -> Scalar:
    """How much of the squared residual a template with these terms removes."""
    return _dot(
        terms,
        [
            2 * (matches[k] - _dot(overlaps[k, :k], terms[:k])) - overlaps[k, k] * term
            for k, term in enumerate(terms)
        ],
    )
