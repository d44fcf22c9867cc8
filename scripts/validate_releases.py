"""Experiments against their publications, beyond the best fits of compare_publications.py.

python scripts/validate_releases.py [CHECKS]
"""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, optimize
from scipy.interpolate import RegularGridInterpolator

import jaxsterile as js
from jaxsterile.experiments.blocks.varying import factorised_terms
from jaxsterile.experiments.catalogue import dayabay, minos
from jaxsterile.experiments.covariances import ScaledCovariance
from jaxsterile.experiments.files import Release
from jaxsterile.frequentist.chi2 import exact_chi2
from jaxsterile.frequentist.contours import Exclusion
from jaxsterile.frequentist.limit_rows import RowsJob
from jaxsterile.frequentist.planes import profiled_points
from jaxsterile.kernel import compile_kernel
from jaxsterile.physics import Plane
from jaxsterile.physics.known import KNOWN
from jaxsterile.runs.precision import for_tracing

CHECKS = ("neos", "dayabay", "miniboone", "minos", "microboone_2025")
MINOS_DM2 = (0.02, 0.05, 0.1, 0.5, 1, 3, 10, 30, 100)
# The 95% limits on sin^2 2theta_ee against dm2, from third parties' digitisations.
NEOS_TURNING_POINTS = {
    0.4: 0.026, 0.56: 0.0039, 0.87: 0.018, 1.11: 0.0059, 1.3: 0.032, 1.5: 0.0042,
    1.74: 0.081, 2.04: 0.0056, 2.4: 0.135, 2.7: 0.0060, 3.04: 0.142, 3.45: 0.021,
}  # fmt: skip
NEOS_P_VALUE = 0.082
MICROBOONE_LIMITS = {
    0.4: 0.58, 0.6: 0.33, 1: 0.229, 1.5: 0.208, 2.5: 0.252, 4.4: 0.141, 7: 0.24, 15: 0.28, 40: 0.28
}  # fmt: skip


def neos_over_published(neos: js.Experiment, trials: int) -> list[np.ndarray]:
    """Our Feldman-Cousins limit over the published one, at each of that one's turning points.

    The second list has our critical values shifted, to give no oscillation the published p-value.
    """
    dm2, published = np.transpose(list(NEOS_TURNING_POINTS.items()))
    factors = np.geomspace(0.4, 2.5, 9)
    points = js.Sterile.from_amplitude(dm2[:, None], published[:, None] * factors)
    critical = js.run_trials(neos, points, trials=trials, progress=False).critical_values(0.95)
    found = js.best_fit(neos)
    margin = exact_chi2(neos, found.data, points) - found.best.chi2 - critical
    at_null = js.run_trials(neos, trials=4 * trials, progress=False)
    shift = float(at_null.critical_values(1 - NEOS_P_VALUE)) - found.delta_chi2_null
    return [Exclusion(dm2, factors, margin + each).upper_limit for each in (0, shift)]


def dayabay_three_flavours() -> dict[str, tuple[float, float]]:
    """The values and errors of a fit in which the splitting has no prior."""
    (measurement,) = js.load("dayabay").measurements
    shifts = {pull.name: pull.shift for pull in measurement.pulls}
    templates = np.vstack([measurement.free_templates, shifts.pop("dayabay_dm2_32")])
    others = np.array(list(shifts.values()))
    weighted = linalg.solve(measurement.covariance + others.T @ others, templates.T).T
    covariance = linalg.inv(weighted @ templates.T)
    null = measurement.prediction.unoscillated + measurement.prediction.background
    steps = np.array([dayabay.SIN2_THETA13_STEP, dayabay.DM2_32_ERROR_EV2])
    changes = (covariance @ weighted @ (measurement.observed - null))[-2:] * steps
    errors = np.sqrt(np.diag(covariance))[-2:] * steps
    share = KNOWN.sin2_theta13 + changes[0]
    return {
        "sin2_2theta13": (4 * share * (1 - share), 4 * (1 - 2 * share) * errors[0]),
        "dm2_32": (KNOWN.dm2_32_ev2 + changes[1], errors[1]),
    }


