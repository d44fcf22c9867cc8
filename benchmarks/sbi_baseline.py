"""The `sbi` package's NPE and FMPE, with the same simulator and the same training time as ours.

pip install ".[sbi]"
python benchmarks/sbi_baseline.py [FOLDER of benchmarks/neural.py]

They get the raw bins and the package's spline flow and default vector field.
Their simulations are not timed.
"""

import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import torch
from sbi.inference import FMPE, NPE
from sbi.neural_nets import NSFConfig
from sbi.utils import BoxUniform
from sbi.utils.tracking import TensorBoardTracker
from scipy import stats
from torch.utils.tensorboard import SummaryWriter

import jaxsterile as js
from jaxsterile.bayesian.priors import point_at
from jaxsterile.neural.simulations import Batch
from jaxsterile.neural.simulator import Stream

_SIMULATIONS = 100_000
_TESTS = 2000
_ODE_TESTS = 200  # Its FMPE solves for one density at a time.
# Draws for the mass inside the prior: a few hundredths of a nat, in a fiftieth of the time.
_LEAKAGE = {"num_rejection_samples": 200}


def log_scores(method: str, seconds: float, training: Batch, tests: Batch) -> np.ndarray:
    """Train until the time is up, and give the log-density at each test's truth."""
    torch.manual_seed(0)
    prior = BoxUniform(*torch.tensor(js.Prior.log_uniform().log10_bounds, dtype=torch.float32))
    theta, x, true_theta, test_x = (
        torch.tensor(array, dtype=torch.float32) for array in (*training, *tests)
    )
    with tempfile.TemporaryDirectory() as logs:
        options = {"show_progress_bars": False, "tracker": TensorBoardTracker(SummaryWriter(logs))}
        trainer = NPE(prior, NSFConfig(), **options) if method == "npe" else FMPE(prior, **options)
        deadline, has_converged = time.perf_counter() + seconds, trainer._converged
        # The package has no limit on time. Its own check still keeps the best weights.
        trainer._converged = lambda *a, **k: (
            has_converged(*a, **k) or time.perf_counter() > deadline
        )
        network = trainer.append_simulations(theta, x).train()
    print(f"{method}: stopped {time.perf_counter() - deadline:+.0f} s from {seconds:.0f} s")
    if method == "npe":
        return network.log_prob(true_theta[None], test_x)[0].detach().numpy()
    posterior = trainer.build_posterior(network)
    pairs = zip(true_theta[:_ODE_TESTS], test_x, strict=False)
    return np.array(
        [
            float(posterior.log_prob(at[None], x=data[None], leakage_correction_params=_LEAKAGE))
            for at, data in pairs
        ]
    )


def main(folder: Path) -> None:
    """Print the gap of each."""
    nue, prior = js.load("nue"), js.Prior.log_uniform()
    training = Batch.from_prior(nue, prior, Stream.TRAINING.key(0), _SIMULATIONS)
    tests = Batch.from_prior(nue, prior, jax.random.split(Stream.TEST.key(0), 4)[0], _TESTS)
    exact = js.ExactPosterior(nue).log_prob(point_at(tests.log10), tests.data)
    for method in ("npe", "fmpe"):
        seconds = js.Estimator.load(folder / method).train_seconds
        scores = log_scores(method, seconds, training, tests)
        gaps = exact[: len(scores)] - scores
        print(f"sbi's {method}: gap {gaps.mean():.2f} +- {stats.sem(gaps):.2f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "results/neural"))
