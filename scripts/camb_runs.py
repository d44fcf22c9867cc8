"""Run CAMB where the emulator must be right: along the ridges of all the data sets.

pip install ".[camb]"
python scripts/camb_runs.py [FOLDER]

The runs go in batches, each placed by an emulator fitted to the ones before. Every run is kept in
the folder, so the script resumes. It takes about an hour of one core.
"""

import argparse
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
from camb import CAMBError
from scipy.stats import qmc

from jaxsterile.cosmology import data_sets, emulator
from jaxsterile.cosmology.boltzmann import run_camb
from jaxsterile.cosmology.conditional import conditional_fit
from jaxsterile.cosmology.emulator import Emulator
from jaxsterile.cosmology.parameters import NEUTRINO_DENSITY_EV, Cosmology, effective_mass_ev
from jaxsterile.cosmology.theory import Theory
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.progress import progress_bar

DEFAULT_FOLDER = Path("results/camb_runs")
TENSORS_EVERY = 9
RETRIES = 3
LARGEST_TENSOR_E_OVER_B = 1.0  # At l = 2, where sound runs have 0.5 to 0.75.
WIDENING = 1.5  # Of the data sets' conditional widths.
# The share of the runs in each zone of the sterile plane.
ZONES = {"none": 0.06, "posteriors": 0.4, "band": 0.26, "everywhere": 0.28}

Run = tuple[Cosmology, Theory, Theory]


def sterile_states(batch: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """m_eff and Delta N_eff of a batch."""
    zone, across, up = qmc.Sobol(3, seed=batch).random(size).T
    zone = np.cumsum(list(ZONES.values())).searchsorted(zone)
    delta_n = np.choose(zone, [0 * across, 1.5 * across**2 + 5e-4, across, 2 * across**1.5 + 5e-4])
    heaviest = np.minimum(effective_mass_ev(emulator.MOST_THERMAL_MASS_EV, delta_n), 3.0)
    # The band holds both scenarios: Dodelson-Widrow's lightest state, and the heaviest thermal one.
    low, high = effective_mass_ev(0.8, delta_n, "dw"), effective_mass_ev(1.65, delta_n)
    masses = [0 * up, np.minimum(heaviest, 1.3) * up**1.5, low + (high - low) * up, heaviest * up]
    return np.choose(zone, masses), delta_n


def first_guesses(size: int, generator: np.random.Generator) -> list[Cosmology]:
    """Rough ridges, for before there is an emulator."""
    m_eff, delta_n = sterile_states(0, size)
    slow = m_eff / (m_eff + 5 * delta_n + 1e-9)
    radiation = delta_n * (1 - slow)
    tau = generator.uniform(0.035, 0.11, size)
    noise = generator.normal(size=(5, size)) * [[3e-4], [2e-3], [5e-4], [0.01], [7e-3]]
    return list(
        map(
            Cosmology,
            0.0223 + 5e-4 * delta_n + noise[0],
            0.118 + 0.016 * radiation - m_eff / NEUTRINO_DENSITY_EV * slow + noise[1],
            1.0410 - 1e-3 * radiation + noise[2],
            tau,
            2.932 + 2 * tau + 0.04 * radiation + noise[3],
            0.968 + 0.033 * radiation + noise[4],
            np.zeros(size),
            m_eff,
            delta_n,
        )
    )


def along_ridges(
    batch: int, size: int, model: Emulator, generator: np.random.Generator
) -> list[Cosmology]:
    """Points about the conditional best fits of the data sets, which take turns."""
    sets, fit = [data_sets.load(name) for name in data_sets.DATA_SETS], jax.jit(conditional_fit)
    points = []
    for number, state in enumerate(zip(*sterile_states(batch, size), strict=True)):
        parabola = fit(model, sets[number % len(sets)], *state)
        centre, covariance = np.array(parabola.best), WIDENING**2 * np.array(parabola.covariance)
        if not np.linalg.norm(centre) < emulator.MOST_OFFSET:  # An early fit, far from its runs.
            centre, covariance = np.zeros(7), np.eye(7)
        others = generator.multivariate_normal(centre, covariance)
        point = Cosmology(*map(float, model.cosmology(others[:6], 0.0, *state)))
        points.append(point._replace(tau=max(point.tau, 0.015)))
    return points


def design(batch: int, size: int, folder: Path) -> list[Cosmology]:
    """Where a batch is run."""
    if not (path := folder / f"design_{batch}.npy").exists():
        generator = np.random.default_rng(batch)
        if batch == 0:
            points = np.array(first_guesses(size, generator))
        else:
            runs = stored_runs(folder, batch * size)
            model = Emulator.through(*zip(*runs, strict=True), np.ones(len(runs)))
            points = np.array(along_ridges(batch, size, model, generator))
        every = 4 if batch == 0 else TENSORS_EVERY
        points[::every, 6] = 0.01 + 0.99 * generator.uniform(size=len(points[::every])) ** 2
        with written_whole(path) as draft:
            np.save(draft, points)
    if len(points := np.load(path)) != size:
        raise SystemExit(f"{folder} has batches of {len(points)} runs, not {size}")
    return [Cosmology(*row) for row in points.tolist()]


def stored_runs(folder: Path, count: int) -> list[Run]:
    """The first runs of the folder."""
    runs = []
    for number in range(count):
        with np.load(folder / f"run_{number}.npz") as file:
            scalar, tensor = (
                {key.removeprefix(kind): file[key] for key in file if key.startswith(kind)}
                for kind in ("scalar_", "tensor_")
            )
            point = Cosmology(*file["parameters"])
        # CAMB's tensor quadrupole is now and then unstable. The scalars of such a run are sound.
        if tensor["ee"][0] > LARGEST_TENSOR_E_OVER_B * tensor["bb"][0]:
            point, tensor = point._replace(r=0.0), {key: 0 * tensor[key] for key in tensor}
        runs.append((point, scalar, tensor))
    return runs


def run_with_retries(point: Cosmology) -> tuple[Theory, Theory]:
    """CAMB's solver for tensors now and then fails at a point at which it otherwise succeeds."""
    for _ in range(RETRIES):
        with suppress(CAMBError):
            return run_camb(point)
    return run_camb(point)


def runs_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that say where the runs are, and how many."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--batch-size", type=int, default=128, help="a power of 2, from 16")
    parser.add_argument("--batches", type=int, default=10)
    return parser


def main(folder: Path, size: int, batches: int) -> None:
    """Make every run that the folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    with progress_bar("Running CAMB", size * batches) as advance:
        for batch in range(batches):
            for number, point in enumerate(design(batch, size, folder), start=batch * size):
                if not (path := folder / f"run_{number}.npz").exists():
                    scalar, tensor = run_with_retries(point)
                    arrays = {f"scalar_{name}": values for name, values in scalar.items()}
                    arrays |= {f"tensor_{name}": values for name, values in tensor.items()}
                    with written_whole(path) as draft:
                        np.savez(draft, parameters=point, **arrays)
                advance(1)


if __name__ == "__main__":
    options = runs_parser(__doc__).parse_args()
    with jax.enable_x64(True):
        main(options.folder, options.batch_size, options.batches)
