"""The `sbi` package's NPE and FMPE, with the same simulator and the same training time as ours.

pip install ".[sbi]"
python benchmarks/sbi_baseline.py [FOLDER of benchmarks/neural.py]

They get the raw bins and the package's spline flow and default vector field.
Their simulations are not timed.
"""

import argparse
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
from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.neural.simulations import Batch
from jaxsterile.neural.simulator import Stream

# Draws for the mass inside the prior: a few hundredths of a nat, in a fiftieth of the time.
_LEAKAGE = {"num_rejection_samples": 200}


def log_scores(
    method: str, seconds: float, training: Batch, tests: Batch, ode_tests: int
) -> np.ndarray:
    """Train until the time is up, and give the log-density at each test's truth."""
    torch.manual_seed(0)
    prior = BoxUniform(*torch.tensor(js.Prior.log_uniform().bounds, dtype=torch.float32))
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
    pairs = zip(true_theta[:ode_tests], test_x, strict=False)
    return np.array(
        [
            float(posterior.log_prob(at[None], x=data[None], leakage_correction_params=_LEAKAGE))
            for at, data in pairs
        ]
    )


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results/neural"))
    parser.add_argument("--experiment", default="seven")
    parser.add_argument("--simulations", type=int, default=100_000, help="to train on")
    parser.add_argument("--tests", type=int, default=2000, help="of NPE")
    parser.add_argument(
        "--ode-tests", type=int, default=200, help="of FMPE, which solves for one at a time"
    )
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the gap of each."""
    experiment = js.load(options.experiment)
    prior = js.Prior.log_uniform()
    training = Batch.from_prior(experiment, prior, Stream.TRAINING.key(0), options.simulations)
    test_key = jax.random.split(Stream.TEST.key(0), 4)[0]
    tests = Batch.from_prior(experiment, prior, test_key, options.tests)
    exact = js.ExactPosterior(experiment).log_prob(point_at(tests.coordinates), tests.data)
    for method in ("npe", "fmpe"):
        seconds = js.Estimator.load(options.folder / method).train_seconds
        scores = log_scores(method, seconds, training, tests, options.ode_tests)
        gaps = exact[: len(scores)] - scores
        print(f"sbi's {method}: gap {gaps.mean():.2f} +- {stats.sem(gaps):.2f}", flush=True)


if __name__ == "__main__":
    main(parse_options())
