"""The global best fit of one data set, and its rivals."""

from dataclasses import asdict, dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsterile.errors import ConvergenceError, InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.experiment import checked_experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.experiments.units import rescaled
from jaxsterile.frequentist.chi2 import exact_chi2, exact_log_chance, exact_misfit
from jaxsterile.frequentist.goodness import GoodnessOfFit, is_hopeless, names_with_absolute_chi2
from jaxsterile.frequentist.significance import WilksPValue
from jaxsterile.kernel import Fits, compile_kernel
from jaxsterile.oscillation import CHANNELS, DM2_RANGE_EV2, NULL, Plane, Sterile
from jaxsterile.oscillation.parameters import HEADINGS, flat_points
from jaxsterile.runs.results import Result

_RIVAL_DELTA_CHI2 = 6.0
_MOST_RIVALS = 5
_SAME_LOG_DM2 = 0.01
_CAUSES_IN_A_DESCRIPTION = (
    "counts without a prediction, which are taken as ratios to no oscillation; "
    "a covariance that is fractional or inverse; "
    "a ratio of baselines that is already normalised to 1, and lacks the 1/L^2 that a reference "
    "baseline implies (set normalised_ratio); or data and errors in different units"
)
_CAUSES_IN_DATA = "bins in another order than that of .slices, or in another unit than .observed"


@dataclass(frozen=True)
class Minimum:
    """A local minimum of chi2. `dm2` is in eV^2, and means nothing without mixing."""

    dm2: float
    ue4: float
    chi2: float
    umu4: float = 0.0

    @property
    def point(self) -> Sterile:
        """Its parameters."""
        return Sterile(self.dm2, self.ue4, self.umu4)

    @property
    def sin2_2theta_ee(self) -> float:
        """Its amplitude of electron disappearance."""
        return float(self.point.sin2_2theta_ee)

    @property
    def sin2_2theta_mumu(self) -> float:
        """Its amplitude of muon disappearance."""
        return float(self.point.sin2_2theta_mumu)

    @property
    def sin2_2theta_mue(self) -> float:
        """Its amplitude of appearance."""
        return float(self.point.sin2_2theta_mue)


@dataclass(frozen=True, repr=False, eq=False)
class BestFit(Result, kind="best_fit"):
    """The lowest chi2 over the range, and up to five other minima within 6 of it."""

    best: Minimum
    rivals: tuple[Minimum, ...]
    chi2_null: float
    data: Float[np.ndarray, " bins"]
    provenance: Provenance
    goodness_of_fit: GoodnessOfFit | None = None
    """None if every experiment is a stand-in, and in results of formats 1 to 3."""
    stand_ins: list[str] = field(default_factory=list)
    """The experiments that `goodness_of_fit` leaves out."""
    chance: float = 0.0
    """The probability of these very data at the best fit. Only counts have any."""

    @property
    def point(self) -> Sterile:
        """The best-fit parameters."""
        return self.best.point

    @property
    def delta_chi2_null(self) -> float:
        """How much worse no oscillation fits."""
        return self.chi2_null - self.best.chi2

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
            "wilks": asdict(self.wilks),
            "goodness_of_fit": self.goodness_of_fit and asdict(self.goodness_of_fit),
        }

    def __str__(self) -> str:
        headings = [HEADINGS.get(name, name) for name in self._measured(self.best)]
        widths = [max(len(heading), 7) + 2 for heading in headings]
        lines = [f"{'':14}{''.join(map(str.rjust, headings, widths))}{'chi2':>10}{'delta':>8}"]
        rows = [("Best fit", self.best), *(("Rival minimum", rival) for rival in self.rivals)]
        for label, at in rows:
            cells = map(str.rjust, (f"{v:.4g}" for v in self._measured(at).values()), widths)
            lines.append(
                f"{label:14}{''.join(cells)}{at.chi2:10.2f}{at.chi2 - self.best.chi2:8.2f}"
            )
        null = "No oscillation".ljust(14 + sum(widths))
        null += f"{self.chi2_null:10.2f}{self.delta_chi2_null:8.2f}"
        return "\n".join([str(self.provenance), "", *lines, null, *self._goodness_lines()])

    def _goodness_lines(self) -> list[str]:
        left_out = f"; without {', '.join(self.stand_ins)}" if self.stand_ins else ""
        if self.goodness_of_fit is not None:
            return [f"Goodness of fit  {self.goodness_of_fit}{left_out}"]
        return ["Goodness of fit  none: these have no absolute chi2"] if self.stand_ins else []

    def _measured(self, minimum: Minimum) -> dict[str, float]:
        """Those parameters and amplitudes that the experiments constrain."""
        point, parameters = minimum.point, self.provenance.parameters
        if "dm2" not in parameters:  # The linear toy, whose points hold its A as amplitudes.
            return {"A_e": float(point.sin2_2theta_ee), "A_mu": float(point.sin2_2theta_mumu)}
        channels = CHANNELS if len(self.provenance.channels) > 1 else self.provenance.channels
        amplitudes = [Plane(channel).amplitude_name for channel in channels]
        return {name: float(getattr(point, name)) for name in [*parameters, *amplitudes]}


