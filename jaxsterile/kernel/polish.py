"""Newton's method in dm2 and one amplitude, from every candidate that could be the lowest."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.candidates import Candidates
from jaxsterile.kernel.queue import in_queue
from jaxsterile.kernel.surface import Quadratic
from jaxsterile.oscillation import LOG_DM2_RANGE

# A step that promises less chi2 than this is taken on trust, and is the last.
LAST_GAIN = 0.05
LAST_GAIN_IN_VALLEY = 0.001
OFF_THE_FLOOR = 1.0  # With more than this to gain in the amplitude, slopes in dm2 mislead.
LARGEST_AMPLITUDE_STEP = 0.25
_LONGEST_STRIDE = 0.3  # In ln dm2.


class Fits(NamedTuple):
    """Minima of the objective, with their place in the kernel's space."""

    objective: Float[Array, "*searches"]
    log_dm2: Float[Array, "*searches"]
    sheet: Int[Array, "*searches"]
    coordinates: tuple[Float[Array, "*searches"], ...]
    converged: Bool[Array, "*searches"]


class _Search(NamedTuple):
    log_dm2: Float[Array, "*searches"]
    amplitude: Float[Array, "*searches"]
    objective: Float[Array, "*searches"]
    converged: Bool[Array, "*searches"]
    steps: Int[Array, "*searches"]
    scale: Float[Array, "*searches"]
    """The distance in ln dm2 over which chi2 is smooth."""
    reach: Float[Array, "*searches"]
    """The longest step allowed in ln dm2. It shrinks whenever the search turns round."""
    last_step: Float[Array, "*searches"]


def polish(
    expand: Callable[[Array, Array, Array], Quadratic],
    statistics: Float[Array, "batch rank"],
    candidates: Candidates,
    wanted: Bool[Array, "batch count"],
    *,
    has_long_valleys: bool,
    largest_fall: float,
) -> Fits:
    """Descend from the wanted candidates. The others end with an infinite objective.

    `largest_fall` is the share of the amplitude that one step may take away.
    """
    zeros = jnp.zeros_like(candidates.log_dm2)
    start = _Search(
        log_dm2=candidates.log_dm2,
        amplitude=candidates.coordinates[0],
        objective=zeros + jnp.inf,
        converged=~wanted,
        steps=zeros.astype(jnp.int32),
        scale=candidates.node_spacing,
        reach=candidates.node_spacing,
        last_step=zeros,
    )

    def step(data: Array, search: _Search) -> _Search:
        stepped = _step(search, expand(data, search.log_dm2, search.amplitude), largest_fall)
        return _along_valley(search, stepped) if has_long_valleys else stepped

    done = in_queue(step, statistics, start)
    return Fits(done.objective, done.log_dm2, candidates.sheet, (done.amplitude,), done.converged)


def _along_valley(before: _Search, after: _Search) -> _Search:
    """Counts at a low dm2 fix amplitude x dm2^2. Bend the step along it; lengthen the next."""
    growth = (after.amplitude - before.amplitude) / jnp.maximum(before.amplitude, 1e-12)
    is_striding = (
        (abs(after.last_step) > 0.9 * after.reach) & (abs(growth) < 0.9) & ~after.converged
    )
    bent = jnp.where(after.amplitude < 1, jnp.minimum(before.amplitude * jnp.exp(growth), 1), 1)
    longer = jnp.maximum(jnp.minimum(1.5 * after.reach, _LONGEST_STRIDE), after.reach)
    return after._replace(
        amplitude=jnp.where(is_striding, bent, after.amplitude),
        reach=jnp.where(is_striding, longer, after.reach),
    )


def _step(search: _Search, at: Quadratic, largest_fall: float) -> _Search:
    """One Newton step in ln dm2 along the valley floor, on which the amplitude is at its best."""
    daa = jnp.maximum(at.daa, 1e-6)
    lowest = jnp.maximum(-largest_fall * search.amplitude, -LARGEST_AMPLITUDE_STEP)
    highest = jnp.minimum(1 - search.amplitude, LARGEST_AMPLITUDE_STEP)

    def amplitude_step(du: Array | float) -> Array:
        return jnp.clip(-(at.da + at.dua * du) / daa, lowest, highest)

    def gain(du: Array | float) -> Array:
        da = amplitude_step(du)
        second_order = at.duu * du**2 + 2 * at.dua * du * da + daa * da**2
        return -(at.du * du + at.da * da + second_order / 2)

    du, promised = jnp.zeros_like(daa), gain(0.0)
    is_on_floor = promised < OFF_THE_FLOOR
    turns_round = is_on_floor & ((at.du + at.dua * amplitude_step(0.0)) * search.last_step > 0)
    reach = jnp.where(
        turns_round, jnp.minimum(search.reach / 2, abs(search.last_step)), search.reach
    )
    left = jnp.maximum(LOG_DM2_RANGE[0] - search.log_dm2, -reach) * is_on_floor
    right = jnp.minimum(LOG_DM2_RANGE[1] - search.log_dm2, reach) * is_on_floor

    # The amplitude ends up free, or on either of its limits. Each case is a parabola in ln dm2.
    for slope, bend in (
        (at.du - at.dua * at.da / daa, at.duu - at.dua**2 / daa),
        (at.du + at.dua * lowest, at.duu),
        (at.du + at.dua * highest, at.duu),
    ):
        option = jnp.clip(-slope / jnp.maximum(bend, 1e-6), left, right)
        du = jnp.where(gain(option) > promised, option, du)
        promised = jnp.maximum(gain(option), promised)
    da = amplitude_step(du)

    # After a long step, or in a narrow valley, more may follow than the parabola promises.
    is_short = (abs(du) < jnp.minimum(search.scale / 3, reach)) & (
        abs(da) < LARGEST_AMPLITUDE_STEP / 3
    )
    is_round = at.dua**2 < 0.8 * at.duu * daa
    converged = promised < jnp.where(is_short & is_round, LAST_GAIN, LAST_GAIN_IN_VALLEY)
    return search._replace(
        log_dm2=search.log_dm2 + du,
        amplitude=search.amplitude + da,
        objective=at.value - promised * converged,
        converged=converged,
        steps=search.steps + 1,
        reach=reach,
        last_step=du,
    )
