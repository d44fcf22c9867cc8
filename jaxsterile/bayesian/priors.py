"""Priors on the mass splitting and the mixing.

Every density here and in a posterior is per unit of log10 dm2 and of log10 of the mixing,
which is that of the experiments' own plane: ue4 for electron disappearance.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy import special

from jaxsterile.errors import InputError
from jaxsterile.oscillation import DM2_RANGE_EV2, UE4_RANGE, Plane, Sterile
from jaxsterile.runs.checks import checked_count

Range = tuple[float, float]

MOST_SAMPLES = 10**8
_NODES = 2000
_SMALLEST_SHARE = 1e-4  # Of its ranges that a prior must fill, for the nodes to resolve it.
_ROUNDING = 1e-6
_ELECTRON_PLANE = Plane("ee")


class _Survey(NamedTuple):
    log_integral: float
    ceiling: float
    """A bound on the log-density."""
    digest: bytes


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior that is `exp(log_density(point))` within its ranges, up to a constant.

    `log_density` is written with `jax.numpy`, acts on each point of a batch, and may be -inf.

    >>> light = Prior(lambda point: -point.dm2 / 10, name="light")
    >>> round(float(light.log_prob(Sterile(1.0, 0.1)) - light.log_prob(Sterile(11.0, 0.1))), 3)
    1.0
    """

    log_density: Callable[[Sterile], ArrayLike]
    name: str = "custom"
    dm2_range: Range = DM2_RANGE_EV2
    ue4_range: Range = UE4_RANGE
    umu4_range: Range = UE4_RANGE
    """It takes the place of `ue4_range` for muon disappearance."""
    plane: Plane = _ELECTRON_PLANE
    """An analysis sets it to that of its experiments."""
    _survey: _Survey = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for name, lowest, highest in (
            ("dm2_range", *DM2_RANGE_EV2),
            ("ue4_range", 1e-8, UE4_RANGE[1]),
            ("umu4_range", 1e-8, UE4_RANGE[1]),
        ):
            low, high = map(float, getattr(self, name))
            if not lowest <= low < high <= highest * (1 + _ROUNDING):
                raise InputError(
                    f"{name} must rise within {lowest:g} to {highest:g}, not ({low:g}, {high:g})"
                )
            object.__setattr__(self, name, (low, min(high, highest)))
        object.__setattr__(self, "_survey", self._surveyed())

    # By value, since compiled code is kept for equal priors, and one function can give several.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and (self._survey, self.plane) == (
            other._survey,
            other.plane,
        )

    def __hash__(self) -> int:
        return hash(self._survey)

    @classmethod
    def log_uniform(
        cls,
        dm2_range: Range = DM2_RANGE_EV2,
        ue4_range: Range = UE4_RANGE,
        umu4_range: Range = UE4_RANGE,
    ) -> Self:
        """Uniform in log dm2 and in the log of the mixing: the default."""
        return cls(_constant, "log_uniform", dm2_range, ue4_range, umu4_range)

    @classmethod
    def flat_amplitude(
        cls,
        dm2_range: Range = DM2_RANGE_EV2,
        ue4_range: Range = UE4_RANGE,
        umu4_range: Range = UE4_RANGE,
    ) -> Self:
        """Uniform in log dm2 and in the amplitude."""
        return cls(_log_amplitude_slope, "flat_amplitude", dm2_range, ue4_range, umu4_range)

    @property
    def ranges(self) -> dict[str, Range]:
        """The two ranges that apply, by the names of their arguments."""
        names = "dm2_range", f"{self.plane.mixing_name}_range"
        return {name: getattr(self, name) for name in names}

    @property
    def log10_bounds(self) -> Float[np.ndarray, "2 2"]:
        """The lowest and the highest (log10 dm2, log10 mixing)."""
        return np.log10(list(self.ranges.values())).T

    def log_prob(self, point: Sterile) -> Float[Array, "..."]:
        """The normalised log-density, which is -inf outside the ranges."""
        inside, values = jnp.ones((), bool), (point.dm2, self.plane.mixing(point))
        for value, (low, high) in zip(values, self.ranges.values(), strict=True):
            inside &= (value >= low * (1 - _ROUNDING)) & (value <= high * (1 + _ROUNDING))
        return jnp.where(
            inside, jnp.asarray(self.log_density(point)) - self._survey.log_integral, -jnp.inf
        )

    def sample(self, key: PRNGKeyArray, count: int) -> Sterile:
        """Independent draws, by rejection. It runs on the host, so not under `jit`."""
        count = checked_count("count", count, 1, MOST_SAMPLES)
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        low, high = self.log10_bounds
        kept, needed = [], count
        while needed > 0:
            proposed = generator.uniform(low, high, (2**16, 2))
            headroom = self._survey.ceiling - self._unnormalised(point_at(proposed, self.plane))
            kept.append(proposed[generator.exponential(size=len(proposed)) > headroom])
            needed -= len(kept[-1])
        return point_at(np.concatenate(kept)[:count], self.plane)

    def _unnormalised(self, points: Sterile) -> Float[np.ndarray, "..."]:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            values = np.asarray(self.log_density(points), float)
        return np.broadcast_to(values, np.broadcast(points.dm2, points.ue4, points.umu4).shape)

    def _surveyed(self) -> _Survey:
        low, high = self.log10_bounds
        dm2, mixing = 10 ** (low + (high - low) * (np.arange(_NODES)[:, None] + 0.5) / _NODES).T
        values = self._unnormalised(self.plane.point(dm2[:, None], mixing))
        if not np.isfinite(values.max()):
            raise InputError(
                f"the log-density of the prior {self.name!r} must be finite somewhere "
                "and never NaN or +inf"
            )
        log_mean = special.logsumexp(values) - math.log(values.size)
        if log_mean - values.max() < math.log(_SMALLEST_SHARE):
            raise InputError(
                f"the prior {self.name!r} is too narrow for its ranges: narrow them too"
            )
        digest = hashlib.sha256(np.r_[low, high, log_mean, values[::7, ::7].ravel()]).digest()
        return _Survey(
            float(log_mean + np.log(high - low).sum()), float(values.max() + 0.05), digest
        )


