"""The global best fit of one data set, and its rivals."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, one_data_set
from jaxsterile.frequentist.scanning import exact_chi2
from jaxsterile.frequentist.significance import WilksPValue
from jaxsterile.kernel import compile_kernel
from jaxsterile.oscillation import DM2_RANGE_EV2, Sterile
from jaxsterile.runs.results import Result

_RIVAL_DELTA_CHI2 = 6.0
_MOST_RIVALS = 5
_SAME_LOG_DM2 = 0.01


@dataclass(frozen=True)
class Minimum:
    """A local minimum of chi2. `dm2` is in eV^2, and means nothing if `ue4` is 0."""

    dm2: float
    ue4: float
    chi2: float

    @property
    def point(self) -> Sterile:
        """Its parameters."""
        return Sterile(self.dm2, self.ue4)

    @property
    def sin2_2theta_ee(self) -> float:
        """Its amplitude."""
        return float(self.point.sin2_2theta_ee)


@dataclass(frozen=True, repr=False, eq=False)
class BestFit(Result, kind="best_fit"):
    """The lowest chi2 over the range, and up to five other minima within 6 of it."""

    best: Minimum
    rivals: tuple[Minimum, ...]
    chi2_null: float
    data: Float[np.ndarray, " bins"]
    provenance: Provenance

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
        return WilksPValue.of(self.delta_chi2_null)

    def __str__(self) -> str:
        header = (
            f"{'':16}{'dm2 [eV^2]':>10}{'|Ue4|':>8}{'sin^2 2theta':>14}{'chi2':>10}{'delta':>8}"
        )
        rows = [("Best fit", self.best), *(("Rival minimum", rival) for rival in self.rivals)]
        lines = [
            f"{label:16}{at.dm2:10.4g}{at.ue4:8.3f}{at.sin2_2theta_ee:14.3g}"
            f"{at.chi2:10.2f}{at.chi2 - self.best.chi2:8.2f}"
            for label, at in rows
        ]
        null = f"{'No oscillation':48}{self.chi2_null:10.2f}{self.delta_chi2_null:8.2f}"
        return "\n".join([str(self.provenance), "", header, *lines, null])


def best_fit(experiment: Experiment, data: ArrayLike | None = None) -> BestFit:
    """Fit `data` (default: the published) over dm2 0.01 to 100 eV^2 and every amplitude.

    The search is the one that pseudoexperiments get. The chi2 values are the experiment's own.
    """
    provenance = Provenance.of(experiment, data)
    data = one_data_set(experiment, data)
    found = compile_kernel(experiment).local_minima(data)
    if not found.converged[found.objective.argmin()]:
        raise ConvergenceError("the fit did not converge: the data are far from every prediction")
    # No oscillation comes first, so it wins a tie.
    dm2 = np.clip(np.exp(np.r_[0.0, found.log_dm2[found.converged]]), *DM2_RANGE_EV2)
    amplitude = np.clip(np.r_[0.0, found.amplitude[found.converged]], 0, 1)
    ue4 = np.asarray(Sterile.from_amplitude(dm2, amplitude).ue4)
    chi2 = exact_chi2(experiment, data, dm2, ue4)

    best, *others = (
        Minimum(float(dm2[i]), float(ue4[i]), float(chi2[i])) for i in chi2.argsort(kind="stable")
    )
    kept = [best]
    for other in others:
        is_new = all(abs(np.log(other.dm2 / each.dm2)) > _SAME_LOG_DM2 for each in kept)
        if is_new and other.chi2 < min(best.chi2 + _RIVAL_DELTA_CHI2, chi2[0]):
            kept.append(other)
    return BestFit(best, tuple(kept[1 : _MOST_RIVALS + 1]), float(chi2[0]), data, provenance)
