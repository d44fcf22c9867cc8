"""Pseudoexperiments, thrown and fitted at given points."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, simulable
from jaxsterile.frequentist.significance import TrialsPValue, critical_value
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.fitter import DataSets, Tested
from jaxsterile.kernel.stream import Outcomes, Packets, TrialsJob
from jaxsterile.physics import DM2_RANGE_EV2, MIXING_RANGE, NULL, Plane, Point, Space
from jaxsterile.physics.channels import AMPLITUDE_NAMES
from jaxsterile.physics.points import Value, checked_points
from jaxsterile.runs.checks import checked_count, checked_number, checked_seed
from jaxsterile.runs.disk_array import DiskArray
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Client, Job, Runner, Store, running

MOST_TRIALS_A_POINT = 10**8
TRIAL_COUNTS = ("trials", "null_trials")
"""The settings that can grow while the trials so far stay valid."""

_MOST_TRIALS = 10**10
_REVISION = 1  # Raise it with any change to what a seed throws, so that no store mixes the two.


class Statistic(Protocol):
    """A test statistic to use in place of the exact delta chi2."""

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of it."""

    def job(self, experiment: Experiment, points: Point, seed: int) -> Job:
        """Its value in packets of trials, for which the points take turns."""


@dataclass(frozen=True, repr=False, eq=False)
class Trials(Result, kind="trials"):
    """For every pseudoexperiment, chi2 at the point where it was thrown less its global minimum."""

    point: Point
    """Where they were thrown."""
    delta_chi2: DiskArray
    """The shape of the points, then the trials. It is kept on disk, and indexes like an array."""
    failed_fits: int
    """Fits that did not converge. They are kept, with the chi2 that they reached."""
    seconds: float
    """The time spent throwing and fitting, without compiling."""
    provenance: Provenance

    def __getattr__(self, name: str) -> Value:
        """A parameter of the points, such as `dm2`."""
        if name == "point" or name not in self.point.names:
            raise AttributeError(f"trials have no attribute {name!r}")
        return self.point.broadcast()[name]

    @property
    def per_point(self) -> int:
        """The number of trials at each point."""
        return self.delta_chi2.shape[-1]

    @property
    def total(self) -> int:
        """The number of trials at all points."""
        return self.point.size * self.per_point

    def critical_values(self, level: float) -> Float[np.ndarray, "*points"]:
        """At each point, the delta chi2 that a share of the trials stays within.

        Args:
            level: that share, such as 0.95.

        >>> js.run_trials(js.load("gallium")).critical_values(0.95)  # doctest: +SKIP
        """
        values = [critical_value(rows, level) for rows in self.delta_chi2.rows()]
        return np.concatenate(values).reshape(self.point.shape)

    def coverage(self, critical: float) -> Float[np.ndarray, "*points"]:
        """At each point, the share of the trials that stay within a critical value."""
        shares = [np.mean(rows <= critical, axis=-1) for rows in self.delta_chi2.rows()]
        return np.concatenate(shares).reshape(self.point.shape)

    def p_value(self, delta_chi2: float) -> TrialsPValue:
        """How often trials at a single point reach a value, with the binomial interval of that.

        Args:
            delta_chi2: the observed value.

        >>> js.run_trials(js.load("gallium")).p_value(9.0).sigma  # doctest: +SKIP
        """
        if self.point.size != 1:
            raise InputError(f"a p-value needs trials at one point, not at {self.point.size}")
        delta_chi2 = checked_number("delta_chi2", delta_chi2)
        reached = int(
            np.count_nonzero(self.delta_chi2[...] >= delta_chi2 - self.provenance.tie_chi2)
        )
        return TrialsPValue.from_counts(reached, self.per_point)

    def __str__(self) -> str:
        return (
            f"{self.provenance}\n{self.per_point:,} trials at each of {self.point.size:,} point(s) "
            f"in {self.seconds:.1f} s; {self.failed_fits:,} fits did not converge"
        )


