"""Measure the checks of docs/significance.md: CLs, the far tail, and the toys' minima.

python scripts/validate_limits.py
"""

import jax
import numpy as np
import toy_brute_force
from scipy import stats

import jaxsterile as js
from jaxsterile.frequentist.contours import Exclusion
from jaxsterile.frequentist.exclusion import gaussian_log_cls
from jaxsterile.kernel import compile_kernel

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
    best = jax.device_get(jax.jit(lambda k, x: k.points(k.fit(k.statistics(x))))(kernel, data))
    at = np.transpose([best.dm2, best.ue4**2, best.umu4**2]).astype(float)
    return np.array(
        [
            toy_brute_force.chi2(x, *row) - toy_brute_force.lowest_chi2(x)
            for x, row in zip(data, at, strict=True)
        ]
    )


def main() -> None:
    """Print every comparison."""
    for name, (level, reference) in REFERENCE_LIMITS.items():
        ratios = gaussian_ratios(experiment := js.load(name))
        result = js.sensitivity(experiment, level=level)
        limit = result.exclusion("cls", "observed").upper_limit
        by_trials = np.interp(list(reference), result.dm2, limit) / list(reference.values())
        print(f"{name} over the reference: Gaussian {ratios.round(3)}, trials {by_trials.round(3)}")

    for name in ("gallium", "nue"):
        plain = js.run_trials(experiment := js.load(name), trials=6_000_000)
        for sigma in (3, 4):
            critical = float(plain.critical_values(1 - 2 * stats.norm.sf(sigma)))
            weighted = js.tail_trials(experiment, critical, seed=1).p_value()
            print(
                f"{name} at {critical:.2f}\n  {plain.p_value(critical)}\n  {weighted}", flush=True
            )

    for bins in (20, 100):
        errors = toy_errors(bins, 200)
        print(f"{bins} bins: {errors.min():+.3f} to {errors.max():+.3f} from brute force")


if __name__ == "__main__":
    main()
