"""`Physics`: a model of oscillation, with its parameters and their ranges."""

import copy
import hashlib
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.physics.channels import CHANNELS, Channel
from jaxsterile.physics.exposure import Exposure
from jaxsterile.physics.frozen import Frozen, frozen, is_of_the_package
from jaxsterile.physics.parameters import (
    MIN_DM2_EV2,
    USUAL_PARAMETERS,
    Parameter,
    Range,
    checked_ends,
)
from jaxsterile.physics.points import (
    MIXINGS,
    Point,
    Value,
    check_consistent,
    checked_points,
    checked_value,
    named_point,
)
from jaxsterile.physics.states import HeavyStates, StatesSurvey, fourth_state, states_survey_of
from jaxsterile.physics.survey import Probability, Survey, survey_of
from jaxsterile.physics.terms import Term

MOST_PARAMETERS = 8

Ends = tuple[float, float]

_OF_FURTHER_STATES = r"dm2.+|u(e|mu)[5-9]"


class CannotFollowError(InputError):
    """A prediction cannot be made under a model. The experiment adds its own name."""


class Functions(NamedTuple):
    """Those of a model, which later edits of a user's code do not reach. Each takes one point."""

    probability: Probability
    heavy_states: Callable[[Point], HeavyStates] | None
    terms: tuple[Term, ...]