class Campaign(NamedTuple):
    """The runs of trials that make up one analysis."""

    runner: Runner
    seed: int

    def run(
        self, name: str, job: Job, point: Point, trials: int, subjects: Sequence[Provenance]
    ) -> list[Trials]:
        """`trials` of a job at each point. Each of its columns is a result, of its own subject."""
        packet, _ = job.dtype["values"].shape
        columns = [DiskArray((*point.shape, trials)) for _ in subjects]
        done, failed_fits, seconds = 0, 0, 0.0
        chunks = self.runner.chunks(name, job, point.size * -(-trials // packet))
        label, total = f"Fitting pseudoexperiments ({name})", point.size * trials
        with progress_bar(label, total, show=self.runner.progress) as advance:
            for chunk, spent in chunks:
                turn, row = np.divmod(done + np.arange(len(chunk)), point.size)
                wanted = np.minimum(trials - turn * packet, packet)
                for column, values in zip(
                    columns, np.moveaxis(chunk["values"], -1, 0), strict=True
                ):
                    runs = (run[:count] for run, count in zip(values, wanted, strict=True))
                    column.write(row * trials + turn * packet, runs)
                is_wanted = np.arange(packet) < wanted[:, None]
                failed_fits += int(np.count_nonzero(is_wanted & ~chunk["converged"]))
                done, seconds = done + len(chunk), seconds + spent
                advance(int(wanted.sum()))
        return [
            Trials(point.broadcast(), column, failed_fits, seconds, subject)
            for column, subject in zip(columns, subjects, strict=True)
        ]

    def delta_chi2(
        self,
        name: str,
        experiment: Experiment,
        point: Point,
        trials: int,
        statistic: Statistic | None = None,
    ) -> Trials:
        """Trials of the global fit."""
        if statistic is None:
            job: Job = TrialsJob(throw_and_fit, compile_kernel(experiment), 1, point, self.seed)
        else:
            job = statistic.job(experiment, point, self.seed)
        subject = trials_provenance(experiment, trials, self.seed, statistic)
        return self.run(name, job, point, trials, [subject])[0]


def trials_provenance(
    experiment: Experiment, trials: int, seed: int, statistic: Statistic | None = None
) -> Provenance:
    """What one run of trials records."""
    if statistic is None:
        return provenance_of_fits(experiment, None, trials=trials, seed=seed)
    return Provenance.of(experiment, None, trials=trials, seed=seed, statistic=statistic.settings)


def provenance_of_fits(
    experiment: Experiment, data: ArrayLike | None, *sides: Experiment, **settings: object
) -> Provenance:
    """What an analysis by trials records. It says where the general fitter runs them."""
    is_general = any(compile_kernel(each).is_general for each in (experiment, *sides))
    fitter = {"fitter": "general"} if is_general else {}
    return Provenance.of(experiment, data, **settings, **fitter)


def run_identity(kind: str, provenance: Provenance) -> dict[str, Any]:
    """All that decides an analysis's trials, but for their number."""
    return {
        "analysis": kind,
        "experiments": provenance.names,
        "fingerprint of the data and the model": provenance.fingerprint.partition("-")[0],
        **_ranges_in_identity(provenance.space),
        "revision of the trials": _REVISION,
        **{
            name: value
            for name, value in provenance.settings.items()
            if name not in (*TRIAL_COUNTS, "level", "levels")
        },
    }


def _ranges_in_identity(space: Space) -> dict[str, list[str]]:
    """A store that names no ranges has dm2 over its usual one, and every amplitude and mixing."""
    ends = [(each.lowest, each.low, each.high) for each in space.free]
    dm2 = DM2_RANGE_EV2[0], *DM2_RANGE_EV2
    any_amplitude = 0, *MIXING_RANGE
    any_mixing = 0, MIXING_RANGE[0], 1
    is_whole = ends in ([dm2, any_amplitude], [dm2, any_mixing, any_mixing])
    if is_whole and not any(low == high for low, high in space.chosen.values()):
        return {}
    return {"ranges": [f"{each}, on grids from {each.low:g}" for each in space.ranges]}


def runner_for(
    kind: str,
    provenance: Provenance,
    progress: bool,
    store: Store,
    client: Client,
    **arrays: ArrayLike | None,
) -> AbstractContextManager[Runner]:
    """The runner of an analysis. `arrays` are any inputs that its provenance does not hold."""
    hashes = {name: hash_of(values) for name, values in arrays.items() if values is not None}
    return running(run_identity(kind, provenance) | hashes, progress, store, client)


def hash_of(values: ArrayLike) -> str:
    """Of values rounded to float32, so that all machines agree. Tiny ones would round to 0."""
    values = np.asarray(values, float)
    tiny = values[(values != 0) & (abs(values) < np.finfo(np.float32).tiny)]
    rounded = np.concatenate([values.ravel(), *np.frexp(tiny)]).astype("<f4")
    return hashlib.sha256(rounded.tobytes()).hexdigest()[:16]


def thrown(kernel: Kernel, block: Packets) -> tuple[DataSets, Tested]:
    """The statistics of each trial of a block, held against the point where it was thrown."""

    def one(point: Point, normals: Array) -> tuple[DataSets, Tested]:
        statistics = kernel.throw(point, normals)
        return statistics, kernel.tested(statistics, point)

    return block.each(one, kernel.random_numbers)


def throw_and_fit(kernel: Kernel, block: Packets) -> Outcomes:
    """The delta chi2 of every trial of a block."""
    delta_chi2, converged = kernel.delta_chi2(*thrown(kernel, block))
    return delta_chi2[:, None], converged


def checked_trials(name: str, trials: int, points: int, fewest: int = 1) -> int:
    """A number of trials a point that is within the limits."""
    return checked_count(name, trials, fewest, min(MOST_TRIALS_A_POINT, _MOST_TRIALS // points))


def check_in_range(experiment: Experiment, point: Point) -> None:
    """Refuse to throw trials where their own fits would not search, unless that is the null."""
    space, reads = experiment.space, experiment.reads
    amplitudes = [Plane(channel) for channel, name in AMPLITUDE_NAMES.items() if name in reads]
    values = point.as_dict()
    if len(amplitudes) == 1 and not {"ue4", "umu4"} & reads and amplitudes[0] in space.planes:
        values[amplitudes[0].mixing_name] = amplitudes[0].mixing(point)
    fixed = (each for each in experiment.physics.ranges if not each.is_free)
    for each in (*space.free, *(() if space.is_two_flavour else fixed)):
        own = np.asarray(values[each.name])
        if not (is_allowed := each.holds(own) | (own == each.null)).all():
            raise InputError(
                f"a fit needs {each}, not {own[~is_allowed].flat[0]:g}: trials are thrown only "
                "within the range that is searched, which `within` sets"
            )


def run_trials(
    experiment: Experiment,
    point: Point = NULL,
    *,
    trials: int = 1000,
    seed: int = 0,
    statistic: Statistic | None = None,
    progress: bool = True,
    store: Store = None,
    client: Client = None,
) -> Trials:
    """Throw pseudoexperiments, and fit each over the whole range.

    A trial depends only on the seed, its point and its index: a longer run extends a shorter one.

    Args:
        experiment: what to throw and fit.
        point: where to throw: one point, or a batch. Default: no oscillation.
        trials: the number at each point.
        statistic: one to use in place of delta chi2, such as a `NetworkStatistic`.
        seed: of the random numbers.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.run_trials(js.load("gallium"), trials=10_000).critical_values(0.95)  # doctest: +SKIP
    """
    point = simulable(experiment).own_point(checked_points(point))
    check_in_range(experiment, point)
    trials, seed = checked_trials("trials", trials, point.size), checked_seed(seed)
    provenance = trials_provenance(experiment, trials, seed, statistic)
    rows = point.rows()
    with runner_for(Trials.kind, provenance, progress, store, client, points=rows) as runner:
        return Campaign(runner, seed).delta_chi2("trials", experiment, point, trials, statistic)
