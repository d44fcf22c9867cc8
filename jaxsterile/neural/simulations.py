"""Parameters and pseudoexperiments, streamed to and from an HDF5 file."""

import math
import shutil
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import h5py
import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxsterile.bayesian.coordinates import coordinates_from, coordinates_of, point_at
from jaxsterile.bayesian.priors import Prior, checked_prior
from jaxsterile.bayesian.result import prior_settings
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.neural.identity import Identity
from jaxsterile.neural.simulator import Model, Stream, data_type, model_space, thrown
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.files import bytes_of, hdf5_opened, hdf5_written_whole, held_alone
from jaxsterile.runs.paths import checked_destination
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import NOT_STORED, Result
from jaxsterile.runs.seals import seal
from jaxsterile.runs.workers import in_threads

_CHUNK = 16384
_MOST_SIMULATIONS = 10**10
_MOST_ROWS_READ = 2**62
_MOST_NODES = 10**6
_PROGRESS = ("rows_written", "chunk_crc32")


class Batch(NamedTuple):
    """The coordinates of the true points, and a data set at each."""

    coordinates: Float[np.ndarray, "count parameters"]
    """log10 of each free parameter, or the parameter itself if its range is linear."""
    data: Float[np.ndarray, "count bins"]

    @property
    def log10(self) -> Float[np.ndarray, "count parameters"]:
        """`coordinates`, by their name under 3+1."""
        return self.coordinates

    @classmethod
    def from_prior(cls, model: Model, prior: Prior, key: PRNGKeyArray, count: int) -> Self:
        """Fresh simulations."""
        choose, throw = jax.random.split(key)
        coordinates = coordinates_of(prior.sample(choose, count), prior.chart)
        return cls(coordinates, thrown(model, throw, coordinates))


