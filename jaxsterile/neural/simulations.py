"""Parameters and pseudoexperiments, streamed to and from an HDF5 file."""

import math
import shutil
from collections.abc import Callable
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
from jaxsterile.neural.identity import Identity
from jaxsterile.neural.simulator import Model, Stream, model_chart, thrown
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.files import hdf5_written_whole, held_alone, written_whole
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import NOT_STORED, Result
from jaxsterile.runs.workers import in_threads

_CHUNK = 16384
_MOST_SIMULATIONS, _MOST_NODES = 10**10, 10**6


class Batch(NamedTuple):
    """The log10 of the true parameters, and a data set at each."""

    log10: Float[np.ndarray, "count parameters"]
    data: Float[np.ndarray, "count bins"]

    @classmethod
    def from_prior(cls, model: Model, prior: Prior, key: PRNGKeyArray, count: int) -> Self:
        """Fresh simulations."""
        choose, throw = jax.random.split(key)
        log10 = log10_of(prior.sample(choose, count), prior.chart)
        return cls(log10, thrown(model, throw, log10))


@dataclass(frozen=True, repr=False, eq=False)
class Simulations(Result, kind="simulations"):
    """A file with the datasets `dm2`, `ue4` or `umu4` or both, and `data`. They stay on disk."""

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
            if file.get("rows_written", [len(file["dm2"])])[0] < len(file["dm2"]):
                raise InputError(f"{self.path} is unfinished: run the same simulation again")
            rows = (self.first + np.arange(start, start + count) % self.count) % len(file["dm2"])
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            *parameters, data = (
                np.concatenate([file[name][run[0] : run[-1] + 1] for run in runs])
                for name in ("dm2", *self.provenance.chart.mixing_names, "data")
            )
        return Batch(np.log10(parameters).T, data)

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
        shape = " x ".join([str(grid)] * len(self.provenance.parameters))
        where = f"on a {shape} grid" if grid else f"from the {prior} prior"
        return (
            f"{self.provenance}\n{self.count:,} simulations of {self.identity.n_bins} bins {where}"
        )


def simulation_provenance(
    model: Model, *, count: int, prior: Prior | str, grid: int | None, seed: int
) -> Provenance:
    """What `simulate` would record, checked."""
    count = checked_count("count", count, 1, _MOST_SIMULATIONS)
    prior = checked_prior(prior, model_chart(model))
    if grid is not None:
        grid = checked_count("grid", grid, 2, round(_MOST_NODES ** (1 / len(prior.ranges))))
        if prior != checked_prior(Prior.log_uniform(**prior.ranges), prior.chart):
            raise InputError(f"a grid is logarithmic, so it cannot follow the prior {prior.name!r}")
        if count % (nodes := grid ** len(prior.ranges)):
            raise InputError(f"a grid of {nodes:,} points needs a multiple of that, not {count:,}")
    return Provenance.of(
        model, count=count, prior=prior_settings(prior), grid=grid, seed=checked_seed(seed)
    )


def simulate(
    model: Model,
    path: str | PathLike[str],
    count: int = 2_500_000,
    *,
    prior: Prior | str = "log_uniform",
    grid: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = True,
) -> Simulations:
    """Write `count` simulations from the prior, or shared among `grid` points each way.

    Until it is whole, the file is `path` with `.partial` added. The same call resumes from that.
    Another run's file is replaced only with `overwrite`.
    """
    provenance = simulation_provenance(model, count=count, prior=prior, grid=grid, seed=seed)
    prior, path = checked_prior(prior, provenance.chart), Path(path)
    record = Simulations(
        provenance.settings["count"], Identity.of(model, prior), provenance, path.resolve()
    )

    # The nodes take turns in a shuffled order, so that any run of rows covers the range.
    shape = (grid or 0,) * len(prior.ranges)
    turns = np.random.default_rng(0).permutation(math.prod(shape))

    def chunk(start: int) -> Batch:
        key, size = Stream.FILE.key(seed, start // _CHUNK), min(_CHUNK, count - start)
        if grid is None:
            return Batch.from_prior(model, prior, key, size)
        node = np.column_stack(
            np.unravel_index(turns[np.arange(start, start + size) % len(turns)], shape)
        )
        low, high = prior.log10_bounds
        log10 = low + (high - low) * node / (grid - 1)
        return Batch(log10, thrown(model, key, log10))

    if path.is_dir():
        raise InputError(f"cannot save {path}: it is a folder, so name a file")
    partial = path.with_name(f"{path.name}.partial")
    with held_alone(partial):
        for existing in (path, partial):
            if existing.exists() and not _is_same_run(existing, record, model, prior):
                if not overwrite:
                    raise InputError(
                        f"{existing} is from other settings: choose another path, or overwrite it"
                    )
                if existing == partial:  # A finished file stays until the new one is whole.
                    partial.unlink()
            elif existing == path and path.exists():
                return record
        if not partial.exists():
            _lay_out(record, partial)
        _fill(record, partial, chunk, progress)
        partial.replace(path)
    return record


def _is_same_run(path: Path, record: Simulations, model: Model, prior: Prior) -> bool:
    try:
        earlier = Simulations.load(path)
        earlier.identity.checked(model, prior, str(path))
    except InputError:
        return False
    return earlier.provenance == record.provenance


def _columns(record: Simulations) -> dict[str, np.dtype]:
    """The datasets, with the type of one row of each."""
    parameters = dict.fromkeys(["dm2", *record.provenance.chart.mixing_names], np.dtype("<f8"))
    return parameters | {"data": np.dtype(("<f4", (record.identity.n_bins,)))}


def _lay_out(record: Simulations, path: Path) -> None:
    """Write all of a file but its rows, so that no later write can damage its structure."""
    needed = record.count * sum(row.itemsize for row in _columns(record).values())
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise InputError(f"{path} would take {needed / 1e9:.2g} GB; {free / 1e9:.2g} are free")
    with hdf5_written_whole(path) as file:
        record.to_file(file)
        file["rows_written"] = np.zeros(1, "<i8")
        for name, row in _columns(record).items():
            # Writing a row makes HDF5 set aside the whole dataset.
            file.create_dataset(name, (record.count, *row.shape), row.base)[-1] = 0


def _fill(record: Simulations, path: Path, chunk: Callable[[int], Batch], progress: bool) -> None:
    """Write the rows that are missing. The count of them follows each chunk."""
    with h5py.File(path, "r") as file:
        offsets = {name: file[name].id.get_offset() for name in (*_columns(record), "rows_written")}
        starts = range(int(file["rows_written"][0]), record.count, _CHUNK)
    with (
        path.open("r+b") as raw,
        progress_bar("Simulating", record.count, show=progress) as advance,
    ):
        advance(starts.start)
        for start, batch in zip(starts, in_threads(chunk, starts), strict=True):
            values = *10**batch.log10.T, batch.data
            for (name, row), column in zip(_columns(record).items(), values, strict=True):
                raw.seek(offsets[name] + start * row.itemsize)
                raw.write(np.ascontiguousarray(column, row.base).data)
            raw.seek(offsets["rows_written"])
            raw.write((start + len(batch.data)).to_bytes(8, "little"))
            raw.flush()
            advance(len(batch.data))
