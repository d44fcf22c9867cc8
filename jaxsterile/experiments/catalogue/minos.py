"""MINOS and MINOS+: charged and neutral currents in two detectors, from the official release.

The atmospheric splitting and theta23 are profiled, as linear pulls about the published best fit.
Like every other systematic error here, they scale with the prediction.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy import linalg

from jaxsterile.experiments.blocks.means import predicted
from jaxsterile.experiments.covariances import ScaledCovariance
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.predictions import Linear, check_is_three_plus_one
from jaxsterile.experiments.settings import Options
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import (
    NULL,
    AtOneBaseline,
    AveragedOscillation,
    Channel,
    LogHistogram,
    Physics,
    Point,
)
from jaxsterile.physics.rotations import FLAVOURS, PAIRS, interference, light_mixing, mixing_matrix

if TYPE_CHECKING:
    from uproot import ReadOnlyDirectory

SOURCE = Source(
    name="minos",
    title="MINOS/MINOS+",
    origin="official",
    citation='Adamson et al., "Search for sterile neutrinos in MINOS and MINOS+ using a '
    'two-detector fit", Phys. Rev. Lett. 122, 091803 (2019)',
    caveat="theta34 is held at 0.",
)

_DM2_21_EV2 = 7.54e-5
_THETA12_RAD, _THETA13_RAD = 0.5540758073, 0.149116
DM2_32_EV2 = 2.43005123913582e-3
THETA23_RAD = 0.92859822870493
DM2_32_PRIOR_EV2, DM2_32_ERROR_EV2 = 2.5e-3, 5e-4
_THETA23_ERROR_RAD = 0.1  # As good as free: three times more moves chi2 by 0.02 at the limit.
_STEP_SIGMAS = 1e-3

# The release's components. Each is weighted by `level + sign * (the interference of two flavours)`.
_COMPONENTS = {
    "NuMu": ("mu", "mu", 1, 1),
    "TrueNC": ("mu", "sterile", 1, -1),
    "BeamNue": ("e", "e", 1, 1),
    "AppNue": ("mu", "e", 0, 1),
    "AppNuTau": ("mu", "tau", 0, 1),
}
_SAMPLES = {
    "FDCC": "Far, charged current",
    "NDCC": "Near, charged current",
    "FDNC": "Far, neutral current",
    "NDNC": "Near, neutral current",
}
_BASELINES_M = {"FD": 735e3, "ND": 1040.0}
_SMALLEST_SYSTEMATIC = 0.011  # Of a bin: the root of the covariance's lowest eigenvalue.
# At full mixing. In the far detector single simulated events leave ripples of this size.
_SPLINE_SIGMAS = {"FD": 0.25, "ND": 0.02}


class FourFlavours(Linear):
    """The far detector sees atmospheric oscillations, so every pair of masses interferes."""

    events: Float[np.ndarray, "components bins"]
    """For a probability of 1."""
    oscillations: tuple[AveragedOscillation, ...]
    """For each sample, of every component's bins."""
    light_ev2: Float[np.ndarray, " 3"]
    light_mixing: Float[np.ndarray, "3 3"]

    def with_atmospheric(self, dm2_32_ev2: float, theta23_rad: float) -> Self:
        """The prediction at other atmospheric parameters."""
        return replace(self, **_light_states(dm2_32_ev2, theta23_rad))

    @property
    def channels(self) -> tuple[Channel, ...]:
        return ("mumu",)

    @property
    def reads(self) -> frozenset[str]:
        # It also depends on U_e4, too weakly to measure it. A fit that has U_e4 includes that.
        return frozenset({"dm2", "umu4"})

    def under(self, physics: Physics) -> Self:
        check_is_three_plus_one(physics, "its neutral currents need all four flavours of 3+1")
        return super().under(physics)

    def weights(self, point: Point) -> Float[Array, " terms"]:
        matrix = mixing_matrix(point, self.light_mixing)
        starts, ends, _, signs = zip(*_COMPONENTS.values(), strict=True)
        start, end = (matrix[np.array([*map(FLAVOURS.index, each)])] for each in (starts, ends))
        by_pair = interference(start, end).T * np.array(signs, float)
        return jnp.concatenate([jnp.ones(1), by_pair.ravel()])

    def templates(self, dm2: ArrayLike) -> Float[Array, "terms bins"]:
        masses = jnp.append(self.light_ev2, dm2)
        levels = np.array([level for _, _, level, _ in _COMPONENTS.values()], float)
        rows = [jnp.sum(levels[:, None] * self.events, axis=0, keepdims=True)]
        for j, k in PAIRS:
            splitting = jnp.abs(masses[k] - masses[j])
            averages = [each.sine_squared(splitting) for each in self.oscillations]
            rows.append(self.events * jnp.hstack([x.reshape(len(levels), -1) for x in averages]))
        return jnp.vstack(rows)


