"""KATRIN: a stand-in for the integral tritium spectrum of the first five campaigns.

The measured spectra could not be had. `scripts/derive_katrin.py` infers residuals with which this
model reproduces the published 95% limit. They are not KATRIN's measurement.

A heavy state of mass m takes the share |U_e4|^2 of the decays, whose spectrum ends m lower. The
normalisation, the endpoint and the background are free, and the light states have no mass.
"""

import math
from importlib import resources
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import ndimage, signal, stats

from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.measurement import Measurement, Pull
from jaxsterile.experiments.predictions import Bins, OfHeavyStates
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import HeavyStates
from jaxsterile.physics.parameters import MIN_DM2_EV2
from jaxsterile.physics.points import MAX_DM2_EV2
from jaxsterile.physics.tables import ShapeTable

SOURCE = Source(
    name="katrin",
    title="KATRIN",
    origin="derived from published figures",
    citation='Acharya et al., "Sterile-neutrino search based on 259 days of KATRIN data", '
    "Nature 648, 70 (2025)",
    caveat="Its bins are no measured spectrum; far beyond the limit it is an extrapolation.",
)
RESIDUALS_FILE = "katrin_derived_residuals.csv"

# The apparatus, and the second campaign's set points, are as in the collaboration's code Samak.
# The hours have 3.8% moved to the 14 lowest points, which gives the published 36 million counts.
_SET_POINTS_EV_AND_HOURS = [
    (18534.14, 30.6), (18536.11, 30.6), (18538.10, 30.6), (18540.11, 30.6), (18542.11, 30.6),
    (18544.11, 30.6), (18546.10, 30.6), (18548.12, 34.6), (18550.11, 41.6), (18552.12, 51.4),
    (18554.13, 65.3), (18556.13, 85.5), (18558.12, 115.0), (18560.11, 157.8), (18562.11, 248.4),
    (18563.11, 290.0), (18564.12, 331.6), (18565.11, 373.2), (18566.11, 291.1), (18567.11, 206.7),
    (18568.11, 206.7), (18570.01, 206.7), (18572.12, 206.7), (18574.12, 206.5), (18579.11, 206.7),
    (18589.12, 206.7), (18619.11, 206.7), (18709.11, 206.7),
]  # fmt: skip
_RETARDING_EV, _HOURS = np.transpose(_SET_POINTS_EV_AND_HOURS)
_ENDPOINT_EV = 18573.7
_ELECTRON_MASS_EV = 510_999.0
_SOURCE_FIELD_T, _PINCH_FIELD_T, _ANALYSING_FIELD_T = 2.52, 4.23, 6.3e-4
_LOWEST_COSINE = math.sqrt(1 - _SOURCE_FIELD_T / _PINCH_FIELD_T)
_INELASTIC_CROSS_SECTION_CM2 = 3.637e-18
_COLUMN_DENSITY_PER_CM2 = 3.8e17  # Assumed, as a mean over the campaigns.
_RATE_PER_S_EV3 = 0.010849  # From the half-life, the flux tube and the efficiency.
# Weight, mean and width in eV, fitted to the final states of Saenz, Jonsell and Froelich.
_FINAL_STATES = ((0.574, 1.75, 0.44), (0.171, 28.25, 2.09), (0.090, 36.0, 1.81))
# Sized so that the error of the light mass squared is the published 0.14 eV^2.
_COLUMN_DENSITY_ERROR = 0.007
_BROADENING_EV2 = 0.08

_STEP_EV = 0.02
_ENERGIES_EV = _STEP_EV * np.arange(2501)
_MOST_SCATTERINGS = 4  # A fifth takes more than the whole range.
_LOG_STEP = 0.01  # Of the table in ln m^2.
_PADDING = 16

PerSetPoint = Float[np.ndarray, " set_points"]
Spectrum = Float[np.ndarray, " energies"]


class Run(NamedTuple):
    """What is assumed of the campaigns. The residuals belong to these values."""

    hours: float = float(_HOURS.sum())
    background_per_s: float = 0.17
    systematic_scale: float = 1.0
    """A factor on both pulls."""


def scattering_chances(column_density_per_cm2: float) -> Float[np.ndarray, " scatterings"]:
    """Those of 0, 1, 2... inelastic scatterings, over all depths and accepted angles."""
    middles = (np.arange(200) + 0.5) / 200
    cosines = _LOWEST_COSINE + (1 - _LOWEST_COSINE) * middles
    means = column_density_per_cm2 * _INELASTIC_CROSS_SECTION_CM2 * middles[:, None] / cosines
    return np.array([stats.poisson.pmf(k, means).mean() for k in range(_MOST_SCATTERINGS + 1)])


def _convolved(first: Spectrum, density_per_ev: Spectrum) -> Spectrum:
    return signal.fftconvolve(first, density_per_ev)[: len(first)] * _STEP_EV


