"""The likelihood of measurements with normal errors, derived from their declarations.

Data x and prediction are both reduced to their shape, which is whitened to a vector

    u(x) = m(point) + V(point) pulls + noise,        pulls, noise ~ N(0, 1).

Pulls with a fixed shift are folded into the whitening; V holds those that scale the prediction.
Everything is linear in the pulls, so both profiling and marginalising them are exact.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import linalg

from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.model import Bins, Model, Scalar
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.precision import matmul

Whitened = Float[Array, " free"]

_MOST_BINS_IN_PRODUCTS = 40  # `statistics` grows as the square of the bins.


class GaussianBlock(Model):
    """Normal measurements that share pulls with each other and with no others."""

    log_normalisation_sigma: Float[np.ndarray, " groups"]
    whiten: Float[np.ndarray, "free bins"]
    colour: Float[np.ndarray, "bins free"]
    whiten_noise: Float[np.ndarray, "free bins"]
    """Like `whiten`, for the noise alone: it is for use with explicit pulls."""
    log_density_offset: Float[np.ndarray, ""]

    def __init__(self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"]) -> None:
        super().__init__(measurements, bins)
        covariance = linalg.block_diag(*(each.covariance for each in measurements))
        total = covariance + self.fixed_shifts.T @ self.fixed_shifts
        variances = np.einsum("gi,ij,gj->g", self.group_weights, total, self.group_weights)
        self.log_normalisation_sigma = np.sqrt(np.log1p(variances))

        # Shapes differ only along `basis`. There the noise is the covariance conditioned on the
        # group sums, and a pull acts through what is left of it after renormalising.
        # Empty bins lie outside the basis too, so any variance serves to invert the covariance.
        empty_bins = np.eye(len(bins))[self.is_empty]
        covariance = covariance + np.diag(self.is_empty * np.diag(covariance).max())
        basis = linalg.null_space(np.vstack([self._unit_group_weights(), empty_bins]))
        rescaling = (self.null_shape[:, None] * self.membership) @ self.group_weights
        to_basis = basis.T - basis.T @ rescaling
        conditional = linalg.inv(basis.T @ linalg.solve(covariance, basis, assume_a="pos"))
        pulled = to_basis @ self.fixed_shifts.T
        root = linalg.cholesky(conditional + pulled @ pulled.T, lower=True)
        self.whiten = linalg.solve_triangular(root, to_basis, lower=True)
        noise_root = linalg.cholesky(conditional, lower=True)
        self.whiten_noise = linalg.solve_triangular(noise_root, to_basis, lower=True)
        self.colour = np.where(self.is_empty[:, None], 0, basis @ root)
        self.log_density_offset = np.asarray(
            np.log(np.linalg.norm(self.group_weights, axis=1) / self.log_normalisation_sigma).sum()
            - np.log(np.diag(root)).sum()
            - len(self.used_bins) / 2 * math.log(2 * math.pi)
        )

    @property
    def has_fixed_covariance(self) -> bool:
        """Whether chi2 is simply the squared distance between whitened data and prediction."""
        return len(self.relative_pulls) == 0

    @property
    def is_bilinear(self) -> bool:
        """Whether the kernel can tabulate chi2 as a product of data and point."""
        return self.has_fixed_covariance or len(self.bins) <= _MOST_BINS_IN_PRODUCTS

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers make a pseudoexperiment."""
        return len(self.used_bins) + len(self.relative_pulls)

    def shifts(self, point: Sterile) -> Float[Array, "pulls bins"]:
        """How one sigma of each pull moves the predicted shape."""
        shifts = jnp.concatenate([self.fixed_shifts, self.relative_shifts(self.expected(point))])
        rescaling = matmul(matmul(shifts, self.group_weights.T), self.membership.T)
        return shifts - rescaling * self.null_shape

    def fitted(self, point: Sterile, x: Bins) -> Bins:
        """The prediction at the pulls and normalisations where `chi2` is reached."""
        directions = matmul(self.shifts(point), self.whiten_noise.T)
        residual = matmul(self.whiten_noise, self.shape(x) - self.expected(point))
        information = jnp.eye(len(directions)) + matmul(directions, directions.T)
        pulls = jnp.linalg.solve(information, matmul(directions, residual))
        return (self.expected(point) + matmul(pulls, self.shifts(point))) * self.scale(x)

    def whitened(self, x: Bins) -> Whitened:
        """The departure of the shape of `x` from no oscillation, in standard deviations."""
        return matmul(self.whiten, self.shape(x) - self.null_shape)

    def realise(self, point: Sterile, normals: Float[Array, " random_numbers"]) -> Bins:
        """The pseudoexperiment that these standard normal numbers stand for."""
        free = len(self.whiten)
        noise, log_scale, pulls = jnp.split(normals, [free, len(self.used_bins)])
        expected = self.expected(point)
        noise += matmul(pulls, self._pull_directions(expected))
        shape = expected + matmul(self.colour, noise)
        # Free normalisations are log-normal with mean 1. They carry no information.
        sigma = self.log_normalisation_sigma
        return shape * self.per_bin(jnp.exp(sigma * log_scale - sigma**2 / 2))

    def chi2(self, point: Sterile, x: Bins) -> Scalar:
        """Squared residuals plus squared pulls, at the best pulls."""
        return self._chi2_and_log_det(point, x)[0]

    def log_likelihood(self, point: Sterile, x: Bins) -> Scalar:
        """The log of the density of `realise` at `x`."""
        chi2, log_det = self._chi2_and_log_det(point, x)
        log_scale = jnp.log(self.normalisations(x))
        sigma = self.log_normalisation_sigma
        scale_chi2 = jnp.sum((log_scale / sigma + sigma / 2) ** 2)
        log_jacobian = jnp.sum(self.membership.sum(axis=0) * log_scale)
        return self.log_density_offset - log_jacobian - (chi2 + log_det + scale_chi2) / 2

    def log_det(self, point: Sterile) -> Scalar:
        """All of -2 `log_likelihood` that depends on the point and is not `chi2`."""
        return _absorbed_directions(self._pull_directions(self.expected(point)))[1]

    def statistics(self, x: Bins) -> Float[Array, " terms"]:
        """T(x) in chi2 = T(x) . coefficients(point): one, whitened data, and their products."""
        u = self.whitened(x)
        row, column = np.triu_indices(len(u))
        return jnp.concatenate([jnp.ones(1), u, u[row] * u[column]])

    def coefficients(self, point: Sterile) -> Float[Array, " terms"]:
        """The factors that turn `statistics` into chi2."""
        expected = self.expected(point)
        absorbed, _ = _absorbed_directions(self._pull_directions(expected))
        precision = jnp.eye(len(self.whiten)) - matmul(absorbed.T, absorbed)
        mean = self.whitened(expected)
        linear = matmul(precision, mean)
        row, column = np.triu_indices(len(mean))
        quadratic = precision[row, column] * np.where(row == column, 1.0, 2.0)
        return jnp.concatenate([jnp.sum(mean * linear)[None], -2 * linear, quadratic])

    def _unit_group_weights(self) -> Float[np.ndarray, "groups bins"]:
        """Scaled by powers of two, which round nothing, so that no group is lost beside another."""
        _, exponents = np.frexp(self.group_weights.max(axis=1, keepdims=True))
        return np.ldexp(self.group_weights, -exponents)

    def _pull_directions(self, expected: Bins) -> Float[Array, "pulls free"]:
        return matmul(self.relative_shifts(expected), self.whiten.T)

    def _chi2_and_log_det(self, point: Sterile, x: Bins) -> tuple[Scalar, Scalar]:
        expected = self.expected(point)
        # Whitened apart, a batch of data against a batch of points needs no product for each pair.
        residual = self.whitened(x) - matmul(self.whiten, expected - self.null_shape)
        absorbed, log_det = _absorbed_directions(self._pull_directions(expected))
        return jnp.sum(residual**2) - jnp.sum(matmul(absorbed, residual) ** 2), log_det


def _absorbed_directions(
    directions: Float[Array, "pulls free"],
) -> tuple[Float[Array, "pulls free"], Scalar]:
    """K with (1 + V^T V)^-1 = 1 - K^T K, and ln det(1 + V^T V), for the rows V of `directions`.

    One Sherman-Morrison update a pull: unlike a Cholesky factorisation, it fuses under `vmap`.
    """
    absorbed, log_det = directions[:0], jnp.zeros(())
    for direction in directions:
        remainder = direction - jnp.sum(absorbed * (absorbed * direction).sum(1)[:, None], axis=0)
        growth = 1 + jnp.sum(direction * remainder)
        absorbed = jnp.concatenate([absorbed, remainder[None] / jnp.sqrt(growth)])
        log_det += jnp.log(growth)
    return absorbed, log_det
