"""Fit the emulator to the runs of `camb_runs.py`, measure it, and renew the shipped tables.

python scripts/train_emulator.py [FOLDER of the runs]

Every tenth run is held out, and is never fitted.
"""

import argparse
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from camb_runs import Run, runs_parser, stored_runs

from jaxsterile.cosmology import boltzmann, data_sets, marginal_likelihood
from jaxsterile.cosmology.emulator import Emulator
from jaxsterile.cosmology.model import SHIPPED, CosmologyLikelihood, StoredEmulator
from jaxsterile.cosmology.parameters import Cosmology, effective_mass_ev
from jaxsterile.cosmology.theory import AT_EVERY_MULTIPOLE

FIXTURE = Path(__file__).parents[1] / "tests" / "fixtures" / "camb_held_out.npy"
FAR_IMPORTANCE = 0.3


def is_central(point: Cosmology) -> bool:
    """Whether a run lies among the posteriors or in the short-baseline band."""
    heaviest_ev = max(1.3, effective_mass_ev(1.65, point.delta_n_eff) * (point.delta_n_eff <= 1))
    return point.delta_n_eff <= 1.5 and point.m_eff_ev <= heaviest_ev


def camb_chi2(name: str, runs: list[Run]) -> np.ndarray:
    """A data set's chi2 for CAMB's own spectra, at every multipole."""
    theories = [
        scalar | {key: scalar[key] + tensor[key] for key in tensor} for _, scalar, tensor in runs
    ]
    stacked = jax.tree.map(lambda *each: np.array(each), *theories)
    exact, points = (
        data_sets.load(name, sampling=AT_EVERY_MULTIPOLE),
        np.transpose([run[0] for run in runs]),
    )
    return np.asarray(jax.vmap(exact.chi2)(stacked, Cosmology(*points)))


def parse_options() -> argparse.Namespace:
    """The command line. The runs are counted as for `camb_runs.py`."""
    parser = runs_parser(__doc__)
    parser.add_argument(
        "--out",
        type=Path,
        help="a folder for the emulator, in place of the package. No tables are then made",
    )
    return parser.parse_args()


def renew_tables() -> None:
    """Write the five tables into the package, from the emulator that it holds."""
    for name in data_sets.DATA_SETS:
        table = marginal_likelihood(name, recompute=True)
        table.save(SHIPPED / f"{name}.h5")
        print(
            f"{name}: {table.limits()}; at least {table.effective_draws.min():.0f} effective draws",
            flush=True,
        )


def main(options: argparse.Namespace) -> None:
    """Write the emulator and the held-out runs, and print the emulator's errors."""
    first = options.batch_size  # The first batch lies off the ridges, so none of it is held out.
    runs = stored_runs(options.folder, options.batch_size * options.batches)
    held_out = runs[first::10]
    fitted = [run for i, run in enumerate(runs) if i < first or (i - first) % 10]
    importance = np.where([is_central(run[0]) for run in fitted], 1.0, FAR_IMPORTANCE)
    model = Emulator.through(*zip(*fitted, strict=True), importance)
    arrays = {
        name: np.asarray(x, "f4" if "weights" in name else "f8") for name, x in vars(model).items()
    }
    camb = {"version": version("camb"), "runs": len(fitted), **boltzmann.SETTINGS}
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    StoredEmulator(arrays, camb).save((options.out or SHIPPED) / "emulator.h5")
    as_stored = Emulator(**{name: array.astype(float) for name, array in arrays.items()})

    central = np.array([is_central(run[0]) for run in held_out])
    print(
        f"{len(fitted)} runs fitted; held out {central.sum()} "
        f"central and {(~central).sum()} far ones"
    )
    points = np.array([run[0] for run in held_out])
    exact = {name: camb_chi2(name, held_out) for name in data_sets.DATA_SETS}
    fixture = options.out / FIXTURE.name if options.out else FIXTURE
    np.save(fixture, np.column_stack([points, exact["set3"], exact["current"]])[central])
    for name, chi2 in exact.items():
        likelihood = CosmologyLikelihood(as_stored, data_sets.load(name))
        errors = abs(np.asarray(jax.vmap(likelihood.chi2)(Cosmology(*points.T))) - chi2)
        near, far = (
            np.nanquantile(errors[part], [0.5, 0.95, 1]).round(2) for part in (central, ~central)
        )
        print(
            f"{name}: chi2 error (median, 95%, worst) {near}, far "
            f"{far}; {np.isnan(errors).sum()} refused",
            flush=True,
        )
    if not options.out:
        renew_tables()


if __name__ == "__main__":
    with jax.enable_x64(True):
        main(parse_options())