def best_fit(experiment: Experiment, data: ArrayLike | None = None) -> BestFit:
    """Fit `data` (default: the published) over dm2 0.01 to 100 eV^2 and every amplitude.

    The search is the one that pseudoexperiments get. The chi2 values are the experiment's own.
    Data of your own that no point comes near are refused, with the likely causes.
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
        if not is_hopeless(part, exact_misfit(part, its_data, NULL)):
            continue
        found = _searched(part, its_data)
        is_finite = np.isfinite([found.objective, found.log_dm2, *found.coordinates]).all(axis=0)
        best = min(_evaluated(part, its_data, found, is_finite), key=lambda at: at.chi2)
        if is_hopeless(part, misfit := exact_misfit(part, its_data, best.point)):
            raise InputError(
                f"no point comes near the data of {', '.join(names)}: the lowest chi2 is "
                f"{misfit:.3g} for {part.n_bins} bin(s). Likely causes: {causes}"
            )


def global_minimum(experiment: Experiment, data: ArrayLike | None) -> BestFit:
    """`best_fit`, however badly it fits."""
    provenance = Provenance.of(experiment, data)
    data = one_data_set(experiment, data)
    found = _searched(experiment, data)
    if not found.converged[found.objective.argmin()]:
        raise ConvergenceError("the fit did not converge: the data are far from every prediction")
    null, *minima = _evaluated(experiment, data, found, found.converged)
    # No oscillation comes first, so it wins a tie.
    best, *others = sorted([null, *minima], key=lambda at: at.chi2)
    kept = [best]
    for other in others:
        is_new = all(abs(np.log(other.dm2 / each.dm2)) > _SAME_LOG_DM2 for each in kept)
        is_new &= "dm2" in provenance.parameters
        if is_new and other.chi2 < min(best.chi2 + _RIVAL_DELTA_CHI2, null.chi2):
            kept.append(other)
    absolute = names_with_absolute_chi2(experiment)
    return BestFit(
        best,
        tuple(kept[1 : _MOST_RIVALS + 1]),
        null.chi2,
        data,
        provenance,
        GoodnessOfFit.of(experiment, data, best.point),
        [name for name in experiment.names if name not in absolute],
        float(np.exp(exact_log_chance(experiment, data, best.point))),
    )


def _searched(experiment: Experiment, data: Float[np.ndarray, " bins"]) -> Fits:
    return compile_kernel(experiment).local_minima(rescaled(data, experiment.units))


def _evaluated(
    experiment: Experiment,
    data: Float[np.ndarray, " bins"],
    found: Fits,
    is_wanted: Bool[ArrayLike, " searches"],
) -> list[Minimum]:
    """No oscillation, and then where some searches ended, with the experiment's own chi2."""
    rows = flat_points(NULL)[0]
    if np.any(is_wanted):
        with jax.enable_x64(True):
            widened = jax.tree.map(lambda field: field[is_wanted].astype(float), found)
            rows = np.vstack([rows, flat_points(compile_kernel(experiment).points(widened))[0]])
    dm2, ue4, umu4 = rows.T
    dm2 = np.clip(dm2, *DM2_RANGE_EV2)
    chi2 = exact_chi2(experiment, data, Sterile(dm2, ue4, umu4))
    return [Minimum(*map(float, each)) for each in zip(dm2, ue4, chi2, umu4, strict=True)]
