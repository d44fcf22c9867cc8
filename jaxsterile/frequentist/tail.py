"""Significance beyond the reach of plain trials, by importance sampling.

Trials are thrown from a mixture: mostly signals that would give the observed delta chi2, and partly
no oscillation. Each is weighted by its likelihood under no oscillation over that under the mixture.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance, simulable
from jaxsterile.frequentist.grids import is_quick
from jaxsterile.frequentist.significance import TrialsPValue, is_sound_mean_weight
from jaxsterile.frequentist.trials import (
    Campaign,
    Trials,
    checked_trials,
    provenance_of_fits,
    runner_for,
    thrown,
)
from jaxsterile.kernel import Kernel, compile_kernel
from jaxsterile.kernel.stream import PACKET, Outcomes, Packets, TrialsJob
from jaxsterile.physics import Point, Space
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.checks import checked_number, checked_seed
from jaxsterile.runs.compiling import jit_for_one_run
from jaxsterile.runs.results import Result
from jaxsterile.runs.runner import Client, Store

FEWEST_TRIALS, MOST_TRIALS = 16_384, 10**7

_MOST_SLOW_TRIALS = 65_536
_FEWEST_PLAIN_TRIALS_IN_TAIL = 25
_SIGNALS, _NULLS = 896, 128
_THINNING_IF_COSTLY = 4  # There a trial's likelihood at every member would cost more than its fit.
_SCOUTS, _SCOUTING_FITS = 2048, 5
_FEWEST_EFFECTIVE = 100
_LARGEST_SHARE = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Tail(Result, kind="tail"):
    """Weighted trials that stand for no oscillation, or in a tension for sides that agree."""

    target: float
    """The delta chi2 that the mixture was aimed at."""
    delta_chi2: Float[np.ndarray, " trials"]
    log_weights: Float[np.ndarray, " trials"]
    failed_fits: int
    seconds: float
    provenance: Provenance

    @classmethod
    def of(cls, target: float, values: Trials, log_weights: Trials) -> Self:
        """From the two columns of a run."""
        return cls(
            float(target),
            np.ravel(values.delta_chi2),
            np.ravel(log_weights.delta_chi2).astype(float),
            values.failed_fits,
            values.seconds,
            values.provenance,
        )

    def p_value(self, delta_chi2: float | None = None) -> TrialsPValue:
        """How often no oscillation reaches a delta chi2 (default: the target).

        It is refused where the weights fail their checks.

        Args:
            delta_chi2: a value near the target.

        >>> js.tail_trials(js.load("gallium"), 28.7).p_value(25.0).p  # doctest: +SKIP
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
        checks, faults = self.checks(delta_chi2), []
        if not is_sound_mean_weight(checks["mean_weight"], checks["mean_weight_error"]):
            faults.append(f"the mean weight is {checks['mean_weight']:.3f}, not 1")
        if not checks["effective_trials"] >= _FEWEST_EFFECTIVE:
            faults.append(f"only {checks['effective_trials']:.0f} effective trials are in the tail")
        if not checks["largest_share"] <= _LARGEST_SHARE:
            faults.append(f"one trial carries {checks['largest_share']:.0%} of the tail")
        return faults

    def summary(self) -> dict[str, Any]:
        """The checks, as `summary.json` holds them."""
        return self.checks() | {"faults": self.faults()}

    @property
    def verdict(self) -> str:
        """The checks in a line."""
        if faults := self.faults():
            return f"not used: {'; '.join(faults)}"
        checks = self.checks()
        return (
            f"mean weight {checks['mean_weight']:.3f} +- {checks['mean_weight_error']:.3f}; "
            f"{checks['effective_trials']:,.0f} effective trials in the tail"
        )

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
    client: Client = None,
) -> Tail:
    """Weighted trials, to measure how often no oscillation gives a large delta chi2.

    Args:
        experiment: what to throw and fit.
        delta_chi2: the value to aim at.
        trials: about how many to throw.
        seed: of the random numbers.
        progress: whether to show it.
        store: a folder that keeps the trials, so that the run can resume or grow.
        client: a Dask client, or the address of a scheduler.

    >>> import jaxsterile as js
    >>> js.tail_trials(js.load("gallium"), 28.7).p_value().sigma  # doctest: +SKIP
    """
    if (delta_chi2 := checked_number("delta_chi2", delta_chi2)) <= 0:
        raise InputError(f"delta_chi2 must be positive, not {delta_chi2}")
    trials = min(checked_trials("trials", trials, 1, FEWEST_TRIALS), MOST_TRIALS)
    seed = checked_seed(seed)
    provenance = tail_provenance(simulable(experiment), delta_chi2, trials, seed)
    with runner_for(Tail.kind, provenance, progress, store, client) as runner:
        return weighted_trials(Campaign(runner, seed), experiment, delta_chi2, trials)