@dataclass(frozen=True, repr=False, eq=False)
class Simulations(Result, kind="simulations"):
    """A file with a dataset for each free parameter, and `data`. They stay on disk.

    >>> import jaxsterile as js
    >>> js.simulate(js.load("best"), "best.h5", 1000).count  # doctest: +SKIP
    1000
    """

    count: int
    identity: Identity
    provenance: Provenance
    rows_written: Int[np.ndarray, " 1"]
    """`count`, once the file is finished."""
    path: Path = field(default=Path(), metadata=NOT_STORED)
    first: int = field(default=0, metadata=NOT_STORED)
    """Where in the file these `count` rows start. They wrap around its end."""

    @classmethod
    def from_file(cls, file: h5py.File) -> Self:
        """The record at the file's root, which remembers where the file is."""
        return replace(super().from_file(file), path=Path(file.filename).resolve())

    def save(self, path: str | PathLike[str]) -> None:
        """Copy the file, with this record's titles and citations."""
        path = checked_destination("path", path, "HDF5")
        with hdf5_opened(self.path) as file:
            stored = self._whole(file)
        sources = self.provenance.sources
        is_current = list(map(asdict, stored.provenance.sources)) == list(map(asdict, sources))
        if path.resolve() == self.path and is_current:
            return
        stored = self.load(self.path)  # Or else any damage would get a checksum of its own.
        with hdf5_written_whole(path) as copy, h5py.File(self.path, "r") as file:
            replace(stored, provenance=replace(stored.provenance, sources=sources)).to_file(copy)
            for name in file.keys() - copy.keys():
                file.copy(name, copy)

    def part(self, start: int, count: int) -> Self:
        """Some of the rows."""
        start = checked_count("start", start, -_MOST_ROWS_READ, _MOST_ROWS_READ)
        count = checked_count("count", count, 1, _MOST_SIMULATIONS)
        return replace(self, first=self.first + start, count=count)

    def read(self, start: int, count: int) -> Batch:
        """Some rows: the coordinates of their points, and their data.

        Args:
            start: the first row.
            count: how many. They begin again when they run out.

        >>> coordinates, data = simulations.read(0, 100)  # doctest: +SKIP
        """
        start = checked_count("start", start, -_MOST_ROWS_READ, _MOST_ROWS_READ)
        count = checked_count("count", count, 1, _MOST_SIMULATIONS)
        space = self.provenance.space
        with hdf5_opened(self.path) as file:
            self._whole(file)
            rows = (self.first + np.arange(start, start + count) % self.count) % len(file["data"])
            runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
            *parameters, data = (
                np.concatenate([file[name][run[0] : run[-1] + 1] for run in runs])
                for name in (*space.free_names, "data")
            )
        return Batch(np.stack(coordinates_from(parameters, space), axis=-1), data)

    def _whole(self, file: h5py.File) -> Self:
        """The file's own record, if the file still holds these simulations and is finished."""
        stored = self.from_file(file)
        if _run(stored.provenance) != _run(self.provenance):
            raise InputError(f"{self.path} has been replaced by other simulations")
        if stored.rows_written[0] != stored.count:
            raise InputError(f"{self.path} is unfinished: run the same simulation again")
        return stored

    def summary(self) -> dict[str, Any]:
        """The figures that `summary.json` holds."""
        return {
            "experiments": self.provenance.names,
            "simulations": self.count,
            "bins": self.identity.n_bins,
            "provenance": self.provenance.summary(),
        }

    def __str__(self) -> str:
        grid = self.provenance.settings["grid"]
        prior = self.identity.prior["name"]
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
    prior = checked_prior(prior, model_space(model))
    taken = {*_PROGRESS, *(each.name for each in fields(Simulations))}
    if clashing := sorted(taken & set(prior.chart.free_names)):
        raise InputError(f"{clashing[0]!r} has another meaning in files: rename the parameter")
    if grid is not None:
        grid = checked_count("grid", grid, 2, round(_MOST_NODES ** (1 / len(prior.ranges))))
        if prior != checked_prior(
            Prior.log_uniform(chart=prior.chart, **prior.ranges), prior.chart
        ):
            raise InputError(f"a grid is logarithmic, so it cannot follow the prior {prior.name!r}")
        if prior.meets_unitarity:
            raise InputError("a grid cannot follow ranges that cross ue4^2 + umu4^2 = 1")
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
    """Write points and pseudoexperiments to an HDF5 file, for training.

    Until it is whole, the file is `path` with `.partial` added. The same call resumes from that.

    Args:
        model: an experiment or a `Simulator`, with its model and ranges.
        path: the file, such as `"simulations.h5"`.
        count: how many simulations.
        prior: a `Prior`, or the name of one.
        grid: if given, the simulations are shared among so many points along each parameter.
        seed: that of all random numbers.
        overwrite: whether to replace another run's file, or a damaged one.
        progress: whether to show a progress bar.

    >>> import jaxsterile as js
    >>> js.simulate(js.load("best").within(dm2=(1, 10)), "best.h5", 1000)  # doctest: +SKIP
    """
    provenance = simulation_provenance(model, count=count, prior=prior, grid=grid, seed=seed)
    count, grid, seed = (provenance.settings[name] for name in ("count", "grid", "seed"))
    prior = checked_prior(prior, provenance.space)
    path = checked_destination("path", path, "HDF5")
    finished = np.array([count], "<i8")
    record = Simulations(count, Identity.of(model, prior), provenance, finished, path.resolve())

    # The nodes take turns in a shuffled order, so that any run of rows covers the range.
    shape = (grid or 0,) * len(prior.ranges)
    turns = np.random.default_rng(0).permutation(math.prod(shape))

    def chunk(start: int) -> Batch:
        key = Stream.FILE.key(seed, start // _CHUNK)
        size = min(_CHUNK, count - start)
        if grid is None:
            return Batch.from_prior(model, prior, key, size)
        node = np.column_stack(
            np.unravel_index(turns[np.arange(start, start + size) % len(turns)], shape)
        )
        low, high = prior.bounds
        coordinates = low + (high - low) * node / (grid - 1)
        return Batch(coordinates, thrown(model, key, coordinates))

    partial = path.with_name(f"{path.name}.partial")
    with held_alone(partial):
        # A finished file of another run stays until the new one is whole.
        if not _holds_run(path, record, model, prior, overwrite):
            if not _holds_run(partial, record, model, prior, overwrite):
                partial.unlink(missing_ok=True)
                _lay_out(record, partial)
            _fill(record, partial, chunk, progress)
            seal(partial)
            partial.replace(path)
        record.save(path)  # A title or a citation may have been edited since the file was begun.
    return record


def _run(provenance: Provenance) -> dict[str, Any]:
    """All that decides the rows."""
    return {
        "fingerprint": provenance.fingerprint,
        "settings": provenance.settings,
        "versions": [provenance.jaxsterile_version, provenance.jax_version],
    }


def _holds_run(
    path: Path, record: Simulations, model: Model, prior: Prior, overwrite: bool
) -> bool:
    """Whether there is a file of this very run. Any other is refused, unless it may be replaced."""
    if not path.exists():
        return False
    try:
        earlier = Result.load(path)
    except InputError:
        if overwrite:
            return False
        raise
    if isinstance(earlier, Simulations) and _is_same_run(earlier, record, model, prior):
        return True
    if overwrite:
        return False
    raise InputError(f"{path} is from other settings: choose another path, or overwrite it")


def _is_same_run(earlier: Simulations, record: Simulations, model: Model, prior: Prior) -> bool:
    try:
        earlier.identity.checked(model, prior, str(earlier.path))
    except InputError:
        return False
    return _run(earlier.provenance) == _run(record.provenance)


def _columns(record: Simulations) -> dict[str, np.dtype]:
    """The datasets, with the type of one row of each."""
    parameters = dict.fromkeys(record.provenance.space.free_names, np.dtype("<f8"))
    identity = record.identity
    return parameters | {"data": np.dtype((data_type(identity.units), (identity.n_bins,)))}


def _lay_out(record: Simulations, path: Path) -> None:
    """Write all of a file but its rows, so that no later write can damage its structure."""
    needed = record.count * sum(row.itemsize for row in _columns(record).values())
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise InputError(f"{path} would take {needed / 1e9:.2g} GB; {free / 1e9:.2g} are free")
    with hdf5_written_whole(path, unfilled=[*_columns(record), *_PROGRESS]) as file:
        replace(record, rows_written=np.zeros(1, "<i8")).to_file(file)
        file["chunk_crc32"] = np.zeros(math.ceil(record.count / _CHUNK), "<u4")
        for name, row in _columns(record).items():
            # Writing a row makes HDF5 set aside the whole dataset.
            file.create_dataset(name, (record.count, *row.shape), row.base)[-1] = 0


def _fill(record: Simulations, path: Path, chunk: Callable[[int], Batch], progress: bool) -> None:
    """Write each chunk that does not match its checksum: it is missing, torn or damaged."""
    columns = _columns(record)
    space = record.provenance.space
    with hdf5_opened(path) as file:
        offsets = {name: bytes_of(file[name]).start for name in (*columns, *_PROGRESS)}
        starts = [
            start
            for start, checksum in zip(
                range(0, record.count, _CHUNK), file["chunk_crc32"][...], strict=True
            )
            # Rows that were never written need not be read.
            if not checksum
            or checksum != _crc32(file[name][start : start + _CHUNK] for name in columns)
        ]
    done = record.count - sum(min(_CHUNK, record.count - start) for start in starts)
    with (
        path.open("r+b") as raw,
        progress_bar("Simulating", record.count, show=progress) as advance,
    ):
        advance(done)
        for start, batch in zip(starts, in_threads(chunk, starts), strict=True):
            point = point_at(batch.coordinates, space)
            values = [*(point[name] for name in space.free_names), batch.data]
            arrays = []
            for (name, row), column in zip(columns.items(), values, strict=True):
                arrays.append(np.ascontiguousarray(column, row.base))
                _write_at(raw, offsets[name], start, arrays[-1])
            checksum = np.array([_crc32(arrays)], "<u4")
            _write_at(raw, offsets["chunk_crc32"], start // _CHUNK, checksum)
            done += len(batch.data)
            _write_at(raw, offsets["rows_written"], 0, np.array([done], "<i8"))
            raw.flush()
            advance(len(batch.data))
        # Even if no chunk was missing, a kill may have come before the last count.
        _write_at(raw, offsets["rows_written"], 0, np.array([done], "<i8"))


def _write_at(raw: BinaryIO, offset: int, first_row: int, rows: np.ndarray) -> None:
    """Write rows into the dataset whose values start at the byte `offset`."""
    raw.seek(offset + first_row * rows[0].nbytes)
    raw.write(rows.data)


def _crc32(arrays: Iterable[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    return checksum
