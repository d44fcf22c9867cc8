"""The global best fit of one data set, and its rivals."""

from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsterile.errors import ConvergenceError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, checked_experiment, one_data_set
from jaxsterile.frequentist.scanning import exact_chi2
from jaxsterile.frequentist.significance import WilksPValue
from jaxsterile.kernel import compile_kernel
from jaxsterile.oscillation import CHANNELS, DM2_RANGE_EV2, NULL, Plane, Sterile
from jaxsterile.oscillation.parameters import HEADINGS, flat_points
from jaxsterile.runs.results import Result

_RIVAL_DELTA_CHI2 = 6.0
_MOST_RIVALS = 5
_SAME_LOG_DM2 = 0.01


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
        return "\n".join([str(self.provenance), "", *lines, null])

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
    """
    provenance = Provenance.of(checked_experiment(experiment), data)
    data, kernel = one_data_set(experiment, data), compile_kernel(experiment)
    found = kernel.local_minima(data)
    if not found.converged[found.objective.argmin()]:
        raise ConvergenceError("the fit did not converge: the data are far from every prediction")
    with jax.enable_x64(True):
        widened = jax.tree.map(lambda field: field[found.converged].astype(float), found)
        rows, _ = flat_points(kernel.points(widened))
    # No oscillation comes first, so it wins a tie.
    dm2, ue4, umu4 = np.vstack([flat_points(NULL)[0], rows]).T
    dm2 = np.clip(dm2, *DM2_RANGE_EV2)
    chi2 = exact_chi2(experiment, data, Sterile(dm2, ue4, umu4))

    best, *others = (
        Minimum(*map(float, (dm2[i], ue4[i], chi2[i], umu4[i])))
        for i in chi2.argsort(kind="stable")
    )
    kept = [best]
    for other in others:
        is_new = all(abs(np.log(other.dm2 / each.dm2)) > _SAME_LOG_DM2 for each in kept)
        is_new &= "dm2" in provenance.parameters
        if is_new and other.chi2 < min(best.chi2 + _RIVAL_DELTA_CHI2, chi2[0]):
            kept.append(other)
    return BestFit(best, tuple(kept[1 : _MOST_RIVALS + 1]), float(chi2[0]), data, provenance)
