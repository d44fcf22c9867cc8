"""The global best fit of one data set, and its rivals."""

from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.experiments.units import rescaled
from jaxsterile.frequentist.chi2 import exact_chi2, exact_log_chance, exact_misfit
from jaxsterile.frequentist.goodness import GoodnessOfFit, is_hopeless, names_with_absolute_chi2
from jaxsterile.frequentist.significance import WilksPValue
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.chart import within_unitarity
from jaxsterile.kernel.searching import searches_of
from jaxsterile.physics import Point
from jaxsterile.physics.channels import AMPLITUDE_NAMES
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.results import Result

_RIVAL_DELTA_CHI2 = 6.0
_SAME_AS_NULL_CHI2 = 1e-3  # A search that ends at no oscillation has found no rival.
_MOST_RIVALS = 5
_SEARCH_ERROR_CHI2 = 0.05
_LOWEST_BARRIER_CHI2 = 0.01
_SAME = 0.01  # Minima whose dm2 differ by less than this share are one.
_BETWEEN = np.linspace(0, 1, 9)[1:-1]
_CAUSES_IN_A_DESCRIPTION = (
    "counts without a prediction, which are taken as ratios to no oscillation; "
    "a covariance that is fractional or inverse; "
    "a ratio of baselines that is already normalised to 1, and lacks the 1/L^2 that a reference "
    "baseline implies (set normalised_ratio); or data and errors in different units"
)
_CAUSES_IN_DATA = "bins in another order than that of .slices, or in another unit than .observed"


@dataclass(frozen=True)
class Minimum:
    """A local minimum of chi2. The point's parameters and amplitudes are its attributes too."""

    point: Point
    chi2: float

    def __getattr__(self, name: str) -> float:
        if name == "point" or not (name in self.point.names or name in AMPLITUDE_NAMES.values()):
            raise AttributeError(f"a minimum has no attribute {name!r}")
        return float(self.point[name])


@dataclass(frozen=True, repr=False, eq=False)
class BestFit(Result, kind="best_fit"):
    """The lowest chi2 over the range, and up to five other minima within 6 of it."""

    best: Minimum
    rivals: tuple[Minimum, ...]
    chi2_null: float
    data: Float[np.ndarray, " bins"]
    provenance: Provenance
    goodness_of_fit: GoodnessOfFit | None
    """None if every experiment is a stand-in."""
    stand_ins: list[str]
    """The experiments that `goodness_of_fit` leaves out."""
    chance: float
    """The probability of these very data at the best fit. Only counts have any."""
    search_miss: float
    """How far the search that trials get ends above the best fit. As a rule it is 0. Whatever is
    held against trials is measured from there."""

    @property
    def point(self) -> Point:
        """The best-fit parameters."""
        return self.best.point

    @property
    def delta_chi2_null(self) -> float:
        """How much worse no oscillation fits."""
        return max(self.chi2_null - self.best.chi2, 0.0)

    @property
    def searched_chi2(self) -> float:
        """The minimum as the search of trials finds it."""
        return self.best.chi2 + self.search_miss

    @property
    def searched_delta_chi2_null(self) -> float:
        """The statistic that is held against trials without oscillation."""
        return max(self.chi2_null - self.searched_chi2, 0.0)

    @property
    def wilks(self) -> WilksPValue:
        """The significance by Wilks' theorem, which overstates it."""
        return WilksPValue.of(self.delta_chi2_null, len(self.provenance.parameters))

    @property
    def place(self) -> str:
        """The best fit's parameters, in words."""
        return ", ".join(
            f"{name} = {value:.3g}" for name, value in self._measured(self.best).items()
        )

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        best, *rivals = (self._measured(at) | {"chi2": at.chi2} for at in (self.best, *self.rivals))
        return {
            "best_fit": best,
            "rival_minima": rivals,
            "chi2_null": self.chi2_null,
            "delta_chi2_null": self.delta_chi2_null,
            "search_miss": self.search_miss,
            "wilks": asdict(self.wilks) if self.provenance.space.holds_null else None,
            "goodness_of_fit": self.goodness_of_fit and asdict(self.goodness_of_fit),
            "stand_ins": list(self.stand_ins),
        }

    def __str__(self) -> str:
        headings = list(map(self.provenance.space.heading, self._measured(self.best)))
        rows = [("Best fit", self.best), *(("Rival minimum", rival) for rival in self.rivals)]
        values = [[f"{v:.4g}" for v in self._measured(at).values()] for _, at in rows]
        widths = [max(7, *map(len, column)) + 2 for column in zip(headings, *values, strict=True)]
        lines = [f"{'':14}{''.join(map(str.rjust, headings, widths))}{'chi2':>10}{'delta':>8}"]
        for (label, at), own in zip(rows, values, strict=True):
            cells = map(str.rjust, own, widths)
            lines.append(
                f"{label:14}{''.join(cells)}{at.chi2:10.2f}{at.chi2 - self.best.chi2:8.2f}"
            )
        null = "No oscillation".ljust(14 + sum(widths))
        null += f"{self.chi2_null:10.2f}{self.chi2_null - self.best.chi2:8.2f}"
        return "\n".join(
            [str(self.provenance), "", *lines, null, *self.goodness_lines(), *self.search_lines()]
        )

    def search_lines(self) -> list[str]:
        """What to say of a `search_miss`."""
        if not self.search_miss:
            return []
        return [
            f"The search that trials get ends {self.search_miss:.2f} above the best fit: regions, "
            "and p-values by trials, are measured from there"
        ]

    def goodness_lines(self) -> list[str]:
        """The goodness of fit, and what it leaves out."""
        left_out = f"; without {', '.join(self.stand_ins)}" if self.stand_ins else ""
        if self.goodness_of_fit is not None:
            return [f"Goodness of fit  {self.goodness_of_fit}{left_out}"]
        return ["Goodness of fit  none: these have no absolute chi2"] if self.stand_ins else []

    def _measured(self, minimum: Minimum) -> dict[str, float]:
        """Those parameters and amplitudes that the experiments constrain."""
        return {name: float(minimum.point[name]) for name in self.provenance.space.reported}


