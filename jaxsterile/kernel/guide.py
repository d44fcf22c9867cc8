"""A quick likelihood of one data set, for any experiment. It shows a quadrature where to look.

Each channel's table is exact. A varying covariance is held at a reference point, where the slope of
the log-likelihood is exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.maps import Map
from jaxsterile.kernel.angles import coordinates_of
from jaxsterile.kernel.building import reduced_of
from jaxsterile.kernel.likelihood import LikelihoodTable, Spline, widened
from jaxsterile.kernel.reduced import Reduced
from jaxsterile.oscillation import LOG_DM2_RANGE, Channel, Plane, Sterile
from jaxsterile.runs.precision import matmul

_NODES = 768

Bins = Float[Array, " bins"]


class _Parabola(NamedTuple):
    """ln L = slope . change - |root @ change|^2 / 2, for a change of the mean from the null."""

    slope: Bins
    root: Float[Array, "bins bins"]


class Projected(NamedTuple):
    """All that depends on the data."""

    splines: list[Spline]
    parabolas: list[_Parabola]


class LikelihoodGuide(eqx.Module):
    """The log-likelihood up to a constant. Build and use it under `jax.enable_x64`."""

    channels: tuple[Channel, ...] = eqx.field(static=True)
    tables: tuple[LikelihoodTable, ...]
    table_bins: tuple[Int[np.ndarray, " _"], ...]
    reduced: tuple[Reduced, ...]
    reduced_bins: tuple[Int[np.ndarray, " _"], ...]
    maps: tuple[Map, ...]
    log_dm2: Float[np.ndarray, " nodes"]
    """Nodes that are densest where the likelihood changes fastest."""

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        """The guide of an experiment."""
        by_channel = {
            channel: names
            for channel in experiment.space.channels
            if (
                names := [
                    n for n in experiment.names_in(channel) if n in experiment.tabulable_names
                ]
            )
        }
        tables = [LikelihoodTable.of(experiment.part(names)) for names in by_channel.values()]
        varying = [each for each in experiment.measurements if each.varying is not None]
        reduced = [jax.tree.map(widened, reduced_of(each)) for each in varying]
        # The many nodes of a reduced block mostly follow faint ripples.
        own = [*(t.log_dm2.nodes for t in tables), *(r.log_dm2.nodes[::4] for r in reduced)]
        nodes = np.concatenate([*own, np.linspace(*LOG_DM2_RANGE, 200)])
        return jax.device_put(
            cls(
                tuple(by_channel),
                tuple(tables),
                tuple(map(experiment.bins_of, by_channel.values())),
                tuple(reduced),
                tuple(experiment.bins_of([each.source.name]) for each in varying),
                tuple(experiment.maps),
                np.quantile(nodes, np.linspace(0, 1, _NODES)),
            )
        )

    def project(self, data: Bins, reference: Sterile, is_near: Any) -> Projected:
        """Unless the reference `is_near` the best fit, its covariance is taken to be fixed."""
        at, parabolas = jnp.array([jnp.log(reference.dm2), *coordinates_of(reference)]), []
        for each, bins in zip(self.reduced, self.reduced_bins, strict=True):
            mean = each.mean(at)
            covariance, pull_back = jax.vjp(each.covariance, mean)
            precision = jnp.linalg.inv(covariance)
            solved = matmul(precision, data[bins] - mean)
            slope = solved + is_near * pull_back(jnp.outer(solved, solved) - precision)[0] / 2
            # Fisher's information in the covariance, as if it scaled with each bin's mean.
            scaling = is_near * pull_back(precision)[0] / 2
            curvature = precision + jnp.outer(scaling, scaling) * (
                jnp.eye(len(mean)) + precision * covariance
            )
            slope += matmul(curvature, mean - each.covariance.null)
            parabolas.append(_Parabola(slope, jnp.linalg.cholesky(curvature).T))
        pairs = zip(self.tables, self.table_bins, strict=True)
        return Projected([table.project(data[bins]) for table, bins in pairs], parabolas)

    def row(self, projected: Projected, log_dm2: Array) -> Callable[[Sterile], Array]:
        """The log-likelihood as a function of one point with this mass splitting."""
        rows = [t.row(s, log_dm2) for t, s in zip(self.tables, projected.splines, strict=True)]
        forms = []
        for each, (slope, root) in zip(self.reduced, projected.parabolas, strict=True):
            templates = each.templates_at(log_dm2, 0)[0]
            whitened = matmul(templates, root.T)
            forms.append((matmul(templates, slope), matmul(whitened, whitened.T) / 2))

        def log_likelihood(point: Sterile) -> Array:
            total = sum((-each.chi2(point.dm2, point) / 2 for each in self.maps), jnp.zeros(()))
            for table, row, channel in zip(self.tables, rows, self.channels, strict=True):
                total += table.evaluate(row, jnp.asarray(Plane(channel).amplitude(point)))
            for each, (linear, quadratic) in zip(self.reduced, forms, strict=True):
                weights = each.weights_at(*coordinates_of(point))
                terms = weights * (linear - matmul(weights, quadratic))
                total = sum(terms, total)
            return total

        return log_likelihood