def weighted_trials(campaign: Campaign, experiment: Experiment, target: float, trials: int) -> Tail:
    """The trials of `tail_trials`, within a larger analysis."""
    kernel, space = compile_kernel(experiment), experiment.space
    provenance = tail_provenance(experiment, target, trials, campaign.seed)
    # The mixture is a part of the run: it must not change when the run resumes or grows.
    rows = campaign.runner.once("mixture", lambda: _mixture(kernel, space, target, campaign.seed))
    points = point_from_rows(space.names, rows)
    tables = kernel, point_from_rows(space.names, np.vstack([space.null.rows(), rows]))
    job = TrialsJob(_throw_and_weigh, tables, 2, points, campaign.seed)
    each = math.ceil(trials / points.size)
    if each > PACKET:  # Whole packets are thrown anyway.
        each = math.ceil(each / PACKET) * PACKET
    values, weights = campaign.run("tail", job, points, each, [provenance] * 2)
    return Tail.of(target, values, weights)


def p_value_of(observed: float, plain: Trials, tail: Tail | None) -> TrialsPValue:
    """By the weighted trials if there are any and they pass their checks, or else by counting."""
    if tail is None or tail.faults():
        return plain.p_value(observed)
    return tail.p_value()


def trials_to_add(experiment: Experiment, plain: Trials, observed: float) -> int:
    """How many weighted trials should follow these plain ones: none, if enough reach the data."""
    if plain.p_value(observed).k >= min(_FEWEST_PLAIN_TRIALS_IN_TAIL, plain.total / 100):
        return 0
    most = MOST_TRIALS if is_quick(experiment) else _MOST_SLOW_TRIALS
    return int(np.clip(plain.total, FEWEST_TRIALS, most))


def tail_provenance(experiment: Experiment, target: float, trials: int, seed: int) -> Provenance:
    """What weighted trials record."""
    return provenance_of_fits(experiment, None, trials=trials, seed=seed, target=float(target))


def _mixture(
    kernel: Kernel, space: Space, target: float, seed: int
) -> Float[np.ndarray, "points parameters"]:
    """Signals where noise would put a best fit of this depth, and some points of the null."""
    generator = np.random.default_rng(seed)
    normals = generator.standard_normal((_SCOUTS, kernel.random_numbers), np.float32)
    with jax.enable_x64(kernel.is_general):
        compiled = (jax.jit if kernel.is_slow else jit_for_one_run)(_magnified_fits)
        found, first_depth = jax.device_get(compiled(kernel, normals, target))
    thinning = _THINNING_IF_COSTLY if any(term.is_costly for term in kernel.terms) else 1
    signals = found.rows()[np.argsort(-first_depth)[:_SIGNALS:thinning]]
    signals = signals[np.isfinite(signals).all(axis=1)]
    members = np.vstack([signals, np.tile(space.null.rows(), (_NULLS // thinning, 1))])
    # Trials depend on their point, so every member must differ, by too little to matter.
    steps = np.arange(len(members))
    members[:, 0] = members[:, 0] * (1 - 2e-7 * steps) + 1e-30 * steps
    return np.unique(members.astype(np.float32), axis=0).astype(float)


def _magnified_fits(kernel: Kernel, normals: Array, target: float) -> tuple[Point, Array]:
    """The best fits of noise that is scaled until its delta chi2 is the target."""
    null = kernel.chart.space.null

    def refit(scale: Array, _: None) -> tuple[Array, tuple[Point, Array]]:
        statistics = kernel.throw(null, normals * scale[:, None])
        fits = kernel.fit(statistics, null)
        depth = kernel.tested(statistics, null).objective - fits.objective
        growth = jnp.clip(target / jnp.maximum(depth, 1e-3), 0.25, 16)
        return scale * jnp.sqrt(growth), (fits.point, depth)

    _, (points, depths) = jax.lax.scan(refit, jnp.ones(len(normals)), length=_SCOUTING_FITS)
    return jax.tree.map(lambda value: value[-1], points), depths[0]


def _throw_and_weigh(tables: tuple[Kernel, Point], block: Packets) -> Outcomes:
    """The delta chi2 of no oscillation, and the log-weight. The first point is no oscillation."""
    kernel, points = tables
    statistics, _ = thrown(kernel, block)
    null = kernel.tested(statistics, kernel.chart.space.null)
    delta_chi2, converged = kernel.delta_chi2(statistics, null)
    log_likelihoods = -kernel.compare(statistics, points)[1] / 2
    log_mixture = jax.nn.logsumexp(log_likelihoods[:, 1:], axis=1) - math.log(points.size - 1)
    return jnp.column_stack([delta_chi2, log_likelihoods[:, 0] - log_mixture]), converged
