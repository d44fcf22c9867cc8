"""What every way of integrating a posterior takes and gives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special, stats

from jaxsterile.bayesian.coordinates import Coordinates, point_at
from jaxsterile.bayesian.priors import Prior
from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.physics import Point
from jaxsterile.runs.workers import in_chunks

Bins = Float[np.ndarray, " bins"]
Place = Float[np.ndarray, " parameters"]


class Effort(NamedTuple):
    """How hard a quadrature works."""

    resolution: int
    """It multiplies the usual cells along each parameter."""
    nodes: int
    """A power of 2."""


class Peak(NamedTuple):
    """The place of highest density, and the normalised log-density there."""

    place: Place
    log_density: float


class Integral(NamedTuple):
    """Weighted nodes, in the coordinates of the prior."""

    nodes: Float[np.ndarray, "nodes parameters"]
    weights: Float[np.ndarray, " nodes"]
    """They add up to 1."""
    peak: Peak

    @property
    def effective_nodes(self) -> float:
        """Kish's effective sample size."""
        return float(1 / np.sum(self.weights**2))

    def choose(self, generator: np.random.Generator, count: int) -> Int[np.ndarray, " count"]:
        """Nodes by their weights, in random order, with as few repeats as those allow."""
        order = generator.permutation(len(self.nodes))
        steps = (np.arange(count) + generator.uniform()) / count
        chosen = np.cumsum(self.weights[order]).searchsorted(steps)
        return generator.permutation(order.take(chosen, mode="clip"))


@dataclass(frozen=True, eq=False)
class Quadrature(ABC):
    """A way to integrate. It takes rescaled data, and is used under `jax.enable_x64`."""

    experiment: Experiment
    prior: Prior

    @property
    @abstractmethod
    def efforts(self) -> tuple[Effort, ...]:
        """What one posterior tries in turn, until two agree."""

    @property
    @abstractmethod
    def batch_nodes(self) -> int:
        """The nodes that each data set of a batch gets."""

    @abstractmethod
    def trusts(self, integral: Integral) -> bool:
        """Whether the weights are even enough for the nodes to have covered the posterior."""

    @abstractmethod
    def integrate(self, data: Bins, effort: Effort, progress: str | None = None) -> Integral:
        """The nodes of one data set."""

    def quick_peak(self, data: Bins, resolution: int) -> Peak | None:
        """The peak, where it can be normalised without any nodes."""
        return None

    def quick_draws(
        self, data: Bins, resolution: int, generator: np.random.Generator, count: int
    ) -> Coordinates | None:
        """Draws, where they can be had without the experiment's own likelihood."""
        return None


def log_posteriors(
    experiment: Experiment, data: Bins, prior: Prior, at: Coordinates, progress: str | None = None
) -> Float[np.ndarray, "*batch"]:
    """The log of the likelihood times the prior, in float64."""
    log_likelihood, log_prior = _evaluated(
        experiment, data, prior, point_at(at, prior.chart), progress
    )
    # Beyond unitarity the likelihood may be NaN.
    return np.where(np.isfinite(log_prior), log_likelihood + log_prior, -np.inf)


def log_null(experiment: Experiment, data: Bins, prior: Prior) -> float:
    """The log-likelihood of no oscillation, by the code that `log_posteriors` has compiled."""
    return float(_evaluated(experiment, data, prior, prior.chart.null)[0])


def normalised(
    log_weights: Float[np.ndarray, " nodes"],
) -> tuple[Float[np.ndarray, " nodes"], float]:
    """Weights that add up to 1, and the log of their mean as they were."""
    log_mean = float(special.logsumexp(log_weights) - math.log(len(log_weights)))
    if not math.isfinite(log_mean):
        raise ConvergenceError("the likelihood is NaN within the prior, or zero all over it")
    return special.softmax(log_weights), log_mean


def sobol_set(count: int, dimensions: int) -> Float[np.ndarray, "count dimensions"]:
    """Evenly spread uniform numbers. Sets of different sizes are independent."""
    return stats.qmc.Sobol(dimensions, seed=count).random(count)


def _evaluated(
    experiment: Experiment, data: Bins, prior: Prior, points: Point, progress: str | None = None
) -> list[Float[np.ndarray, "*batch"]]:
    evaluate = partial(_log_likelihood_and_prior, experiment, data, prior)
    size = 4 * min(experiment.points_at_a_time, 256)
    both = in_chunks(evaluate, points.reshape(-1), size, x64=True, progress=progress)
    return [each.reshape(points.shape) for each in both]


@partial(jax.jit, static_argnums=2)
def _log_likelihood_and_prior(
    experiment: Experiment, data: Array, prior: Prior, points: Point
) -> tuple[Array, Array]:
    return experiment.log_likelihood(points, data), prior.log_prob(points)
