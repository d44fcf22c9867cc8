"""Priors on the free parameters of a model. Densities are per unit of their `coordinates`."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray
from scipy import special, stats

from jaxsterile.bayesian.coordinates import (
    ELECTRON_PLANE,
    LN_10,
    coordinates_from,
    point_at,
    point_from,
)
from jaxsterile.errors import InputError
from jaxsterile.physics import Point, Range, Space
from jaxsterile.physics.parameters import USUAL_PARAMETERS, checked_ends
from jaxsterile.physics.points import MAXIMAL_MIXING, MIXINGS, Value, checked_points
from jaxsterile.runs.checks import checked_count, checked_key

Ends = tuple[float, float]
Places = Float[Array, "*batch parameters"]

MOST_SAMPLES = 10**8
_LATTICE_NODES = {1: 100_000, 2: 2000, 3: 160}  # Each way, by the number of parameters.
_SOBOL_NODES = 2**20  # For more parameters.
_CEILING_MARGINS = {1: 0.05, 2: 0.05, 3: 0.4}
_SMALLEST_SHARE = 1e-4  # Of its ranges that a prior must fill, for the nodes to resolve it.
_SMALLEST_VALUE = 1e-8  # Of dm2 or a mixing.
_ROUNDING = 1e-6
_SUFFIX = "_range"


class _Survey(NamedTuple):
    log_integral: float
    ceiling: float
    """A bound on the log-density."""
    digest: bytes


class Prior:
    """A prior that is `exp(log_density(point))` within its ranges, up to a constant.

    The density is per unit of log10 of each parameter whose range is logarithmic, such as dm2 and
    the mixings, and per unit of any other. It is zero where the mixings would break unitarity.

    Args:
        log_density: a function of a point, in `jax.numpy`. It acts on each point of a batch, and
            may be -inf.
        name: what results call it.
        dm2_range: (low, high) in eV^2, within the experiment's own range, which is the default.
        ue4_range, umu4_range: the same for the mixings. They may reach down to 1e-8.
        chart: the parameters, for use without an analysis: `experiment.space`, or `Volume()` for
            dm2 and both mixings. By default they are dm2 and ue4.
        **ranges: those of other parameters, such as `sigma_x_fm_range`.

    >>> import jaxsterile as js
    >>> light = js.Prior(lambda point: -point.dm2 / 10, name="light")
    >>> near, far = light.log_prob(js.Sterile([1.0, 11.0], 0.1))
    >>> round(float(near - far), 3)
    1.0
    """

    def __init__(
        self,
        log_density: Callable[[Point], ArrayLike],
        name: str = "custom",
        dm2_range: Ends | None = None,
        ue4_range: Ends | None = None,
        umu4_range: Ends | None = None,
        chart: Space = ELECTRON_PLANE,
        **ranges: Ends,
    ) -> None:
        if not callable(log_density):
            raise InputError(f"a prior needs a function of a point, not {log_density!r}")
        if not isinstance(chart, Space):
            raise InputError(f"chart must be an experiment's space or Volume(), not {chart!r}")
        chart.check_has_freedom("a prior")
        given = {"dm2_range": dm2_range, "ue4_range": ue4_range, "umu4_range": umu4_range, **ranges}
        self.name = name
        self.chart = chart
        self.chosen = {k: _checked_range(k, ends) for k, ends in given.items() if ends is not None}
        """The ranges that were given, by the names of their arguments."""
        self.log_density = log_density
        if isinstance(log_density, _FlatAmplitudes):
            if not set(MIXINGS) & set(chart.names):
                raise InputError(
                    f"the prior 'flat_amplitude' needs the mixing ue4 or umu4, and the model "
                    f"{chart.physics!r} has neither: use 'log_uniform', or a Prior of your own"
                )
            self.log_density = _FlatAmplitudes(tuple(n for n in chart.free_names if n in MIXINGS))
        # Now, before what the function reads can change. It may be meant for other parameters.
        with suppress(InputError):
            self._survey  # noqa: B018

    # By value, since compiled code is kept for equal priors, and one function can give several.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        ranges = (f"{name}=({low:g}, {high:g})" for name, (low, high) in self.ranges.items())
        return f"Prior {self.name!r}: {', '.join(ranges)}"

    @classmethod
    def log_uniform(
        cls,
        dm2_range: Ends | None = None,
        ue4_range: Ends | None = None,
        umu4_range: Ends | None = None,
        chart: Space = ELECTRON_PLANE,
        **ranges: Ends,
    ) -> Self:
        """The default: uniform in the log of each parameter, or on a linear range in itself.

        Args:
            dm2_range, ue4_range, umu4_range, chart, **ranges: as for `Prior`.

        >>> Prior.log_uniform(dm2_range=(0.1, 10))
        Prior 'log_uniform': dm2_range=(0.1, 10), ue4_range=(0.001, 0.707107)
        """
        return cls(_constant, "log_uniform", dm2_range, ue4_range, umu4_range, chart, **ranges)

    @classmethod
    def flat_amplitude(
        cls,
        dm2_range: Ends | None = None,
        ue4_range: Ends | None = None,
        umu4_range: Ends | None = None,
        chart: Space = ELECTRON_PLANE,
        **ranges: Ends,
    ) -> Self:
        """Uniform in the amplitude of each mixing, and like `log_uniform` in the other parameters.

        Args:
            dm2_range, ue4_range, umu4_range, chart, **ranges: as for `Prior`.

        >>> round(float(Prior.flat_amplitude().sample(0, 10_000).sin2_2theta_ee.mean()), 1)
        0.5
        """
        flat = _FlatAmplitudes(())
        return cls(flat, "flat_amplitude", dm2_range, ue4_range, umu4_range, chart, **ranges)

    @cached_property
    def ranges(self) -> dict[str, Ends]:
        """The range of each free parameter, by the name of its argument."""
        ends = {
            each.name: self.chosen.get(each.name + _SUFFIX, (each.low, each.high))
            for each in self.chart.free
        }
        lowest = self.chart.held | {name: low for name, (low, _) in ends.items()}
        for name, other in (MIXINGS, MIXINGS[::-1]):
            if name in ends:
                low, high = ends[name]
                ends[name] = low, min(high, math.sqrt(1 - lowest.get(other, 0) ** 2))
                if not low < ends[name][1]:
                    raise InputError("the prior has no point with ue4^2 + umu4^2 of at most 1")
        return {name + _SUFFIX: each for name, each in ends.items()}

    @property
    def bounds(self) -> Float[np.ndarray, "2 parameters"]:
        """The lowest and the highest of each coordinate."""
        return bounds_of(self.ranges, self.chart)

    @property
    def meets_unitarity(self) -> bool:
        """Whether unitarity cuts a corner off the ranges of two free mixings."""
        highest = [self.ranges.get(name + _SUFFIX, (0, 0))[1] for name in MIXINGS]
        return bool(np.sum(np.square(highest)) > 1 + _ROUNDING)

    def log_prob(self, point: Point) -> Float[Array, "..."]:
        """The normalised log-density, which is -inf outside the ranges.

        Args:
            point: one point, or a batch.

        >>> import jaxsterile as js
        >>> round(float(js.Prior.log_uniform().log_prob(js.Sterile(1.0, 0.1))), 2)
        -2.43
        """
        inside = self._is_unitary(checked_points(point))
        values = self.chart.free_values(point)
        for value, (low, high) in zip(values, self.ranges.values(), strict=True):
            inside = (
                inside
                & (value >= low - _ROUNDING * abs(low))
                & (value <= high + _ROUNDING * abs(high))
            )
        log_integral = self._survey.log_integral
        return jnp.where(inside, jnp.asarray(self.log_density(point)) - log_integral, -jnp.inf)

    def sample(self, key: PRNGKeyArray | int, count: int) -> Point:
        """Independent draws, by rejection. It runs on the host, so not under `jit`.

        Args:
            key: a JAX random key, or a seed for one.
            count: how many.

        >>> Prior.log_uniform().sample(0, 5).dm2.shape
        (5,)
        """
        key = checked_key(key)
        count = checked_count("count", count, 1, MOST_SAMPLES)
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        low, high = self.bounds
        kept = []
        needed = count
        while needed > 0:
            proposed = generator.uniform(low, high, (2**16, len(low)))
            headroom = self._survey.ceiling - self._unnormalised(point_at(proposed, self.chart))
            kept.append(proposed[generator.exponential(size=len(proposed)) > headroom])
            needed -= len(kept[-1])
        return point_at(np.concatenate(kept)[:count], self.chart)

    def lattice(self, nodes: int) -> Point:
        """The middles of `nodes` even cells along each coordinate."""
        low, high = self.bounds
        axes = (low + (high - low) * (np.arange(nodes)[:, None] + 0.5) / nodes).T
        return point_from(np.meshgrid(*axes, indexing="ij", sparse=True), self.chart)

    def tabulated(self, points: Point) -> Float[np.ndarray, "..."]:
        """`log_prob` in float64, whatever the caller's precision."""
        with jax.enable_x64(True):
            return np.asarray(self.log_prob(points))

    def ends_after(self, earlier: Sequence[Value]) -> tuple[float, Value]:
        """The ends of the next coordinate, given those before it."""
        low, high = self.bounds[:, len(earlier)].tolist()
        names = self.chart.free_names
        mixings = [k for k, name in enumerate(names) if name in MIXINGS]
        if not self.meets_unitarity or len(earlier) != mixings[1]:
            return low, high
        left = jnp.maximum(-jnp.expm1(2 * LN_10 * earlier[mixings[0]]), 1e-30)
        return low, jnp.clip(jnp.log10(left) / 2, low + _ROUNDING, high)

    def from_unit(self, unit: Places) -> tuple[Places, Float[Array, "*batch"]]:
        """The unit cube mapped onto all allowed coordinates, and the log of the Jacobian."""
        coordinates: list[Value] = []
        log_jacobian = jnp.zeros(unit.shape[:-1])
        for k in range(unit.shape[-1]):
            low, high = self.ends_after(coordinates)
            coordinates.append(low + (high - low) * unit[..., k])
            log_jacobian += jnp.log(high - low)
        return jnp.stack(coordinates, axis=-1), log_jacobian

    def to_unit(self, coordinates: Float[Array | np.ndarray, "*batch parameters"]) -> Places:
        """The inverse of `from_unit`."""
        columns = list(jnp.moveaxis(coordinates, -1, 0))
        ends = [self.ends_after(columns[:k]) for k in range(len(columns))]
        shares = [(at - low) / (high - low) for at, (low, high) in zip(columns, ends, strict=True)]
        return jnp.stack(shares, axis=-1)

    def _is_unitary(self, point: Point) -> Bool[Array | np.ndarray, "..."] | bool:
        if not self.meets_unitarity:
            return True
        return point["ue4"] ** 2 + point["umu4"] ** 2 <= 1 + _ROUNDING

    def _unnormalised(self, points: Point) -> Float[np.ndarray, "..."]:
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            try:
                values = np.asarray(self.log_density(points), float)
            except AttributeError as error:
                raise InputError(
                    f"the prior {self.name!r} is on {', '.join(self.chart.free_names)}, but "
                    f"{error}. For use without an analysis, give it chart=experiment.space"
                ) from error
        return np.broadcast_to(np.where(self._is_unitary(points), values, -np.inf), points.shape)

    @property
    def _key(self) -> tuple[_Survey, Space]:
        return self._survey, self.chart

    @cached_property
    def _survey(self) -> _Survey:
        low, high = self.bounds
        if len(low) in _LATTICE_NODES:
            points = self.lattice(_LATTICE_NODES[len(low)])
        else:
            shares = stats.qmc.Sobol(len(low), seed=0).random(_SOBOL_NODES)
            points = point_at(low + (high - low) * shares, self.chart)
        values = self._unnormalised(points)
        if not np.isfinite(highest := values.max()):
            raise InputError(
                f"the log-density of the prior {self.name!r} must be finite somewhere "
                "and never NaN or +inf"
            )
        log_mean = special.logsumexp(values) - math.log(values.size)
        if log_mean - highest < math.log(_SMALLEST_SHARE):
            raise InputError(
                f"the prior {self.name!r} is too narrow for its ranges: narrow them too"
            )
        some = values[(slice(None, None, 7),) * values.ndim].ravel()
        return _Survey(
            log_integral=float(log_mean + np.log(high - low).sum()),
            ceiling=float(highest + _CEILING_MARGINS.get(len(low), 1.0)),
            digest=hashlib.sha256(np.r_[low, high, log_mean, some]).digest(),
        )