def best_fit(experiment: Experiment, data: ArrayLike | None = None) -> BestFit:
    """The lowest chi2 over the experiment's ranges, with its rivals.

    The chi2 values are the experiment's own, in float64. Data of your own that no point comes near
    are refused, with the likely causes.

    Args:
        experiment: what to fit.
        data: in the unit and the order of `experiment.observed`, which is the default.

    >>> import jaxsterile as js
    >>> round(js.best_fit(js.load("gallium")).delta_chi2_null)  # doctest: +SKIP
    29
    """
    check_some_point_is_near(checked_experiment(experiment), data)
    return global_minimum(experiment, data)


def check_some_point_is_near(experiment: Experiment, data: ArrayLike | None) -> None:
    """Refuse a user's data that the model cannot describe. Every number from them would be wrong.

    Experiments of the user's are judged one by one, since a tension between them is no mistake.
    """
    x = one_data_set(experiment, data)
    own = [source.name for source in experiment.sources if source.is_users]
    suspects = [([name], _CAUSES_IN_A_DESCRIPTION) for name in own]
    others = [name for name in names_with_absolute_chi2(experiment) if name not in own]
    if data is not None and others:
        suspects.append((others, _CAUSES_IN_DATA))
    for names, causes in suspects:
        part, its_data = experiment.part(names), x[experiment.bins_of(names)]
        if not is_hopeless(part, exact_misfit(part, its_data, part.space.null)):
            continue
        # Narrow ranges are a choice, so the model's own must fail too.
        whole = Experiment(part.measurements, part.physics.with_default_ranges())
        misfit = _lowest_misfit(part, its_data)
        if is_hopeless(part, misfit) and part.space != whole.space:
            misfit = min(misfit, _lowest_misfit(whole, its_data))
        if is_hopeless(part, misfit):
            raise InputError(
                f"no point comes near the data of {', '.join(names)}: the lowest chi2 is "
                f"{misfit:.3g} for {part.n_bins} bin(s). Likely causes: {causes}"
            )


