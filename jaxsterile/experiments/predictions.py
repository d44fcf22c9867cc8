"""The mean of each bin, as a function of the point and of any nonlinear pulls."""

import dataclasses
import operator
from abc import abstractmethod
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.physics import (
    CHANNELS,
    THREE_PLUS_ONE,
    AveragedOscillation,
    CannotFollowError,
    Channel,
    HeavyStates,
    Independent,
    Physics,
    Point,
)
from jaxsterile.physics.averaging import NOT_IN_FINGERPRINT
from jaxsterile.physics.channels import AMPLITUDE_NAMES
from jaxsterile.runs.precision import matmul

Bins = Float[Array, " bins"]


class Prediction(eqx.Module):
    """The mean of each bin.

    One that is made of other predictions needs only `__call__`. Any other also says what it
    measures, in `channels`, and what it depends on, in `reads`.

    One whose nuisance parameters enter nonlinearly also has `pull_names` and `pulled`.
    """

    @abstractmethod
    def __call__(self, point: Point) -> Bins:
        """The means with every pull at 0."""

    def state(self, point: Point) -> Float[Array, " state"]:
        """What a varying covariance follows. It starts with the means, and usually ends there."""
        return self(point)

    @property
    def channels(self) -> tuple[Channel, ...]:
        """What it measures. By default, what its parts do."""
        measured = {channel for part in self._parts_for("channels") for channel in part.channels}
        return tuple(channel for channel in CHANNELS if channel in measured)

    @property
    def reads(self) -> frozenset[str]:
        """The parameters that it depends on. By default, those of its parts.

        The name of an amplitude promises that it sees the mixings through that alone.
        """
        return frozenset().union(*(part.reads for part in self._parts_for("reads")))

    @property
    def pull_names(self) -> tuple[str, ...]:
        """Its standard normal nuisance parameters. Those with the same name are one."""
        return tuple(dict.fromkeys(name for part in self._parts for name in part.pull_names))

    def pulled(self, point: Point, pulls: Float[Array, " pulls"]) -> Bins:
        """The means with the pulls of `pull_names` at these values, in standard deviations."""
        if self.pull_names:
            raise NotImplementedError(f"{type(self).__name__} has pulls, so it must define pulled")
        return self(point)

    def under(self, physics: Physics) -> Self:
        """The prediction of another model. It raises `CannotFollowError` if there is none.

        By default its parts and its averages follow the model. Without either, it is for 3+1 alone.
        """
        if not any(map(_follows_a_model, self._items)) and self.reads:
            check_is_three_plus_one(physics, "its prediction is written for 3+1")
        changes = {}
        for field in dataclasses.fields(self):
            old, structure = jax.tree.flatten(getattr(self, field.name), is_leaf=_follows_a_model)
            new = [self._part_under(item, physics) for item in old]
            if not all(map(operator.is_, new, old)):
                changes[field.name] = jax.tree.unflatten(structure, new)
        return dataclasses.replace(self, **changes) if changes else self

    def _part_under(self, part: object, physics: Physics) -> object:
        if isinstance(part, Prediction):
            return part.under(physics)
        if isinstance(part, AveragedOscillation):
            return part.under(physics, self.channels)
        return part

    @property
    def _items(self) -> list[object]:
        """What its fields hold, within any tuples, lists or dicts."""
        values = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return jax.tree.leaves(values, is_leaf=_follows_a_model)

    @property
    def _parts(self) -> list["Prediction"]:
        return [item for item in self._items if isinstance(item, Prediction)]

    def _parts_for(self, what: str) -> list["Prediction"]:
        """The parts, where they alone decide something. A fit would ignore anything else."""
        if not self._parts or any(isinstance(item, AveragedOscillation) for item in self._items):
            raise NotImplementedError(f"{type(self).__name__} must define {what}")
        return self._parts

    def pulled_part(self, part: "Prediction", point: Point, pulls: Float[Array, " pulls"]) -> Bins:
        """The means of one of its parts, which takes its own share of the pulls."""
        places = {name: place for place, name in enumerate(self.pull_names)}
        own = np.array([places[name] for name in part.pull_names], int)
        return part.pulled(point, pulls[own])


class Rate(Prediction):
    """An unoscillated rate times a channel's mean probability, over any background."""

    unoscillated: Float[np.ndarray, " bins"]
    oscillation: AveragedOscillation
    channel: Channel = eqx.field(static=True, default="ee")
    background: Float[np.ndarray, " bins"] | None = None

    def __call__(self, point: Point) -> Bins:
        signal = self.oscillation.probability(self.channel, point) * self.unoscillated
        return signal if self.background is None else signal + self.background

    @property
    def channels(self) -> tuple[Channel, ...]:
        return (self.channel,)

    @property
    def reads(self) -> frozenset[str]:
        return self.oscillation.reads(self.channel)


class Ratio(Prediction):
    """One prediction over another, bin by bin."""

    numerator: Prediction
    denominator: Prediction

    @classmethod
    def of_survival(cls, above: Independent, below: Independent, channel: Channel = "ee") -> Self:
        """The mean probability of one exposure over that of another."""
        ones = np.ones(max(len(above.baselines.weights), len(above.energies.weights)))
        return cls(*(Rate(ones, AveragedOscillation.over(e), channel) for e in (above, below)))

    def __call__(self, point: Point) -> Bins:
        return self.numerator(point) / self.denominator(point)

    def pulled(self, point: Point, pulls: Float[Array, " pulls"]) -> Bins:
        above = self.pulled_part(self.numerator, point, pulls)
        return above / self.pulled_part(self.denominator, point, pulls)