NAMED_PRIORS = {"log_uniform": Prior.log_uniform, "flat_amplitude": Prior.flat_amplitude}


def checked_prior(prior: Prior | str, space: Space) -> Prior:
    """A prior, or the prior of that name, on the free parameters of a space."""
    space.check_has_freedom("a prior")
    if not isinstance(prior, Prior):
        if (name := str(prior).lower().replace("-", "_")) not in NAMED_PRIORS:
            raise InputError(f"unknown prior {prior!r}: choose from {', '.join(NAMED_PRIORS)}")
        return _named(name, space)
    free = {each.name + _SUFFIX: each for each in space.free}
    for argument, ends in prior.chosen.items():
        if argument not in free:
            others = [each for each in free if each != "dm2_range"] or free
            raise InputError(
                f"{argument} has no effect on these experiments: set {' or '.join(others)} instead"
            )
        _check_within(free[argument], ends, space)
    if prior.chart != space:
        prior = Prior(prior.log_density, prior.name, chart=space, **prior.chosen)
    hash(prior)  # Any fault of its density shows now.
    return prior


def bounds_of(ranges: Mapping[str, Ends], space: Space) -> Float[np.ndarray, "2 parameters"]:
    """The lowest and the highest coordinates within a prior's `ranges`."""
    ends = [np.array(ranges[each.name + _SUFFIX]) for each in space.free]
    return np.stack(coordinates_from(ends, space), axis=-1)