def miniboone_against_its_surface(stride: int = 1) -> np.ndarray:
    """Our -2 ln L less the official, at the nodes within 30 of the minimum."""
    (file,) = (release := Release.named("miniboone_surface")).sha256
    table = np.loadtxt(release.fetch() / file, skiprows=1)
    dm2, amplitude, official = table[table[:, 2] < table[:, 2].min() + 30][::stride].T
    miniboone, plane = js.load("miniboone"), Plane("mue")
    points = miniboone.space.on_plane(plane, dm2, plane.mixing_of(amplitude))
    return exact_chi2(miniboone, miniboone.measurements[0].observed, points) - official


def microboone_over_published(trials: int = 2048) -> np.ndarray:
    """The observed 95% CLs limit as `sensitivity` finds it, but only at the published points."""
    microboone, plane = js.load("microboone_2025"), Plane("ee")
    dm2, published = np.transpose(list(MICROBOONE_LIMITS.items()))
    amplitude, data = np.geomspace(0.05, 1, 24), microboone.own_data(None)
    points = profiled_points(microboone, data, plane, (dm2, np.asarray(plane.mixing_of(amplitude))))
    kernel, level = compile_kernel(microboone), 0.95
    job = RowsJob(kernel, points.broadcast(), None, data, level, trials, seed=0, size=len(dm2))
    margin = np.log1p(-level) - job(0)["log_cls"][:, -1]
    return Exclusion(dm2, amplitude, margin).upper_limit / published


def minos_limits(dm2: float) -> tuple[float, float]:
    """Our 90% limit on sin^2 theta24 at the official critical values, and the official limit."""
    import uproot

    with uproot.open(Release.named("minos").fetch() / "dataRelease.root") as file:
        critical, *edges = file["dm241vsth24_UpValuesFC90CL"].to_numpy()
        squares, masses = np.log(file["minosPlus90CL_0"].values())
    centres = [np.convolve(np.log(each), [0.5, 0.5], "valid") for each in edges]
    at, experiment = RegularGridInterpolator(centres, critical), js.load("minos")

    def margin(log_angle: float) -> float:
        point = js.Sterile(dm2, 0.0, np.sin(np.exp(log_angle)))
        return float(
            experiment.chi2(point) - experiment.chi2(js.NULL) - at((log_angle, np.log(dm2)))
        )

    ours = np.sin(np.exp(optimize.brentq(margin, np.log(0.02), np.log(0.4), xtol=1e-4))) ** 2
    side = masses - np.log(dm2)
    k = np.flatnonzero(side[:-1] * side[1:] <= 0)
    crossings = squares[k] + (squares[k + 1] - squares[k]) * side[k] / (side[k] - side[k + 1])
    return float(ours), float(np.exp(crossings.min()))


def loosening_by_log_det(dm2: float) -> float:
    """MINOS's limit at a delta of 4.61 in -2 `log_likelihood`, over that in `chi2`."""
    experiment = js.load("minos")

    def limit(statistic: Callable[[js.Sterile], jax.Array]) -> float:
        squares = np.geomspace(1e-4, 0.4, 512)
        rise = statistic(js.Sterile(dm2, 0.0, squares**0.5)) - statistic(js.NULL)
        return float(squares[np.asarray(rise) < 4.61][-1])

    return limit(lambda point: -2 * experiment.log_likelihood(point)) / limit(experiment.chi2)


def minos_surface(highest: float, stride: int = 1) -> tuple[js.Sterile, np.ndarray]:
    """The official chi2 within our usual ranges, where it is at most so far above its minimum."""
    import uproot

    with uproot.open(Release.named("minos").fetch() / "dataRelease.root") as file:
        chi2, *edges = file["dm241vsth24"].to_numpy()
    angle, dm2 = np.meshgrid(*(np.sqrt(e[:-1] * e[1:]) for e in edges), indexing="ij")
    is_near = (chi2 < chi2.min() + highest) & (dm2 >= 0.01) & (dm2 <= 100) & (angle < np.pi / 4)
    dm2, angle, chi2 = (each[is_near][::stride] for each in (dm2, angle, chi2))
    return js.Sterile(dm2, 0.0, np.sin(angle)), chi2


