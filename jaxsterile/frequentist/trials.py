"""Pseudoexperiments, thrown and fitted at given points."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, simulable
from jaxsterile.frequentist.significance import TrialsPValue, critical_value
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.stream import Outcomes, Packets, TrialsJob
from jaxsterile.oscillation import DM2_RANGE_EV2, NULL, Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.runs.checks import checked_count, checked_number, checked_seed
from jaxsterile.runs.disk_array import DiskArray
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Job, Runner, Store, running

MOST_TRIALS_A_POINT = 10**8
TRIAL_COUNTS = ("trials", "null_trials")
"""The settings that can grow while the trials so far stay valid."""

_MOST_TRIALS = 10**10
_REVISION = 1  # Raise it with any change to what a seed throws, so that no store mixes the two.

Points = Float[np.ndarray, "points 3"]


class Statistic(Protocol):
    """A test statistic to use in place of the exact delta chi2."""

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of it."""

    def job(self, experiment: Experiment, points: Points, seed: int) -> Job:
        """Its value in packets of trials, for which the points take turns."""


@dataclass(frozen=True, repr=False, eq=False)
class Trials(Result, kind="trials"):
    """For every pseudoexperiment, chi2 at the point where it was thrown less its global minimum."""

    dm2: Float[np.ndarray, "*points"]
    ue4: Float[np.ndarray, "*points"]
    delta_chi2: DiskArray
    """The shape of the points, then the trials. It is kept on disk, and indexes like an array."""
    failed_fits: int
    """Fits that did not converge. They are kept, with the chi2 that they reached."""
    seconds: float
    """The time spent throwing and fitting, without compiling."""
    provenance: Provenance
    umu4: Float[np.ndarray, "*points"] | float = 0.0

    @property
    def point(self) -> Sterile:
        """Where they were thrown."""
        return Sterile(self.dm2, self.ue4, self.umu4)

    @property
    def per_point(self) -> int:
        """The number of trials at each point."""
        return self.delta_chi2.shape[-1]

    @property
    def total(self) -> int:
        """The number of trials at all points."""
        return self.dm2.size * self.per_point

    def critical_values(self, level: float) -> Float[np.ndarray, "*points"]:
        """At each point, the delta chi2 that this share of the trials stays within."""
        values = [critical_value(rows, level) for rows in self.delta_chi2.rows()]
        return np.concatenate(values).reshape(self.dm2.shape)

    def coverage(self, critical: float) -> Float[np.ndarray, "*points"]:
        """At each point, the share of the trials that stay within a critical value."""
        shares = [np.mean(rows <= critical, axis=-1) for rows in self.delta_chi2.rows()]
        return np.concatenate(shares).reshape(self.dm2.shape)

    def p_value(self, delta_chi2: float) -> TrialsPValue:
        """How often trials at a single point reach an observed delta chi2."""
        if self.dm2.size != 1:
            raise InputError(f"a p-value needs trials at one point, not at {self.dm2.size}")
        delta_chi2 = checked_number("delta_chi2", delta_chi2)
        reached = int(
            np.count_nonzero(self.delta_chi2[...] >= delta_chi2 - self.provenance.tie_chi2)
        )
        return TrialsPValue.from_counts(reached, self.per_point)

    def __str__(self) -> str:
        return (
            f"{self.provenance}\n{self.per_point:,} trials at each of {self.dm2.size:,} point(s) "
            f"in {self.seconds:.1f} s; {self.failed_fits:,} fits did not converge"
        )


