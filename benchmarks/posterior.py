"""Time the exact posterior in a batch, and each method on the real `seven` data from a cold start.

python benchmarks/posterior.py
"""

import argparse
import subprocess
import sys
import time

import jax

import jaxsterile as js

METHODS = ("exact", "nuts", "smc")
_COLD_RUN = """
import jaxsterile as js
result = js.posterior(js.load({name!r}), method={method!r}, samples={samples}, progress=False)
print(result.diagnostics)
"""


def data_sets_per_second(experiment: js.Experiment, count: int) -> float:
    """Normalised log-densities at the truth, for simulations from the prior."""
    exact = js.ExactPosterior(experiment, progress=False)
    truth = exact.prior.sample(jax.random.key(0), count)
    data = experiment.simulate(jax.random.key(1), truth)
    exact.log_prob(js.Sterile(truth.dm2[:2], truth.ue4[:2]), data[:2])
    start = time.perf_counter()
    exact.log_prob(truth, data)
    return count / (time.perf_counter() - start)


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="seven")
    parser.add_argument("--data-sets", type=int, default=2000, help="in the batch")
    parser.add_argument("--samples", type=int, default=2000, help="effective ones")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the rate, and the time of each method."""
    rate = data_sets_per_second(js.load(options.experiment), options.data_sets)
    print(f"exact, in a batch: {rate:.0f} data sets a second", flush=True)
    for method in options.methods:
        code = _COLD_RUN.format(name=options.experiment, method=method, samples=options.samples)
        begun = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        print(f"{method}: {time.perf_counter() - begun:.0f} s", flush=True)


if __name__ == "__main__":
    main(parse_options())
