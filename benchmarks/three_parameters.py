"""Three-parameter fits of `all`, against multi-start iminuit in the same run.

python benchmarks/three_parameters.py [--minuit-trials 10]
"""

import argparse
import json
import time

import jax
import jax.numpy as jnp
import numpy as np
from iminuit import Minuit
from minuit_baseline import even_starts
from threadpoolctl import threadpool_limits

import jaxsterile as js
from jaxsterile.physics import DM2_RANGE_EV2

PRIOR_POINTS = 64
START_MIXINGS = (0.15, 0.07)
MISSED_BY = 0.1


def minuit_minima(
    experiment: js.Experiment, data: np.ndarray, start_count: int
) -> tuple[np.ndarray, float]:
    """The lowest chi2 that MIGRAD finds in each data set, and the seconds that each took."""

    def chi2(at: jax.Array, x: jax.Array) -> jax.Array:
        return experiment.chi2(js.Sterile(jnp.exp(at[0]), at[1], at[2]), x)

    def descend(x: jax.Array, start: tuple[float, ...]) -> float:
        minuit = Minuit(lambda at: float(compiled(at, x)), start)
        minuit.limits, minuit.errors = (
            [np.log(DM2_RANGE_EV2), *[(0, 0.5**0.5)] * 2],
            (0.05, 0.02, 0.02),
        )
        minuit.strategy, minuit.tol = 0, 5  # It stops 0.01 from the minimum.
        return minuit.migrad(iterate=1).fval

    starts = [(log_dm2, *START_MIXINGS) for log_dm2 in even_starts(start_count)]
    with jax.enable_x64(True), threadpool_limits(1):
        compiled = jax.jit(chi2).lower(np.ones(3), data[0]).compile()
        begun = time.perf_counter()
        lowest = [min(descend(x, start) for start in starts) for x in jnp.asarray(data)]
    return np.array(lowest), (time.perf_counter() - begun) / len(data)


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="all")
    parser.add_argument("--trials", type=int, default=16_384, help="for each rate")
    parser.add_argument("--minuit-trials", type=int, default=10, help="data sets that iminuit fits")
    parser.add_argument("--starts", type=int, default=50, help="of iminuit, in each")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the figures as JSON."""
    count = options.minuit_trials
    everything = js.load(options.experiment)
    best = js.best_fit(everything).point
    logs = np.random.default_rng(0).uniform([-2, -3, -3], [2, -0.151, -0.151], (PRIOR_POINTS, 3))
    anywhere = js.Sterile(*10**logs.T)
    rates = {}
    for name, point in {"null": js.NULL, "best_fit": best, "prior": anywhere}.items():
        found = js.run_trials(everything, point, trials=options.trials // np.size(point.dm2))
        rates[name] = found.total / found.seconds

    data = np.array([everything.simulate(jax.random.key(k), best) for k in range(count)], float)
    lowest, seconds = minuit_minima(everything, data, options.starts)
    missed = lowest - [js.best_fit(everything, x).best.chi2 for x in data] > MISSED_BY
    figures = {
        "fits_per_second": rates,
        "iminuit_starts": options.starts,
        "iminuit_missed": f"{missed.sum()} of {count}",
        "iminuit_fits_per_second": 1 / seconds,
        "times_iminuit": rates["best_fit"] * seconds,
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main(parse_options())
