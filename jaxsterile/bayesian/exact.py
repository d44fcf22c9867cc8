"""The exact posterior, for batches of data sets. It alone chooses among the quadratures."""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from jaxsterile.bayesian.coordinates import Coordinates, is_dm2_with_mixings, point_at
from jaxsterile.bayesian.guide import Guide
from jaxsterile.bayesian.mixture import MOST_PARAMETERS, FittedMixture
from jaxsterile.bayesian.nested import NestedCells
from jaxsterile.bayesian.priors import MOST_SAMPLES, Prior, checked_prior
from jaxsterile.bayesian.quadrature import Bins, Effort, Integral, Peak, Quadrature
from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.units import rescaled
from jaxsterile.physics import NULL, Point
from jaxsterile.physics.points import checked_points
from jaxsterile.runs.checks import checked_count, checked_key
from jaxsterile.runs.workers import in_chunks

_FINEST_RESOLUTION = 16
_MOST_NODES_FOR_DRAWS = 2**17
_NODES_A_DRAW = 4
_REMEMBERED_NODES = 2**22

PerDataSet = Float[np.ndarray, "*batch"]
Found = TypeVar("Found")


def check_can_integrate(experiment: Experiment) -> None:
    """Refuse more free parameters than a quadrature can serve."""
    if (count := len(experiment.space.free)) > MOST_PARAMETERS:
        raise InputError(
            f"the exact posterior takes at most {MOST_PARAMETERS} free parameters, not {count}: "
            "use the method 'smc', or hold some fixed with within or --range"
        )


def quadratures_of(experiment: Experiment, prior: Prior) -> list[Quadrature]:
    """Those to try for a rescaled experiment, the quickest first. Call it under x64."""
    check_can_integrate(experiment)
    general = FittedMixture(experiment, prior)
    guide = Guide.of(experiment) if is_dm2_with_mixings(experiment.space) else None
    return [general] if guide is None else [NestedCells(experiment, prior, guide), general]


