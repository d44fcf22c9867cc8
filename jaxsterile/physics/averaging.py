"""A model's probability, averaged over each bin's baselines and energies."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.errors import InputError
from jaxsterile.physics.channels import (
    AMPLITUDE_NAMES,
    MIXINGS_IN,
    Channel,
    Transition,
    without_oscillation,
)
from jaxsterile.physics.exposure import SLICE_STEP, Exposure
from jaxsterile.physics.frozen import Frozen
from jaxsterile.physics.known import known_departure, light_states
from jaxsterile.physics.model import CannotFollowError, Physics
from jaxsterile.physics.models.three_plus_one import PHYSICS as THREE_PLUS_ONE
from jaxsterile.physics.parameters import DM2_RANGE_EV2
from jaxsterile.physics.points import Point
from jaxsterile.physics.quadrature import Quadrature, hardest_points
from jaxsterile.physics.sampling import ranges_to_cover, sampled_term
from jaxsterile.physics.slicing import settled_step
from jaxsterile.physics.tables import ShapeTable
from jaxsterile.physics.term_sums import largest_term_error
from jaxsterile.physics.terms import Shape, Term

Bins = Float[Array, " bins"]

_TERM_ERROR = 1e-3  # It allows for a rounded 1.267 in the phase.
_MOST_SERIES = 2048  # Functions times energies. Each takes 0.4 MB while a table is built.

NOT_IN_FINGERPRINT = {"fingerprint": False}
"""The metadata of a field that other fields, or the model, decide."""


@dataclass(frozen=True, eq=False)
class _Recipe:
    """What the tables are built from. Compiled code never reads it, so all are alike to JAX."""

    exposure: Exposure
    tolerance: ArrayLike

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Recipe)

    def __hash__(self) -> int:
        return 0


class AveragedOscillation(eqx.Module):
    """Each bin's mean probability under one model.

    >>> from jaxsterile.physics import Independent, LogHistogram, Sterile
    >>> exposure = Independent(LogHistogram.flat(9, 11), LogHistogram.flat(3, 4))
    >>> point = Sterile.from_amplitude(100.0, sin2_2theta_ee=1.0)
    >>> round(float(AveragedOscillation.over(exposure).probability("ee", point)[0]), 3)
    0.5
    """

    tables: tuple[ShapeTable, ...]
    """One for each of `shapes`."""
    known_departure: Float[np.ndarray, " bins"] | None
    is_divided_by_known: bool | None = eqx.field(static=True)
    digest: str | None = eqx.field(static=True)
    """A hash of what else decides the averages, where the tables and the model do not."""
    known_channel: Channel | None = eqx.field(static=True, metadata=NOT_IN_FINGERPRINT)
    quadrature: Quadrature | None = eqx.field(metadata=NOT_IN_FINGERPRINT)
    """In place of tables, for a model without terms."""
    antineutrino_share: Float[np.ndarray, " bins"] | None = eqx.field(metadata=NOT_IN_FINGERPRINT)
    physics: Physics = eqx.field(static=True, metadata=NOT_IN_FINGERPRINT)
    terms: tuple[Term, ...] = eqx.field(static=True, metadata=NOT_IN_FINGERPRINT)
    recipe: _Recipe = eqx.field(static=True, metadata=NOT_IN_FINGERPRINT)

    @classmethod
    def over(
        cls,
        exposure: Exposure,
        *,
        tolerance: ArrayLike = 1e-5,
        antineutrino_share: ArrayLike | None = None,
    ) -> Self:
        """The averages of 3+1. `tolerance` is that of each bin's table.

        `antineutrino_share` is that of each bin's events. Only appearance needs it.
        """
        table = ShapeTable.of(THREE_PLUS_ONE.terms[0].shape, exposure, tolerance, DM2_RANGE_EV2[1])
        shares = None
        if antineutrino_share is not None:
            shares = np.full(table.coefficients.shape[-1], antineutrino_share, float)
        return cls(
            tables=(table,),
            known_departure=None,
            is_divided_by_known=None,
            digest=None,
            known_channel=None,
            quadrature=None,
            antineutrino_share=shares,
            physics=THREE_PLUS_ONE,
            terms=THREE_PLUS_ONE.terms,
            recipe=_Recipe(exposure, tolerance),
        )

    def known_probability(self, channel: Channel) -> Float[np.ndarray, " bins"]:
        """Each bin's mean probability with the three light states alone."""
        return without_oscillation(channel) + known_departure(channel, self.recipe.exposure)

    def with_known(self, channel: Channel, *, is_divided_out: bool) -> Self:
        """With the known oscillations of one channel, or relative to them."""
        departure = known_departure(channel, self.recipe.exposure)
        return replace(
            self,
            known_departure=departure,
            is_divided_by_known=is_divided_out,
            known_channel=channel,
        )

    def under(self, physics: Physics, channels: tuple[Channel, ...]) -> Self:
        """The averages of another model or other ranges, in these channels."""
        if physics.is_built_in:
            physics = _without_idle_ranges(physics)
        if physics is self.physics or physics == self.physics:
            return self
        transitions = tuple(each for channel in channels for each in self._transitions(channel))
        self._check_follows(physics, transitions)
        exposure = self.recipe.exposure
        terms, step = _terms_and_step(physics, transitions, exposure)
        code = physics.frozen.probability
        tables = tuple(
            ShapeTable.of(
                shape,
                exposure,
                self.recipe.tolerance,
                _highest_dm2_ev2(physics),
                slice_step=step,
                model=code.digest if isinstance(code, Frozen) else "",
            )
            for shape in _shapes(terms)
        )
        return replace(
            self,
            tables=tables,
            digest=self._digest_under(physics),
            quadrature=None if terms else Quadrature.of(physics, transitions, exposure),
            physics=physics,
            terms=terms,
        )

    def reads(self, channel: Channel) -> frozenset[str]:
        """The parameters that a channel depends on. An amplitude stands for its mixings."""
        self._check_follows(self.physics, self._transitions(channel))
        names = self.physics.survey_for(self.recipe.exposure).reads[channel]
        if self.known_departure is not None and channel != "mue":
            mixings = set(MIXINGS_IN[channel]) & set(self.physics.names)
            if self.physics.heavy_states is not None and not self.physics.is_built_in:
                shares = "electron_shares" if channel == "ee" else "muon_shares"
                mixings |= self.physics.states_survey.reads[shares]
            return names - {AMPLITUDE_NAMES[channel]} | mixings
        return names

    def sine_squared(self, dm2: ArrayLike) -> Bins:
        """Under 3+1, the mean of sin^2(1.267 dm2 L/E) at a mass splitting in eV^2."""
        return self.tables[0](dm2)[0]

    def probability(self, channel: Channel, point: Point) -> Bins:
        """Each bin's mean probability at one point."""
        return without_oscillation(channel) + self.departure(channel, point)

    def departure(self, channel: Channel, point: Point) -> Bins:
        """`probability`, less that of no oscillation at all. It keeps a small one's digits."""
        if self.known_departure is None:
            return self._of_heavy_states(channel, point)
        if channel != self.known_channel:
            raise InputError(
                f"these averages hold the known oscillations of {self.known_channel} alone"
            )
        heavy = jnp.zeros(())
        for share, mass_ev2 in light_states(channel):
            shifted = point
            if "dm2" in point.names:
                shifted = point.replace(dm2=jnp.abs(point["dm2"] - mass_ev2))
            heavy += share * self._of_heavy_states(channel, shifted)
        light_share = 1.0 if channel == "mue" else self.physics.light_share(channel, point)
        total = heavy + light_share**2 * self.known_departure
        if not self.is_divided_by_known:
            return total
        excess = total - self.known_departure
        return excess if channel == "mue" else excess / (1 + self.known_departure)

    def _check_follows(self, physics: Physics, transitions: tuple[Transition, ...]) -> None:
        """Refuse a model that lacks a sound probability, or what the known oscillations need."""
        survey = physics.survey_for(self.recipe.exposure)
        for transition in transitions:
            if fault := survey.faults.get(transition):
                raise CannotFollowError(f"it needs the channel {transition!r}, and {fault}")
        channel = self.known_channel
        if channel is None or channel == "mue" or physics.heavy_states is not None:
            return
        (mixing,) = MIXINGS_IN[channel]
        if survey.reads[channel] and mixing not in physics.names:
            raise CannotFollowError(
                "the known oscillations matter here, and they need the share of the flavour that "
                f"heavy states take. Name the mixing {mixing}, or give the model its heavy_states"
            )

    def _digest_under(self, physics: Physics) -> str | None:
        parts = []
        if self.antineutrino_share is not None and physics.terms != THREE_PLUS_ONE.terms:
            parts.append(self.antineutrino_share.astype("<f4").tobytes())
        if not physics.is_built_in:
            exposure = self.recipe.exposure
            parts += [exposure.digest.encode(), physics.survey_for(exposure).digest.encode()]
        return hashlib.sha256(b"".join(parts)).hexdigest() if parts else None

    def _transitions(self, channel: Channel) -> tuple[Transition, ...]:
        has_antineutrinos = channel == "mue" and self.antineutrino_share is not None
        return ("mue", "mue_bar") if has_antineutrinos else (channel,)

    def _of_heavy_states(self, channel: Channel, point: Point) -> Bins:
        found = [self._of_transition(each, point) for each in self._transitions(channel)]
        if len(found) == 1 or self.antineutrino_share is None:
            return found[0]
        return found[0] + self.antineutrino_share * (found[1] - found[0])

    def _of_transition(self, transition: Transition, point: Point) -> Bins:
        if self.quadrature is not None:
            average = self.quadrature(self.physics.frozen.probability, transition, point)
            return average - without_oscillation(transition)
        tables = dict(zip(_shapes(self.terms), self.tables, strict=True))
        total = jnp.zeros(())
        for term in self.terms:
            first, shares = term.shape.blend(term.scale(point) if term.scale else None)
            averages = tables[term.shape](
                term.splitting(point),
                first,
                None if shares is None else len(shares),
                vanishes_with_the_phase=term.shape.vanishes_with_the_phase,
            )
            weights = jnp.atleast_1d(term.weight(transition, point))
            if shares is not None:
                weights *= shares
            total += jnp.sum(weights[:, None] * averages, axis=0)
        return total