def _light_states(dm2_32_ev2: float, theta23_rad: float) -> dict[str, Any]:
    return {
        "light_ev2": np.cumsum([0.0, _DM2_21_EV2, dm2_32_ev2]),
        "light_mixing": light_mixing(_THETA12_RAD, _THETA13_RAD, theta23_rad),
    }


def atmospheric_shifts(prediction: FourFlavours) -> Float[np.ndarray, "2 bins"]:
    """How one sigma of each atmospheric parameter moves the prediction of three flavours."""
    steps = _STEP_SIGMAS * np.diag([DM2_32_ERROR_EV2, _THETA23_ERROR_RAD])
    moved = (prediction.with_atmospheric(*at) for at in steps + np.array([DM2_32_EV2, THETA23_RAD]))
    null, *others = (predicted((each,), NULL) for each in (prediction, *moved))
    return (np.array(others) - null) / _STEP_SIGMAS


def _both_runs(file: "ReadOnlyDirectory", name: str) -> tuple[np.ndarray, np.ndarray]:
    """A histogram of MINOS plus that of MINOS+, and the edges of its first axis."""
    first, second = (file[f"{name}_{run}"] for run in ("minos", "minosPlus"))
    return first.values().astype(float) + second.values(), first.axis(0).edges()


def _build(options: Options) -> Measurement:
    import uproot

    observed, panels, events, oscillations = [], [], [], []
    with uproot.open(Release.named("minos").directory / "dataRelease.root") as file:
        for sample, title in _SAMPLES.items():
            counts, edges_gev = _both_runs(file, f"data{sample}")
            observed.append(counts)
            panels.append(Panel.between(title, "Energy [GeV]", "Events", edges_gev))
            # These are against L/E in km/GeV, which is m/MeV.
            matrices = [_both_runs(file, f"hRecoToTrue{sample}Selected{c}") for c in _COMPONENTS]
            rows = np.vstack([matrix.T for matrix, _ in matrices])
            events.append(rows.sum(axis=1).reshape(len(_COMPONENTS), -1))
            l_over_e = LogHistogram.from_bins(matrices[0][1], rows)
            exposure = AtOneBaseline(l_over_e, _BASELINES_M[sample[:2]])
            errors = np.sqrt(counts + (_SMALLEST_SYSTEMATIC * counts) ** 2)
            tolerance = _SPLINE_SIGMAS[sample[:2]] * errors / events[-1]
            oscillations.append(AveragedOscillation.over(exposure, tolerance=tolerance.ravel()))
        flat = [np.array(file[f"Total{c}Covar"].member("fElements"), float) for c in ("CC", "NC")]
    fractional = linalg.block_diag(*(each.reshape(round(each.size**0.5), -1) for each in flat))
    light = _light_states(DM2_32_EV2, THETA23_RAD)
    prediction = FourFlavours(np.hstack(events), tuple(oscillations), **light)
    null = predicted((prediction,), NULL)
    shifts = atmospheric_shifts(prediction)
    covariance = ScaledCovariance(
        null,
        fractional * np.outer(null, null) + shifts.T @ shifts,
        chi2_offset=((DM2_32_EV2 - DM2_32_PRIOR_EV2) / DM2_32_ERROR_EV2) ** 2,
    )
    return Measurement.with_varying(
        SOURCE, panels, np.concatenate(observed), prediction, covariance
    )


ENTRY = Entry(
    SOURCE, bins=145, groups=("numu", "all"), position=120, build=_build, releases=("minos",)
)
