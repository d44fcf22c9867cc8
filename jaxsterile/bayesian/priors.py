"""Priors on the mass splitting and the mixings.

Every density here and in a posterior is per unit of log10 dm2 and of log10 of each mixing.
Experiments of one channel have the mixing of their plane, and the others have ue4 and umu4.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from scipy import special

from jaxsterile.errors import InputError
from jaxsterile.oscillation import DM2_RANGE_EV2, UE4_RANGE, Chart, Plane, Sterile, Volume
from jaxsterile.runs.checks import checked_count, checked_key

Range = tuple[float, float]

MOST_SAMPLES = 10**8
_NODES = {2: 2000, 3: 160}  # Each way, by the number of parameters.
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
    """Neither mixing passes 1/sqrt(2), so their squares add up to at most 1."""
    chart: Chart = _ELECTRON_PLANE
    """An analysis sets it to that of its experiments. Pass `Volume()` if the density needs umu4."""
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
        return isinstance(other, Prior) and (self._survey, self.chart) == (
            other._survey,
            other.chart,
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
        """Uniform in log dm2 and in the log of each mixing: the default."""
        return cls(_constant, "log_uniform", dm2_range, ue4_range, umu4_range)

    @classmethod
    def flat_amplitude(
        cls,
        dm2_range: Range = DM2_RANGE_EV2,
        ue4_range: Range = UE4_RANGE,
        umu4_range: Range = UE4_RANGE,
    ) -> Self:
        """Uniform in log dm2 and in the amplitude, or in both of disappearance."""
        return cls(_log_amplitude_slope, "flat_amplitude", dm2_range, ue4_range, umu4_range)

    @property
    def ranges(self) -> dict[str, Range]:
        """The ranges that apply, by the names of their arguments."""
        names = (f"{name}_range" for name in ("dm2", *self.chart.mixing_names))
        return {name: getattr(self, name) for name in names}

    @property
    def log10_bounds(self) -> Float[np.ndarray, "2 parameters"]:
        """The lowest and the highest log10 of dm2 and of each mixing."""
        return np.log10(list(self.ranges.values())).T

    def log_prob(self, point: Sterile) -> Float[Array, "..."]:
        """The normalised log-density, which is -inf outside the ranges."""
        inside, values = jnp.ones((), bool), (point.dm2, *self.chart.mixings(point))
        for value, (low, high) in zip(values, self.ranges.values(), strict=True):
            inside &= (value >= low * (1 - _ROUNDING)) & (value <= high * (1 + _ROUNDING))
        return jnp.where(
            inside, jnp.asarray(self.log_density(point)) - self._survey.log_integral, -jnp.inf
        )

    def sample(self, key: PRNGKeyArray | int, count: int) -> Sterile:
        """Independent draws, by rejection. It runs on the host, so not under `jit`."""
        key, count = checked_key(key), checked_count("count", count, 1, MOST_SAMPLES)
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        low, high = self.log10_bounds
        kept, needed = [], count
        while needed > 0:
            proposed = generator.uniform(low, high, (2**16, len(low)))
            headroom = self._survey.ceiling - self._unnormalised(point_at(proposed, self.chart))
            kept.append(proposed[generator.exponential(size=len(proposed)) > headroom])
            needed -= len(kept[-1])
        return point_at(np.concatenate(kept)[:count], self.chart)

    def lattice(self, nodes: int) -> Sterile:
        """The middles of `nodes` even cells along the logarithm of each range."""
        low, high = self.log10_bounds
        axes = 10 ** (low + (high - low) * (np.arange(nodes)[:, None] + 0.5) / nodes).T
        return self.chart.point(*np.meshgrid(*axes, indexing="ij", sparse=True))

    def tabulated(self, points: Sterile) -> Float[np.ndarray, "..."]:
        """`log_prob` in float64, whatever the caller's precision."""
        with jax.enable_x64(True):
            return np.asarray(self.log_prob(points))

    def _unnormalised(self, points: Sterile) -> Float[np.ndarray, "..."]:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            values = np.asarray(self.log_density(points), float)
        return np.broadcast_to(values, np.broadcast(points.dm2, points.ue4, points.umu4).shape)

    def _surveyed(self) -> _Survey:
        low, high = self.log10_bounds
        values = self._unnormalised(self.lattice(_NODES[len(low)]))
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
        digest = hashlib.sha256(
            np.r_[low, high, log_mean, values[(slice(None, None, 7),) * len(low)].ravel()]
        ).digest()
        return _Survey(
            float(log_mean + np.log(high - low).sum()),
            float(values.max() + 0.05 * (len(low) - 1) ** 3),
            digest,
        )


NAMED_PRIORS = {"log_uniform": Prior.log_uniform, "flat_amplitude": Prior.flat_amplitude}


def checked_prior(prior: Prior | str, chart: Chart) -> Prior:
    """A prior, or the prior of that name, on these parameters."""
    if not isinstance(prior, Prior):
        if (name := str(prior).lower().replace("-", "_")) not in NAMED_PRIORS:
            raise InputError(f"unknown prior {prior!r}: choose from {', '.join(NAMED_PRIORS)}")
        return _named(name, chart)
    for idle in {"ue4", "umu4"} - set(chart.mixing_names):
        if getattr(prior, f"{idle}_range") != UE4_RANGE:
            raise InputError(
                f"{idle}_range has no effect on these experiments: "
                f"set {chart.mixing_names[0]}_range instead"
            )
    if prior.chart == chart:
        return prior
    log_density = prior.log_density
    if log_density in (_log_amplitude_slope, _log_amplitude_slopes):
        log_density = _log_amplitude_slopes if chart == Volume() else _log_amplitude_slope
    return replace(prior, log_density=log_density, chart=chart)


@cache
def _named(name: str, chart: Chart) -> Prior:
    return checked_prior(NAMED_PRIORS[name](), chart)


def point_at(
    log10: Float[Array | np.ndarray, "*batch parameters"], chart: Chart = _ELECTRON_PLANE
) -> Sterile:
    """The points at log10 of dm2 and of each mixing."""
    return chart.point(*(10 ** log10[..., k] for k in range(log10.shape[-1])))


def log10_of(
    point: Sterile, chart: Chart = _ELECTRON_PLANE
) -> Float[np.ndarray, "*batch parameters"]:
    """The inverse of `point_at`."""
    return np.log10(np.stack(np.broadcast_arrays(point.dm2, *chart.mixings(point)), axis=-1))


def _constant(point: Sterile) -> float:
    return 0.0


def _log_slope(mixing: Any) -> Float[Array, "..."]:
    # The floor keeps the log finite where rounding puts it just past maximal.
    return jnp.log(mixing**2 * jnp.maximum(1 - 2 * mixing**2, 1e-30))


def _log_amplitude_slope(point: Sterile) -> Float[Array, "..."]:
    return _log_slope(jnp.where(point.ue4 > 0, point.ue4, point.umu4))  # The mixing, in any plane.


def _log_amplitude_slopes(point: Sterile) -> Float[Array, "..."]:
    return _log_slope(point.ue4) + _log_slope(point.umu4)
