"""A tuned kernel against the general fitter, on pseudoexperiments from across its range."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments.blocks.block import Block
from jaxsterile.kernel.fitter import Kernel
from jaxsterile.kernel.search.sampler import Sampler
from jaxsterile.kernel.searching import fit_each
from jaxsterile.kernel.terms.exact import ExactTerm
from jaxsterile.physics import Point
from jaxsterile.runs.compiling import jit_for_one_run

_CHOICES = 2048
_FAINTEST_CHI2 = 0.3
# A kernel fails if more than one pseudoexperiment is off by the first, or any by the second.
_SMALL_MISS_CHI2, _LARGE_MISS_CHI2 = 0.2, 3.0
_RIPPLE_CHI2 = 4.0


class Reference(NamedTuple):
    """Pseudoexperiments, and the general fitter's delta chi2 of each at its own point."""

    general: Kernel
    points: Point
    data: Float[np.ndarray, "count bins"]
    signal_chi2: Float[np.ndarray, " count"]
    at_points: Float[np.ndarray, " count"]
    lowest: Float[np.ndarray, " count"]
    """It is NaN where the fit has failed."""

    @classmethod
    def of(cls, sampler: Sampler, general: Kernel, count: int) -> "Reference":
        """So many, from across the range."""
        points, data = _pseudoexperiments(sampler, general, count)
        fits, tested = fit_each(general, data, points)
        lowest = np.where(fits.converged, fits.objective, np.nan)
        signal_chi2 = np.abs(sampler(points).constant)
        return cls(general, points, data, signal_chi2, np.asarray(tested.objective), lowest)

    def passes(self, tuned: Kernel, resolved_sigmas: float) -> bool:
        """Whether a tuned kernel agrees. It may do better, if the exact chi2 bears that out."""
        fits, tested = fit_each(tuned, self.data, self.points)
        claimed = np.where(fits.converged, np.maximum(tested.objective - fits.objective, 0), np.nan)
        no_search = np.zeros((len(self.data), 2), int)
        _, at_its_fits = fit_each(self.general, self.data, fits.point, no_search)
        true = np.maximum(self.at_points - np.fmin(self.lowest, at_its_fits.objective), 0)
        return agree(claimed, true, has_ripples=self.signal_chi2 > resolved_sigmas**2)


def _pseudoexperiments(
    sampler: Sampler, general: Kernel, count: int
) -> tuple[Point, Float[np.ndarray, "count bins"]]:
    """Points whose signals run evenly in the logarithm from faint to the strongest, with data."""
    generator = np.random.default_rng(0)
    low, high = general.chart.bounds
    at = generator.uniform(low, high, (_CHOICES, len(low)))
    choices = general.chart.point(at.T).broadcast()
    log_chi2 = np.log(np.maximum(np.abs(sampler(choices).constant), _FAINTEST_CHI2))
    wanted = np.linspace(log_chi2.min(), log_chi2.max(), count)
    # A little noise shares out the many points that are alike.
    gaps = abs(log_chi2 - wanted[:, None]) + generator.uniform(0, 0.3, (count, _CHOICES))
    points = jax.tree.map(lambda value: value[gaps.argmin(axis=1)], choices)

    blocks = [t.block for t in general.terms if isinstance(t, ExactTerm) and t.bins.size]
    normals = [generator.normal(size=(count, block.random_numbers)) for block in blocks]
    data = np.zeros((count, sum(len(block.bins) for block in blocks)))
    with jax.enable_x64(True):
        for block, thrown in zip(blocks, _thrown(blocks, points, normals), strict=True):
            data[:, np.asarray(block.bins)] = thrown
    return points, data


def compile_for(kernel: Kernel, bins: int) -> None:
    """Have a tuned kernel's fit ready, while the reference is still being made."""
    fit_each(kernel, np.ones((1, bins)), kernel.chart.space.null, np.zeros((1, 2), int))


def agree(
    tuned: Float[np.ndarray, " count"],
    general: Float[np.ndarray, " count"],
    has_ripples: Bool[np.ndarray, " count"],
) -> bool:
    """Whether a tuned kernel's statistics are good enough. A failed fit of its own is a miss.

    Where a signal `has_ripples` that neither scan resolves, each may end in a different one.
    """
    misses = np.nan_to_num(abs(tuned - general), nan=2 * _SMALL_MISS_CHI2)
    misses = np.where(has_ripples, misses - _RIPPLE_CHI2, misses)[np.isfinite(general)]
    has_few_misses = np.count_nonzero(misses > _SMALL_MISS_CHI2) <= 1
    return bool(has_few_misses and not (misses > _LARGE_MISS_CHI2).any())


@jit_for_one_run
def _thrown(blocks: list[Block], points: Point, normals: list[Array]) -> list[Array]:
    return [
        jax.vmap(b.realise)(points, jnp.asarray(n)) for b, n in zip(blocks, normals, strict=True)
    ]
