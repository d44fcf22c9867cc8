"""The global fit: screen every dm2, then polish each minimum that could be the lowest."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsterile.kernel.features import Features
from jaxsterile.kernel.polish import polish
from jaxsterile.kernel.screen import Screen
from jaxsterile.kernel.surface import Surface
from jaxsterile.oscillation import Sterile
from jaxsterile.runs.compiling import jit_for_one_run

CANDIDATES = 4
_CANDIDATES_LISTED = 12
# How far the screen can misjudge one minimum against another: in chi2, and as a share of the depth.
MARGIN = 0.3
MARGIN_SHARE = 0.02


class Fits(NamedTuple):
    """Minima of the objective, which is chi2 less a term that depends on the data alone."""

    objective: Float[Array, " batch"]
    log_dm2: Float[Array, " batch"]
    amplitude: Float[Array, " batch"]
    converged: Bool[Array, " batch"]


class Kernel(eqx.Module):
    """Fits of one experiment, in float32. `compile_kernel` builds it."""

    features: Features
    surface: Surface
    screen: Screen

    def statistics(self, data: Float[Array, "batch bins"]) -> Float[Array, "batch rank"]:
        """What the other methods take in place of data."""
        return jax.vmap(self.features.statistics)(data).astype(jnp.float32)

    def signal(self, point: Sterile) -> Float[Array, " rank"]:
        """The tabulated signal of one point within the fit range."""
        return self.surface.signal(jnp.log(point.dm2), jnp.asarray(point.sin2_2theta_ee))

    def fit(self, statistics: Float[Array, "batch rank"]) -> Fits:
        """The global minimum of each data set."""
        candidates = self.screen.candidates(statistics, CANDIDATES)
        best = candidates.depth[:, :1]
        wanted = candidates.depth <= best + MARGIN - MARGIN_SHARE * best
        searches = polish(self.surface, statistics, candidates, wanted)
        winner = searches.objective.argmin(axis=1, keepdims=True)
        objective, log_dm2, amplitude = (
            jnp.take_along_axis(field, winner, axis=1)[:, 0]
            for field in (searches.objective, searches.log_dm2, searches.amplitude)
        )
        converged = searches.converged.all(axis=1) & jnp.isfinite(objective)
        return Fits(objective, log_dm2, amplitude, converged)

    def delta_chi2(
        self, statistics: Float[Array, "batch rank"], signals: Float[Array, "batch rank"]
    ) -> tuple[Float[Array, " batch"], Bool[Array, " batch"]]:
        """chi2 at each tested signal less the global minimum, and whether the fit converged.

        The tested point is a candidate in its own fit, so the difference is never negative.
        """
        fits = self.fit(statistics)
        tested = jax.vmap(self.features.objective)(statistics, signals)
        return jnp.maximum(tested - fits.objective, 0), fits.converged

    def local_minima(self, data: Float[np.ndarray, " bins"]) -> Fits:
        """The lowest dozen local minima of one data set."""
        with jax.enable_x64(False):
            return jax.device_get(_local_minima(self, data))


@jit_for_one_run
def _local_minima(kernel: Kernel, data: Float[Array, " bins"]) -> Fits:
    statistics = kernel.statistics(data[None])
    candidates = kernel.screen.candidates(statistics, _CANDIDATES_LISTED)
    found = polish(kernel.surface, statistics, candidates, candidates.depth < 1)
    converged = found.converged & jnp.isfinite(found.objective)
    return Fits(found.objective[0], found.log_dm2[0], found.amplitude[0], converged[0])