def _terms_and_step(
    physics: Physics, transitions: tuple[Transition, ...], exposure: Exposure
) -> tuple[tuple[Term, ...], float]:
    """The terms to tabulate, if any serve, and the step in ln E between their slices."""
    terms = physics.frozen.terms
    if terms and not physics.is_built_in:
        error = largest_term_error(physics, transitions, exposure.energy_range_mev)
        if not error < _TERM_ERROR:
            raise CannotFollowError(
                f"the sum of its terms differs from its probability by {error:.2g} of its size"
            )
    if not terms and (term := sampled_term(physics, transitions, _octaves(exposure))):
        terms = (term,)
    if physics.is_built_in or not any(shape.depends_on_energy for shape in _shapes(terms)):
        return terms, SLICE_STEP
    points = hardest_points(ranges_to_cover(physics))
    step = settled_step(physics, transitions, exposure, points) or SLICE_STEP
    if not physics.terms and step < SLICE_STEP:
        functions = len(terms[0].shape.cell_averages(np.ones(1), exposure.energy_range_mev[0]))
        if functions * len(exposure.slice_energies_mev(step)) > _MOST_SERIES:
            return (), step
    return terms, step


def _shapes(terms: tuple[Term, ...]) -> list[Shape]:
    return list(dict.fromkeys(term.shape for term in terms))


def _highest_dm2_ev2(physics: Physics) -> float:
    highs = [each.high for each in physics.ranges if each.name.startswith("dm2")]
    return max([DM2_RANGE_EV2[1], *highs])


def _without_idle_ranges(physics: Physics) -> Physics:
    """For a built-in model only the heaviest splitting matters, so tables are shared."""
    highest_ev2 = _highest_dm2_ev2(physics)
    default = physics.with_default_ranges()
    return default.within(dm2=highest_ev2) if highest_ev2 > DM2_RANGE_EV2[1] else default


def _octaves(exposure: Exposure) -> tuple[float, float]:
    """The range of energies, widened so that like experiments share their terms."""
    low, high = exposure.energy_range_mev
    return 2.0 ** (math.floor(math.log2(low)) - 1), 2.0 ** (math.ceil(math.log2(high)) + 1)
