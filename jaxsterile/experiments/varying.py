"""The likelihood of a normal measurement whose covariance changes with its prediction."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from jaxsterile.experiments.covariances import VaryingCovariance
from jaxsterile.experiments.measurement import Linear
from jaxsterile.experiments.model import Bins, Scalar
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import matmul


class VaryingBlock(eqx.Module):
    """One measurement. Its covariance holds every systematic error, so it has no pulls."""

    bins: Int[np.ndarray, " bins"]
    prediction: Linear
    covariance: VaryingCovariance
    pull_names: tuple[str, ...] = eqx.field(static=True, default=())

    @property
    def degrees_of_freedom(self) -> int:
        """Those of the chi2 distribution that `misfit` follows at the true point."""
        return len(self.bins)

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers make a pseudoexperiment."""
        return self.covariance.random_numbers

    def expected(self, point: Sterile) -> Bins:
        """The prediction."""
        return self.prediction(point)

    def fitted(self, point: Sterile, x: Bins) -> Bins:
        """The prediction, since there is no pull to fit."""
        return self.prediction(point)

    def realise(self, point: Sterile, normals: Float[Array, " random_numbers"]) -> Bins:
        """The pseudoexperiment that these standard normal numbers stand for."""
        mean = self.prediction(point)
        return mean + self.covariance.noise(mean, normals)

    def misfit(self, point: Sterile, x: Bins) -> Scalar:
        """The squared residuals alone."""
        return self.terms(self.prediction(point), x)[0]

    def chi2(self, point: Sterile, x: Bins) -> Scalar:
        """The collaboration's statistic, with ln det V or without."""
        misfit, log_det = self.terms(self.prediction(point), x)
        return misfit + self.covariance.chi2_has_log_det * log_det + self.covariance.chi2_offset

    def log_likelihood(self, point: Sterile, x: Bins) -> Scalar:
        """The log of the density of `realise` at `x`. It always has ln det V."""
        return self.log_density(self.prediction(point), x)

    def log_density(self, mean: Bins, x: Bins) -> Scalar:
        """`log_likelihood`, for any prediction."""
        return -(sum(self.terms(mean, x)) + jnp.asarray(len(x) * math.log(2 * math.pi))) / 2

    def terms(self, mean: Bins, x: Bins) -> tuple[Scalar, Scalar]:
        """The squared residuals, and ln det V."""
        misfit, log_det = _terms(self.covariance, mean, x)
        return misfit, log_det


def factorised_terms(
    covariance: VaryingCovariance, mean: Bins, x: Float[Array, "*batch bins"]
) -> tuple[Float[Array, "*batch"], Scalar]:
    """`VaryingBlock.terms` of one or many data sets. It must not be batched over predictions."""
    root = jnp.linalg.cholesky(covariance(mean), symmetrize_input=False)
    residuals = solve_triangular(root, (x - mean).T, lower=True)
    return jnp.sum(residuals**2, axis=0), 2 * jnp.sum(jnp.log(jnp.diag(root)))


# One matrix at a time, as in `covariances`. That also stays in the cache.
@jax.custom_jvp
@sequential_vmap
def _terms(covariance: VaryingCovariance, mean: Bins, x: Bins) -> Float[Array, " 2"]:
    return jnp.stack(factorised_terms(covariance, mean, x))


@sequential_vmap
def _terms_and_slopes(covariance: VaryingCovariance, mean: Bins, x: Bins) -> tuple[Array, ...]:
    """Both terms, their slopes in the mean, and the slopes of the first in the data."""
    matrix, pull_back = jax.vjp(covariance, mean)
    root = jnp.linalg.cholesky(matrix, symmetrize_input=False)
    whiten = solve_triangular(root, jnp.eye(len(x)), lower=True)
    whitened = matmul(whiten, x - mean)
    solved, precision = matmul(whitened, whiten), matmul(whiten.T, whiten)
    terms = jnp.stack([jnp.sum(whitened**2), 2 * jnp.sum(jnp.log(jnp.diag(root)))])
    slopes = -2 * solved - pull_back(jnp.outer(solved, solved))[0], pull_back(precision)[0]
    return terms, jnp.stack(slopes), 2 * solved


@_terms.defjvp
def _terms_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    terms, in_mean, in_data = _terms_and_slopes(*primals)
    change = jnp.sum(in_mean * tangents[1], axis=1)
    return terms, change + jnp.array([1, 0]) * jnp.sum(in_data * tangents[2])
