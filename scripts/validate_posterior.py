"""Measure the figures of docs/bayesian.md. The tests run the same checks on smaller cases.

python scripts/validate_posterior.py
"""

import argparse

import jax
import numpy as np
from scipy import signal, stats

import jaxsterile as js

SHARP_SIGNAL = js.Sterile(dm2=1.3, ue4=0.3)
_VALLEY_NATS = 0.1  # A dip this deep in the marginal of dm2 parts two islands.


def island_edges(exact: js.Posterior) -> np.ndarray:
    """The mass splittings that part the islands of the exact posterior."""
    edges, density = exact.marginal("dm2")
    depth = -np.log(np.maximum(density, 1e-4 * density.max()))
    valleys, _ = signal.find_peaks(depth, prominence=_VALLEY_NATS)
    return np.r_[0, edges[valleys], np.inf]


def island_probabilities(result: js.Posterior, edges: np.ndarray) -> np.ndarray:
    """The probability of each island, and last that of dm2 above 10 eV^2."""
    islands, _ = np.histogram(result.nodes.dm2, edges, weights=result.nodes.weight)
    return np.r_[islands, result.probability(lambda point: point.dm2 > 10)]


def prior_simulations(
    experiment: js.Experiment, prior: js.Prior, count: int
) -> tuple[js.Sterile, np.ndarray]:
    """True points from the prior, and a pseudoexperiment at each."""
    truth = prior.sample(jax.random.key(1), count)
    return truth, np.asarray(experiment.simulate(jax.random.key(2), truth))


def rank_p_values(exact: js.ExactPosterior, count: int, draws: int = 199) -> dict[str, float]:
    """Tests that the truth's rank among posterior draws is uniform, by density and by parameter."""
    truth, data = prior_simulations(exact.experiment, exact.prior, count)
    drawn = exact.sample(jax.random.key(3), draws, data)
    dm2, ue4 = np.c_[truth.dm2, drawn.dm2], np.c_[truth.ue4, drawn.ue4]
    values = {
        "density": exact.log_prob(js.Sterile(dm2, ue4), data[:, None]),
        "dm2": dm2,
        "ue4": ue4,
    }
    jitter = np.random.default_rng(4).uniform(size=count)
    return {
        name: stats.kstest(((v[:, 1:] > v[:, :1]).sum(1) + jitter) / (draws + 1), "uniform").pvalue
        for name, v in values.items()
    }


def change_on_doubling(experiment: js.Experiment, count: int) -> np.ndarray:
    """How far twice the resolution moves the log-density at the truth."""
    usual, finer = (js.ExactPosterior(experiment, resolution=each) for each in (1, 2))
    truth, data = prior_simulations(experiment, usual.prior, count)
    return abs(finer.log_prob(truth, data) - usual.log_prob(truth, data))


def parse_options() -> argparse.Namespace:
    """The command line. The defaults are the sizes that the docs quote."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment", default="seven")
    parser.add_argument(
        "--parts",
        nargs="*",
        default=["stereo+prospect+danss+neos", "gallium", "karmen_lsnd"],
        help="sampled too",
    )
    parser.add_argument(
        "--simulations", type=int, default=2000, help="for the resolution and the ranks"
    )
    parser.add_argument("--samples", type=int, default=4000, help="of each posterior")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print every comparison."""
    whole = js.load(options.experiment)
    change = change_on_doubling(whole, options.simulations)
    print(f"doubling the resolution: mean {change.mean():.2g}, largest {change.max():.2g}")
    print("p of uniform ranks:", rank_p_values(js.ExactPosterior(whole), options.simulations))

    cases = {name: (js.load(name), None) for name in (options.experiment, *options.parts)}
    cases["sharp signal"] = whole, whole.simulate(jax.random.key(0), SHARP_SIGNAL)
    print("| data | islands | P(dm2 > 10) | ln B | nuts, worst | smc, worst | smc's ln B |")
    for name, case in cases.items():
        exact, nuts, smc = (
            js.posterior(*case, method=m, samples=options.samples) for m in ("exact", "nuts", "smc")
        )
        edges = island_edges(exact)
        truth = island_probabilities(exact, edges)
        worst = [abs(island_probabilities(each, edges) - truth).max() for each in (nuts, smc)]
        print(
            f"| {name} | {len(edges) - 1} | {truth[-1]:.3f} | {exact.log_bayes_factor:.2f} "
            f"| {worst[0]:.3f} | {worst[1]:.3f} | {smc.log_bayes_factor:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(parse_options())
