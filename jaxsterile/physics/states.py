"""The heavy states of a model, for experiments that see their masses and |U|^2 themselves."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsterile.physics.parameters import Range
from jaxsterile.physics.points import Point, named_point
from jaxsterile.physics.survey import random_values
from jaxsterile.runs.compiling import jit_for_one_run

_SAMPLES = 32


class HeavyStates(NamedTuple):
    """The states beyond the three light ones, as beta decay and the Sun see them."""

    masses_ev2: Float[Array, " states"]
    electron_shares: Float[Array, " states"]
    """|U_ei|^2."""
    muon_shares: Float[Array, " states"]
    """|U_mu i|^2."""


def fourth_state(point: Point) -> HeavyStates:
    """One heavy state, with the usual parameters."""
    columns = point["dm2"], point["ue4"] ** 2, point.get("umu4") ** 2
    return HeavyStates(*(jnp.reshape(each, 1) for each in columns))


class StatesSurvey(NamedTuple):
    """What a model's heavy states are at random points."""

    reads: dict[str, frozenset[str]]
    """For each field of `HeavyStates`, the parameters that it depends on."""
    digest: str


@lru_cache(maxsize=64)
def states_survey_of(
    heavy_states: Callable[[Point], HeavyStates], ranges: tuple[Range, ...]
) -> StatesSurvey:
    """Try a function that cannot change."""
    base = random_values(ranges, np.random.default_rng(0), _SAMPLES)
    moved = [base | {each.name: (base[each.name] + each.null) / 2} for each in ranges]
    points = named_point(
        **{name: np.stack([values[name] for values in (base, *moved)]) for name in base}
    )
    with jax.enable_x64(True), jax.core.eval_context():
        batched = jax.vmap(jax.vmap(lambda point: HeavyStates(*heavy_states(point))))
        found = jax.device_get(jit_for_one_run(batched)(points))
    reads = {}
    digest = hashlib.sha256()
    for field, (before, *after) in found._asdict().items():
        pairs = zip(base, after, strict=True)
        reads[field] = frozenset(name for name, each in pairs if (each != before).any())
        digest.update(before.astype("<f4").tobytes())
    return StatesSurvey(reads, digest.hexdigest())