class Physics:
    """A model of oscillation. Pass it to `experiment.under`.

    Args:
        name: what results call it.
        parameters: each parameter's default range, as (low, high) or a `Parameter`. A range above
            0 is logarithmic, and one value fixes the parameter. `dm2` is the mass splitting in
            eV^2, and `ue4` and `umu4` are |U_e4| and |U_mu4|: a model with these names is drawn in
            the usual planes.
        null: the values that switch the oscillation off. Fits reach down to a value of 0.
        probability: `probability(channel, point, baseline_m, energy_mev)` in `jax.numpy`, for one
            baseline in metres and one energy in MeV. `channel` is `"ee"`, `"mumu"`, `"mue"` or
            `"mue_bar"`, and it may raise for one that it lacks. It leaves out the known
            oscillations of the three light states, which experiments add.
        terms: the same probability as a sum of `Term`s. Without them they are found numerically.
            A model whose terms differ from its probability is refused.
        heavy_states: `heavy_states(point)` gives three arrays with an entry for each heavy state:
            its dm2 in eV^2, |U_e|^2 and |U_mu|^2. Beta decay, the Sun and the known oscillations
            need them, unless `dm2`, `ue4` and `umu4` describe the only heavy state.
        planes: what is drawn against dm2: channels for their amplitudes, or parameters. By default
            all of them.
        citation: where the model is from.

    >>> def probability(channel, point, baseline_m, energy_mev):
    ...     phase = 1.267 * point.dm2 * baseline_m / energy_mev
    ...     return 1 - 4 * point.ue4**2 * (1 - point.ue4**2) * jnp.sin(phase) ** 2
    >>> Physics("mine", parameters={"dm2": (0.01, 100), "ue4": (0.001, 0.7)}, null={"ue4": 0},
    ...         probability=probability)
    Physics 'mine': dm2 from 0.01 to 100, ue4 from 0 to 0.7
    """

    def __init__(
        self,
        name: str,
        *,
        parameters: Mapping[str, float | Ends | Parameter],
        null: Mapping[str, float],
        probability: Probability,
        terms: Sequence[Term] = (),
        heavy_states: Callable[[Point], HeavyStates] | None = None,
        planes: Sequence[str] | None = None,
        citation: str = "",
    ) -> None:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"a model's name must be one line of text, not {name!r}")
        if not callable(probability):
            raise InputError(
                "probability must be a function(channel, point, baseline_m, energy_mev)"
            )
        if heavy_states is not None and not callable(heavy_states):
            raise InputError("heavy_states must be a function(point)")
        declared = _checked_parameters(parameters)
        null_values = _checked_null(null, declared)
        self.name = name
        self.probability = probability
        self.terms = tuple(terms)
        self.heavy_states = heavy_states
        self.planes = _checked_planes(planes, declared)
        self.citation = citation
        self.file = ""
        """The file that it was read from, if any."""
        self.default_ranges = tuple(
            Range.of(each, parameter, null_values.get(each)) for each, parameter in declared.items()
        )
        self.chosen: dict[str, Ends] = {}
        """The ranges that `within` has set."""
        self._declared = declared
        self._null = null_values
        self._optional = {*null_values, *MIXINGS}
        for each, parameter in declared.items():
            self._check_within_limits(each, (parameter.low, parameter.high))

    def __repr__(self) -> str:
        return f"Physics {self.name!r}: {', '.join(map(str, self.ranges))}"

    # By value, since compiled code is kept for equal models.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Physics) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its parameters."""
        return tuple(each.name for each in self.default_ranges)

    @cached_property
    def ranges(self) -> tuple[Range, ...]:
        """Each parameter's range in the analysis."""
        ranges = map(self._chosen_range, self.default_ranges)
        # A parameter that does nothing without mixing stays within its range at the null.
        return tuple(
            each if each.name in self._optional else replace(each, null=each.resting)
            for each in ranges
        )

    @property
    def widest_ranges(self) -> tuple[Range, ...]:
        """Each parameter's default range, joined with that of the analysis."""
        return tuple(map(Range.joined, self.default_ranges, self.ranges))

    @property
    def null_values(self) -> dict[str, float]:
        """Those that switch the oscillation off, whatever the other parameters are."""
        return dict(self._null)

    @property
    def is_built_in(self) -> bool:
        """Whether the package's own tests vouch for it, at every energy and in any ranges."""
        is_whole = bool(self.terms) and all(each.is_free for each in self.default_ranges)
        functions = self.probability, *(code for term in self.terms for code in term.code)
        return is_whole and all(map(is_of_the_package, functions))

    @cached_property
    def frozen(self) -> Functions:
        """Its functions as they were when it was first used, or when `afresh` made it."""
        terms = (
            replace(
                term,
                weight=frozen(term.weight, self.names, has_transition=True),
                splitting=frozen(term.splitting, self.names),
                scale=term.scale and frozen(term.scale, self.names),
            )
            for term in self.terms
        )
        return Functions(
            frozen(self.probability, self.names, has_transition=True, numbers=2),
            self.heavy_states and frozen(self.heavy_states, self.names),
            tuple(terms),
        )

    @cached_property
    def states(self) -> Callable[[Point], HeavyStates] | None:
        """Its `heavy_states`, or else the fourth state, unless it names or shows another."""
        if self.frozen.heavy_states is not None:
            return self.frozen.heavy_states
        names_another = any(re.fullmatch(_OF_FURTHER_STATES, name) for name in self.names)
        if names_another or not {"dm2", "ue4"} <= set(self.names):
            return None
        unmixed = tuple(
            replace(each, low=0.0, high=0.0, lowest=0.0) if each.name in MIXINGS else each
            for each in self.widest_ranges
        )
        shows_another = any(survey_of(self.frozen.probability, unmixed).reads.values())
        return None if shows_another else fourth_state

    @cached_property
    def states_survey(self) -> StatesSurvey:
        """What trying its `states` all over `widest_ranges` shows."""
        return self._states_survey_in(self.widest_ranges)

    def survey_for(self, exposure: Exposure) -> Survey:
        """What trying the probability shows, at an experiment's own energies and baselines."""
        if self.is_built_in:
            return self._survey
        return survey_of(self.frozen.probability, self.widest_ranges, exposure.reach)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of its name, its parameters and the values of its functions."""
        text = repr((self.name, self.default_ranges, self._survey.digest))
        # In the package's own models the probability decides the states.
        if self.heavy_states is not None and not is_of_the_package(self.heavy_states):
            text += self._states_survey_in(self.default_ranges).digest
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def code_digests(self) -> list[str]:
        """Hashes of the code that `frozen` traces. They change with the release of JAX too."""
        probability, heavy_states, terms = self.frozen
        functions = probability, heavy_states, *(code for term in terms for code in term.code)
        return [each.digest for each in functions if isinstance(each, Frozen)]

    def within(self, **ranges: ArrayLike | Sequence[float]) -> Self:
        """The model with other ranges. See `Experiment.within`."""
        chosen = self.chosen.copy()
        for name, given in ranges.items():
            self._check_has(name)
            chosen[name] = checked_ends(name, given)
            self._check_within_limits(name, chosen[name])
        narrowed = self._with_chosen(chosen)
        lowest = [each.lowest for each in narrowed.ranges if each.name in MIXINGS]
        if sum(np.square(lowest)) > 1 + 1e-9:
            raise InputError("these ranges leave no point with ue4^2 + umu4^2 of at most 1")
        return narrowed

    def with_ranges_of(self, other: "Physics") -> Self:
        """The model with the ranges that were chosen for another, where it has chosen none."""
        kept = {name: ends for name, ends in other.chosen.items() if name in self.names}
        return self.within(**(kept | self.chosen))

    def is_same_model(self, other: "Physics") -> bool:
        """Whether both differ in nothing but their chosen ranges."""
        is_same_code = self.frozen.probability == other.frozen.probability
        return is_same_code and self.fingerprint == other.fingerprint

    def with_default_ranges(self) -> Self:
        """The model as it was before any `within`."""
        return self._with_chosen({}) if self.chosen else self

    def afresh(self) -> Self:
        """A copy with its functions as they are now, since a user's may have been edited."""
        fresh = self._with_chosen(self.chosen)
        for outdated in ("frozen", "fingerprint", "_survey"):
            vars(fresh).pop(outdated, None)
        fresh.frozen  # noqa: B018
        return fresh

    def limits_of(self, name: str) -> Ends:
        """The values that a point may have."""
        if limits := self._declared[name].limits:
            return limits
        both = [each for each in (*self.default_ranges, *self.ranges) if each.name == name]
        ends = [end for each in both for end in (each.lowest, each.high, each.null)]
        return min(ends), max(ends)

    def point(self, values: Mapping[str, ArrayLike], held: Mapping[str, float]) -> Point:
        """The point with these values, checked. Those left out are `held`, or as at the null."""
        for name in values:
            self._check_has(name)
        usual = {each.name: each.null for each in self.ranges if each.name in self._optional}
        complete = {**usual, **held, **values}
        if missing := [name for name in self.names if name not in complete]:
            raise InputError(f"a point of the model {self.name!r} needs {' and '.join(missing)}")
        checked: dict[str, Value] = {
            name: checked_value(name, complete[name], *self.limits_of(name)) for name in self.names
        }
        point = named_point(**checked)
        check_consistent(point)
        return point

    def adopted(self, point: Point, held: Mapping[str, float]) -> Point:
        """A point as this model takes it. One of another model must mean the same here."""
        if checked_points(point).names == self.names:
            return point
        absent = [name for name in MIXINGS if name in point.names and _is_zero(point[name])]
        for name in point.names:
            if name not in absent:
                self._check_has(name)
        if absent == list(MIXINGS):
            held = {each.name: each.null for each in self.ranges}
        shared = {name: point[name] for name in point.names if name in self.names}
        return self.point(shared, held)

    def light_share(self, channel: Channel, point: Point) -> Value:
        """What is left to the light states of the flavour that disappears in a channel."""
        if self.frozen.heavy_states is None:
            return 1 - point.get("ue4" if channel == "ee" else "umu4") ** 2
        states = HeavyStates(*self.frozen.heavy_states(point))
        return 1 - jnp.sum(states.electron_shares if channel == "ee" else states.muon_shares)

    @cached_property
    def _key(self) -> tuple[str, tuple[Range, ...], Functions]:
        return self.fingerprint, self.ranges, self.frozen

    @cached_property
    def _survey(self) -> Survey:
        return survey_of(self.frozen.probability, self.default_ranges)

    def _states_survey_in(self, ranges: tuple[Range, ...]) -> StatesSurvey:
        assert self.states is not None
        return states_survey_of(self.states, ranges)

    def _chosen_range(self, default: Range) -> Range:
        if default.name not in self.chosen:
            return default
        low, high = self.chosen[default.name]
        if default.is_free or low == high:
            return default.narrowed(low, high)
        # One value has no scale, so this range takes the place of the declared one.
        usual_low = USUAL_PARAMETERS[default.name].low if default.name in MIXINGS else 0.0
        parameter = replace(
            self._declared[default.name], low=low, high=high, is_bounded=low > usual_low
        )
        return Range.of(default.name, parameter, self._null.get(default.name))

    def _with_chosen(self, chosen: Mapping[str, Ends]) -> Self:
        other = copy.copy(self)
        other.chosen = dict(chosen)
        for outdated in ("ranges", "states", "states_survey", "_key"):
            vars(other).pop(outdated, None)
        return other

    def _check_has(self, name: str) -> None:
        if name not in self.names:
            raise InputError(
                f"the model {self.name!r} has no parameter {name!r}: it has {', '.join(self.names)}"
            )

    def _check_within_limits(self, name: str, ends: Ends) -> None:
        smallest, largest = self._declared[name].limits or (-np.inf, np.inf)
        if name == "dm2":
            smallest = MIN_DM2_EV2
        for end in ends:
            checked_value(name, end, smallest, largest)


