"""Time the exact posterior in a batch, and each method on the real `nue` data from a cold start.

python benchmarks/posterior.py
"""

import subprocess
import sys
import time

import jax

import jaxsterile as js

_DATA_SETS = 2000
_COLD_RUN = """
import jaxsterile as js
result = js.posterior(js.load("nue"), method="{}", samples=2000, progress=False)
print(result.diagnostics)
"""


def data_sets_per_second() -> float:
    """Normalised log-densities at the truth, for simulations from the prior."""
    nue = js.load("nue")
    exact = js.ExactPosterior(nue, progress=False)
    truth = exact.prior.sample(jax.random.key(0), _DATA_SETS)
    data = nue.simulate(jax.random.key(1), truth)
    exact.log_prob(js.Sterile(truth.dm2[:2], truth.ue4[:2]), data[:2])
    start = time.perf_counter()
    exact.log_prob(truth, data)
    return _DATA_SETS / (time.perf_counter() - start)


if __name__ == "__main__":
    print(f"exact, in a batch: {data_sets_per_second():.0f} data sets a second", flush=True)
    for method in ("exact", "nuts", "smc"):
        begun = time.perf_counter()
        subprocess.run([sys.executable, "-c", _COLD_RUN.format(method)], check=True)
        print(f"{method}: {time.perf_counter() - begun:.0f} s", flush=True)
