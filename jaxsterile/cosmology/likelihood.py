"""What a cosmological likelihood is: a sum of squares, and a record of where its data are from."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import linalg

from jaxsterile.cosmology.parameters import Cosmology
from jaxsterile.cosmology.theory import Sampling, Theory
from jaxsterile.experiments import Source


class Likelihood(eqx.Module):
    """-2 ln L is the sum of the squared residuals, less a constant."""

    @abstractmethod
    def residuals(self, theory: Theory, cosmology: Cosmology) -> Float[Array, " residuals"]: ...

    def chi2(self, theory: Theory, cosmology: Cosmology) -> Float[Array, ""]:
        """The sum of the squared residuals."""
        return jnp.sum(self.residuals(theory, cosmology) ** 2)


@dataclass(frozen=True)
class Entry:
    """A likelihood that can be listed without building or downloading anything."""

    source: Source
    measures: tuple[str, ...]
    """Two likelihoods of the same thing would count it twice."""
    build: Callable[[Sampling], Likelihood]
    release: str | None = None


def whitening(covariance: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """The matrix that makes residuals with this covariance independent, with unit variance."""
    root = linalg.cholesky(covariance, lower=True)
    return linalg.solve_triangular(root, np.eye(len(root)), lower=True)