def _lowest_misfit(experiment: Experiment, data: Float[np.ndarray, " bins"]) -> float:
    if not experiment.space.free:
        return exact_misfit(experiment, data, experiment.space.point_with())
    best = min((at for at, _ in _searched(experiment, data)), key=lambda at: at.chi2)
    return exact_misfit(experiment, data, best.point)


def global_minimum(experiment: Experiment, data: ArrayLike | None) -> BestFit:
    """`best_fit`, however badly it fits."""
    provenance = Provenance.of(experiment, data)
    data = one_data_set(experiment, data)
    space = experiment.space
    searches = _searched(experiment, data)
    lowest = min(at.chi2 for at, _ in searches)
    minima = [at for at, has_converged in searches if has_converged]
    if not minima or min(at.chi2 for at in minima) > lowest + _SEARCH_ERROR_CHI2:
        raise ConvergenceError("the fit did not converge: the data are far from every prediction")
    null = Minimum(space.null, float(exact_chi2(experiment, data, space.null)))
    # No oscillation comes first, so it wins a tie.
    candidates = [null, *minima] if space.holds_null else minima
    best, *others = sorted(candidates, key=lambda at: at.chi2)
    ceiling = null.chi2 if space.holds_null else np.inf
    highest_rival = min(best.chi2 + _RIVAL_DELTA_CHI2, ceiling - _SAME_AS_NULL_CHI2)
    rivals = _separate(experiment, data, best, [at for at in others if at.chi2 < highest_rival])
    miss = min(searches[0][0].chi2, ceiling) - best.chi2
    absolute = names_with_absolute_chi2(experiment)
    return BestFit(
        best=best,
        rivals=tuple(rivals[:_MOST_RIVALS]),
        chi2_null=null.chi2,
        data=data,
        provenance=provenance,
        goodness_of_fit=GoodnessOfFit.of(experiment, data, best.point),
        stand_ins=[name for name in experiment.names if name not in absolute],
        chance=float(np.exp(exact_log_chance(experiment, data, best.point))),
        search_miss=miss if miss > _SEARCH_ERROR_CHI2 else 0.0,
    )


def _searched(
    experiment: Experiment, data: Float[np.ndarray, " bins"]
) -> list[tuple[Minimum, bool]]:
    """Where each search ended, and whether it converged. The first is that of trials."""
    space = experiment.space
    found = searches_of(compile_kernel(experiment), rescaled(data, experiment.units))
    ended = found.point.broadcast()
    # Rounding must not take a point out of its range, nor move what is held.
    values = (
        np.clip(np.nan_to_num(value), each.lowest, each.high)
        for value, each in zip(space.free_values(ended), space.free, strict=True)
    )
    points = within_unitarity(space.point([np.asarray(each, float) for each in values]))
    chi2 = np.nan_to_num(exact_chi2(experiment, data, points), nan=np.inf)
    each_point = (jax.tree.map(float, point_from_rows(space.names, row)) for row in points.rows())
    minima = map(Minimum, each_point, chi2.tolist())
    return list(zip(minima, found.converged.tolist(), strict=True))


def _separate(
    experiment: Experiment, data: Float[np.ndarray, " bins"], best: Minimum, others: list[Minimum]
) -> list[Minimum]:
    """Those of some rising minima that a barrier parts from the nearest lower one."""
    if not others:
        return []
    space = experiment.space
    rows = np.array([at.point.rows()[0] for at in (best, *others)])
    along = rows[:, space.names.index("dm2" if space.dm2.is_free else space.free_names[0])]
    nearest = [abs(along[:k] - along[k]).argmin() for k in range(1, len(rows))]
    between = rows[1:, None] + _BETWEEN[:, None] * (rows[nearest] - rows[1:])[:, None]
    points = point_from_rows(space.names, between)
    barriers = exact_chi2(experiment, data, space.point(space.free_values(points))).max(axis=1)
    pairs = zip(others, barriers, nearest, along[1:], strict=True)
    return [
        at
        for at, barrier, k, place in pairs
        if barrier > at.chi2 + _LOWEST_BARRIER_CHI2 and abs(along[k] - place) > _SAME * abs(place)
    ]
