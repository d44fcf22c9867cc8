"""The goodness of fit: whether the best point describes the data at all."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import stats

from jaxsterile.experiments import Experiment
from jaxsterile.frequentist.chi2 import exact_misfit
from jaxsterile.physics import Point

# A fit is hopeless beyond this: over 7 sigma, and further than errors that are twice too small.
_HOPELESS_CHI2, _HOPELESS_CHI2_PER_DOF = 50.0, 5.0


@dataclass(frozen=True)
class GoodnessOfFit:
    """The squared residuals and pulls at the best fit, against the chi2 distribution."""

    chi2: float
    dof: int
    """The bins, less empty ones, free normalisations and fitted parameters."""
    p: float | None
    """None if no degree of freedom is left. It is only rough for bins of few counts."""

    @classmethod
    def of(
        cls, experiment: Experiment, data: Float[np.ndarray, " bins"], best: Point
    ) -> Self | None:
        """That of the parts that are no stand-ins. None if all of them are."""
        if not (names := names_with_absolute_chi2(experiment)):
            return None
        part = experiment.part(names)
        chi2 = max(exact_misfit(part, data[experiment.bins_of(names)], best), 0.0)
        dof = max(_measured_numbers(part) - len(part.space.parameters), 0)
        return cls(chi2, dof, float(stats.chi2.sf(chi2, dof)) if dof else None)

    def __str__(self) -> str:
        chance = "" if self.p is None else f", p = {self.p:.2g}"
        return f"chi2 = {self.chi2:.2f} for {self.dof} degree(s) of freedom{chance}"


def names_with_absolute_chi2(experiment: Experiment) -> list[str]:
    """The parts whose chi2 has a meaning by itself: neither stand-ins nor likelihood maps."""
    maps = [table.name for table in experiment.maps]
    return [s.name for s in experiment.sources if not s.is_stand_in and s.name not in maps]


def is_hopeless(experiment: Experiment, misfit: float) -> bool:
    """Whether a point with this misfit is nowhere near the data. NaN is not near."""
    return not misfit < _HOPELESS_CHI2 + _HOPELESS_CHI2_PER_DOF * _measured_numbers(experiment)


def _measured_numbers(experiment: Experiment) -> int:
    return sum(block.degrees_of_freedom for block in experiment.blocks)
