"""KARMEN and LSND: the 12C(nu_e, e-)12N cross section against energy, at two baselines."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Rate
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import AveragedOscillation, Independent, LogHistogram, Stacked

SOURCE = Source(
    name="karmen_lsnd",
    title="KARMEN/LSND",
    origin="digitised",
    citation='Conrad and Shaevitz, "Limits on electron neutrino disappearance from the KARMEN and '
    'LSND nu_e-carbon cross section data", Phys. Rev. D 85, 013017 (2012)',
)

# Energy in MeV; cross section and its uncorrelated error in 1e-42 cm^2. These figures, the
# baselines and the pulls are as transcribed for the SBN_3plusN global fit.
_KARMEN = [
    (28.70, 4.68, 1.26),
    (32.71, 6.31, 1.39),
    (36.55, 9.18, 1.52),
    (40.90, 13.17, 1.83),
    (45.42, 23.57, 2.47),
    (49.51, 36.77, 5.76),
]
_LSND = [
    (37.80, 11.42, 0.92),
    (41.48, 17.59, 1.31),
    (44.93, 21.39, 1.58),
    (47.89, 25.20, 2.23),
    (49.91, 35.17, 4.99),
]
# A cubic in MeV, highest power first, within 1% of Fukugita, Kohyama and Kubodera above 28 MeV.
_MODEL_CROSS_SECTION = (-2.5954e-4, 5.0028e-2, -1.5280, 12.876)
_COMMON_ERROR = 0.1389  # The flux and the cross-section model.
_OWN_ERRORS = (0.0533, 0.0714)  # KARMEN's and LSND's normalisations.


class _CommonFactor(eqx.Module):
    """The common normalisation that best fits the published data to a prediction.

    Each experiment's own normalisation multiplies the common one. Linearising that product about
    this value keeps the likelihood normal, and keeps the product's chi2 for the published data.
    """

    observed: Float[np.ndarray, " bins"]
    weights: Float[np.ndarray, "2 bins"]

    def __call__(self, prediction: Float[Array, " bins"]) -> Float[Array, ""]:
        information = jnp.sum(self.weights * prediction**2, axis=1)
        fitted = jnp.sum(self.weights * prediction * self.observed, axis=1) / information

        def towards_zero_slope(_: Array, common: Array) -> Array:
            own_errors = jnp.array(_OWN_ERRORS)
            weight = 1 / (1 / information + (common * own_errors) ** 2)
            widening = common * (own_errors * weight * (fitted - common)) ** 2
            total = jnp.sum(weight * fitted + widening) + _COMMON_ERROR**-2
            return total / (jnp.sum(weight) + _COMMON_ERROR**-2)

        return jax.lax.fori_loop(0, 4, towards_zero_slope, jnp.ones_like(fitted[0]))


def _exposure(near_m: float, far_m: float, centres_mev: Float[np.ndarray, " bins"]) -> Independent:
    # A bin is as wide as the step from the point before. With no further smearing, that gives
    # the published best fit.
    steps_mev = np.diff(centres_mev)
    half_widths_mev = np.r_[steps_mev[0], steps_mev] / 2
    energies = LogHistogram.flat(centres_mev - half_widths_mev, centres_mev + half_widths_mev)
    return Independent(LogHistogram.flat(near_m, far_m), energies)


def _build(options: Options) -> Measurement:
    energy_mev, observed, error = np.transpose(_KARMEN + _LSND)
    is_karmen = np.arange(len(observed)) < len(_KARMEN)
    karmen_mev = energy_mev[is_karmen]
    lsnd_mev = energy_mev[~is_karmen]
    exposure = Stacked([_exposure(16.2, 19.2, karmen_mev), _exposure(25.475, 34.225, lsnd_mev)])
    common = _CommonFactor(observed, np.array([is_karmen, ~is_karmen]) / error**2)
    labels = ("Neutrino energy [MeV]", "Cross section [$10^{-42}$ cm$^2$]")
    return Measurement(
        source=SOURCE,
        panels=(
            Panel("KARMEN", *labels, tuple(karmen_mev)),
            Panel("LSND", *labels, tuple(lsnd_mev)),
        ),
        observed=observed,
        covariance=np.diag(error**2),
        prediction=Rate(
            np.polyval(_MODEL_CROSS_SECTION, energy_mev), AveragedOscillation.over(exposure)
        ),
        pulls=(
            Pull("carbon_common_normalisation", np.full(len(observed), _COMMON_ERROR), True),
            Pull("karmen_carbon_normalisation", _OWN_ERRORS[0] * is_karmen, True, common),
            Pull("lsnd_carbon_normalisation", _OWN_ERRORS[1] * ~is_karmen, True, common),
        ),
    )


ENTRY = Entry(SOURCE, bins=11, groups=("seven", "nue", "builtin", "all"), position=70, build=_build)
