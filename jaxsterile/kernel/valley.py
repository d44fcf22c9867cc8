"""The refinement of one table: Newton's method in ln dm2, with the amplitude kept at its best.

It knows that chi2 is nearly a parabola in the amplitude, and so needs about two steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.kernel.refinement import Candidates, Refinement
from jaxsterile.kernel.terms.strength import Strength
from jaxsterile.kernel.terms.surface import Quadratic
from jaxsterile.kernel.terms.table import TableTerm
from jaxsterile.kernel.terms.term import Statistics, Term
from jaxsterile.numerics.newton import Minima
from jaxsterile.numerics.queue import in_queue
from jaxsterile.physics import Point
from jaxsterile.physics.points import MIXINGS

# A step that promises less chi2 than this is taken on trust, and is the last.
LAST_GAIN = 0.05
LAST_GAIN_IN_VALLEY = 0.001
OFF_THE_FLOOR = 1.0  # With more than this to gain in the amplitude, slopes in dm2 mislead.
LARGEST_AMPLITUDE_STEP = 0.25
_LONGEST_STRIDE = 0.3  # In ln dm2.
# An amplitude is level at maximal mixing, so a search that started there might never leave.
_HIGHEST_START_IN_MIXING = 0.95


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
    amplitude_reach: Float[Array, "*searches"]
    """The same for the amplitude, where chi2 is so far from a parabola that steps overshoot."""
    last_amplitude_step: Float[Array, "*searches"]


class ValleyNewton(Refinement):
    """Its coordinates are ln dm2 and the table's strength, which is called the amplitude here."""

    strength: Strength = eqx.field(static=True)
    log_dm2_range: tuple[float, float] = eqx.field(static=True)
    has_long_valleys: bool = eqx.field(static=True)

    def point(self, position: Float[Array, "*batch 2"]) -> Point:
        log_dm2 = jnp.clip(position[..., 0], *self.log_dm2_range)
        return self.strength.point(jnp.exp(log_dm2), jnp.clip(position[..., 1], 0, 1))

    def position(self, point: Point) -> Float[Array, "*batch 2"]:
        return jnp.stack([jnp.log(point["dm2"]), self.strength.of(point)], axis=-1)

    def refine(
        self,
        terms: Sequence[Term],
        statistics: Sequence[Statistics],
        candidates: Candidates,
        to_beat: Float[Array, " batch"] | None = None,
    ) -> Minima:
        (table,) = terms
        assert isinstance(table, TableTerm)
        position, node_spacing, is_wanted = candidates
        highest_start = _HIGHEST_START_IN_MIXING if self.strength.name in MIXINGS else 1.0
        zeros = jnp.zeros_like(node_spacing)
        start = _Search(
            log_dm2=position[..., 0],
            amplitude=jnp.minimum(position[..., 1], highest_start),
            objective=zeros + jnp.inf,
            converged=~is_wanted,
            steps=zeros.astype(jnp.int32),
            scale=node_spacing,
            reach=node_spacing,
            last_step=zeros,
            amplitude_reach=zeros + LARGEST_AMPLITUDE_STEP,
            last_amplitude_step=zeros,
        )

        def step(own: Statistics, search: _Search) -> _Search:
            around = table.surface.expand(own, search.log_dm2, search.amplitude)
            stepped = _step(search, around, self.log_dm2_range)
            return _along_valley(search, stepped) if self.has_long_valleys else stepped

        done = in_queue(step, statistics[0], start)
        return Minima(done.objective, jnp.stack([done.log_dm2, done.amplitude], -1), done.converged)


def _along_valley(before: _Search, after: _Search) -> _Search:
    """Counts at a low dm2 fix amplitude x dm2^2. Curve the step along it; lengthen the next."""
    growth = (after.amplitude - before.amplitude) / jnp.maximum(before.amplitude, 1e-12)
    is_striding = (
        (abs(after.last_step) > 0.9 * after.reach) & (abs(growth) < 0.9) & ~after.converged
    )
    curved = jnp.where(after.amplitude < 1, jnp.minimum(before.amplitude * jnp.exp(growth), 1), 1)
    longer = jnp.maximum(jnp.minimum(1.5 * after.reach, _LONGEST_STRIDE), after.reach)
    return after._replace(
        amplitude=jnp.where(is_striding, curved, after.amplitude),
        reach=jnp.where(is_striding, longer, after.reach),
    )


def _step(search: _Search, at: Quadratic, log_dm2_range: tuple[float, float]) -> _Search:
    """One Newton step in ln dm2 along the valley floor, on which the amplitude is at its best."""
    daa = jnp.maximum(at.daa, 1e-6)
    was_long = abs(search.last_amplitude_step) > search.amplitude_reach / 2
    has_overshot = was_long & (at.da * search.last_amplitude_step > 0)
    amplitude_reach = search.amplitude_reach * jnp.where(has_overshot, 0.5, 1)
    lowest = jnp.maximum(-search.amplitude, -amplitude_reach)
    highest = jnp.minimum(1 - search.amplitude, amplitude_reach)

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
    left = jnp.maximum(log_dm2_range[0] - search.log_dm2, -reach) * is_on_floor
    right = jnp.minimum(log_dm2_range[1] - search.log_dm2, reach) * is_on_floor

    # The amplitude ends up free, or on either of its limits. Each case is a parabola in ln dm2.
    for slope, curvature in (
        (at.du - at.dua * at.da / daa, at.duu - at.dua**2 / daa),
        (at.du + at.dua * lowest, at.duu),
        (at.du + at.dua * highest, at.duu),
    ):
        option = jnp.clip(-slope / jnp.maximum(curvature, 1e-6), left, right)
        du = jnp.where(gain(option) > promised, option, du)
        promised = jnp.maximum(gain(option), promised)
    da = amplitude_step(du)

    # After a long step, or in a narrow valley, more may follow than the parabola promises.
    is_short = (abs(du) < jnp.minimum(search.scale / 3, reach)) & (abs(da) < amplitude_reach / 3)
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
        amplitude_reach=amplitude_reach,
        last_amplitude_step=da,
    )
