"""A tension beyond the reach of plain trials, by importance sampling.

Each side is thrown at a point of its own, from a mixture of pairs that disagree. A trial's weight
is its likelihood at the joint best fit over that under the mixture. The pairs are found in stages:
each stage takes the sides' best fits in the most discordant trials of the stage before.
"""

import math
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
_PAIRS, _STAGE_TRIALS = 256, 8192
_PAIRS_IF_SLOW, _STAGE_TRIALS_IF_SLOW = 96, 2048
_AGREEING_SHARE = 1 / 8
_KEPT_SHARE = 0.15
_MOST_STAGES = 40

Pairs = Float[np.ndarray, "2 pairs parameters"]


class _Mixture(NamedTuple):
    sides: Sides
    points: list[Point]
    """Those of each side. The first is the joint best fit."""
    members: Int[np.ndarray, "members 2"]
    """The point of each side. All members are equally likely."""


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
    # Often one side alone strays. The other's best fit is then mere noise, and only costs weight.
    own, joint = np.arange(1, pairs.shape[1] + 1), np.zeros(pairs.shape[1], int)
    disagreeing = np.hstack([[own, own], [own, joint], [joint, own]]).T
    agreeing = np.zeros((round(len(disagreeing) * _AGREEING_SHARE / (1 - _AGREEING_SHARE)), 2), int)
    mixture = _Mixture(sides, points, np.vstack([disagreeing, agreeing]))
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
            drawn = np.cumsum(special.softmax(kept[:, 1])).searchsorted(
                (np.arange(count) + 0.5) / count
            )
            pairs = np.array(np.hsplit(kept[drawn, 2:], 2))
            advance(max(math.ceil(level) - done, 0))
            done = max(math.ceil(level), done)
            if level == target:
                break
    return pairs


def _throw_and_weigh(mixture: _Mixture, block: Packets) -> Outcomes:
    """The parameter goodness of fit, the log-weight, and then each side's best fit."""
    sides, points, members = mixture
    parts = sides.first, sides.second

    def throw_one(normals: Array) -> Array:
        choice, *shares = jnp.split(normals, [1, 1 + sides.first.random_numbers])
        number = (jax.scipy.special.ndtr(choice[0]) * len(members)).astype(int)
        member = jnp.asarray(members)[jnp.minimum(number, len(members) - 1)]
        data = jnp.zeros(sides.joint.n_bins)
        for side, part in enumerate(parts):
            at = jax.tree.map(lambda values: values[member[side]], points[side])  # noqa: B023
            data = data.at[sides.bins[side]].set(part.realise(at, shares[side]))
        return data

    def throw(point: Point, normals: Array) -> list[tuple[DataSets, Tested]]:
        return sides.tested(jax.vmap(throw_one)(normals.astype(float)), point)

    thrown = block.each(throw, 1 + sides.joint.random_numbers)
    fits = sides.fit(thrown)
    log_ratios = jnp.zeros(())
    for side in range(len(parts)):
        _, minus_2_log = sides.kernels[side].compare(thrown[side][0], points[side])
        log_ratios += (minus_2_log[:, :1] - minus_2_log)[:, members[:, side]] / 2
    log_weights = math.log(len(members)) - jax.nn.logsumexp(log_ratios, axis=1)
    best = [value for each in fits.points[: len(parts)] for value in each.values]
    return jnp.column_stack([fits.pg, log_weights, *best]), fits.converged
