"""Trying a model's probability: which channels it gives, and what each depends on."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsterile.physics.channels import (
    AMPLITUDE_NAMES,
    CHANNELS,
    MIXINGS_IN,
    TRANSITIONS,
    Channel,
    Transition,
    channel_of,
    without_oscillation,
)
from jaxsterile.physics.exposure import Reach
from jaxsterile.physics.parameters import Range
from jaxsterile.physics.points import Point, named_point
from jaxsterile.runs.compiling import jit_for_one_run

Probability = Callable[[Transition, Point, Array, Array], ArrayLike]
Values = dict[str, Float[np.ndarray, " samples"]]

_SAMPLES = 512
_USUAL_REACH = Reach(energy_mev=(0.3, 1e4), l_over_e=(1e-3, 1e3))
_LEAST_SHARE = 1e-7
_ROUNDING = 1e-9
_LEVEL_ROUNDING = 1e-6


class Survey(NamedTuple):
    """What a probability does at random points, baselines and energies."""

    reads: dict[Channel, frozenset[str]]
    faults: dict[Transition, str]
    """Why a transition cannot be used."""
    digest: str


@lru_cache(maxsize=256)
def survey_of(
    probability: Probability, ranges: tuple[Range, ...], reach: Reach = _USUAL_REACH
) -> Survey:
    """Try a function that cannot change, at these energies and L/E."""
    generator = np.random.default_rng(0)
    variants = _variants(ranges, generator)
    energy_mev = log_uniform(generator, *reach.energy_mev, _SAMPLES)
    baseline_m = energy_mev * log_uniform(generator, *reach.l_over_e, _SAMPLES)
    points = named_point(
        **{each.name: np.stack([v[each.name] for v in variants.values()]) for each in ranges}
    )
    every_transition, failures = _compiled(probability, points.names)
    with jax.enable_x64(True), jax.core.eval_context():
        found = jax.device_get(every_transition(points, baseline_m, energy_mev))
    faults = failures.copy()
    reads: dict[Channel, frozenset[str]] = dict.fromkeys(CHANNELS, frozenset())
    digest = hashlib.sha256()
    for transition in sorted(found):
        by_variant = dict(zip(variants, found[transition], strict=True))
        read = _read(channel_of(transition), by_variant, ranges)
        if fault := _channel_ignored(transition, found, read) or _fault(transition, by_variant):
            faults[transition] = fault
            continue
        reads[channel_of(transition)] |= read
        digest.update(transition.encode())
        digest.update(np.rint(found[transition] * 2**20).astype("<i8").tobytes())
    return Survey(reads, faults, digest.hexdigest())


@lru_cache(maxsize=64)
def _compiled(
    probability: Probability, names: tuple[str, ...]
) -> tuple[Callable[..., dict[Transition, Array]], dict[Transition, str]]:
    """Every transition at points with these names. Its first call notes those that fail."""
    failures: dict[Transition, str] = {}

    def every_transition(
        points: Point, baseline_m: Array, energy_mev: Array
    ) -> dict[Transition, Array]:
        found = {}
        for transition in TRANSITIONS:
            try:
                found[transition] = evaluated(
                    probability, transition, points, baseline_m, energy_mev
                )
            except Exception as error:  # A user's function may lack a channel in any way.
                failures[transition] = _failure(error)
        return found

    return jit_for_one_run(every_transition), failures


def evaluated(
    probability: Probability,
    transition: Transition,
    point: Point,
    baseline_m: ArrayLike,
    energy_mev: ArrayLike,
) -> Float[Array, "..."]:
    """A function that was written for one point, baseline and energy, with all three broadcast."""

    def one(baseline_m: Array, energy_mev: Array, *values: Array) -> Array:
        at = named_point(**dict(zip(point.names, values, strict=True)))
        value = probability(transition, at, baseline_m, energy_mev)
        if value is None or jnp.shape(value) or jnp.iscomplexobj(value):
            raise TypeError("it must return one real number")
        return jnp.asarray(value, baseline_m.dtype)

    arguments = (jnp.asarray(each, float) for each in (baseline_m, energy_mev, *point.values))
    return jnp.vectorize(one)(*arguments)


def log_uniform(
    generator: np.random.Generator, low: float, high: float, count: int
) -> Float[np.ndarray, " count"]:
    """Random numbers that are even in their logarithm."""
    return np.exp(generator.uniform(np.log(low), np.log(high), count))


def random_values(ranges: Sequence[Range], generator: np.random.Generator, count: int) -> Values:
    """Points all over these ranges: half of them even in a logarithm, and half in the value."""
    values = {}
    for each in ranges:
        drawn = generator.uniform(each.lowest, each.high, count)
        if each.is_log and each.is_free:
            is_small = generator.uniform(size=count) < 0.5
            drawn = np.where(is_small, log_uniform(generator, each.low, each.high, count), drawn)
        elif each.is_free:
            # A rate of damping or decay acts over many decades as it nears 0.
            nearest = np.clip(0, each.lowest, each.high)
            is_small = generator.uniform(size=count) < 0.5
            shrunk = nearest + (drawn - nearest) * log_uniform(generator, _LEAST_SHARE, 1, count)
            drawn = np.where(is_small, shrunk, drawn)
        values[each.name] = drawn
    if "ue4" in values and "umu4" in values:
        values["umu4"] = np.minimum(values["umu4"], np.sqrt(1 - values["ue4"] ** 2))
    return values


def _variants(ranges: Sequence[Range], generator: np.random.Generator) -> dict[str, Values]:
    """Random points, and the same points changed in each way that may leave a channel alone."""
    base = random_values(ranges, generator, _SAMPLES)
    variants = {"base": base}
    for each in ranges:
        # Halfway to no oscillation, which keeps unitarity.
        variants[f"moved {each.name}"] = base | {each.name: (base[each.name] + each.null) / 2}
    nulls = {each.name: np.full(_SAMPLES, each.null) for each in ranges}
    variants["null"] = nulls
    for channel, mixings in MIXINGS_IN.items():
        if set(mixings) <= base.keys():
            variants[f"same {channel}"] = base | _with_same_amplitude(channel, base)
    return variants


def _with_same_amplitude(channel: Channel, values: Values) -> Values:
    if channel == "mue":
        both = np.sqrt(values["ue4"] * values["umu4"])
        return {"ue4": both, "umu4": both}
    (name,) = MIXINGS_IN[channel]
    return {name: np.sqrt(1 - values[name] ** 2)}


def _failure(error: Exception) -> str:
    if isinstance(error, jax.errors.JAXTypeError):
        return "JAX cannot trace its probability: use jax.numpy, and jnp.where in place of if"
    first_line = next(iter(str(error).splitlines()), "")
    return f"its probability fails: {type(error).__name__}: {first_line}"


def _channel_ignored(
    transition: Transition, found: dict[Transition, np.ndarray], read: frozenset[str]
) -> str:
    """The fault of a function that gives every channel the probability of another one."""
    values = found[transition]
    alike = [np.array_equal(values, each) for each in found.values()]
    if len(alike) < len(TRANSITIONS) or not all(alike):
        return ""
    other_level = 1 - without_oscillation(transition)
    own_mixings = set(MIXINGS_IN[channel_of(transition)])
    mixings = read & set(MIXINGS_IN["mue"])
    is_of_other_flavour = bool(mixings) and not mixings & own_mixings
    is_of_other_kind = np.any(np.all(abs(values - other_level) < _LEVEL_ROUNDING, axis=-1))
    if not (is_of_other_flavour or is_of_other_kind):
        return ""
    return (
        "its probability ignores the argument channel, and gives that of another one: "
        f"add a case for channel == {transition!r}"
    )


def _fault(transition: Transition, by_variant: Values) -> str:
    if not np.isfinite([by_variant["base"], by_variant["null"]]).all():
        return "its probability is NaN or infinite within its ranges"
    level = without_oscillation(transition)
    worst = by_variant["null"][abs(by_variant["null"] - level).argmax()]
    if abs(worst - level) > _LEVEL_ROUNDING:
        return (
            f"at its null point that probability is {worst:.3g}, not {level:g}. A model leaves "
            "out the known oscillations, which the experiment adds"
        )
    # Appearance may exceed 1 where the ranges of several states' mixings break unitarity.
    highest = 1.0 if level else np.inf
    values = by_variant["base"]
    if (is_outside := (values < -_LEVEL_ROUNDING) | (values > highest + _LEVEL_ROUNDING)).any():
        return f"that probability is {values[is_outside][0]:.3g} within its ranges, outside 0 to 1"
    return ""


def _read(channel: Channel, by_variant: Values, ranges: Sequence[Range]) -> frozenset[str]:
    def is_alike(variant: str) -> bool:
        return bool(np.all(abs(by_variant[variant] - by_variant["base"]) < _ROUNDING))

    names = {each.name for each in ranges if not is_alike(f"moved {each.name}")}
    mixings = set(MIXINGS_IN[channel])
    if mixings <= names and is_alike(f"same {channel}"):
        return frozenset(names - mixings | {AMPLITUDE_NAMES[channel]})
    return frozenset(names)
