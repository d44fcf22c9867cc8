"""Measure the checks of docs/significance.md: CLs, the far tail, and the toys' minima.

python scripts/validate_limits.py
"""

import argparse

import jax
import numpy as np
import toy_brute_force
from scipy import stats

import jaxsterile as js
from jaxsterile.frequentist.contours import Exclusion
from jaxsterile.frequentist.gaussian_cls import gaussian_log_cls
from jaxsterile.kernel import compile_kernel
from jaxsterile.kernel.searching import fit_each

# Gaussian CLs limits by level and dm2, from a separate NumPy calculation with the same inputs.
REFERENCE_LIMITS = {
    "danss": (0.9, {0.2: 0.098, 0.3: 0.328, 0.5: 0.069, 0.7: 0.023, 0.95: 0.0104, 1.4: 0.071,
                    2.1: 0.020, 3: 0.111, 4: 0.348}),
    "prospect": (0.95, {0.3: 0.42, 0.5: 0.39, 1: 0.090, 1.5: 0.151, 2: 0.111, 3: 0.102, 4: 0.117,
                        5: 0.215, 7: 0.181, 10: 0.355}),
}  # fmt: skip


def gaussian_ratios(experiment: js.Experiment) -> np.ndarray:
    """Our Gaussian CLs limits over the reference ones."""
    level, reference = REFERENCE_LIMITS[experiment.names[0]]
    dm2, amplitude = np.array(list(reference), float), np.geomspace(3e-3, 1, 100)
    points = js.Sterile.from_amplitude(dm2[:, None], amplitude)
    log_cls = gaussian_log_cls(experiment, points, np.asarray(experiment.observed, float))[-1]
    limits = Exclusion(dm2, amplitude, np.log1p(-level) - log_cls).upper_limit
    return limits / list(reference.values())


def toy_errors(bins: int, trials: int) -> np.ndarray:
    """The kernel's minimum less that of brute force: half without, and half with oscillation."""
    toy, generator = js.toy("oscillatory", bins), np.random.default_rng(0)
    mixings = np.exp(generator.uniform(np.log(0.003), 0, (2, trials)))
    mixings *= (np.arange(trials) % 2) / np.maximum(mixings.sum(axis=0), 1)
    points = js.Sterile(np.exp(generator.uniform(-2, 4.6, trials)), *mixings**0.5)
    data, kernel = np.asarray(toy.simulate(jax.random.key(0), points), float), compile_kernel(toy)
    best = fit_each(kernel, data, points)[0].point
    at = np.transpose([best.dm2, best.ue4**2, best.umu4**2]).astype(float)
    return np.array(
        [
            toy_brute_force.chi2(x, *row) - toy_brute_force.lowest_chi2(x)
            for x, row in zip(data, at, strict=True)
        ]
    )


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--limits", nargs="+", choices=REFERENCE_LIMITS, default=list(REFERENCE_LIMITS)
    )
    parser.add_argument("--grid", type=int, help="of the plain trials that check a limit")
    parser.add_argument("--trials", type=int, help="the worth of its critical values")
    parser.add_argument("--tails", nargs="+", default=["gallium", "seven"])
    parser.add_argument("--plain-trials", type=int, default=6_000_000, help="for each tail")
    parser.add_argument("--weighted-trials", type=int, default=100_000, help="at each depth of it")
    parser.add_argument("--toy-bins", nargs="+", type=int, default=[20, 100])
    parser.add_argument("--toy-trials", type=int, default=200, help="against brute force")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print every comparison."""
    for name in options.limits:
        level, reference = REFERENCE_LIMITS[name]
        ratios = gaussian_ratios(experiment := js.load(name))
        result = js.sensitivity(experiment, level=level, grid=options.grid, trials=options.trials)
        limit = result.exclusion("cls", "observed").upper_limit
        by_trials = np.interp(list(reference), result.dm2, limit) / list(reference.values())
        print(f"{name} over the reference: Gaussian {ratios.round(3)}, trials {by_trials.round(3)}")

    for name in options.tails:
        plain = js.run_trials(experiment := js.load(name), trials=options.plain_trials)
        for sigma in (3, 4):
            critical = float(plain.critical_values(1 - 2 * stats.norm.sf(sigma)))
            weighted = js.tail_trials(
                experiment, critical, trials=options.weighted_trials, seed=1
            ).p_value()
            print(
                f"{name} at {critical:.2f}\n  {plain.p_value(critical)}\n  {weighted}", flush=True
            )

    for bins in options.toy_bins:
        errors = toy_errors(bins, options.toy_trials)
        print(f"{bins} bins: {errors.min():+.3f} to {errors.max():+.3f} from brute force")


if __name__ == "__main__":
    main(parse_options())
