"""Significance beyond the reach of plain trials, by importance sampling.

Trials are thrown from a mixture: mostly signals that would give the observed delta chi2, and partly
no oscillation. Each is weighted by its likelihood under no oscillation over that under the mixture.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, simulable
from jaxsterile.frequentist.significance import TrialsPValue
from jaxsterile.frequentist.trials import Campaign, Points, checked_trials, runner_for, thrown
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.stream import PACKET, Outcomes, Packets, TrialsJob
from jaxsterile.oscillation import NULL, Sterile
from jaxsterile.oscillation.parameters import flat_points
from jaxsterile.runs.checks import checked_number, checked_seed
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Store

FEWEST_TRIALS, MOST_TRIALS = 16_384, 10**7

_SIGNALS, _NULLS = 896, 128
_SCOUTS, _SCOUTING_FITS = 2048, 5
_FEWEST_EFFECTIVE = 100
_LARGEST_SHARE = 0.05
_MEAN_WEIGHT_SIGMAS = 5.0


@dataclass(frozen=True, repr=False, eq=False)
class Tail(Result, kind="tail"):
    """Weighted trials that stand for no oscillation."""

    target: float
    """The delta chi2 that the mixture was aimed at."""
    delta_chi2: Float[np.ndarray, " trials"]
    log_weights: Float[np.ndarray, " trials"]
    failed_fits: int
    seconds: float
    provenance: Provenance

    def p_value(self, delta_chi2: float | None = None) -> TrialsPValue:
        """How often no oscillation reaches a delta chi2 (default: the target).

        It is refused where the weights fail their checks.
        """
        if faults := self.faults(delta_chi2):
            raise InputError(f"these weighted trials cannot give a p-value: {'; '.join(faults)}")
        reached, n = self._reaching(delta_chi2), len(self.log_weights)
        log_p = float(special.logsumexp(reached)) - math.log(n)
        error = math.sqrt(max(1 / self.checks(delta_chi2)["effective_trials"] - 1 / n, 0))
        return TrialsPValue.from_weights(len(reached), n, min(log_p, 0.0), error)

    def checks(self, delta_chi2: float | None = None) -> dict[str, float]:
        """The mean weight, which must be 1, and how evenly the trials in the tail share it."""
        weights, reached = np.exp(self.log_weights), self._reaching(delta_chi2)
        shares = special.softmax(reached) if len(reached) else np.ones(1)
        return {
            "mean_weight": float(weights.mean()),
            "mean_weight_error": float(weights.std() / math.sqrt(len(weights))),
            "effective_trials": float(bool(len(reached)) / np.sum(shares**2)),
            "largest_share": float(shares.max()),
        }

    def faults(self, delta_chi2: float | None = None) -> list[str]:
        """Every check that the weights fail."""
        mean, error, effective, largest = self.checks(delta_chi2).values()
        passes = {
            f"the mean weight is {mean:.3f}, not 1": abs(mean - 1)
            < _MEAN_WEIGHT_SIGMAS * error + 1e-3,
            f"only {effective:.0f} effective trials are in the tail": effective
            >= _FEWEST_EFFECTIVE,
            f"one trial carries {largest:.0%} of the tail": largest <= _LARGEST_SHARE,
        }
        return [fault for fault, has_passed in passes.items() if not has_passed]

    def __str__(self) -> str:
        outcome = "; ".join(self.faults()) or self.p_value()
        return f"{self.provenance}\ndelta chi2 of {self.target:.2f} or more: {outcome}"

    def _reaching(self, delta_chi2: float | None) -> Float[np.ndarray, " _"]:
        lowest = (self.target if delta_chi2 is None else delta_chi2) - self.provenance.tie_chi2
        return self.log_weights[self.delta_chi2 >= lowest]


def tail_trials(
    experiment: Experiment,
    delta_chi2: float,
    *,
    trials: int = 100_000,
    seed: int = 0,
    progress: bool = True,
    store: Store = None,
    client: Any = None,
) -> Tail:
    """About `trials` weighted trials, to measure how often no oscillation gives this delta chi2."""
    if (delta_chi2 := checked_number("delta_chi2", delta_chi2)) <= 0:
        raise InputError(f"delta_chi2 must be positive, not {delta_chi2}")
    trials = min(checked_trials("trials", trials, 1, FEWEST_TRIALS), MOST_TRIALS)
    seed = checked_seed(seed)
    provenance = _provenance(simulable(experiment), delta_chi2, trials, seed)
    with runner_for(Tail.kind, provenance, progress, store, client) as runner:
        return weighted_trials(Campaign(runner, seed), experiment, delta_chi2, trials)


def weighted_trials(campaign: Campaign, experiment: Experiment, target: float, trials: int) -> Tail:
    """The trials of `tail_trials`, within a larger analysis."""
    kernel, provenance = (
        compile_kernel(experiment),
        _provenance(experiment, target, trials, campaign.seed),
    )
    # The mixture is a part of the run: it must not change when the run resumes or grows.
    points = campaign.runner.once("mixture", lambda: _mixture(kernel, target, campaign.seed))
    tables = kernel, np.vstack([flat_points(NULL)[0], points]).astype(np.float32)
    job = TrialsJob(_throw_and_weigh, tables, 2, points, campaign.seed)
    each = -(-trials // len(points))
    each = (
        each if each < PACKET else -(-each // PACKET) * PACKET
    )  # Whole packets are thrown anyway.
    values, weights = campaign.run("tail", job, Sterile(*points.T), each, [provenance] * 2)
    return Tail(
        float(target),
        np.ravel(values.delta_chi2),
        np.ravel(weights.delta_chi2).astype(float),
        values.failed_fits,
        values.seconds,
        provenance,
    )


def _provenance(experiment: Experiment, target: float, trials: int, seed: int) -> Provenance:
    return Provenance.of(experiment, None, trials=trials, seed=seed, target=float(target))


def _mixture(kernel: Kernel, target: float, seed: int) -> Points:
    """Signals where noise would put a best fit of this depth, and some points without mixing.

    Trials depend on their point, so every member must differ: those without mixing do in dm2.
    """
    normals = np.random.default_rng(seed).standard_normal(
        (_SCOUTS, kernel.random_numbers), np.float32
    )
    with jax.enable_x64(False):
        compiled = (jax.jit if kernel.is_slow else jit_for_one_run)(_magnified_fits)
        found, first_depth = jax.device_get(compiled(kernel, normals, target))
    fields = np.broadcast_arrays(found.dm2, found.ue4, found.umu4)
    signals = np.transpose(fields)[np.argsort(-first_depth)[:_SIGNALS]]
    signals = signals[np.isfinite(signals).all(axis=1)]
    signals[:, 0] = signals[:, 0].clip(0.01, 100) * (1 - 2e-7 * np.arange(len(signals)))
    nulls = np.column_stack([np.linspace(1, 2, _NULLS + 1)[1:], np.zeros((_NULLS, 2))])
    return np.unique(np.vstack([signals, nulls]).astype(np.float32), axis=0).astype(float)


def _magnified_fits(kernel: Kernel, normals: Array, target: float) -> tuple[Sterile, Array]:
    """The best fits of noise that is scaled until its delta chi2 is the target."""
    null = kernel.signal(NULL)

    def refit(scale: Array, _: None) -> tuple[Array, Any]:
        statistics = kernel.throw(NULL, normals * scale[:, None])
        fits = kernel.fit(statistics)
        depth = jax.vmap(kernel.objective, (0, None))(statistics, null) - fits.objective
        return scale * jnp.sqrt(jnp.clip(target / jnp.maximum(depth, 1e-3), 0.25, 16)), (
            fits,
            depth,
        )

    _, (fits, depths) = jax.lax.scan(refit, jnp.ones(len(normals)), length=_SCOUTING_FITS)
    return kernel.points(jax.tree.map(lambda field: field[-1], fits)), depths[0]


def _throw_and_weigh(tables: tuple[Kernel, Array], block: Packets) -> Outcomes:
    """The delta chi2 of no oscillation, and the log-weight. The first point is no oscillation."""
    kernel, points = tables
    statistics, _ = thrown(kernel, block)
    null = kernel.signal(NULL)
    delta_chi2, converged = kernel.delta_chi2(statistics, jnp.tile(null, (len(statistics), 1)))
    log_likelihoods = -kernel.compare(statistics, Sterile(*points.T))[1] / 2
    log_mixture = jax.nn.logsumexp(log_likelihoods[:, 1:], axis=1) - math.log(len(points) - 1)
    return jnp.column_stack([delta_chi2, log_likelihoods[:, 0] - log_mixture]), converged