class Campaign(NamedTuple):
    """The runs of trials that make up one analysis."""

    runner: Runner
    seed: int

    def run(
        self, name: str, job: Job, point: Sterile, trials: int, subjects: Sequence[Provenance]
    ) -> list[Trials]:
        """`trials` of a job at each point. Each of its columns is a result, of its own subject."""
        points, shape = flat_points(point)
        packet, _ = job.dtype["values"].shape
        columns = [DiskArray((*shape, trials)) for _ in subjects]
        done, failed_fits, seconds = 0, 0, 0.0
        chunks = self.runner.chunks(name, job, len(points) * -(-trials // packet))
        label, total = f"Fitting pseudoexperiments ({name})", len(points) * trials
        with progress_bar(label, total, show=self.runner.progress) as advance:
            for chunk, spent in chunks:
                turn, row = np.divmod(done + np.arange(len(chunk)), len(points))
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
        dm2, ue4, umu4 = (field.reshape(shape) for field in points.T)
        return [
            Trials(dm2, ue4, column, failed_fits, seconds, subject, umu4)
            for column, subject in zip(columns, subjects, strict=True)
        ]

    def delta_chi2(
        self,
        name: str,
        experiment: Experiment,
        point: Sterile,
        trials: int,
        statistic: Statistic | None = None,
    ) -> Trials:
        """Trials of the global fit."""
        points, _ = flat_points(point)
        if statistic is None:
            job: Job = TrialsJob(throw_and_fit, compile_kernel(experiment), 1, points, self.seed)
        else:
            job = statistic.job(experiment, points, self.seed)
        subject = trials_provenance(experiment, trials, self.seed, statistic)
        return self.run(name, job, point, trials, [subject])[0]


def trials_provenance(
    experiment: Experiment, trials: int, seed: int, statistic: Statistic | None = None
) -> Provenance:
    """What one run of trials records."""
    other = {} if statistic is None else {"statistic": statistic.settings}
    return Provenance.of(experiment, None, trials=trials, seed=seed, **other)


def run_identity(kind: str, provenance: Provenance) -> dict[str, Any]:
    """All that decides an analysis's trials, but for their number."""
    return {
        "analysis": kind,
        "experiments": provenance.names,
        "fingerprint of the data and the model": provenance.fingerprint,
        "revision of the trials": _REVISION,
        **{
            name: value
            for name, value in provenance.settings.items()
            if name not in (*TRIAL_COUNTS, "level")
        },
    }


def runner_for(
    kind: str, provenance: Provenance, progress: bool, store: Store, client: Any, **arrays: Any
) -> AbstractContextManager[Runner]:
    """The runner of an analysis. `arrays` are any inputs that its provenance does not hold."""
    hashes = {name: _hash_of(values) for name, values in arrays.items() if values is not None}
    return running(run_identity(kind, provenance) | hashes, progress, store, client)


def _hash_of(values: ArrayLike) -> str:
    """Of values rounded to float32, so that all machines agree. Tiny ones would round to 0."""
    values = np.asarray(values, float)
    tiny = values[(values != 0) & (abs(values) < np.finfo(np.float32).tiny)]
    rounded = np.concatenate([values.ravel(), *np.frexp(tiny)]).astype("<f4")
    return hashlib.sha256(rounded.tobytes()).hexdigest()[:16]


def thrown(kernel: Kernel, block: Packets) -> tuple[Array, Array]:
    """The statistics of each trial of a block, and the signal at which it was thrown."""

    def one(point: Sterile, normals: Array) -> tuple[Array, Array]:
        signal = kernel.signal(point)
        return kernel.throw(point, normals), jnp.broadcast_to(signal, (len(normals), len(signal)))

    return block.each(one, kernel.random_numbers)


def throw_and_fit(kernel: Kernel, block: Packets) -> Outcomes:
    """The delta chi2 of every trial of a block."""
    delta_chi2, converged = kernel.delta_chi2(*thrown(kernel, block))
    return delta_chi2[:, None], converged


def checked_trials(name: str, trials: int, points: int, fewest: int = 1) -> int:
    """A number of trials a point that is within the limits."""
    return checked_count(name, trials, fewest, min(MOST_TRIALS_A_POINT, _MOST_TRIALS // points))


def check_in_range(experiment: Experiment, point: Sterile) -> None:
    """Refuse to throw trials where their own fits would not search."""
    dm2, (low, high) = flat_points(point)[0][:, 0], DM2_RANGE_EV2
    if (outside := (dm2 < low * (1 - 1e-6)) | (dm2 > high * (1 + 1e-6))).any():
        raise InputError(f"a fit needs dm2 from {low:g} to {high:g} eV^2, not {dm2[outside][0]:g}")
    if any(np.max(abs(each - 0.5)) > 0.5 + 1e-5 for each in experiment.space.amplitudes(point)):
        raise InputError("these mixings lie outside the range that the fit searches")


def run_trials(
    experiment: Experiment,
    point: Sterile = NULL,
    *,
    trials: int = 1000,
    seed: int = 0,
    statistic: Statistic | None = None,
    progress: bool = True,
    store: Store = None,
    client: Any = None,
) -> Trials:
    """Throw pseudoexperiments at a point, or at each of a batch, and fit each globally.

    A trial depends only on the seed, its point and its index: a longer run extends a shorter one.
    With a folder as `store` the run can be resumed, and with a Dask `client` it runs on a cluster.
    """
    points, _ = flat_points(point)
    check_in_range(simulable(experiment), point)
    trials, seed = checked_trials("trials", trials, len(points)), checked_seed(seed)
    provenance = trials_provenance(experiment, trials, seed, statistic)
    with runner_for(Trials.kind, provenance, progress, store, client, points=points) as runner:
        return Campaign(runner, seed).delta_chi2("trials", experiment, point, trials, statistic)
