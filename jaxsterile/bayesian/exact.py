"""The exact posterior, for batches of data sets."""

import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsterile.bayesian import guided
from jaxsterile.bayesian.priors import MOST_SAMPLES, Prior, checked_prior, point_at
from jaxsterile.bayesian.quadrature import Cells, Integrand
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import chart_for
from jaxsterile.experiments.units import rescaled
from jaxsterile.kernel import LikelihoodTable
from jaxsterile.kernel.guide import LikelihoodGuide
from jaxsterile.oscillation import NULL, Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.runs.checks import checked_count, checked_key
from jaxsterile.runs.compiling import jit_for_throughput
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.workers import in_threaded_chunks, in_threads

MOST_NODES = 2**17

_FINEST_RESOLUTION = 16
_REMEMBERED_NODES = 2**22

PerDataSet = Float[np.ndarray, "*batch"]


class ExactPosterior:
    """The posterior by quadrature in float64, whatever the caller's precision.

    Each method takes one data set or a batch of them (default: the published data). `resolution`
    multiplies the nodes along each parameter.
    """

    def __init__(
        self,
        experiment: Experiment,
        prior: Prior | str = "log_uniform",
        *,
        resolution: int = 1,
        progress: bool = True,
    ) -> None:
        self.experiment, self.prior = (
            experiment,
            checked_prior(prior, chart_for(experiment, "a posterior")),
        )
        self.resolution = checked_count("resolution", resolution, 1, _FINEST_RESOLUTION)
        self.progress = progress
        self._rescaled = experiment.rescaled
        self._integrals: OrderedDict[Any, guided.Integral] = OrderedDict()
        with jax.enable_x64(True):
            kind = LikelihoodTable if experiment.is_tabulable_plane else LikelihoodGuide
            self._table: Any = kind.of(self._rescaled)

    def log_bayes_factor(self, data: ArrayLike | None = None) -> PerDataSet:
        """The natural log of the evidence over the likelihood of no oscillation."""
        return self._ratio_and_peak(data)[0]

    def log_evidence(self, data: ArrayLike | None = None) -> PerDataSet:
        """The natural log of the prior's mean of the likelihood."""
        return self.log_bayes_factor(data) + self._log_likelihood(NULL, data)

    def log_prob(self, point: Sterile, data: ArrayLike | None = None) -> PerDataSet:
        """The normalised log-density in log10 of the parameters. Points broadcast on data."""
        log_likelihood = self._log_likelihood(point, data)
        with jax.enable_x64(True):
            log_prior = np.asarray(self.prior.log_prob(point))
        return log_likelihood + log_prior - self.log_evidence(data)

    def map(self, data: ArrayLike | None = None) -> Sterile:
        """The point of highest density."""
        return point_at(self._ratio_and_peak(data)[1], self.prior.chart)

    def sample(self, key: PRNGKeyArray | int, count: int, data: ArrayLike | None = None) -> Sterile:
        """`count` independent draws for each data set, along a last axis."""
        key, count = checked_key(key), checked_count("count", count, 1, MOST_SAMPLES)

        def draws(index: int, x: np.ndarray) -> Any:
            own_key = jax.random.fold_in(key, index)
            if self.experiment.is_tabulable_plane:
                return _draws(self._run(x)[0], own_key, count)
            nodes = min(1 << (4 * count - 1).bit_length(), MOST_NODES)
            generator = np.random.default_rng(np.asarray(jax.random.key_data(own_key)))
            return self.integral(x, nodes).sample(generator, count)

        return point_at(self._each(draws, data), self.prior.chart)

    def integral(self, x: Float[np.ndarray, " bins"], nodes: int = 0) -> guided.Integral:
        """The guided quadrature of one data set, with at least so many nodes. It is remembered."""
        nodes = max(nodes, guided.NODES << 3 * (self.resolution - 1).bit_length())
        if (found := self._integrals.get(key := (x.tobytes(), self.resolution, nodes))) is None:
            label = "Weighting the nodes" if self.progress and nodes > 8 * guided.NODES else None
            with jax.enable_x64(True):
                x = rescaled(x, self.experiment.units)
                found = self._integrals[key] = guided.integrate(
                    self._rescaled, self._table, self.prior, x, self.resolution, nodes, label
                )
            if len(self._integrals) * nodes > _REMEMBERED_NODES:
                self._integrals.popitem(last=False)
        return found

    def cells(self, data: ArrayLike | None = None) -> Cells:
        """The quadrature's own cells, for experiments of one channel with fixed covariances."""
        if not self.experiment.is_tabulable_plane:
            raise InputError("these experiments have weighted nodes, not cells: call integral")
        return self._each(lambda _, x: self._run(x)[0], data)

    def _ratio_and_peak(
        self, data: ArrayLike | None
    ) -> tuple[PerDataSet, Float[np.ndarray, "*batch parameters"]]:
        if not self.experiment.is_tabulable_plane:
            summed = attrgetter("log_bayes_factor", "peak")
            return self._each(lambda _, x: jax.tree.map(np.asarray, summed(self.integral(x))), data)
        log_ratio, peak, tabulated = self._each(lambda _, x: self._run(x)[1:], data)
        # The table gives only the posterior's shape. The likelihood itself sets its height.
        exact = self._log_likelihood(point_at(peak, self.prior.chart), data) - self._log_likelihood(
            NULL, data
        )
        return log_ratio + exact - tabulated, peak

    def _run(self, x: Float[np.ndarray, " bins"]) -> tuple[Cells, Array, Array, Array]:
        x = rescaled(x, self.experiment.units)
        return _integrate(self._table, x, self.prior, self.resolution)

    def _log_likelihood(self, point: Sterile, data: ArrayLike | None) -> PerDataSet:
        """In chunks, since a batch of points for each of a batch of data sets is large."""
        with jax.enable_x64(True):
            data = self.experiment.own_data(data)
            rows = data.reshape(math.prod(data.shape[:-1]), data.shape[-1])
            fields = broadcast_against(point, np.arange(len(rows)).reshape(data.shape[:-1]))
            return in_threaded_chunks(
                lambda chunk: self.experiment.log_likelihood(Sterile(*chunk[:3]), rows[chunk[3]]),
                [field.ravel() for field in fields],
                size=1 if fields[0].size == 1 else 512,
                x64=True,
            ).reshape(fields[0].shape)

    def _each(self, function: Callable[[int, np.ndarray], Any], data: ArrayLike | None) -> Any:
        data = self.experiment.own_data(data)
        rows = data.reshape(math.prod(data.shape[:-1]), data.shape[-1])

        def one(index: int) -> Any:
            with jax.enable_x64(True):  # The setting is per thread.
                return jax.device_get(function(index, rows[index]))

        results = [one(0)]  # Alone, so that it compiles once.
        with progress_bar(
            "Integrating", len(rows), show=self.progress and len(rows) > 1
        ) as advance:
            for result in in_threads(one, range(1, len(rows))):
                results.append(result)
                advance(1)
        batch = data.shape[:-1]
        return jax.tree.map(lambda *each: np.reshape(each, batch + each[0].shape), *results)


