"""A likelihood of one kind, as a function of the mean. `CoupledBlock` joins several of them."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.experiments.blocks.block import Bins, Scalar
from jaxsterile.experiments.blocks.means import Means
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.physics import Point


class Noise(Means):
    """These methods leave out the pulls. Each `mean` has been through `as_expected`."""

    def __init__(
        self, measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"], null: Point
    ) -> None:
        # A type checker would otherwise take the fields for the arguments.
        super().__init__(measurements, bins, null)

    @abstractmethod
    def realise_about(self, mean: Bins, normals: Float[Array, " random_numbers"]) -> Bins:
        """A pseudoexperiment."""

    @abstractmethod
    def chi2_about(self, mean: Bins, x: Bins) -> Scalar:
        """The statistic of fits. It can be differentiated any number of times."""

    @abstractmethod
    def log_density_about(self, mean: Bins, x: Bins) -> Scalar:
        """The log of the density of `realise_about`."""

    @abstractmethod
    def in_sigmas(
        self, changes: Float[Array, "changes bins"], mean: Bins, x: Bins
    ) -> Float[Array, "changes _"]:
        """Small changes of the mean, in independent standard deviations of the data."""

    def misfit_about(self, mean: Bins, x: Bins) -> Scalar:
        """The part of `chi2_about` that measures the goodness of fit."""
        return self.chi2_about(mean, x)
