"""A tension beyond the reach of plain trials, by importance sampling.

Each side is thrown at a point of its own, from a mixture. A trial's weight is its likelihood at the
joint best fit over that under the mixture. The mixture is made of pairs of points that disagree,
found in stages: each takes the sides' best fits in the most discordant trials of the stage before.
"""

import math
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from jaxsterile.frequentist.sides import Sides
from jaxsterile.frequentist.tail import Tail, tail_provenance
from jaxsterile.frequentist.trials import Campaign
from jaxsterile.kernel.fitter import DataSets, Tested
from jaxsterile.kernel.stream import PACKET, Outcomes, Packets, TrialsJob
from jaxsterile.physics import Point
from jaxsterile.physics.points import point_from_rows
from jaxsterile.runs.progress import progress_bar
from jaxsterile.runs.runner import Runner

# The pairs of best fits in the mixture, and the trials of a stage.
_PAIRS, _STAGE_TRIALS = 1024, 16_384
_PAIRS_IF_SLOW, _STAGE_TRIALS_IF_SLOW = 128, 2048
# The shares of trials with both sides at the joint best fit, and with both at one pair. In the rest
# each side has a point of its own, or stays: often one strays, and the other fits mere noise.
_AGREEING_SHARE, _PAIRED_SHARE = 0.1, 0.2
_STAYING_SHARE = 0.25
_TEMPERING = 0.5  # The power of the weights that pairs are drawn by. At 1, a few would take all.
_KEPT_SHARE = 0.15
_MOST_STAGES = 40

Pairs = Float[np.ndarray, "2 pairs parameters"]


class _Mixture(NamedTuple):
    sides: Sides
    points: list[Point]
    """Those of each side. The first is the joint best fit, and the rest are the pairs."""


def weighted_side_trials(
    campaign: Campaign, sides: Sides, point: Point, target: float, trials: int
) -> Tail:
    """Trials that stand for both sides at one point, aimed at a parameter goodness of fit."""
    # The mixture is a part of the run: it must not change when the run resumes or grows.
    pairs = campaign.runner.once("pairs", lambda: _pairs(campaign, sides, point, target))
    job = _job(sides, point, pairs, campaign.seed)
    provenance = tail_provenance(sides.joint, target, trials, campaign.seed)
    values, weights, *_ = campaign.run("tail", job, point, trials, [provenance] * job.columns)
    return Tail.of(target, values, weights)


def _job(sides: Sides, point: Point, pairs: Pairs, seed: int) -> TrialsJob:
    points = [point_from_rows(point.names, np.vstack([point.rows(), rows])) for rows in pairs]
    mixture = _Mixture(sides, points)
    return TrialsJob(_throw_and_weigh, mixture, 2 + 2 * len(point.names), point, seed)


def _pairs(campaign: Campaign, sides: Sides, point: Point, target: float) -> Pairs:
    """The sides' best fits, as they are distributed among the trials that reach the target."""
    is_slow = any(kernel.is_slow for kernel in sides.kernels)
    count, trials = (_PAIRS_IF_SLOW, _STAGE_TRIALS_IF_SLOW) if is_slow else (_PAIRS, _STAGE_TRIALS)
    pairs = np.tile(point.rows(), (2, count, 1))
    runner = Runner(progress=False, client=campaign.runner.client)
    steps, done = math.ceil(target), 0
    with progress_bar(
        "Aiming the weighted trials", steps, show=campaign.runner.progress
    ) as advance:
        for stage in range(1, _MOST_STAGES + 1):
            # No user's seed is negative, so the final trials are independent of these.
            job = _job(sides, point, pairs, -(_MOST_STAGES * campaign.seed + stage))
            chunks = [chunk["values"] for chunk, _ in runner.chunks("", job, trials // PACKET)]
            found = np.concatenate(chunks).reshape(trials, -1).astype(float)
            found = found[np.isfinite(found).all(axis=1)]
            level = min(np.quantile(found[:, 0], 1 - _KEPT_SHARE), target)
            kept = found[found[:, 0] >= level]
            drawn = np.cumsum(special.softmax(_TEMPERING * kept[:, 1])).searchsorted(
                (np.arange(count) + 0.5) / count
            )
            pairs = np.array(np.hsplit(kept[drawn, 2:], 2))
            advance(max(math.ceil(level) - done, 0))
            done = max(math.ceil(level), done)
            if level == target:
                break
    return pairs


def _chosen_points(uniform: Float[Array, " 3"], pairs: int) -> Int[Array, " 2"]:
    """The point of each side, drawn from the mixture."""
    kind, own = uniform[0], uniform[1:]
    paired = jnp.floor(own[0] * pairs) + 1
    apart = jnp.floor((own - _STAYING_SHARE) / (1 - _STAYING_SHARE) * pairs) + 1
    chosen = jnp.where(kind < _AGREEING_SHARE + _PAIRED_SHARE, paired, apart)
    return jnp.where(kind < _AGREEING_SHARE, 0, chosen).clip(0, pairs).astype(int)


def _log_weights(log_ratios: Float[Array, "2 batch pairs"]) -> Float[Array, " batch"]:
    """From each side's likelihood at its points, over that at the joint best fit."""

    def log_mean(values: Array) -> Array:
        return jax.nn.logsumexp(values, axis=-1) - math.log(values.shape[-1])

    straying = math.log(1 - _STAYING_SHARE) + log_mean(log_ratios)
    apart = jnp.logaddexp(math.log(_STAYING_SHARE), straying).sum(axis=0)
    kinds = jnp.stack([0 * apart, log_mean(log_ratios.sum(axis=0)), apart], axis=-1)
    shares = np.array([_AGREEING_SHARE, _PAIRED_SHARE, 1 - _AGREEING_SHARE - _PAIRED_SHARE])
    return -jax.nn.logsumexp(kinds + np.log(shares), axis=-1)


def _throw_and_weigh(mixture: _Mixture, block: Packets) -> Outcomes:
    """The parameter goodness of fit, the log-weight, and then each side's best fit."""
    sides, points = mixture
    parts = sides.first, sides.second

    def throw_one(normals: Array) -> Array:
        choice, *shares = jnp.split(normals, [3, 3 + sides.first.random_numbers])
        chosen = _chosen_points(jax.scipy.special.ndtr(choice), points[0].size - 1)
        data = jnp.zeros(sides.joint.n_bins)
        for side, part in enumerate(parts):
            at = jax.tree.map(operator.itemgetter(chosen[side]), points[side])
            data = data.at[sides.bins[side]].set(part.realise(at, shares[side]))
        return data

    def throw(point: Point, normals: Array) -> list[tuple[DataSets, Tested]]:
        return sides.tested(jax.vmap(throw_one)(normals.astype(float)), point)

    thrown = block.each(throw, 3 + sides.joint.random_numbers)
    fits = sides.fit(thrown)
    log_ratios = []
    for side in range(len(parts)):
        _, minus_2_log = sides.kernels[side].compare(thrown[side][0], points[side])
        log_ratios.append((minus_2_log[:, :1] - minus_2_log[:, 1:]) / 2)
    best = [value for each in fits.points[: len(parts)] for value in each.values]
    return jnp.column_stack([fits.pg, _log_weights(jnp.stack(log_ratios)), *best]), fits.converged