class Sum(Prediction):
    """One sample of several components, which may be of different channels."""

    components: tuple[Prediction, ...]

    def __call__(self, point: Point) -> Bins:
        return sum((each(point) for each in self.components), jnp.zeros(()))

    def pulled(self, point: Point, pulls: Float[Array, " pulls"]) -> Bins:
        parts = (self.pulled_part(each, point, pulls) for each in self.components)
        return sum(parts, jnp.zeros(()))


class OfHeavyStates(Prediction):
    """A prediction from the masses and the |U|^2 themselves, as of beta decay or of the Sun."""

    sees: ClassVar[tuple[str, ...]] = ("masses_ev2", "electron_shares")
    """The fields of `HeavyStates` that it uses. The others are NaN, so that none goes unfitted."""

    physics: Physics = eqx.field(
        static=True, default=THREE_PLUS_ONE, kw_only=True, metadata=NOT_IN_FINGERPRINT
    )

    @abstractmethod
    def of_states(self, states: HeavyStates) -> Bins:
        """The means."""

    def __call__(self, point: Point) -> Bins:
        assert self.physics.states is not None
        states = HeavyStates(*self.physics.states(point))._asdict()
        unseen = {name: jnp.nan * states[name] for name in states if name not in self.sees}
        return self.of_states(HeavyStates(**(states | unseen)))

    @property
    def channels(self) -> tuple[Channel, ...]:
        shares: dict[Channel, str] = {"ee": "electron_shares", "mumu": "muon_shares"}
        return tuple(channel for channel, name in shares.items() if name in self.sees)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(self.physics.states_survey.reads[name] for name in self.sees))

    def under(self, physics: Physics) -> Self:
        if physics.states is None:
            raise CannotFollowError("it needs masses and |U|^2, and the model has no heavy_states")
        if physics.is_built_in:
            physics = physics.with_default_ranges()
        return self if physics == self.physics else dataclasses.replace(self, physics=physics)


class Linear(Prediction):
    """Under 3+1, a sum of templates that depend on dm2, with weights that depend on the mixings.

    The kernel tabulates that form, where the covariance follows the prediction.
    """

    @property
    def is_linear(self) -> bool:
        """Whether that form holds for this instance."""
        return True

    @abstractmethod
    def weights(self, point: Point) -> Float[Array, " terms"]:
        """The weight of each template."""

    @abstractmethod
    def templates(self, dm2: ArrayLike) -> Float[Array, "terms state"]:
        """Those of `state`, at a mass splitting in eV^2."""

    def __call__(self, point: Point) -> Bins:
        return matmul(self.weights(point), self.templates(point["dm2"]))


class ChannelRates(Linear):
    """A rate that each of several channels changes, in proportion to what oscillates in it."""

    null: Float[np.ndarray, " bins"]
    changes: Float[np.ndarray, "channels bins averages"]
    """If all the events of each of the oscillation's rows left their flavour."""
    oscillation: AveragedOscillation
    changed_by: tuple[Channel, ...] = eqx.field(static=True)

    def __call__(self, point: Point) -> Bins:
        total = jnp.asarray(self.null)
        for channel, changes in zip(self.changed_by, self.changes, strict=True):
            sign = 1 if channel == "mue" else -1
            total += matmul(changes, sign * self.oscillation.departure(channel, point))
        return total

    @property
    def is_linear(self) -> bool:
        return self.oscillation.known_departure is None

    def weights(self, point: Point) -> Float[Array, " terms"]:
        return jnp.array([1, *(point[AMPLITUDE_NAMES[channel]] for channel in self.changed_by)])

    def templates(self, dm2: ArrayLike) -> Float[Array, "terms bins"]:
        return jnp.vstack([self.null, matmul(self.changes, self.oscillation.sine_squared(dm2))])

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.changed_by

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*map(self.oscillation.reads, self.changed_by))


class DepletedRates(ChannelRates):
    """Its state ends with the part of each bin's change that comes from disappearance."""

    def state(self, point: Point) -> Float[Array, " state"]:
        lost = jnp.zeros(len(self.null))
        for channel, changes in zip(self.changed_by, self.changes, strict=True):
            if channel != "mue":
                lost -= matmul(changes, self.oscillation.departure(channel, point))
        return jnp.concatenate([self(point), lost])

    def templates(self, dm2: ArrayLike) -> Float[Array, "terms state"]:
        of_means = super().templates(dm2)
        is_loss = np.array([False, *(channel != "mue" for channel in self.changed_by)])
        return jnp.hstack([of_means, jnp.where(is_loss[:, None], of_means, 0)])


def _follows_a_model(value: object) -> bool:
    return isinstance(value, Prediction | AveragedOscillation)


def check_is_three_plus_one(physics: Physics, reason: str) -> None:
    """For a prediction that can follow no other model."""
    if not is_three_plus_one(physics):
        raise CannotFollowError(reason)


def check_dm2_is_above(physics: Physics, lowest_ev2: float, reason: str) -> None:
    """For a prediction that does not hold at smaller splittings."""
    for each in physics.ranges:
        if each.name.startswith("dm2") and each.lowest < lowest_ev2 * (1 - 1e-9):
            raise CannotFollowError(f"it holds only from {lowest_ev2:g} eV^2, since {reason}")


def is_three_plus_one(physics: Physics) -> bool:
    """Whether it is the built-in 3+1, with any ranges."""
    return (
        physics.probability is THREE_PLUS_ONE.probability and physics.terms == THREE_PLUS_ONE.terms
    )
