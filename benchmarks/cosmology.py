"""One likelihood call beside CAMB's, and a converged posterior checked against the marginal table.

pip install ".[camb]"
python benchmarks/cosmology.py [DATA SETS]
"""

import argparse
import time
import timeit

import jax
import numpy as np

import jaxsterile as js
from jaxsterile.cosmology.boltzmann import run_camb

POINT = js.cosmology.Cosmology(omega_c=0.122, n_s=0.972, r=0.03, m_eff_ev=0.15, delta_n_eff=0.2)


def milliseconds(function: jax.stages.Wrapped) -> float:
    """The time of one call, once it is compiled."""
    return (
        min(timeit.repeat(lambda: jax.block_until_ready(function(POINT)), number=200, repeat=4)) * 5
    )


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["planck2018", "set3"])
    parser.add_argument("--samples", type=int, default=2000, help="effective ones")
    parser.add_argument("--camb", action=argparse.BooleanOptionalAction, default=True)
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the timings, and both sets of limits."""
    with jax.enable_x64(True):
        chi2 = js.cosmology.load("current").chi2
        print(
            f"chi2 {milliseconds(jax.jit(chi2)):.2f} ms; with its gradient "
            f"{milliseconds(jax.jit(jax.grad(chi2))):.2f} ms"
        )
    if options.camb:
        print(f"CAMB {min(timeit.repeat(lambda: run_camb(POINT), number=1, repeat=2)):.2f} s")
    for name in options.names:
        start = time.perf_counter()
        sampled = js.cosmology.posterior(name, samples=options.samples, progress=False)
        table = js.cosmology.marginal_likelihood(name)
        print(
            f"{sampled}\n{time.perf_counter() - start:.0f} s; the table's limits: {table.limits()}"
        )
        limits = [table.limits(level) for level in (0.16, 0.5, 0.84, 0.95)]
        for key, draws in (
            ("n_eff", 3.046 + sampled.draws["delta_n_eff"]),
            ("m_eff", sampled.draws["m_eff_ev"]),
        ):
            shares = [np.mean(draws < each[key]) for each in limits]
            print(
                f"{key} below the table's 16, 50, 84 and 95% points: {np.round(shares, 3)}",
                flush=True,
            )


if __name__ == "__main__":
    main(parse_options())
