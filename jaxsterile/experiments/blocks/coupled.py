"""The general likelihood: any kinds of data, tied together by pulls that enter in any way.

    chi2 = min over the pulls of [ sum of each measurement's chi2 about its pulled mean + pulls^2 ]

Gauss-Newton steps find that minimum, and Laplace's method integrates over the pulls there.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.experiments.blocks.block import Bins, Pulls, Scalar
from jaxsterile.experiments.blocks.means import Means
from jaxsterile.experiments.blocks.noise import Noise
from jaxsterile.experiments.blocks.poisson import PoissonBlock
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Prediction
from jaxsterile.numerics.linalg import gram, inverse_root, log_det_of, times
from jaxsterile.physics import Point

_MOST_STEPS = 100
_LAST_GAIN = 1e-4
_CUT_BACK = 0.3

NoiseOf = Callable[[Sequence[Measurement], Int[np.ndarray, " bins"], Point], Noise]
Statistic = Callable[[Noise, Bins, Bins], Scalar]
Whiten = Float[Array, "pulls pulls"]


class _Nominal(Prediction):
    """A prediction with its own pulls left at 0."""

    whole: Prediction

    def __call__(self, point: Point) -> Bins:
        return self.whole(point)

    @property
    def pull_names(self) -> tuple[str, ...]:
        return ()


class _Search(NamedTuple):
    pulls: Pulls
    """The best so far."""
    value: Scalar
    step: Pulls
    promised: Scalar
    steps: Int[Array, ""]


class CoupledBlock(Means):
    """Measurements that no simpler block can hold together."""

    noises: tuple[Noise, ...]
    """One for each measurement, without its pulls."""
    own_pulls: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    """Where each prediction's own pulls are among the block's."""

    def __init__(
        self,
        measurements: Sequence[Measurement],
        bins: Int[np.ndarray, " bins"],
        null: Point,
        noise_of: NoiseOf,
    ) -> None:
        super().__init__(measurements, bins, null)
        places = {name: place for place, name in enumerate(self.pull_names)}
        self.own_pulls = tuple(
            tuple(places[name] for name in each.pull_names) for each in self.predictions
        )
        bare = (
            dataclasses.replace(each, pulls=(), prediction=_Nominal(each.prediction))
            for each in measurements
        )
        self.noises = tuple(noise_of([each], np.arange(len(each.observed)), null) for each in bare)

    @property
    def random_numbers(self) -> int:
        return len(self.pull_names) + sum(noise.random_numbers for noise in self.noises)

    @property
    def lacks_background(self) -> bool:
        return any(noise.lacks_background for noise in self.noises)

    @property
    def is_costly(self) -> bool:
        return True

    def expected(self, point: Point) -> Bins:
        return jnp.concatenate([noise.expected(point) for noise in self.noises])

    def pulled(self, point: Point, pulls: Pulls) -> Bins:
        """The means at these pulls. On counts a linear pull is exponential, as it is alone."""
        parts = zip(self.noises, self.predictions, self.own_pulls, strict=True)
        means = [
            noise.as_expected(prediction.pulled(point, pulls[np.array(own, int)]))
            for noise, prediction, own in parts
        ]
        shift = times(self.pulls.shifts(jnp.concatenate(means)).T, pulls[: len(self.pulls.names)])
        moved = []
        for noise, mean, own in zip(self.noises, means, self._split(shift), strict=True):
            is_counted = isinstance(noise, PoissonBlock)
            moved.append(noise.shape(mean * jnp.exp(own / mean) if is_counted else mean + own))
        return jnp.concatenate(moved)

    def pull_shifts(self, point: Point) -> Float[Array, "pulls bins"]:
        return jax.jacfwd(partial(self.pulled, point))(jnp.zeros(len(self.pull_names))).T

    def fitted(self, point: Point, x: Bins) -> Bins:
        return self.pulled(point, self._best_pulls(_chi2, point, x)) * self.scale(x)

    def realise(self, point: Point, normals: Float[Array, " random_numbers"]) -> Bins:
        counts = [len(self.pull_names), *(noise.random_numbers for noise in self.noises)]
        pulls, *shares = jnp.split(normals, np.cumsum(counts)[:-1])
        parts = zip(self.noises, self._split(self.pulled(point, pulls)), shares, strict=True)
        return jnp.concatenate([noise.realise_about(mean, share) for noise, mean, share in parts])

    def chi2(self, point: Point, x: Bins) -> Scalar:
        # At their best the pulls need no derivatives: one more step carries the first two.
        frozen = jax.lax.stop_gradient((point, x))
        pulls = self._search(_chi2, *frozen).pulls
        value, slopes = jax.value_and_grad(partial(self._total, _chi2, point, x))(pulls)
        return value - jnp.sum(times(self._whiten(*frozen, pulls), slopes / 2) ** 2)

    def misfit(self, point: Point, x: Bins) -> Scalar:
        return self._total(_misfit, point, x, self._best_pulls(_chi2, point, x))

    def is_solved(self, point: Point, x: Bins) -> Bool[Array, ""]:
        return self._search(_chi2, point, x).steps < _MOST_STEPS

    def log_likelihood(self, point: Point, x: Bins) -> Scalar:
        pulls = self._best_pulls(_minus_2_log, point, x)
        total = partial(self._total, _minus_2_log, point, x)
        whiten = self._whiten(point, x, pulls)
        # The Hessian may be singular, and Fisher's information never is. So their difference enters
        # the determinant to first order only.
        curvatures = jax.vmap(partial(_curvature, total, pulls))(whiten)
        log_det = log_det_of(whiten) + jnp.sum(curvatures / 2 - 1)
        return -(total(pulls) + log_det) / 2

    def log_likelihood_given(self, point: Point, pulls: Pulls, x: Bins) -> Scalar:
        return (jnp.sum(pulls**2) - self._total(_minus_2_log, point, x, pulls)) / 2

    def log_det(self, point: Point) -> tuple[Scalar, Scalar]:
        in_chi2, left_out = jnp.array([noise.log_det(point) for noise in self.noises]).sum(axis=0)
        return in_chi2, left_out

    def _split(self, values: Float[Array, "*batch bins"]) -> list[Array]:
        return jnp.split(values, np.cumsum([len(n.bins) for n in self.noises])[:-1], axis=-1)

    def _total(self, statistic: Statistic, point: Point, x: Bins, pulls: Pulls) -> Scalar:
        means = self._split(self.pulled(point, pulls))
        return sum(map(statistic, self.noises, means, self._split(x)), jnp.sum(pulls**2))

    def _whiten(self, point: Point, x: Bins, pulls: Pulls) -> Whiten:
        """The inverse root of Fisher's information in the pulls."""
        mean, along = jax.linearize(partial(self.pulled, point), pulls)
        changes = jax.vmap(along)(jnp.eye(len(pulls), dtype=pulls.dtype))
        parts = zip(self.noises, *map(self._split, (changes, mean, x)), strict=True)
        sigmas = jnp.hstack([noise.in_sigmas(*own) for noise, *own in parts])
        return inverse_root(jnp.eye(len(pulls)) + gram(sigmas))

    def _newton(
        self, statistic: Statistic, point: Point, x: Bins, pulls: Pulls
    ) -> tuple[Scalar, Pulls, Scalar]:
        """The total at these pulls, the step from there, and what that promises."""
        value, slopes = jax.value_and_grad(partial(self._total, statistic, point, x))(pulls)
        whiten = self._whiten(*jax.lax.stop_gradient((point, x, pulls)))
        whitened = times(whiten, slopes / 2)
        return value, -times(whiten.T, whitened), jnp.sum(whitened**2)

    def _best_pulls(self, statistic: Statistic, point: Point, x: Bins) -> Pulls:
        """One step beyond the search, which carries the first derivative."""
        pulls = self._search(statistic, *jax.lax.stop_gradient((point, x))).pulls
        return pulls + self._newton(statistic, point, x, pulls)[1]

    def _search(self, statistic: Statistic, point: Point, x: Bins) -> _Search:
        """Steps that lead up are cut back."""

        def step(search: _Search) -> _Search:
            tried = search.pulls + search.step
            found = _Search(tried, *self._newton(statistic, point, x, tried), search.steps)
            shorter = search._replace(
                step=_CUT_BACK * search.step, promised=_CUT_BACK * search.promised
            )
            chosen = jax.tree.map(partial(jnp.where, found.value < search.value), found, shorter)
            return chosen._replace(steps=search.steps + 1)

        def is_unfinished(search: _Search) -> Bool[Array, ""]:
            return (search.promised > _LAST_GAIN) & (search.steps < _MOST_STEPS)

        zeros = jnp.zeros(len(self.pull_names), x.dtype)
        far = jnp.full((), jnp.inf, x.dtype)
        return jax.lax.while_loop(
            is_unfinished, step, _Search(zeros, far, zeros, far, jnp.int32(0))
        )


def _curvature(function: Callable[[Pulls], Scalar], at: Pulls, direction: Pulls) -> Scalar:
    """The second derivative along a direction."""

    def slope(pulls: Pulls) -> Scalar:
        return jax.jvp(function, (pulls,), (direction,))[1]

    return jax.jvp(slope, (at,), (direction,))[1]


def _chi2(noise: Noise, mean: Bins, x: Bins) -> Scalar:
    return noise.chi2_about(mean, x)


def _misfit(noise: Noise, mean: Bins, x: Bins) -> Scalar:
    return noise.misfit_about(mean, x)


def _minus_2_log(noise: Noise, mean: Bins, x: Bins) -> Scalar:
    return -2 * noise.log_density_about(mean, x)
