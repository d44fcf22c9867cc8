"""The fit of a likelihood that is no product of data and point, such as counts with pulls.

The tables of a surrogate find the minima, and Newton's method runs on the likelihood itself.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.experiments import Experiment
from jaxsterile.experiments.poisson import PoissonBlock
from jaxsterile.kernel.fitter import Batch, Signals, Statistics, Tolerance
from jaxsterile.kernel.polish import Fits
from jaxsterile.kernel.surface import Quadratic
from jaxsterile.kernel.surrogate import stabilised
from jaxsterile.kernel.tabulated import Local, TabulatedKernel
from jaxsterile.oscillation import Sterile


class Amplitudes(NamedTuple):
    """All that a prediction reads of a point. Derivatives in a mixing would be infinite at 0."""

    dm2: Any
    sin2_2theta_ee: Any = 0.0
    sin2_2theta_mumu: Any = 0.0
    sin2_2theta_mue: Any = 0.0


class DirectKernel(TabulatedKernel):
    """Its statistics end with the data themselves, and its signal is dm2 and the amplitudes."""

    experiment: Experiment
    is_root: Bool[np.ndarray, " bins"]

    @property
    def random_numbers(self) -> int:
        return self.experiment.random_numbers

    def statistics(self, data: Float[Array, "batch bins"]) -> Statistics:
        tabulated = super().statistics(stabilised(data, self.is_root))
        return jnp.hstack([tabulated, data]).astype(jnp.float32)

    def signal(self, point: Sterile) -> Float[Array, " rank"]:
        return jnp.array([point.dm2, *self.space.amplitudes(point)])

    def throw(self, point: Sterile, normals: Float[Array, "batch random_numbers"]) -> Statistics:
        return self.statistics(jax.vmap(self.experiment.realise, (None, 0))(point, normals))

    def objective(self, statistics: Float[Array, " rank"], signal: Float[Array, " rank"]) -> Array:
        return self._total("chi2", statistics, list(signal))

    def are_solved(self, statistics: Statistics, signals: Signals) -> Bool[Array, " batch"]:
        def one(statistics: Float[Array, " rank"], signal: Float[Array, " rank"]) -> Array:
            point, x = self._point_and_data(statistics, list(signal))
            counting = (b for b in self.experiment.blocks if isinstance(b, PoissonBlock))
            return jnp.array([b.is_solved(point, x[b.bins]) for b in counting], bool).all()

        return jax.vmap(one)(statistics, signals)

    def ended_solved(self, statistics: Statistics, fits: Fits) -> Bool[Array, " batch"]:
        amplitudes = self.space.amplitudes_at(fits.sheet, fits.coordinates)
        return self.are_solved(statistics, jnp.column_stack([jnp.exp(fits.log_dm2), *amplitudes]))

    def compare(
        self, statistics: Statistics, points: Sterile
    ) -> tuple[Float[Array, "batch points"], Float[Array, "batch points"]]:
        def at(signal: Array) -> list[Array]:
            return [
                jax.vmap(partial(self._total, term, signal=list(signal)))(statistics)
                for term in ("chi2", "log_likelihood")
            ]

        signals = jax.vmap(self.signal)(points)
        chi2, log_likelihood = jax.lax.map(at, signals)
        return chi2.T, -2 * log_likelihood.T

    @property
    def _tolerance(self) -> Tolerance:
        return super()._tolerance._replace(chi2=max(super()._tolerance.chi2, 0.5), share=0.08)

    @property
    def _largest_fall(self) -> float:
        # Without background chi2 has a pole at no mixing, which Newton's method leaves very slowly.
        return 0.75 if self.experiment.lacks_background else 1.0

    def _expand(self, statistics: Statistics, log_dm2: Batch, amplitude: Batch) -> Quadratic:
        value, slopes, bends = self._expand_jointly(statistics, 0, [log_dm2, amplitude])
        return Quadratic(value, slopes[0], slopes[1], bends[0][0], bends[0][1], bends[1][1])

    def around(self, statistics: Statistics, log_dm2: Batch, amplitudes: Sequence[Batch]) -> Local:
        def chi2(log_dm2: Batch, amplitudes: Sequence[Batch]) -> Batch:
            signals = jnp.column_stack([jnp.exp(log_dm2), *amplitudes])
            return jax.vmap(self.objective)(statistics, signals)

        return chi2

    def _point_and_data(
        self, statistics: Float[Array, " rank"], signal: list[Array]
    ) -> tuple[Any, Float[Array, " bins"]]:
        names = (f"sin2_2theta_{channel}" for channel in self.space.channels)
        point = Amplitudes(signal[0], **dict(zip(names, signal[1:], strict=True)))
        return point, statistics[-len(self.is_root) :]

    def _total(self, term: str, statistics: Float[Array, " rank"], signal: list[Array]) -> Array:
        point, x = self._point_and_data(statistics, signal)
        return sum(
            (getattr(b, term)(point, x[b.bins]) for b in self.experiment.blocks), jnp.zeros(())
        )