def _is_zero(value: Value) -> bool:
    return not isinstance(value, jax.core.Tracer) and not np.any(value)


def _checked_parameters(parameters: Mapping[str, float | Ends | Parameter]) -> dict[str, Parameter]:
    if not isinstance(parameters, Mapping) or not 1 <= len(parameters) <= MOST_PARAMETERS:
        raise InputError(
            f"parameters must be a dict of 1 to {MOST_PARAMETERS} names and ranges, "
            "such as {'dm2': (0.01, 100), 'ue4': (0.001, 0.7)}"
        )
    declared = {}
    for name, given in parameters.items():
        _check_parameter_name(name)
        ends = (given.low, given.high) if isinstance(given, Parameter) else given
        low, high = checked_ends(name, ends)
        own = given if isinstance(given, Parameter) else Parameter(low, high)
        usual = USUAL_PARAMETERS.get(name, own)
        declared[name] = Parameter(
            low,
            high,
            limits=own.limits or usual.limits,
            is_bounded=own.is_bounded,
            heading=own.heading or usual.heading,
            label=own.label or usual.label,
        )
    return declared


def _check_parameter_name(name: object) -> None:
    is_word = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    if not is_word or str(name).startswith("_"):
        raise InputError(f"a parameter's name must be a Python name, not {name!r}")
    if hasattr(Point, str(name)) or name in ("names", "values", "chi2", "point", "data", *CHANNELS):
        raise InputError(
            f"{name!r} has another meaning in points and results: rename the parameter"
        )


def _checked_null(null: Mapping[str, float], declared: Mapping[str, Parameter]) -> dict[str, float]:
    if not isinstance(null, Mapping) or not null:
        raise InputError(
            "null must hold the values that switch oscillation off, such as {'ue4': 0}"
        )
    if unknown := [name for name in null if name not in declared]:
        raise InputError(f"null names {unknown[0]!r}, which is not among {', '.join(declared)}")
    ends = {name: checked_ends(name, value) for name, value in null.items()}
    if ranged := [name for name, (low, high) in ends.items() if low != high]:
        raise InputError(f"null must give {ranged[0]} one value, not a range")
    return {name: low for name, (low, _) in ends.items()}


def _checked_planes(
    planes: Sequence[str] | None, declared: Mapping[str, Parameter]
) -> tuple[str, ...] | None:
    known = [*CHANNELS, *(name for name in declared if name not in USUAL_PARAMETERS)]
    if planes is not None and (not planes or not set(planes) <= set(known)):
        raise InputError(f"planes must be some of {', '.join(known)}, not {planes!r}")
    return None if planes is None else tuple(planes)
