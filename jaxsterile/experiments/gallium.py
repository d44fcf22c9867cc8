"""What the gallium source experiments share: neutrino lines and one cross section."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Choice
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, Stacked

Isotope = Literal["Cr51", "Ar37"]

# Energy in MeV, branching fraction, and Bahcall's cross section in 1e-46 cm^2. The last two
# only weight the lines against each other.
_LINES: dict[Isotope, list[tuple[float, float, float]]] = {
    "Cr51": [
        (0.747, 0.8163, 60.8),
        (0.752, 0.0849, 61.5),
        (0.427, 0.0895, 26.7),
        (0.432, 0.0093, 27.1),
    ],
    "Ar37": [(0.811, 0.902, 70.1), (0.813, 0.098, 70.3)],
}


@dataclass(frozen=True)
class CrossSection:
    """Capture on gallium-71 for each source, in 1e-45 cm^2, and its relative error."""

    cr51: float
    ar37: float
    error: float
    error_scales_prediction: bool = True

    def of(self, isotope: Isotope) -> float:
        """The cross section for one source."""
        return self.cr51 if isotope == "Cr51" else self.ar37


# Table I of Giunti et al., "Gallium anomaly: critical view from the global picture of nu_e and
# anti-nu_e disappearance". Where the error is asymmetric, the side that explains a deficit is used.
MODELS = {
    "bahcall": CrossSection(5.81, 7.00, 0.028),
    "ground_state": CrossSection(5.539, 6.625, 0.019 / 5.539),
    "haxton": CrossSection(6.39, 7.72, 0.65 / 6.39),
    "frekers": CrossSection(5.92, 7.15, 0.11 / 5.92),
    "kostensalo": CrossSection(5.67, 6.80, 0.06 / 5.67),
    "semenov": CrossSection(5.938, 7.169, 0.116 / 5.938),
    # The 2023 calculation of Elliott et al., at second hand.
    "elliott": CrossSection(5.71, 6.88, 0.10 / 5.71),
    # BEST's symmetric 3.6%. Only on the measured rate does it give their significance.
    "bahcall_3.6": CrossSection(5.81, 7.00, 0.036),
    "bahcall_3.6_measured": CrossSection(5.81, 7.00, 0.036, error_scales_prediction=False),
}
GALLIUM_MODEL = Choice("gallium_model", "bahcall", "{} cross section", tuple(MODELS))


@dataclass(frozen=True)
class Irradiation:
    """A measured rate over the prediction with Bahcall's cross section, less that one's error."""

    name: str
    isotope: Isotope
    ratio: float
    error: float
    baselines: LogHistogram


def gallium_measurement(
    source: Source, irradiations: Sequence[Irradiation], model_name: str
) -> Measurement:
    """The irradiations as a measurement, with the pull that all gallium experiments share."""
    model = MODELS[model_name]
    bahcall = MODELS["bahcall"]
    observed = np.array([each.ratio for each in irradiations])
    unoscillated = np.array(
        [model.of(each.isotope) / bahcall.of(each.isotope) for each in irradiations]
    )
    lines = Stacked([Independent(each.baselines, _energies(each.isotope)) for each in irradiations])
    relative = model.error_scales_prediction
    shift = model.error * (np.ones_like(observed) if relative else observed)
    names = tuple(each.name for each in irradiations)
    return Measurement(
        source=source,
        panels=(Panel("", "", "Rate / Bahcall's prediction", names=names),),
        observed=observed,
        covariance=np.diag([each.error**2 for each in irradiations]),
        prediction=Rate(unoscillated, AveragedOscillation.over(lines)),
        pulls=(Pull("gallium_cross_section", shift, relative),),
    )


def _energies(isotope: Isotope) -> LogHistogram:
    energy_mev, branching, cross_section = np.transpose(_LINES[isotope])
    return LogHistogram.from_samples(energy_mev, branching * cross_section)
