"""The likelihood of a normal measurement whose covariance changes with its prediction."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from jaxsterile.experiments.blocks.block import Bins, Scalar
from jaxsterile.experiments.blocks.noise import Noise
from jaxsterile.experiments.covariances import State, VaryingCovariance
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.numerics.linalg import inverse_root, log_det_of
from jaxsterile.physics import Point
from jaxsterile.runs.precision import matmul


class VaryingBlock(Noise):
    """One measurement without pulls. In the methods of `Noise`, a mean may be a whole state."""

    covariance: VaryingCovariance

    def __init__(
        self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"], null: Point
    ) -> None:
        super().__init__(measurements, bins, null)
        (measurement,) = measurements
        assert measurement.varying is not None
        self.covariance = measurement.varying

    @property
    def random_numbers(self) -> int:
        return self.covariance.random_numbers

    @property
    def is_costly(self) -> bool:
        return True

    def state(self, point: Point) -> State:
        """What the covariance follows."""
        (prediction,) = self.predictions
        return prediction.state(point)

    def fitted(self, point: Point, x: Bins) -> Bins:
        return self.expected(point)

    def realise(self, point: Point, normals: Float[Array, " random_numbers"]) -> Bins:
        return self.realise_about(self.state(point), normals)

    def misfit(self, point: Point, x: Bins) -> Scalar:
        """The squared residuals alone."""
        return self.misfit_about(self.state(point), x)

    def chi2(self, point: Point, x: Bins) -> Scalar:
        """The collaboration's statistic, with ln det V or without."""
        misfit, log_det = _terms(self.covariance, self.state(point), x)
        return self._published(misfit, log_det)

    def local_chi2(self, point: Point, x: Bins) -> Scalar:
        """With one factorisation for all the derivatives."""
        state = self.state(point)
        if self.covariance.chi2_has_log_det:
            return self.chi2_about(state, x)
        residual = x - self.covariance.mean(state)
        whiten = inverse_root(self.covariance(jax.lax.stop_gradient(state)))
        solved = matmul(matmul(whiten, jax.lax.stop_gradient(residual)), whiten)
        # chi2 is the maximum of this parabola in `solved`, which `left` is the slope of.
        left = residual - self.covariance.times(state, solved)
        misfit = jnp.sum(solved * (residual + left)) + jnp.sum(matmul(whiten, left) ** 2)
        return misfit + self.covariance.chi2_offset

    def log_likelihood(self, point: Point, x: Bins) -> Scalar:
        """It always has ln det V."""
        misfit, log_det = _terms(self.covariance, self.state(point), x)
        return _normal_log_density(misfit, log_det, len(x))

    def of_many(
        self, point: Point, data: Float[Array, "batch bins"]
    ) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
        misfit, log_det = factorised_terms(self.covariance, self.state(point), data)
        log_likelihood = _normal_log_density(misfit, log_det, len(self.bins))
        return self._published(misfit, log_det), log_likelihood

    def log_det(self, point: Point) -> tuple[Scalar, Scalar]:
        _, log_det = _terms(self.covariance, self.state(point), self.expected(point))
        zero = jnp.zeros_like(log_det)
        return (log_det, zero) if self.covariance.chi2_has_log_det else (zero, log_det)

    def realise_about(self, mean: Bins, normals: Float[Array, " random_numbers"]) -> Bins:
        return self.covariance.mean(mean) + self.covariance.noise(mean, normals)

    def misfit_about(self, mean: Bins, x: Bins) -> Scalar:
        return _terms(self.covariance, mean, x)[0]

    def chi2_about(self, mean: Bins, x: Bins) -> Scalar:
        return self._published(*self._smooth_terms(mean, x))

    def log_density_about(self, mean: Bins, x: Bins) -> Scalar:
        return _normal_log_density(*self._smooth_terms(mean, x), len(x))

    def in_sigmas(
        self, changes: Float[Array, "changes bins"], mean: Bins, x: Bins
    ) -> Float[Array, "changes bins"]:
        return matmul(changes, inverse_root(self.covariance(mean)).T)

    def _smooth_terms(self, mean: Bins, x: Bins) -> tuple[Scalar, Scalar]:
        whiten = inverse_root(self.covariance(mean))
        return jnp.sum(matmul(whiten, x - self.covariance.mean(mean)) ** 2), log_det_of(whiten)

    def _published(self, misfit: Scalar, log_det: Scalar) -> Scalar:
        total = misfit + self.covariance.chi2_offset
        return total + log_det if self.covariance.chi2_has_log_det else total


def _normal_log_density(misfit: Scalar, log_det: Scalar, bins: int) -> Scalar:
    return -(misfit + log_det + bins * math.log(2 * math.pi)) / 2


def factorised_terms(
    covariance: VaryingCovariance, state: State, x: Float[Array, "*batch bins"]
) -> tuple[Float[Array, "*batch"], Scalar]:
    """The squared residuals and ln det V, of one or many data sets and one prediction."""
    root = jnp.linalg.cholesky(covariance(state), symmetrize_input=False)
    residuals = solve_triangular(root, (x - covariance.mean(state)).T, lower=True)
    return jnp.sum(residuals**2, axis=0), 2 * jnp.sum(jnp.log(jnp.diag(root)))


# One matrix at a time, as in `numerics.linalg`. That also stays in the cache.
@jax.custom_jvp
@sequential_vmap
def _terms(covariance: VaryingCovariance, state: State, x: Bins) -> Float[Array, " 2"]:
    return jnp.stack(factorised_terms(covariance, state, x))


@sequential_vmap
def _terms_and_slopes(covariance: VaryingCovariance, state: State, x: Bins) -> tuple[Array, ...]:
    """Both terms, their slopes in the state, and the slopes of the first in the data."""
    matrix, pull_back = jax.vjp(covariance, state)
    root = jnp.linalg.cholesky(matrix, symmetrize_input=False)
    whiten = solve_triangular(root, jnp.eye(len(x)), lower=True)
    whitened = matmul(whiten, x - covariance.mean(state))
    solved = matmul(whitened, whiten)
    precision = matmul(whiten.T, whiten)
    terms = jnp.stack([jnp.sum(whitened**2), 2 * jnp.sum(jnp.log(jnp.diag(root)))])
    through_mean = jnp.pad(-2 * solved, (0, len(state) - len(x)))
    slopes = through_mean - pull_back(jnp.outer(solved, solved))[0], pull_back(precision)[0]
    return terms, jnp.stack(slopes), 2 * solved


@_terms.defjvp
def _terms_jvp(
    primals: tuple[VaryingCovariance, Bins, Bins], tangents: tuple[VaryingCovariance, Bins, Bins]
) -> tuple[Array, Array]:
    terms, in_state, in_data = _terms_and_slopes(*primals)
    change = jnp.sum(in_state * tangents[1], axis=1)
    return terms, change + jnp.array([1, 0]) * jnp.sum(in_data * tangents[2])
