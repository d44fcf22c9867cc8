"""The posterior of one data set, by whichever method."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsterile.bayesian.coordinates import coordinates_of, point_at
from jaxsterile.bayesian.density import (
    Density,
    cell_of,
    following_edges,
    weighted_quantiles,
    widths_of,
)
from jaxsterile.bayesian.peaks import densest
from jaxsterile.bayesian.predictive import PredictiveCheck
from jaxsterile.bayesian.priors import Ends, Prior, bounds_of, checked_prior
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.physics import Plane, Point, Space
from jaxsterile.physics.planes import named_plane
from jaxsterile.physics.points import MIXINGS, Value
from jaxsterile.runs.checks import checked_count
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.paths import checked_destination
from jaxsterile.runs.results import FORMAT_VERSION, Result

if TYPE_CHECKING:
    import xarray

LEVELS = (0.68, 0.9, 0.95, 0.99)

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
JEFFREYS_SCALE = ((5.0, "strong"), (2.5, "moderate"), (1.0, "weak"))
_FEWEST_EFFECTIVE_REWEIGHTED = 100
_EDGE_SHARE = 2e-3  # Of a range. A MAP that is nearer to its end lies on the edge.
_MARGINAL_CELLS = 100
_LATTICE_NODES = 32  # Each way, for up to three parameters.


def jeffreys_verdict(log_bayes_factor: float) -> str:
    """The words for a natural-log Bayes factor of oscillation against none.

    >>> jeffreys_verdict(-3.0)
    'moderate evidence against oscillation'
    """
    for threshold, strength in JEFFREYS_SCALE:
        if abs(log_bayes_factor) >= threshold:
            return f"{strength} evidence {'for' if log_bayes_factor > 0 else 'against'} oscillation"
    return "inconclusive"


def prior_settings(prior: Prior) -> dict[str, Any]:
    """What a result records of its prior."""
    return {"name": prior.name, **{name: list(ends) for name, ends in prior.ranges.items()}}


def stored_ranges(settings: dict[str, Any]) -> dict[str, Ends]:
    """The ranges in a record from `prior_settings`."""
    return {name: tuple(ends) for name, ends in settings.items() if name != "name"}


def checked_samples(samples: int) -> int:
    """A number of samples that a posterior can be described by."""
    return checked_count("samples", samples, 1000, 200_000)


def lattice_nodes(space: Space, usual: int = _LATTICE_NODES) -> int:
    """The nodes each way of a lattice on which a prior is remembered."""
    return min(usual, round(usual ** (3 / len(space.free))))


def is_one_plane(space: Space) -> bool:
    """Whether each place in the default plane is one point, with both its axes free."""
    first, *others = space.planes
    is_plane = set(space.free_names) == {"dm2", first.mixing_name}
    return is_plane and not others and not space.has_large_mixings


def middles_of(density: Density, space: Space) -> Point:
    """The points in the middles of the cells, for a space that `is_one_plane`."""
    return space.on_plane(density.plane, density.dm2[:, None], density.mixing)


@dataclass(frozen=True, eq=False)
class Weighted:
    """Weighted points, each with the log of the prior's density there.

    The points' parameters are its attributes too, such as `draws.dm2`.
    """

    point: Point
    weight: Float[np.ndarray, "..."]
    log_prior: Float[np.ndarray, "..."]

    def __getattr__(self, name: str) -> Value:
        if name != "point" and name in self.point.names:
            return self.point[name]
        raise AttributeError(f"these points have no parameter {name!r}")

    def values_of(self, name: str) -> Float[np.ndarray, "..."]:
        """A parameter or an amplitude, at each point."""
        return np.broadcast_to(self.point[name], self.weight.shape)

    def under(self, prior: Prior) -> tuple["Weighted", Float[np.ndarray, "..."]]:
        """The points weighted for another prior, and that prior over the old one at each."""
        log_prior = prior.tabulated(self.point)
        is_possible = np.isfinite(self.log_prior)
        ratio = np.exp(log_prior - np.where(is_possible, self.log_prior, np.inf))
        weight = self.weight * ratio
        return replace(self, weight=weight / (weight.sum() or 1), log_prior=log_prior), ratio


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The draws of a parameter that is not the model's own."""

    name: str
    values: Float[np.ndarray, "chains draws"]


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Result, kind="posterior"):
    """A posterior that has converged. `jaxsterile.posterior` makes one.

    Densities are per decade of each parameter with a logarithmic range, and per unit of any other.

    >>> import jaxsterile as js
    >>> result = js.posterior(js.load("gallium"))  # doctest: +SKIP
    >>> round(result.log_bayes_factor, 1), result.draws.dm2.shape  # doctest: +SKIP
    (9.7, (4, 1000))
    """

    method: str
    map: Point
    """The point of highest density."""
    log_bayes_factor: float | None
    """Against no oscillation, as a natural log. NUTS and the neural estimators give none."""
    diagnostics: dict[str, float]
    nodes: Weighted
    """What probabilities are summed over: a Sobol set from the quadrature, or the draws."""
    draws: Weighted
    """Draws, as (chains, draws). Their weights are equal unless the result is reweighted."""
    nuisances: tuple[Nuisance, ...]
    checks: tuple[PredictiveCheck, ...]
    density: Density
    """That in the default plane, with any other parameter marginalised."""
    other_densities: tuple[Density, ...]
    density_log_prior: Float[np.ndarray, "..."]
    """At the cells of `density` if its plane is the whole space, and else on an even lattice."""
    data: Float[np.ndarray, " bins"]
    provenance: Provenance

    @property
    def densities(self) -> dict[str, Density]:
        """The density in each plane, such as `ee`, `mumu` and `mue`."""
        return {each.plane_name: each for each in (self.density, *self.other_densities)}

    @property
    def parameters(self) -> list[str]:
        """The free parameters, and the amplitudes of the planes."""
        return self.provenance.space.reported

    @property
    def map_on_edge(self) -> list[str]:
        """The parameters in which the MAP lies on the prior's edge, and so is no peak."""
        space = self.provenance.space
        low, high = bounds_of(stored_ranges(self.provenance.settings["prior"]), space)
        shares = (coordinates_of(self.map, space) - low) / (high - low)
        is_on_edge = np.minimum(shares, 1 - shares) < _EDGE_SHARE
        squares = sum(self.map.get(name) ** 2 for name in MIXINGS)
        if set(MIXINGS) <= set(space.free_names) and squares > 1 - _EDGE_SHARE:
            is_on_edge |= np.isin(space.free_names, MIXINGS)
        return [name for name, is_on in zip(space.parameters, is_on_edge, strict=True) if is_on]

    @property
    def description(self) -> str:
        """The method and the prior."""
        warning = "; UNRELIABLE: data far from its simulations" * self.is_far_from_simulations
        return f"{self.method}, {self.provenance.settings['prior']['name']} prior{warning}"

    @property
    def is_far_from_simulations(self) -> bool:
        """Whether a neural estimator was given data unlike any that it learnt from."""
        return self.diagnostics.get("misfit", 0) > self.diagnostics.get("largest_usual_misfit", 0)

    @property
    def predictive_p_values(self) -> dict[str, float]:
        """For each measured experiment, how often replicated data fit worse than the real data."""
        return {check.name: check.p_value(self.draws.weight.ravel()) for check in self.checks}

    def probability(self, holds: Callable[[Point], ArrayLike]) -> float:
        """The probability of a condition.

        Args:
            holds: a function that says of each point of a batch whether the condition holds.

        >>> result.probability(lambda point: point.dm2 > 10)  # doctest: +SKIP
        0.525
        """
        return float(np.sum(self.nodes.weight * np.asarray(holds(self.nodes.point))))

    def quantiles(
        self, parameter: str, shares: ArrayLike | Sequence[float] = _QUANTILES
    ) -> np.ndarray:
        """Quantiles of a parameter, in its own unit.

        Args:
            parameter: one of `parameters`, or a nuisance parameter of NUTS.
            shares: from 0 to 1. The default is 5, 25, 50, 75 and 95%.

        >>> low, high = result.quantiles("ue4", [0.05, 0.95])  # doctest: +SKIP
        """
        nuisances = {each.name: each.values for each in self.nuisances}
        if not np.all((np.asarray(shares) >= 0) & (np.asarray(shares) <= 1)):
            raise InputError(f"shares must lie between 0 and 1, not {shares}")
        if parameter in nuisances:
            values, weights = nuisances[parameter], self.draws.weight
        else:
            values, weights = self.nodes.values_of(self._checked(parameter)), self.nodes.weight
        return weighted_quantiles(values.ravel(), weights.ravel(), np.asarray(shares))

    def marginal(
        self, parameter: str
    ) -> tuple[Float[np.ndarray, " cells+1"], Float[np.ndarray, " cells"]]:
        """Edges in a parameter's own unit, and the density between them.

        It is per decade, or per unit of a parameter with a linear range.

        Args:
            parameter: one of `parameters`.

        >>> edges_ev2, per_decade = result.marginal("dm2")  # doctest: +SKIP
        """
        edges, mass = self._marginal_masses(self._checked(parameter))
        return edges, mass / widths_of(edges, is_log=self.is_log(parameter))

    def is_log(self, parameter: str) -> bool:
        """Whether a parameter or an amplitude has a logarithmic scale."""
        space = self.provenance.space
        return parameter not in space.names or space.range_of(parameter).is_log

    def density_in(self, plane: str | None = None) -> tuple[Plane, Density]:
        """A plane by its name, or else the default one, and its density."""
        chosen = named_plane([each.plane for each in self.densities.values()], plane)
        return chosen, self.densities[chosen.name]

    def region(self, level: float, plane: str | None = None) -> Bool[np.ndarray, "dm2 mixing"]:
        """Which cells of a plane's density lie in the highest-density region.

        Args:
            level: the probability within the region, such as 0.95.
            plane: one of `densities`. By default that of `density`.

        >>> round(float(result.density.mass[result.region(0.9)].sum()), 2)  # doctest: +SKIP
        0.9
        """
        _, density = self.density_in(plane)
        return density.values >= density.threshold(level)

    def reweighted(self, prior: Prior | str) -> Self:
        """The posterior under another prior, without a new run.

        It refuses a wider prior, and one that would leave under 100 effective samples.

        Args:
            prior: a `Prior`, or the name of one.

        >>> result.reweighted("flat_amplitude").description  # doctest: +SKIP
        'exact, flat_amplitude prior'
        """
        space = self.provenance.space
        old = self.provenance.settings["prior"]
        prior = checked_prior(prior, space)
        nodes, ratio = self.nodes.under(prior)
        draws, _ = self.draws.under(prior)
        # The cells of a whole plane, or else the nodes, see tails that the draws may have missed.
        fine = self.nodes
        if is_plane := is_one_plane(space):
            middles = middles_of(self.density, space)
            fine = Weighted(middles, self.density.mass, self.density_log_prior)
        cells, in_cells = fine.under(prior)
        on_cells = cells.log_prior
        if not is_plane:
            old_ranges = Prior.log_uniform(chart=space, **stored_ranges(old))
            on_cells = prior.tabulated(old_ranges.lattice(len(self.density_log_prior)))
        is_wider = any(
            new[0] < old[name][0] or new[1] > old[name][1] for name, new in prior.ranges.items()
        )
        if is_wider or (np.isfinite(on_cells) & ~np.isfinite(self.density_log_prior)).any():
            raise InputError(
                f"the prior {prior.name!r} allows points that {old['name']!r} does not"
            )
        # Kish's share that still counts.
        kept = 1 / np.sum(draws.weight**2) / draws.weight.size if draws.weight.any() else 0.0
        if kept:
            first, second = (np.sum(fine.weight * in_cells**power) for power in (1, 2))
            kept = min(kept, first**2 / second)
        before = self.diagnostics.get("effective_samples", self.draws.weight.size)
        if (effective := before * kept) < _FEWEST_EFFECTIVE_REWEIGHTED:
            raise InputError(
                f"under the prior {prior.name!r} only {effective:.0f} effective samples remain: "
                "compute its posterior afresh"
            )

        if is_plane:
            densities = [replace(self.density, mass=cells.weight)]
            peak = coordinates_of(middles, space).reshape(-1, 2)[densities[0].values.argmax()]
        else:
            weights = nodes.weight.ravel()
            densities = [
                each.filled_without_noise(nodes.point, weights)
                if self.method == "exact"
                else each.filled(nodes.point, weights).denoised_as_draws()
                for each in self.densities.values()
            ]
            peak = densest(coordinates_of(nodes.point, space), nodes.weight)
        change = float(np.log(np.sum(self.nodes.weight * ratio)))
        settings = {
            **self.provenance.settings,
            "prior": prior_settings(prior),
            "reweighted_from": old,
        }
        return replace(
            self,
            map=jax.tree.map(float, point_at(peak, space)),
            log_bayes_factor=None
            if self.log_bayes_factor is None
            else self.log_bayes_factor + change,
            diagnostics={**self.diagnostics, "effective_samples_reweighted": float(effective)},
            nodes=nodes,
            draws=draws,
            density=densities[0],
            density_log_prior=on_cells,
            other_densities=tuple(densities[1:]),
            provenance=replace(self.provenance, settings=settings),
        )

    def to_xarray(self) -> "xarray.Dataset":
        """Equally weighted draws over (chain, draw), as ArviZ takes them.

        >>> dict(result.to_xarray().sizes)  # doctest: +SKIP
        {'chain': 4, 'draw': 1000}
        """
        import xarray

        columns = {name: self.draws.values_of(name) for name in self.parameters}
        columns |= {each.name: each.values for each in self.nuisances}
        # Systematic resampling, which leaves equally weighted draws as they are.
        shape = self.draws.weight.shape
        weights = self.draws.weight.ravel()
        chosen = np.cumsum(weights).searchsorted((np.arange(weights.size) + 0.5) / weights.size)
        return xarray.Dataset(
            {
                name: (("chain", "draw"), values.flat[chosen].reshape(shape))
                for name, values in columns.items()
            },
            coords={"chain": range(shape[0]), "draw": range(shape[1])},
            attrs={"method": self.method, "provenance": str(self.provenance)},
        )

    def save_samples(self, path: str | PathLike[str]) -> None:
        """Write `to_xarray` as a NetCDF file that `arviz.from_netcdf` opens.

        Args:
            path: the file, such as `"samples.nc"`.

        >>> result.save_samples("samples.nc")  # doctest: +SKIP
        """
        path = checked_destination("path", path, "NetCDF")
        samples = self.to_xarray().assign_attrs(format_version=FORMAT_VERSION)
        with written_whole(path) as draft:
            samples.to_netcdf(draft, group="posterior", engine="h5netcdf")

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds.

        >>> result.summary()["jeffreys"]  # doctest: +SKIP
        'strong evidence for oscillation'
        """
        log_ratio = self.log_bayes_factor
        heavy = None
        if self.provenance.space.dm2.is_free:
            heavy = self.probability(lambda point: point["dm2"] > 10)
        return {
            "experiments": self.provenance.names,
            "method": self.method,
            "map": {name: float(self.map[name]) for name in self.parameters},
            "map_on_edge": self.map_on_edge,
            "log_bayes_factor": log_ratio,
            "jeffreys": self._verdict,
            **{f"{name}_quantiles": self._named_quantiles(name) for name in self.parameters},
            "nuisance_quantiles": {n.name: self._named_quantiles(n.name) for n in self.nuisances},
            "probability_dm2_above_10": heavy,
            "predictive_p_values": self.predictive_p_values,
            "far_from_simulations": self.is_far_from_simulations,
            "diagnostics": self.diagnostics,
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        summary = self.summary()
        header = f"{'':17}{'MAP':>10}" + "".join(f"{share:>10.0%}" for share in _QUANTILES)
        table = [
            f"{self.provenance.space.heading(name):17}"
            + "".join(f"{v:10.4g}" for v in (summary["map"][name], *self.quantiles(name)))
            for name in self.parameters
        ]
        heavy = summary["probability_dm2_above_10"]
        on_edge = " and ".join(self.map_on_edge)
        rows = {
            "MAP": on_edge and f"on the prior's edge in {on_edge}, so the prior decides it",
            "P(dm2 > 10)": "" if heavy is None else f"{heavy:.3f}",
            "ln Bayes factor": f"not given by {self.method}"
            if self.log_bayes_factor is None
            else f"{self.log_bayes_factor:.2f}: by the Jeffreys scale, {summary['jeffreys']}",
            "Predictive p": ", ".join(f"{k} {p:.2g}" for k, p in self.predictive_p_values.items()),
            "Diagnostics": ", ".join(f"{k} {v:.5g}" for k, v in self.diagnostics.items()),
        }
        lines = [
            textwrap.fill(f"{k:17}{v}", 100, subsequent_indent=" " * 17)
            for k, v in rows.items()
            if v
        ]
        title = f"Posterior ({self.description})"
        return "\n".join([str(self.provenance), "", title, header, *table, "", *lines])

    @property
    def _verdict(self) -> str | None:
        """That of the Jeffreys scale, unless it rests on the size of errors and not on a signal."""
        if self.log_bayes_factor is None:
            return None
        verdict = jeffreys_verdict(self.log_bayes_factor)
        if (gain := self.diagnostics.get("log_det_gain")) is None:
            return verdict
        if "reweighted_from" in self.provenance.settings:  # The gain is that of the old MAP.
            return "no verdict, since errors follow the prediction: compute this posterior afresh"
        if abs(gain) > 1 and jeffreys_verdict(self.log_bayes_factor - gain) != verdict:
            return (
                f"no verdict, since ln L changes by {gain:+.1f} at the MAP only because errors "
                "follow the prediction, which the published chi2 leaves out"
            )
        return verdict

    def _marginal_masses(self, parameter: str) -> tuple[np.ndarray, np.ndarray]:
        """Edges and probabilities, from a plane with the parameter on an axis, or the nodes."""
        if parameter == "dm2":
            return self.density.dm2_edges, self.density.mass.sum(axis=1)
        is_folded = self.provenance.space.has_large_mixings
        for density in self.densities.values():
            plane = density.plane
            if parameter == plane.amplitude_name:
                edges = np.asarray(plane.amplitude_of(density.mixing_edges))
                return edges, density.mass.sum(axis=0)
            if parameter == plane.mixing_name and plane.channel != "mue" and not is_folded:
                return density.mixing_edges, density.mass.sum(axis=0)
        values = self.nodes.values_of(parameter).ravel()
        weights = self.nodes.weight.ravel()
        ends = np.array(self.provenance.settings["prior"][f"{parameter}_range"])
        is_log = self.is_log(parameter)
        edges = following_edges(values, weights, ends, _MARGINAL_CELLS, is_log=is_log)
        return edges, np.bincount(cell_of(values, edges), weights, _MARGINAL_CELLS)

    def _named_quantiles(self, parameter: str) -> dict[str, float]:
        return dict(zip(map(str, _QUANTILES), self.quantiles(parameter).tolist(), strict=True))

    def _checked(self, parameter: str) -> str:
        if parameter not in self.parameters:
            choices = ", ".join(self.parameters)
            raise InputError(f"unknown parameter {parameter!r}: choose from {choices}")
        return parameter