class ExactPosterior:
    """The posterior by quadrature in float64, whatever the caller's precision.

    Each method takes one data set or a batch of them, in the unit and the order of
    `experiment.observed`, which is the default.

    Args:
        experiment: with up to four free parameters.
        prior: a `Prior`, or the name of one.
        resolution: it multiplies the nodes along each parameter, from 1 to 16.
        progress: whether long batches show a progress bar.

    >>> import jaxsterile as js
    >>> exact = js.ExactPosterior(js.load("gallium"))  # doctest: +SKIP
    >>> round(float(exact.log_bayes_factor()), 1)  # doctest: +SKIP
    9.7
    """

    def __init__(
        self,
        experiment: Experiment,
        prior: Prior | str = "log_uniform",
        *,
        resolution: int = 1,
        progress: bool = True,
    ) -> None:
        self.experiment = checked_experiment(experiment)
        self.prior = checked_prior(prior, experiment.space)
        self.resolution = checked_count("resolution", resolution, 1, _FINEST_RESOLUTION)
        self.progress = progress
        self._integrals: OrderedDict[tuple[bytes, int, int], Integral] = OrderedDict()
        with jax.enable_x64(True):
            self._quadratures = quadratures_of(experiment.rescaled, self.prior)

    def log_bayes_factor(self, data: ArrayLike | None = None) -> PerDataSet:
        """The natural log of the evidence over the likelihood of no oscillation.

        Args:
            data: one data set, or a batch.

        >>> exact.log_bayes_factor(gallium.simulate(0, points)).shape  # doctest: +SKIP
        (100,)
        """
        return self.log_evidence(data) - self._log_likelihood(NULL, data)

    def log_evidence(self, data: ArrayLike | None = None) -> PerDataSet:
        """The natural log of the prior's mean of the likelihood.

        Args:
            data: one data set, or a batch.

        >>> exact.log_evidence() - gallium.log_likelihood(js.NULL)  # doctest: +SKIP
        9.74
        """
        # A quadrature may give only the posterior's shape. The likelihood itself sets its height.
        peaks = self._each(lambda _, x: self._peak(x), data)
        return self._unnormalised(point_at(peaks.place, self.prior.chart), data) - peaks.log_density

    def log_prob(self, point: Point, data: ArrayLike | None = None) -> PerDataSet:
        """The normalised log-density, in the coordinates of the prior.

        Args:
            point: one point, or a batch that broadcasts against that of the data.
            data: one data set, or a batch.

        >>> exact.log_prob(js.Sterile([1.0, 10.0], 0.3)).shape  # doctest: +SKIP
        (2,)
        """
        return self._unnormalised(point, data) - self.log_evidence(data)

    def map(self, data: ArrayLike | None = None) -> Point:
        """The point of highest density, for each data set.

        Args:
            data: one data set, or a batch.

        >>> round(float(exact.map().ue4), 1)  # doctest: +SKIP
        0.3
        """
        return point_at(self._each(lambda _, x: self._peak(x).place, data), self.prior.chart)

    def sample(self, key: PRNGKeyArray | int, count: int, data: ArrayLike | None = None) -> Point:
        """Draws for each data set, along a last axis. They are nodes, chosen by their weights.

        Args:
            key: a JAX random key, or a seed for one.
            count: how many for each data set.
            data: one data set, or a batch.

        >>> exact.sample(0, 1000).dm2.shape  # doctest: +SKIP
        (1000,)
        """
        seeds = np.asarray(jax.random.key_data(checked_key(key))).tolist()
        count = checked_count("count", count, 1, MOST_SAMPLES)
        nodes = min(1 << (_NODES_A_DRAW * count - 1).bit_length(), _MOST_NODES_FOR_DRAWS)

        def draws(index: int, x: Bins) -> Coordinates:
            generator = np.random.default_rng([*seeds, index])
            quick = self._quadratures[0].quick_draws(x, self.resolution, generator, count)
            if quick is not None:
                return quick
            integral = self._integral(x, nodes)
            return integral.nodes[integral.choose(generator, count)]

        return point_at(self._each(draws, data), self.prior.chart)

    def _peak(self, x: Bins) -> Peak:
        return self._quadratures[0].quick_peak(x, self.resolution) or self._integral(x).peak

    def _integral(self, x: Bins, nodes: int = 0) -> Integral:
        """That of one data set, with at least so many nodes. It is remembered."""
        more = 8 ** (self.resolution - 1).bit_length()
        nodes = max(nodes, self._quadratures[0].batch_nodes * more)
        key = x.tobytes(), self.resolution, nodes
        if (found := self._integrals.get(key)) is not None:
            return found
        for quadrature in self._quadratures:
            effort = Effort(self.resolution, max(nodes, quadrature.batch_nodes))
            if quadrature.trusts(found := quadrature.integrate(x, effort)):
                self._integrals[key] = found
                if len(self._integrals) * effort.nodes > _REMEMBERED_NODES:
                    self._integrals.popitem(last=False)
                return found
        raise ConvergenceError(
            "the quadrature cannot follow the posterior of a data set: narrow the ranges"
        )

    def _unnormalised(self, point: Point, data: ArrayLike | None) -> PerDataSet:
        point = self.experiment.own_point(point)
        log_prior = self.prior.tabulated(point)
        log_likelihood = self._log_likelihood(point, data)
        return np.where(np.isfinite(log_prior), log_likelihood + log_prior, -np.inf)

    def _log_likelihood(self, point: Point, data: ArrayLike | None) -> PerDataSet:
        """In chunks, since a batch of points for each of a batch of data sets is large."""
        data = self.experiment.own_data(data)
        rows = data.reshape(math.prod(data.shape[:-1]), data.shape[-1])
        numbers = np.arange(len(rows)).reshape(data.shape[:-1])
        points, numbers = broadcast_against(self.experiment.own_point(point), numbers)
        return in_chunks(
            lambda chunk: self.experiment.log_likelihood(chunk[0], rows[chunk[1]]),
            (points.reshape(-1), numbers.ravel()),
            1 if numbers.size == 1 else min(512, 4 * self.experiment.points_at_a_time),
            x64=True,
        ).reshape(numbers.shape)

    def _each(self, function: Callable[[int, Bins], Found], data: ArrayLike | None) -> Found:
        """A function of the number and the rescaled bins of each data set."""
        data = rescaled(self.experiment.own_data(data), self.experiment.units)
        batch = data.shape[:-1]
        rows = data.reshape(math.prod(batch), data.shape[-1])

        def one(chunk: np.ndarray) -> Found:
            (index,) = chunk.tolist()
            return jax.tree.map(lambda each: np.asarray(each)[None], function(index, rows[index]))

        label = "Integrating" if self.progress and len(rows) > 1 else None
        found = in_chunks(one, np.arange(len(rows)), 1, x64=True, progress=label)
        return jax.tree.map(lambda each: each.reshape(batch + each.shape[1:]), found)


def broadcast_against(
    point: Point, rows: Int[np.ndarray, "*batch"]
) -> tuple[Point, Int[np.ndarray, "..."]]:
    """The points and the numbers of the data sets, in one shape."""
    own_shape = checked_points(point).shape
    try:
        shape = np.broadcast_shapes(own_shape, rows.shape)
    except ValueError:
        raise InputError(
            f"points of shape {own_shape} do not match data sets of shape "
            f"{rows.shape}: for several points each, pass data[:, None]"
        ) from None
    points = jax.tree.map(lambda value: np.broadcast_to(np.asarray(value, float), shape), point)
    return points, np.broadcast_to(rows, shape)