NAMED_PRIORS = {"log_uniform": Prior.log_uniform, "flat_amplitude": Prior.flat_amplitude}


def checked_prior(prior: Prior | str, plane: Plane) -> Prior:
    """A prior, or the prior of that name, on this plane."""
    if not isinstance(prior, Prior):
        if (name := str(prior).lower().replace("-", "_")) not in NAMED_PRIORS:
            raise InputError(f"unknown prior {prior!r}: choose from {', '.join(NAMED_PRIORS)}")
        return _named(name, plane)
    idle = "ue4_range" if plane.mixing_name == "umu4" else "umu4_range"
    if getattr(prior, idle) != UE4_RANGE:
        raise InputError(
            f"{idle} has no effect on these experiments: set {plane.mixing_name}_range instead"
        )
    return prior if prior.plane == plane else replace(prior, plane=plane)


@cache
def _named(name: str, plane: Plane) -> Prior:
    return checked_prior(NAMED_PRIORS[name](), plane)


def point_at(
    log10: Float[Array, "*batch 2"] | Float[np.ndarray, "*batch 2"], plane: Plane = _ELECTRON_PLANE
) -> Sterile:
    """The points at (log10 dm2, log10 mixing)."""
    return plane.point(10 ** log10[..., 0], 10 ** log10[..., 1])


def log10_of(point: Sterile, plane: Plane = _ELECTRON_PLANE) -> Float[np.ndarray, "*batch 2"]:
    """The (log10 dm2, log10 mixing) of points."""
    return np.log10(np.stack(np.broadcast_arrays(point.dm2, plane.mixing(point)), axis=-1))


def _constant(point: Sterile) -> float:
    return 0.0


def _log_amplitude_slope(point: Sterile) -> Float[Array, "..."]:
    square = jnp.where(point.ue4 > 0, point.ue4, point.umu4) ** 2  # The mixing, in any plane.
    # The floor keeps the log finite where rounding puts it just past maximal.
    return jnp.log(square * jnp.maximum(1 - 2 * square, 1e-30))
