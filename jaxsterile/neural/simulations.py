"""Parameters and pseudoexperiments, streamed to and from an HDF5 file."""

import shutil
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxsterile.bayesian.priors import Prior, checked_prior, log10_of
from jaxsterile.bayesian.result import prior_settings
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.neural.identity import Identity, provenance_of
from jaxsterile.neural.simulator import Model, Stream, thrown
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import NOT_STORED, Result
from jaxsterile.runs.workers import in_threads

_CHUNK = 16384
_MOST_SIMULATIONS = 10**10


class Batch(NamedTuple):
    """True (log10 dm2, log10 ue4), and a data set at each."""

    log10: Float[np.ndarray, "count 2"]
    data: Float[np.ndarray, "count bins"]

    @classmethod
    def from_prior(cls, model: Model, prior: Prior, key: PRNGKeyArray, count: int) -> Self:
        """Fresh simulations."""
        choose, throw = jax.random.split(key)
        log10 = log10_of(prior.sample(choose, count))
        return cls(log10, thrown(model, throw, log10))


@dataclass(frozen=True, repr=False, eq=False)
class Simulations(Result, kind="simulations"):
    """A file with the datasets `dm2`, `ue4` and `data`. They stay on disk until `read`."""

    count: int
    identity: Identity
    provenance: Provenance
    path: Path = field(default=Path(), metadata=NOT_STORED)
    first: int = field(default=0, metadata=NOT_STORED)
    """Where in the file these `count` rows start. They wrap around its end."""

    @classmethod
    def from_file(cls, file: h5py.File) -> Self:
        """The record at the file's root, which remembers where the file is."""
        return replace(super().from_file(file), path=Path(file.filename).resolve())

    def save(self, path: str | PathLike[str]) -> None:
        """Copy the file."""
        if Path(path).resolve() != self.path:
            with written_whole(Path(path)) as draft:
                shutil.copyfile(self.path, draft)

    def part(self, start: int, count: int) -> Self:
        """Some of the rows."""
        return replace(self, first=self.first + start, count=count)

    def read(self, start: int, count: int) -> Batch:
        """`count` rows from `start`, beginning again when they run out."""
        with h5py.File(self.path, "r") as file:
            if self.from_file(file).provenance != self.provenance:
                raise InputError(f"{self.path} has been replaced by other simulations")
            rows = (self.first + np.arange(start, start + count) % self.count) % len(file["dm2"])
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            dm2, ue4, data = (
                np.concatenate([file[name][run[0] : run[-1] + 1] for run in runs])
                for name in ("dm2", "ue4", "data")
            )
        return Batch(np.log10([dm2, ue4]).T, data)

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "experiments": self.provenance.names,
            "simulations": self.count,
            "bins": self.identity.n_bins,
            "provenance": asdict(self.provenance),
        }

    def __str__(self) -> str:
        grid, prior = self.provenance.settings["grid"], self.identity.prior["name"]
        where = f"on a {grid} x {grid} grid" if grid else f"from the {prior} prior"
        return (
            f"{self.provenance}\n{self.count:,} simulations of {self.identity.n_bins} bins {where}"
        )


def simulation_settings(
    *, count: int, prior: Prior | str, grid: int | None, seed: int
) -> dict[str, Any]:
    """The settings of `simulate`, checked."""
    count, prior = checked_count("count", count, 1, _MOST_SIMULATIONS), checked_prior(prior)
    if grid is not None:
        grid = checked_count("grid", grid, 2, 1000)
        if prior != Prior.log_uniform(prior.dm2_range, prior.ue4_range):
            raise InputError(f"a grid is logarithmic, so it cannot follow the prior {prior.name!r}")
        if count % grid**2:
            raise InputError(
                f"a grid of {grid**2:,} points needs a multiple of that, not {count:,}"
            )
    return {
        "count": count,
        "prior": prior_settings(prior),
        "grid": grid,
        "seed": checked_seed(seed),
    }


def simulate(
    model: Model,
    path: str | PathLike[str],
    count: int = 2_500_000,
    *,
    prior: Prior | str = "log_uniform",
    grid: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Simulations:
    """Write `count` simulations from the prior, or shared among `grid` x `grid` points."""
    settings = simulation_settings(count=count, prior=prior, grid=grid, seed=seed)
    prior, path = checked_prior(prior), Path(path)
    record = Simulations(
        settings["count"],
        Identity.of(model, prior),
        provenance_of(model, **settings),
        path.resolve(),
    )

    # The nodes take turns in a shuffled order, so that any run of rows covers the plane.
    turns = np.random.default_rng(0).permutation((grid or 0) ** 2)

    def chunk(start: int) -> Batch:
        key, size = Stream.FILE.key(seed, start // _CHUNK), min(_CHUNK, count - start)
        if grid is None:
            return Batch.from_prior(model, prior, key, size)
        node = np.column_stack(np.divmod(turns[np.arange(start, start + size) % grid**2], grid))
        low, high = prior.log10_bounds
        log10 = low + (high - low) * node / (grid - 1)
        return Batch(log10, thrown(model, key, log10))

    with written_whole(path) as draft:
        needed, free = count * (4 * model.n_bins + 16), shutil.disk_usage(draft.parent).free
        if needed > free:
            raise InputError(f"{path} would take {needed / 1e9:.1f} GB; {free / 1e9:.1f} are free")
        with (
            h5py.File(draft, "w") as file,
            progress_bar("Simulating", count, show=progress) as advance,
        ):
            record.to_file(file)
            dm2, ue4 = (file.create_dataset(name, (count,), np.float64) for name in ("dm2", "ue4"))
            data = file.create_dataset("data", (count, model.n_bins), np.float32)
            starts = range(0, count, _CHUNK)
            for start, batch in zip(starts, in_threads(chunk, starts), strict=True):
                rows = slice(start, start + len(batch.data))
                (dm2[rows], ue4[rows]), data[rows] = 10**batch.log10.T, batch.data
                advance(len(batch.data))
    return record
