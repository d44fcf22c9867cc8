"""The global fit: screen every dm2, then polish each minimum that could be the lowest."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.kernel.candidates import Candidates
from jaxsterile.kernel.polish import Fits
from jaxsterile.oscillation import Space, Sterile
from jaxsterile.runs.compiling import jit_for_one_run

_CANDIDATES_LISTED = 12

Statistics = Float[Array, "batch rank"]
Signals = Float[Array, "batch signal"]
Batch = Float[Array, " batch"]
Comparison = tuple[Float[Array, "batch points"], Float[Array, "batch points"]]


class Tolerance(NamedTuple):
    """How far a screen can misjudge one minimum against another."""

    candidates: int
    """The most that are polished on each sheet."""
    chi2: float
    share: float
    """Of the depth."""


class Kernel(eqx.Module):
    """Fits of one experiment, in float32. `compile_kernel` builds it.

    The objective is chi2 less a term that depends on the data alone.
    """

    space: Space = eqx.field(static=True)

    is_slow: ClassVar[bool] = False
    """Whether a fit takes nearer a millisecond than a microsecond."""

    @property
    @abstractmethod
    def random_numbers(self) -> int:
        """How many standard normal numbers `throw` takes."""

    @abstractmethod
    def statistics(self, data: Float[Array, "batch bins"]) -> Statistics:
        """What the other methods take in place of data."""

    @abstractmethod
    def signal(self, point: Sterile) -> Float[Array, " signal"]:
        """What the other methods take in place of a point within the fit range."""

    @abstractmethod
    def throw(self, point: Sterile, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        """The statistics of the pseudoexperiments that these standard normal numbers stand for."""

    @abstractmethod
    def objective(
        self, statistics: Float[Array, " rank"], signal: Float[Array, " signal"]
    ) -> Array:
        """The objective of one data set at one point."""

    @abstractmethod
    def compare(self, statistics: Statistics, points: Sterile) -> Comparison:
        """The objective of every data set at every point, and -2 ln L with the same freedom."""

    @abstractmethod
    def points(self, fits: Fits) -> Sterile:
        """Where fits ended."""

    def are_solved(self, statistics: Statistics, signals: Signals) -> Bool[Array, " batch"]:
        """Whether every solver within `objective` ends before its last step. Tables have none."""
        return jnp.ones(len(statistics), bool)

    def ended_solved(self, statistics: Statistics, fits: Fits) -> Bool[Array, " batch"]:
        """`are_solved`, where each data set's fit ended."""
        return jnp.ones(len(statistics), bool)

    def fit(self, statistics: Statistics, near: Signals | None = None) -> Fits:
        """The global minimum of each data set. A kernel may also search from the signals `near`."""
        count, margin, share = self._tolerance
        candidates = self._candidates(statistics, count)
        best = candidates.depth.min(axis=1, keepdims=True)
        wanted = candidates.depth <= best + margin + share * abs(best)
        found = self._polish(statistics, candidates, wanted, near)
        winner = found.objective.argmin(axis=1, keepdims=True)
        fits = jax.tree.map(lambda field: jnp.take_along_axis(field, winner, axis=1)[:, 0], found)
        converged = found.converged.all(axis=1) & jnp.isfinite(fits.objective)
        return fits._replace(converged=converged & self.ended_solved(statistics, fits))

    def delta_chi2(
        self, statistics: Statistics, signals: Signals
    ) -> tuple[Batch, Bool[Array, " batch"]]:
        """chi2 at each tested signal less the global minimum, and whether the fit converged.

        The tested point is a candidate in its own fit, so the difference is never negative.
        """
        fits = self.fit(statistics, signals)
        tested = jax.vmap(self.objective)(statistics, signals)
        converged = fits.converged & self.are_solved(statistics, signals)
        return jnp.maximum(tested - fits.objective, 0), converged

    def local_minima(self, data: Float[np.ndarray, " bins"]) -> Fits:
        """The lowest dozen local minima of one data set, on each sheet."""
        with jax.enable_x64(False):
            return jax.device_get(_local_minima(self, data))

    @property
    @abstractmethod
    def _tolerance(self) -> Tolerance: ...

    @abstractmethod
    def _candidates(self, statistics: Statistics, count: int) -> Candidates: ...

    @abstractmethod
    def _polish(
        self, statistics: Statistics, candidates: Candidates, wanted: Array, near: Signals | None
    ) -> Fits: ...


@jit_for_one_run
def _local_minima(kernel: Kernel, data: Float[Array, " bins"]) -> Fits:
    statistics = kernel.statistics(data[None])
    candidates = kernel._candidates(statistics, _CANDIDATES_LISTED)
    wanted = candidates.depth < jnp.maximum(candidates.depth.min(), 0) + 1
    found = jax.tree.map(jnp.ravel, kernel._polish(statistics, candidates, wanted, None))
    return with_failures_marked(kernel, jnp.tile(statistics, (len(found.objective), 1)), found)


def with_failures_marked(kernel: Kernel, statistics: Statistics, fits: Fits) -> Fits:
    """Searches, one a data set, of which only those with a sound objective have converged."""
    is_sound = jnp.isfinite(fits.objective) & kernel.ended_solved(statistics, fits)
    return fits._replace(converged=fits.converged & is_sound)
