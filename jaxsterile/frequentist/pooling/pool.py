"""Trials that serve every tested point.

A pseudoexperiment's global minimum does not depend on the point that is tested. So trials are
thrown from an even mixture of some *members*, and fitted once. At a tested point, each then counts
by its likelihood there over that of the mixture.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from jaxsterile.frequentist.pooling.histograms import BINS, Histograms
from jaxsterile.frequentist.pooling.weighing import DensityJob, HistogramJob, Thrower
from jaxsterile.frequentist.trials import Campaign, throw_and_fit
from jaxsterile.kernel import Kernel
from jaxsterile.kernel.stream import PACKET, TrialsJob
from jaxsterile.physics import Point
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.runner import Job

# The trials and the tested points that are compared at once.
_QUICK_SHAPE, _SLOW_SHAPE = (8192, 128), (4096, 16)


@dataclass
class Pool:
    """It grows by `grow_to`. A store keeps its fits and its densities under `name`."""

    campaign: Campaign
    name: str
    kernel: Kernel
    members: Point
    failed_fits: int = 0
    seconds: float = 0.0
    """The time spent throwing and fitting."""
    delta_chi2: Float[np.ndarray, " trials"] = field(default_factory=lambda: np.zeros(0, "f4"))
    log_density: Float[np.ndarray, " trials"] = field(default_factory=lambda: np.zeros(0, "f4"))

    @property
    def trials(self) -> int:
        """How many it holds."""
        return len(self.delta_chi2)

    @property
    def thrower(self) -> Thrower:
        """What a job needs to throw them again."""
        shape = _SLOW_SHAPE if self.kernel.is_slow else _QUICK_SHAPE
        return Thrower(self.kernel, self.members, self.campaign.seed, *shape)

    def grow_to(self, trials: int) -> None:
        """Hold at least so many. Every member has had as many turns as any other."""
        unit = max(self.thrower.chunk, self.members.size * PACKET)
        packets = (trials + -trials % unit) // PACKET
        job = TrialsJob(throw_and_fit, self.kernel, 1, self.members, self.campaign.seed)
        fits, seconds = self._further("Fitting pooled trials", self.name, job, packets)
        job_of_densities, name = DensityJob(self.thrower), f"{self.name}_density"
        densities, _ = self._further("Weighing pooled trials", name, job_of_densities, packets)
        self.delta_chi2 = np.r_[self.delta_chi2, fits["values"].ravel()]
        self.log_density = np.r_[self.log_density, densities["log_density"].ravel()]
        self.failed_fits += int(np.count_nonzero(~fits["converged"]))
        self.seconds += seconds

    def histograms(self, points: Point, knots: Point | None, first_trial: int = 0) -> Histograms:
        """The distribution of delta chi2 at some points, by the trials from one onwards."""
        thrower, trials = self.thrower, self.trials - first_trial
        own = self.delta_chi2[first_trial:], self.log_density[first_trial:]
        job = HistogramJob(thrower, first_trial, *own, points, knots)
        padded, records = job.records_a_chunk, job.records_a_chunk * (trials // thrower.chunk)
        sums, totals, done = np.zeros((padded, BINS, 2)), np.zeros((padded, 2)), 0
        # These records are far larger than the trials that they follow from, so no store has them.
        runner = replace(self.campaign.runner, store=None)
        with progress_bar("Finding critical values", records, show=runner.progress) as advance:
            for chunk, _ in runner.chunks(self.name, job, records):
                its_points = slice(done % padded, done % padded + len(chunk))
                sums[its_points] += chunk["sums"]
                totals[its_points] += chunk["totals"]
                done += len(chunk)
                advance(len(chunk))
        return Histograms.of(sums[: points.size], totals[: points.size], trials)

    def _further(self, label: str, name: str, job: Job, packets: int) -> tuple[np.ndarray, float]:
        """A job's records after those that the pool has, and their seconds."""
        runner, first = self.campaign.runner, self.trials // PACKET
        chunks, seconds = [], 0.0
        with progress_bar(label, (packets - first) * PACKET, show=runner.progress) as advance:
            for chunk, spent in runner.chunks(name, job, packets, first):
                chunks.append(chunk)
                seconds += spent
                advance(len(chunk) * PACKET)
        return np.concatenate(chunks), seconds