def minos_without_linear_pulls(points: js.Sterile) -> np.ndarray:
    """chi2 at the best atmospheric splitting and theta23, by a search of the full prediction."""
    (measurement,) = js.load("minos").measurements
    prediction, varying = measurement.prediction, measurement.varying
    shifts = minos.atmospheric_shifts(prediction)
    published = ScaledCovariance(varying.null, varying.systematic - shifts.T @ shifts)

    @jax.jit
    def misfit(moved: minos.FourFlavours, point: js.Sterile) -> jax.Array:
        return factorised_terms(published, moved(point), jnp.asarray(measurement.observed))[0]

    def chi2(at: np.ndarray, point: js.Sterile) -> float:
        dm2_32_ev2 = 1e-3 * at[0]
        penalty = ((dm2_32_ev2 - minos.DM2_32_PRIOR_EV2) / minos.DM2_32_ERROR_EV2) ** 2
        moved = for_tracing(prediction.with_atmospheric(dm2_32_ev2, at[1]))
        return float(misfit(moved, point)) + penalty

    start = 1e3 * minos.DM2_32_EV2, minos.THETA23_RAD
    search = {"method": "Nelder-Mead", "options": {"xatol": 1e-3, "fatol": 1e-3}}
    with jax.enable_x64(True):
        each = (js.Sterile(*row) for row in points.rows())
        return np.array([optimize.minimize(chi2, start, (at,), **search).fun for at in each])


def check_minos(options: argparse.Namespace) -> None:
    """Print its limit, its surface, and what the linear pulls cost."""
    ratios = {m: np.divide(*minos_limits(m)) for m in options.minos_dm2}
    print("MINOS, our limit over the official:", {m: f"{r:.3f}" for m, r in ratios.items()})
    print("With ln det V:", {m: round(loosening_by_log_det(m), 2) for m in (1, 10, 100)})
    experiment = js.load("minos")
    for highest in (10, 25):
        points, official = minos_surface(highest, 5 * options.stride)
        ours = exact_chi2(experiment, experiment.own_data(None), points)
        for title, other in (
            ("the official surface", official),
            ("a nonlinear profile", minos_without_linear_pulls(points)),
        ):
            rms, worst = np.sqrt(np.mean((ours - other) ** 2)), abs(ours - other).max()
            print(f"Up to {highest} above, from {title}: rms {rms:.2f}, worst {worst:.2f}")


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=", ".join(CHECKS))
    parser.add_argument("--stride", type=int, default=1, help="between the nodes of a surface")
    parser.add_argument("--minos-dm2", nargs="+", type=float, default=MINOS_DM2, help="in eV^2")
    parser.add_argument("--neos-trials", type=int, default=50_000, help="at each point")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown checks {sorted(unknown)}: choose from {', '.join(CHECKS)}")
    return options


def main(options: argparse.Namespace) -> None:
    """Print the named comparisons, or all of them."""
    if "neos" in options.checks:
        ours, shifted = neos_over_published(js.load("neos"), options.neos_trials)
        print("NEOS, our limit over the published:", ours.round(2))
        print("At the published p-value:", shifted.round(2))
    if "dayabay" in options.checks:
        for name, (value, error) in dayabay_three_flavours().items():
            print(f"Daya Bay: {name} = {value:.4g} +- {error:.2g}")
    if "miniboone" in options.checks:
        errors = miniboone_against_its_surface(options.stride)
        print(f"MiniBooNE: rms {np.sqrt(np.mean(errors**2)):.3f} over {len(errors)} nodes")
    if "minos" in options.checks:
        check_minos(options)
    if "microboone_2025" in options.checks:
        print("MicroBooNE, our CLs limit over the published:", microboone_over_published().round(2))


if __name__ == "__main__":
    js.cache_compiled_code()
    main(parse_options())
