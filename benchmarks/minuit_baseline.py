"""The usual way: MIGRAD on the experiment's chi2, from many starts along dm2."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from iminuit import Minuit

import jaxsterile as js
from jaxsterile.physics import DM2_RANGE_EV2

START_AMPLITUDE = 0.05


class MinuitFitter:
    """Fits in float64, with chi2 compiled by JAX so that a call costs as little as it can."""

    def __init__(self, experiment: js.Experiment) -> None:
        def chi2(parameters: jax.Array, data: jax.Array) -> jax.Array:
            point = js.Sterile.from_amplitude(jnp.exp(parameters[0]), parameters[1])
            return experiment.chi2(point, data)

        with jax.enable_x64(True):
            self.chi2 = jax.jit(chi2).lower(np.ones(2), np.ones(experiment.n_bins)).compile()

    def minima(self, data: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chi2 reached from each start in ln dm2, and the seconds that each took."""
        reached, seconds = [], []
        with jax.enable_x64(True):
            on_device = jnp.asarray(data, float)
            for log_dm2 in starts:
                begin = time.perf_counter()
                minuit = Minuit(
                    lambda p: float(self.chi2(p, on_device)), (log_dm2, START_AMPLITUDE)
                )
                minuit.limits, minuit.errors = [np.log(DM2_RANGE_EV2), (0, 1)], (0.05, 0.02)
                minuit.strategy, minuit.tol = 0, 5  # It stops 0.01 from the minimum.
                reached.append(minuit.migrad(iterate=1).fval)
                seconds.append(time.perf_counter() - begin)
        return np.array(reached), np.array(seconds)


def even_starts(count: int) -> np.ndarray:
    """Starts spread evenly over ln dm2."""
    low, high = np.log(DM2_RANGE_EV2)
    return low + (high - low) * (np.arange(count) + 0.5) / count