def _response(column_density_per_cm2: float) -> Spectrum:
    """The chance that a decay is counted, against the energy that it has to spare."""
    lorentz_factor = 2 / (2 + _ENDPOINT_EV / _ELECTRON_MASS_EV)
    sin2_angle = _ENERGIES_EV / _ENDPOINT_EV * _SOURCE_FIELD_T / _ANALYSING_FIELD_T * lorentz_factor
    cosine = np.sqrt(1 - np.minimum(sin2_angle, 1 - _LOWEST_COSINE**2))
    transmitted = (1 - cosine) / (1 - _LOWEST_COSINE)

    excitation = 0.204 * np.exp(-2 * ((_ENERGIES_EV - 12.6) / 1.85) ** 2)
    ionisation = 0.0556 / (1 + 4 * ((_ENERGIES_EV - 14.3) / 12.5) ** 2)
    loss_per_ev = np.where(_ENERGIES_EV < 14.09, excitation, ionisation)
    response = np.zeros_like(transmitted)
    for chance in scattering_chances(column_density_per_cm2):
        response += chance * transmitted
        transmitted = _convolved(transmitted, loss_per_ev)

    final_states = [weight * stats.norm.pdf(_ENERGIES_EV, *at) for weight, *at in _FINAL_STATES]
    return _convolved(response, np.sum(final_states, axis=0))


def signal_per_s(
    masses_ev2: Float[np.ndarray, " masses"],
    *,
    endpoint_ev: float = _ENDPOINT_EV,
    column_density_per_cm2: float = _COLUMN_DENSITY_PER_CM2,
) -> Float[np.ndarray, "masses set_points"]:
    """The rate at each set point if the neutrino had this squared mass."""
    # The phase space E sqrt(E^2 - m^2), integrated over each step of the neutrino's energy.
    below = np.maximum(_ENERGIES_EV**2 - masses_ev2[:, None], 0) ** 1.5 / 3
    spare_ev = endpoint_ev - _RETARDING_EV - (_ENERGIES_EV[1:, None] - _STEP_EV / 2)
    counted = np.interp(spare_ev, _ENERGIES_EV, _response(column_density_per_cm2), left=0)
    return _RATE_PER_S_EV3 * np.diff(below) @ counted


class _TritiumSpectrum(OfHeavyStates):
    null: PerSetPoint
    lost: ShapeTable
    """The share of each count that is lost if every decay gives a state of this squared mass."""

    def of_states(self, states: HeavyStates) -> Bins:
        lost = jax.vmap(self.lost)(states.masses_ev2)[:, 0]
        return self.null * (1 - jnp.sum(states.electron_shares[:, None] * lost, axis=0))


def stand_in(residuals: PerSetPoint, run: Run = Run()) -> Measurement:  # noqa: B008
    """The model, with data that lie so many statistical errors from no oscillation."""
    seconds = 3600 * _HOURS * run.hours / _HOURS.sum()

    def counts(mass_ev2: float = 0.0, **changed: float) -> PerSetPoint:
        return seconds * signal_per_s(np.array([mass_ev2]), **changed)[0]

    massless = counts()
    null = massless + seconds * run.background_per_s

    first = math.log(MIN_DM2_EV2) - _PADDING * _LOG_STEP
    log_masses = np.arange(first, math.log(MAX_DM2_EV2) + _PADDING * _LOG_STEP, _LOG_STEP)
    lost = (massless - seconds * signal_per_s(np.exp(log_masses))) / null
    coefficients = ndimage.spline_filter1d(lost, axis=0)[:, None].astype(np.float32)
    with jax.ensure_compile_time_eval():
        table = ShapeTable(jnp.asarray(coefficients), first, _LOG_STEP)

    denser = counts(column_density_per_cm2=_COLUMN_DENSITY_PER_CM2 * (1 + _COLUMN_DENSITY_ERROR))
    per_mass_ev2 = (counts(1e-3) - massless) / 1e-3
    shifts = {"column_density": denser - massless, "broadening": _BROADENING_EV2 * per_mass_ev2}
    per_endpoint_ev = counts(endpoint_ev=_ENDPOINT_EV + 0.05) - counts(
        endpoint_ev=_ENDPOINT_EV - 0.05
    )
    labels = "Retarding energy less the endpoint [eV]", "Counts"
    return Measurement(
        source=SOURCE,
        panels=(Panel("", *labels, tuple(_RETARDING_EV - _ENDPOINT_EV)),),
        observed=null + residuals * np.sqrt(null),
        covariance=np.diag(null),
        prediction=_TritiumSpectrum(null, table),
        pulls=tuple(
            Pull(f"katrin_{name}", run.systematic_scale * shift) for name, shift in shifts.items()
        ),
        free_templates=np.array([massless, per_endpoint_ev / 0.1, seconds]),
    )


def _build(options: Options) -> Measurement:
    text = (resources.files(__package__) / RESIDUALS_FILE).read_text(encoding="utf-8")
    return stand_in(np.loadtxt(text.splitlines()))


ENTRY = Entry(SOURCE, bins=28, groups=("nue", "builtin", "all"), position=72, build=_build)
