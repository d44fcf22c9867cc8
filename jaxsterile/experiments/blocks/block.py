"""What every kind of likelihood provides."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.physics import Point

Bins = Float[Array, " bins"]
Pulls = Float[Array, " pulls"]
Scalar = Float[Array, ""]


class Block(eqx.Module):
    """An independent factor of the likelihood. Methods take one point and one data set."""

    bins: Int[np.ndarray, " bins"]
    """Where its bins lie in the experiment's data array."""
    names: tuple[str, ...] = eqx.field(static=True)
    """Those of its measurements."""
    pull_names: tuple[str, ...] = eqx.field(static=True)

    @property
    @abstractmethod
    def degrees_of_freedom(self) -> int:
        """Those of the chi2 distribution that `misfit` follows at the true point."""

    @property
    @abstractmethod
    def random_numbers(self) -> int:
        """How many standard normal numbers make a pseudoexperiment."""

    @abstractmethod
    def expected(self, point: Point) -> Bins:
        """The prediction, at the observed normalisation where that is free."""

    @abstractmethod
    def fitted(self, point: Point, x: Bins) -> Bins:
        """The prediction at the pulls and normalisations where `chi2` is reached."""

    @abstractmethod
    def realise(self, point: Point, normals: Float[Array, " random_numbers"]) -> Bins:
        """The pseudoexperiment that these standard normal numbers stand for."""

    @abstractmethod
    def chi2(self, point: Point, x: Bins) -> Scalar:
        """The statistic of fits, at the best pulls and free normalisations."""

    @abstractmethod
    def log_likelihood(self, point: Point, x: Bins) -> Scalar:
        """The log of the density of `realise` at `x`, with the pulls integrated out."""

    def log_likelihood_given(self, point: Point, pulls: Pulls, x: Bins) -> Scalar:
        """That at these values of the pulls, up to a term that depends on the data alone."""
        return self.log_likelihood(point, x)

    def misfit(self, point: Point, x: Bins) -> Scalar:
        """The part of `chi2` that measures the goodness of fit."""
        return self.chi2(point, x)

    def local_chi2(self, point: Point, x: Bins) -> Scalar:
        """`chi2`, in the form whose first two derivatives are quickest."""
        return self.chi2(point, x)

    def of_many(
        self, point: Point, data: Float[Array, "batch bins"]
    ) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
        """`chi2` and `log_likelihood` of many data sets at one point."""
        return jax.vmap(lambda x: (self.chi2(point, x), self.log_likelihood(point, x)))(data)

    def is_solved(self, point: Point, x: Bins) -> Bool[Array, ""]:
        """Whether any solver within `chi2` ends before its last step."""
        return jnp.array(True)

    def log_det(self, point: Point) -> tuple[Scalar, Scalar]:
        """ln det of a covariance that follows the prediction: the part in `chi2`, and the rest."""
        return jnp.zeros(()), jnp.zeros(())

    @property
    def lacks_background(self) -> bool:
        """Whether some bin of counts has events only with oscillation."""
        return False

    @property
    def is_costly(self) -> bool:
        """Whether one evaluation factorises a large matrix."""
        return False