@lru_cache(maxsize=64)
def _named(name: str, space: Space) -> Prior:
    return checked_prior(NAMED_PRIORS[name](chart=space), space)


def _checked_range(argument: str, given: Ends) -> Ends:
    if not argument.endswith(_SUFFIX):
        raise InputError(f"a prior takes no {argument!r}: name a range {argument}{_SUFFIX}")
    name = argument.removesuffix(_SUFFIX)
    low, high = checked_ends(name, given)
    if low == high:
        raise InputError(f"{argument} must rise. To hold it, use experiment.within({name}={low:g})")
    limits = USUAL_PARAMETERS[name].limits if name in USUAL_PARAMETERS else None
    if limits and (low < _SMALLEST_VALUE or high > limits[1]):
        raise InputError(
            f"{argument} must rise within {_SMALLEST_VALUE:g} to {limits[1]:g}, "
            f"not ({low:g}, {high:g})"
        )
    return low, high


def _check_within(own: Range, ends: Ends, space: Space) -> None:
    if own.holds(np.array(ends)).all() and not (own.is_log and ends[0] <= 0):
        return
    remedy = "give the experiment a wider range with within"
    is_only_mixing = set(MIXINGS) & set(space.free_names) == {own.name}
    if is_only_mixing and ends[1] > max(MAXIMAL_MIXING, own.high) * (1 + _ROUNDING):
        folding = (
            "a mixing beyond 1/sqrt(2) is shown as the smaller one with the same amplitude, "
            "so end the prior's range at 0.707"
        )
        if space.is_folded(own.name) or space.is_two_flavour:
            remedy = folding
        else:
            remedy = f"where only the amplitude is measured, {folding}. Otherwise {remedy}"
    raise InputError(
        f"{own.name}{_SUFFIX} must rise within {own.lowest:g} to {own.high:g}, not "
        f"({ends[0]:g}, {ends[1]:g}): {remedy}"
    )


def _constant(point: Point) -> float:
    return 0.0


@dataclass(frozen=True)
class _FlatAmplitudes:
    """The log of the slope of each mixing's amplitude."""

    mixings: tuple[str, ...]

    def __call__(self, point: Point) -> Float[Array, "..."]:
        squares = [jnp.asarray(point[name]) ** 2 for name in self.mixings]
        # The floor keeps the log finite at maximal mixing.
        slopes = [square * jnp.maximum(abs(1 - 2 * square), 1e-30) for square in squares]
        return sum(map(jnp.log, slopes), jnp.zeros(()))
