"""The posterior of one data set, by whichever method."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from scipy import spatial

from jaxsterile.bayesian.density import Density, weighted_quantiles
from jaxsterile.bayesian.predictive import PredictiveCheck
from jaxsterile.bayesian.priors import Prior, checked_prior, log10_of, point_at
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.oscillation import CHANNELS, Plane, Sterile, Volume
from jaxsterile.oscillation.parameters import HEADINGS
from jaxsterile.oscillation.space import named_plane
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


def stored_ranges(settings: dict[str, Any]) -> dict[str, Any]:
    """The ranges in a record from `prior_settings`."""
    return {name: tuple(ends) for name, ends in settings.items() if name != "name"}


def checked_samples(samples: int) -> int:
    """A number of samples that a posterior can be described by."""
    return checked_count("samples", samples, 1000, 200_000)


@dataclass(frozen=True, eq=False)
class Weighted:
    """Weighted points, each with the log of the prior's density there."""

    dm2: Float[np.ndarray, "..."]
    ue4: Float[np.ndarray, "..."]
    weight: Float[np.ndarray, "..."]
    log_prior: Float[np.ndarray, "..."]
    umu4: Float[np.ndarray, "..."] | float = 0.0

    @classmethod
    def at(cls, point: Sterile, weight: np.ndarray, log_prior: np.ndarray) -> Self:
        """These points, with these weights."""
        dm2, ue4, umu4 = map(np.array, np.broadcast_arrays(point.dm2, point.ue4, point.umu4))
        return cls(dm2, ue4, weight, log_prior, umu4 if umu4.any() else 0.0)

    @property
    def point(self) -> Sterile:
        """The points, as one batch."""
        return Sterile(self.dm2, self.ue4, self.umu4)

    def under(self, prior: Prior) -> tuple["Weighted", Float[np.ndarray, "..."]]:
        """The points weighted for another prior, and that prior over the old one at each."""
        with jax.enable_x64(True):
            log_prior = np.asarray(prior.log_prob(self.point))
        is_possible = np.isfinite(self.log_prior)
        ratio = np.exp(log_prior - np.where(is_possible, self.log_prior, np.inf))
        weight = self.weight * ratio
        return replace(self, weight=weight / (weight.sum() or 1), log_prior=log_prior), ratio


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The draws of a parameter other than dm2 and the mixings."""

    name: str
    values: Float[np.ndarray, "chains draws"]


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Result, kind="posterior"):
    """A posterior that has converged."""

    method: str
    map_dm2: float
    map_ue4: float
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
    density_log_prior: Float[np.ndarray, "dm2 *mixings"]
    """At the cells of `density`, or for three parameters on an even lattice."""
    data: Float[np.ndarray, " bins"]
    provenance: Provenance
    map_umu4: float = 0.0
    other_densities: tuple[Density, ...] = ()
    """For three parameters `density` is the marginal in the plane `mue`, and these the others."""

    @property
    def densities(self) -> dict[str, Density]:
        """The density in each plane: `ee`, `mumu` and `mue`, or the only one."""
        every = self.density, *self.other_densities
        return {each.channel or self.provenance.plane.channel: each for each in every}

    @property
    def parameters(self) -> list[str]:
        """dm2, the mixings that are physical ones, and the amplitudes."""
        amplitudes = (Plane(c).amplitude_name for c in CHANNELS if c in self.densities)
        return list(dict.fromkeys([*self.provenance.parameters, *amplitudes]))

    @property
    def map(self) -> Sterile:
        """The point of highest density in log10 of the parameters."""
        return Sterile(self.map_dm2, self.map_ue4, self.map_umu4)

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

    def probability(self, holds: Callable[[Sterile], ArrayLike]) -> float:
        """The probability of a condition, such as `lambda point: point.dm2 > 10`."""
        return float(np.sum(self.nodes.weight * np.asarray(holds(self.nodes.point))))

    def quantiles(
        self, parameter: str, shares: ArrayLike | Sequence[float] = _QUANTILES
    ) -> np.ndarray:
        """Quantiles of one of `parameters`, or of a nuisance parameter of NUTS."""
        nuisances = {each.name: each.values for each in self.nuisances}
        if not np.all((np.asarray(shares) >= 0) & (np.asarray(shares) <= 1)):
            raise InputError(f"shares must lie between 0 and 1, not {shares}")
        if parameter in nuisances:
            values, weights = nuisances[parameter], self.draws.weight
        else:
            values, weights = getattr(self.nodes.point, self._checked(parameter)), self.nodes.weight
        return weighted_quantiles(values.ravel(), weights.ravel(), np.asarray(shares))

    def marginal(
        self, parameter: str
    ) -> tuple[Float[np.ndarray, " cells+1"], Float[np.ndarray, " cells"]]:
        """Edges in one of `parameters`, and the density per decade between them."""
        named = {"ue4": "ee", "umu4": "mumu"}.get(self._checked(parameter), parameter)
        plane, density = self.density_in(None if parameter == "dm2" else named)
        corners = plane.point(density.dm2_edges[:, None], density.mixing_edges)
        edges = getattr(corners, parameter).ravel()
        return edges, density.mass.sum(axis=int(parameter == "dm2")) / np.diff(np.log10(edges))

    def density_in(self, plane: str | None = None) -> tuple[Plane, Density]:
        """The plane `ee`, `mumu` or `mue`, or else the default one, and its density."""
        chosen = named_plane([Plane(c) for c in self.densities], plane)  # type: ignore[arg-type]
        return chosen, self.densities[chosen.channel]

    def region(self, level: float, plane: str | None = None) -> Bool[np.ndarray, "dm2 mixing"]:
        """Which cells of a plane's density lie in the highest-density region."""
        _, density = self.density_in(plane)
        return density.values >= density.threshold(level)

    def reweighted(self, prior: Prior | str) -> Self:
        """The posterior under another prior. Refused where this result has too little to go on."""
        chart, old = self.provenance.chart, self.provenance.settings["prior"]
        prior = checked_prior(prior, chart)
        # The cells of a plane, or the nodes of a volume, see tails that the draws may have missed.
        fine = self.nodes
        if isinstance(chart, Plane):
            centres = chart.point(self.density.dm2[:, None], self.density.mixing)
            fine = Weighted.at(centres, self.density.mass, self.density_log_prior)
        (nodes, ratio), (draws, _), (cells, in_cells) = (
            w.under(prior) for w in (self.nodes, self.draws, fine)
        )
        on_cells = cells.log_prior
        if not isinstance(chart, Plane):
            lattice = checked_prior(Prior.log_uniform(**stored_ranges(old)), chart)
            on_cells = prior.tabulated(lattice.lattice(len(self.density_log_prior)))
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

        if isinstance(chart, Plane):
            densities, log_prior = [replace(self.density, mass=cells.weight)], cells.log_prior
            row, column = np.unravel_index(densities[0].values.argmax(), self.density.mass.shape)
            peak = chart.point(self.density.dm2[row], self.density.mixing[column])
        else:
            densities = [
                each.refilled(nodes.point, nodes.weight) for each in self.densities.values()
            ]
            peak, log_prior = _densest(nodes), on_cells
        change = float(np.log(np.sum(self.nodes.weight * ratio)))
        settings = {
            **self.provenance.settings,
            "prior": prior_settings(prior),
            "reweighted_from": old,
        }
        return replace(
            self,
            map_dm2=float(peak.dm2),
            map_ue4=float(peak.ue4),
            map_umu4=float(peak.umu4),
            log_bayes_factor=None
            if self.log_bayes_factor is None
            else self.log_bayes_factor + change,
            diagnostics={**self.diagnostics, "effective_samples_reweighted": float(effective)},
            nodes=nodes,
            draws=draws,
            density=densities[0],
            density_log_prior=log_prior,
            other_densities=tuple(densities[1:]),
            provenance=replace(self.provenance, settings=settings),
        )

    def to_xarray(self) -> "xarray.Dataset":
        """Equally weighted draws over (chain, draw), as ArviZ takes them."""
        import xarray

        columns = {name: getattr(self.draws.point, name) for name in self.parameters}
        columns |= {each.name: each.values for each in self.nuisances}
        # Systematic resampling, which leaves equally weighted draws as they are.
        shape, weights = self.draws.weight.shape, self.draws.weight.ravel()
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
        """Write `to_xarray` as a NetCDF file that `arviz.from_netcdf` opens."""
        path = checked_destination("path", path, "NetCDF")
        samples = self.to_xarray().assign_attrs(format_version=FORMAT_VERSION)
        with written_whole(path) as draft:
            samples.to_netcdf(draft, group="posterior", engine="h5netcdf")

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        log_ratio = self.log_bayes_factor
        return {
            "experiments": self.provenance.names,
            "method": self.method,
            "map": {name: float(getattr(self.map, name)) for name in self.parameters},
            "log_bayes_factor": log_ratio,
            "jeffreys": None if log_ratio is None else jeffreys_verdict(log_ratio),
            **{f"{name}_quantiles": self._named_quantiles(name) for name in self.parameters},
            "nuisance_quantiles": {n.name: self._named_quantiles(n.name) for n in self.nuisances},
            "probability_dm2_above_10": self.probability(lambda point: point.dm2 > 10),
            "predictive_p_values": self.predictive_p_values,
            "far_from_simulations": self.is_far_from_simulations,
            "diagnostics": self.diagnostics,
            "provenance": asdict(self.provenance),
        }

    def __str__(self) -> str:
        summary = self.summary()
        header = f"{'':17}{'MAP':>10}" + "".join(f"{share:>10.0%}" for share in _QUANTILES)
        table = [
            f"{HEADINGS.get(name, name):17}"
            + "".join(f"{v:10.4g}" for v in (summary["map"][name], *self.quantiles(name)))
            for name in self.parameters
        ]
        rows = {
            "P(dm2 > 10)": f"{summary['probability_dm2_above_10']:.3f}",
            "ln Bayes factor": f"not given by {self.method}"
            if self.log_bayes_factor is None
            else f"{self.log_bayes_factor:.2f}: {summary['jeffreys']} (Jeffreys scale)",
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

    def _named_quantiles(self, parameter: str) -> dict[str, float]:
        return dict(zip(map(str, _QUANTILES), self.quantiles(parameter).tolist(), strict=True))

    def _checked(self, parameter: str) -> str:
        if parameter not in self.parameters:
            choices = ", ".join(self.parameters)
            raise InputError(f"unknown parameter {parameter!r}: choose from {choices}")
        return parameter


def _densest(nodes: Weighted) -> Sterile:
    """The node with the most weight per volume among its neighbours."""
    log10, weights = log10_of(nodes.point, Volume()).reshape(-1, 3), nodes.weight.ravel()
    scaled = log10 / np.sqrt(np.diag(np.cov(log10.T, aweights=weights)))
    tried = np.arange(0, len(log10), -(-len(log10) // 4096))
    distances, nearest = spatial.KDTree(scaled).query(scaled[tried], k=len(log10) // 400 + 10)
    best = tried[np.argmax(weights[nearest].sum(axis=1) / (distances[:, -1] + 1e-9) ** 3)]
    return point_at(log10[best], Volume())