def broadcast_against(point: Sterile, rows: Int[np.ndarray, "*batch"]) -> tuple[np.ndarray, ...]:
    """dm2, ue4, umu4 and the numbers of the data sets, in one shape."""
    _, shape = flat_points(point)
    try:
        return tuple(np.broadcast_arrays(point.dm2, point.ue4, point.umu4, rows))
    except ValueError:
        raise InputError(
            f"points of shape {shape} do not match data sets of shape "
            f"{rows.shape}: for several points each, pass data[:, None]"
        ) from None


@partial(jit_for_throughput, static_argnums=(2, 3))
def _integrate(
    table: LikelihoodTable, x: Array, prior: Prior, resolution: int
) -> tuple[Cells, Array, Array, Array]:
    """The cells, their total, the peak, and the table's log-likelihood ratio at the peak."""
    integrand = Integrand(table, table.project(x), prior)
    cells = integrand.cells(resolution)
    peak = integrand.peak(cells)
    point = point_at(peak, prior.chart)
    row = table.row(integrand.projected, jnp.log(point.dm2))
    return (
        cells,
        cells.log_bayes_factor,
        peak,
        table.evaluate(row, jnp.asarray(integrand.amplitude(point))),
    )


_draws = jax.jit(Cells.sample, static_argnums=2)
