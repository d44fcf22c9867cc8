"""Pseudoexperiments, thrown and fitted at given points."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.significance import TrialsPValue, critical_value
from jaxsterile.kernel import compile_kernel, stream_trials
from jaxsterile.kernel.stream import Chunk
from jaxsterile.oscillation import DM2_RANGE_EV2, NULL, Sterile
from jaxsterile.runs.checks import checked_count, checked_seed
from jaxsterile.runs.disk_array import DiskArray
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.results import Result

MOST_TRIALS_A_POINT = 10**8
_MOST_TRIALS = 10**10


class Statistic(Protocol):
    """A test statistic to use in place of the exact delta chi2."""

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records of it."""

    def stream(
        self, experiment: Experiment, dm2: np.ndarray, ue4: np.ndarray, trials: int, seed: int
    ) -> Iterator[Chunk]:
        """Each trial's value and whether it converged, by point and then by trial."""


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

    def p_value(self, delta_chi2: float) -> TrialsPValue:
        """How often trials at a single point reach an observed delta chi2."""
        if self.dm2.size != 1:
            raise InputError(f"a p-value needs trials at one point, not at {self.dm2.size}")
        if not np.isfinite(delta_chi2):
            raise InputError(f"delta_chi2 must be finite, not {delta_chi2}")
        reached = int(np.count_nonzero(self.delta_chi2[...] >= delta_chi2))
        return TrialsPValue.from_counts(reached, self.per_point)

    def __str__(self) -> str:
        return (
            f"{self.provenance}\n{self.per_point:,} trials at each of {self.dm2.size:,} point(s) "
            f"in {self.seconds:.1f} s; {self.failed_fits:,} fits did not converge"
        )


def checked_trials(name: str, trials: int, points: int, fewest: int = 1) -> int:
    """A number of trials a point that is within the limits."""
    return checked_count(name, trials, fewest, min(MOST_TRIALS_A_POINT, _MOST_TRIALS // points))


def run_trials(
    experiment: Experiment,
    point: Sterile = NULL,
    *,
    trials: int = 1000,
    seed: int = 0,
    statistic: Statistic | None = None,
    progress: bool = True,
) -> Trials:
    """Throw pseudoexperiments at a point, or at each of a batch, and fit each globally.

    A trial depends only on the seed, its point and its index: a longer run extends a shorter one.
    """
    if not isinstance(point, Sterile) or not np.size(point.dm2 * point.ue4):
        raise InputError(f"expected one or more points, Sterile(dm2, ue4), but got {point!r}")
    dm2, ue4 = map(np.array, np.broadcast_arrays(point.dm2, point.ue4))
    low, high = DM2_RANGE_EV2
    if (outside := (dm2 < low * (1 - 1e-6)) | (dm2 > high * (1 + 1e-6))).any():
        raise InputError(f"trials need dm2 from {low:g} to {high:g} eV^2, not {dm2[outside][0]:g}")
    trials, seed = checked_trials("trials", trials, dm2.size), checked_seed(seed)
    other = {} if statistic is None else {"statistic": statistic.settings}
    provenance = Provenance.of(experiment, None, trials=trials, seed=seed, **other)
    delta_chi2 = DiskArray((*dm2.shape, trials))

    if statistic is None:
        chunks = stream_trials(compile_kernel(experiment), dm2.ravel(), ue4.ravel(), trials, seed)
    else:
        chunks = statistic.stream(experiment, dm2.ravel(), ue4.ravel(), trials, seed)
    failed_fits, start = 0, time.perf_counter()
    with progress_bar("Fitting pseudoexperiments", dm2.size * trials, show=progress) as advance:
        for values, converged in chunks:
            delta_chi2.append(values)
            failed_fits += int(np.count_nonzero(~converged))
            advance(len(values))
    return Trials(dm2, ue4, delta_chi2, failed_fits, time.perf_counter() - start, provenance)
