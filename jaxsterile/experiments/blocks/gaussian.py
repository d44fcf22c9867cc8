"""The likelihood of measurements with normal errors, derived from their declarations.

Data x and prediction are both reduced to their shape, which is whitened to a vector

    u(x) = m(point) + V(point) pulls + noise,        pulls, noise ~ N(0, 1).

Pulls with a fixed shift are folded into the whitening; V holds those that scale the prediction.
Everything is linear in the pulls, so both profiling and marginalising them are exact.
The directions of any free templates are left out of u.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import linalg

from jaxsterile.experiments.blocks.block import Bins, Pulls, Scalar
from jaxsterile.experiments.blocks.noise import Noise
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.numerics.linalg import gram, inverse_root, log_det_of, times
from jaxsterile.physics import Point
from jaxsterile.runs.precision import matmul

Whitened = Float[Array, " free"]
Directions = Float[Array, "pulls free"]


class _AlongTemplates(NamedTuple):
    """The directions that free templates take up. There every prediction is the observed data."""

    observed: Float[np.ndarray, " bins"]
    whiten: Float[np.ndarray, "templates bins"]
    colour: Float[np.ndarray, "bins templates"]
    fit: Float[np.ndarray, "templates bins"]
    """From a residual at explicit pulls to the best amount of each template."""

    def whitened(self, shape: Bins) -> Float[Array, " templates"]:
        return matmul(self.whiten, shape - self.observed)


class GaussianBlock(Noise):
    """Normal measurements that share linear pulls with each other and with no others."""

    log_normalisation_sigma: Float[np.ndarray, " groups"]
    whiten: Float[np.ndarray, "free bins"]
    colour: Float[np.ndarray, "bins free"]
    whiten_noise: Float[np.ndarray, "free bins"]
    """Like `whiten`, for the noise alone: it is for use with explicit pulls."""
    log_density_offset: Float[np.ndarray, ""]
    along_templates: _AlongTemplates | None

    def __init__(
        self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"], null: Point
    ) -> None:
        super().__init__(measurements, bins, null)
        fixed_shifts = self.pulls.fixed_shifts
        covariance = linalg.block_diag(*(each.covariance for each in measurements))
        total = covariance + fixed_shifts.T @ fixed_shifts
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
        pulled = to_basis @ fixed_shifts.T
        root = linalg.cholesky(conditional + pulled @ pulled.T, lower=True)
        whiten = linalg.solve_triangular(root, to_basis, lower=True)
        noise_root = linalg.cholesky(conditional, lower=True)
        whiten_noise = linalg.solve_triangular(noise_root, to_basis, lower=True)
        colour = np.where(self.is_empty[:, None], 0, basis @ root)
        self.along_templates = None
        if len(self.free_templates):
            along, across = _split(whiten @ self.free_templates.T)
            self.along_templates = _AlongTemplates(
                observed=np.concatenate([each.observed for each in measurements]),
                whiten=along.T @ whiten,
                colour=colour @ along,
                fit=linalg.pinv(whiten_noise @ self.free_templates.T) @ whiten_noise,
            )
            whiten = across.T @ whiten
            colour = colour @ across
            whiten_noise = _split(whiten_noise @ self.free_templates.T)[1].T @ whiten_noise
        self.whiten = whiten
        self.colour = colour
        self.whiten_noise = whiten_noise
        self.log_density_offset = np.asarray(
            np.log(np.linalg.norm(self.group_weights, axis=1) / self.log_normalisation_sigma).sum()
            - np.log(np.diag(root)).sum()
            - len(self.used_bins) / 2 * math.log(2 * math.pi)
        )

    @property
    def has_fixed_covariance(self) -> bool:
        """Whether chi2 is simply the squared distance between whitened data and prediction."""
        return self.pulls.fixed == len(self.pull_names)

    @property
    def random_numbers(self) -> int:
        return len(self.used_bins) + len(self.pull_names) - self.pulls.fixed

    def as_expected(self, prediction: Bins) -> Bins:
        shape = self.shape(prediction)
        if (along := self.along_templates) is None:
            return shape
        return shape - matmul(along.colour, along.whitened(shape))

    def shifts(self, expected: Bins) -> Float[Array, "pulls bins"]:
        """How one sigma of each pull moves this predicted shape."""
        shifts = self.pulls.shifts(expected)
        rescaling = matmul(matmul(shifts, self.group_weights.T), self.membership.T)
        return shifts - rescaling * self.null_shape

    def fitted(self, point: Point, x: Bins) -> Bins:
        expected = self.expected(point)
        shifts = self.shifts(expected)
        directions = matmul(shifts, self.whiten_noise.T)
        residual = matmul(self.whiten_noise, self.shape(x) - expected)
        _, pulls = _best_pulls(directions, residual)
        fitted = expected + matmul(pulls, shifts)
        if (along := self.along_templates) is not None:
            fitted += matmul(matmul(along.fit, self.shape(x) - fitted), self.free_templates)
        return fitted * self.scale(x)

    def whitened(self, x: Bins) -> Whitened:
        """The departure of the shape of `x` from no oscillation, in standard deviations."""
        return matmul(self.whiten, self.shape(x) - self.null_shape)

    def realise(self, point: Point, normals: Float[Array, " random_numbers"]) -> Bins:
        return self.realise_about(self.expected(point), normals)

    def chi2(self, point: Point, x: Bins) -> Scalar:
        """Squared residuals plus squared pulls, at the best pulls."""
        return self.chi2_about(self.expected(point), x)

    def local_chi2(self, point: Point, x: Bins) -> Scalar:
        """At their best the pulls need no derivatives: one more step carries the first two."""
        if self.has_fixed_covariance:
            return self.chi2(point, x)
        mean = self.expected(point)
        residual = self._residual(mean, x)
        directions = self._pull_directions(mean)
        root, pulls = _best_pulls(*jax.lax.stop_gradient((directions, residual)))
        left = residual - times(directions.T, pulls)
        descent = times(directions, left) - pulls
        return jnp.sum(left**2) + jnp.sum(pulls**2) - jnp.sum(times(root, descent) ** 2)

    def log_likelihood(self, point: Point, x: Bins) -> Scalar:
        return self.log_density_about(self.expected(point), x)

    def log_likelihood_given(self, point: Point, pulls: Pulls, x: Bins) -> Scalar:
        expected = self.expected(point)
        residual = self.shape(x) - expected - matmul(pulls, self.shifts(expected))
        return -jnp.sum(matmul(self.whiten_noise, residual) ** 2) / 2

    def realise_about(self, mean: Bins, normals: Float[Array, " random_numbers"]) -> Bins:
        ends = len(self.whiten), len(self.whiten) + len(self.free_templates), len(self.used_bins)
        noise, amounts, log_scale, pulls = jnp.split(normals, ends)
        shape = mean + matmul(self.colour, noise + matmul(pulls, self._pull_directions(mean)))
        if (along := self.along_templates) is not None:
            shape += matmul(along.colour, amounts)
        # Free normalisations are log-normal with mean 1. They carry no information.
        sigma = self.log_normalisation_sigma
        return shape * self.per_bin(jnp.exp(sigma * log_scale - sigma**2 / 2))

    def chi2_about(self, mean: Bins, x: Bins) -> Scalar:
        residual = self._residual(mean, x)
        if self.has_fixed_covariance:
            return jnp.sum(residual**2)
        # The sum of what is left. A difference of squares would lose the digits of a strong pull.
        directions = self._pull_directions(mean)
        _, pulls = _best_pulls(directions, residual)
        return jnp.sum((residual - times(directions.T, pulls)) ** 2) + jnp.sum(pulls**2)

    def log_density_about(self, mean: Bins, x: Bins) -> Scalar:
        chi2 = self.chi2_about(mean, x) + self.log_det_of_pulls(mean)
        if (along := self.along_templates) is not None:
            chi2 += jnp.sum(along.whitened(self.shape(x)) ** 2)
        log_scale = jnp.log(self.normalisations(x))
        sigma = self.log_normalisation_sigma
        scale_chi2 = jnp.sum((log_scale / sigma + sigma / 2) ** 2)
        log_jacobian = jnp.sum(self.membership.sum(axis=0) * log_scale)
        return self.log_density_offset - log_jacobian - (chi2 + scale_chi2) / 2

    def in_sigmas(
        self, changes: Float[Array, "changes bins"], mean: Bins, x: Bins
    ) -> Float[Array, "changes free"]:
        return matmul(changes, self.whiten.T)

    def log_det_of_pulls(self, mean: Bins) -> Scalar:
        """All of -2 ln L that depends on the mean and is not chi2."""
        return log_det_of(_inverse_root_of_pulls(self._pull_directions(mean)))

    def precision(self, mean: Bins) -> Float[Array, "free free"]:
        """The inverse covariance of `whitened` data about this mean."""
        directions = self._pull_directions(mean)
        absorbed = matmul(_inverse_root_of_pulls(directions), directions)
        return jnp.eye(len(self.whiten)) - matmul(absorbed.T, absorbed)

    def _unit_group_weights(self) -> Float[np.ndarray, "groups bins"]:
        """Scaled by powers of two, which round nothing, so that no group is lost beside another."""
        _, exponents = np.frexp(self.group_weights.max(axis=1, keepdims=True))
        return np.ldexp(self.group_weights, -exponents)

    def _residual(self, mean: Bins, x: Bins) -> Whitened:
        # Whitened apart, a batch of data against a batch of points needs no product for each pair.
        return self.whitened(x) - matmul(self.whiten, mean - self.null_shape)

    def _pull_directions(self, expected: Bins) -> Directions:
        return matmul(self.pulls.relative_shifts(expected), self.whiten.T)


def _split(columns: Float[np.ndarray, "free count"]) -> list[np.ndarray]:
    """Orthonormal columns that span these, and others that span the rest."""
    return np.hsplit(linalg.qr(columns)[0], [columns.shape[1]])


def _best_pulls(directions: Directions, residual: Whitened) -> tuple[Array, Pulls]:
    """The inverse root of their information, and the pulls that take up most of a residual."""
    root = _inverse_root_of_pulls(directions)
    return root, times(root.T, times(root, times(directions, residual)))


def _inverse_root_of_pulls(directions: Directions) -> Float[Array, "pulls pulls"]:
    """That of the pulls' information, 1 + V V^T, for the rows V of `directions`."""
    return inverse_root(jnp.eye(len(directions)) + gram(directions))
