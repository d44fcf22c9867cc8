"""An experiment, or any combination of experiments."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy.sparse.csgraph import connected_components

from jaxsterile.errors import InputError
from jaxsterile.experiments.gaussian import GaussianBlock
from jaxsterile.experiments.maps import Map, MapBlock, refuse_to_simulate
from jaxsterile.experiments.measurement import Linear, Measurement, Source, joint_space
from jaxsterile.experiments.poisson import PoissonBlock
from jaxsterile.experiments.units import Units, are_ordinary, rescaled, restored
from jaxsterile.experiments.varying import VaryingBlock
from jaxsterile.oscillation import Channel, Space, Sterile
from jaxsterile.runs.checks import checked_key, flattened, own_array
from jaxsterile.runs.precision import for_tracing

Data = Float[Array, "*batch bins"]
TabulableBlock = GaussianBlock | PoissonBlock
Block = TabulableBlock | VaryingBlock | MapBlock


class Experiment(eqx.Module):
    """Published data and their distribution under the 3+1 model.

    Every method works under `jit`, `vmap` and `grad`, and broadcasts over batches of points and
    over the leading axes of data.
    """

    measurements: tuple[Measurement, ...]
    blocks: tuple[Block, ...]
    """The statistically independent parts of the likelihood."""
    space: Space = eqx.field(static=True)

    # Equinox would make each method a pytree of arrays, which `jax.jit` cannot hash.
    __getattribute__ = object.__getattribute__

    def __init__(self, measurements: Sequence[Measurement]) -> None:
        self.measurements = tuple(measurements)
        if not measurements:
            raise InputError("an experiment needs at least one measurement")
        if repeated := sorted({name for name in self.names if self.names.count(name) > 1}):
            raise InputError(f"{', '.join(repeated)} would be counted twice")
        for table in self.maps:
            if table.same_events_as in self.names:
                raise InputError(
                    f"{table.name} and {table.same_events_as} hold the same events: name only one"
                )
        self.space = joint_space([each.prediction.space for each in measurements])
        bins = [np.arange(span.start, span.stop) for span in self.slices.values()]
        self.blocks = tuple(
            _block([measurements[i] for i in part], np.concatenate([bins[i] for i in part]))
            for part in _independent_parts(measurements)
        )

    def __repr__(self) -> str:
        parts = ", ".join(f"{source.name} ({source.origin})" for source in self.sources)
        return f"Experiment of {self.n_bins} bins: {parts}"

    @property
    def sources(self) -> tuple[Source, ...]:
        """The citation and the origin of each part."""
        return tuple(each.source for each in self.measurements)

    @property
    def names(self) -> tuple[str, ...]:
        """The parts' names, in the order of the data array."""
        return tuple(source.name for source in self.sources)

    @property
    def n_bins(self) -> int:
        """The length of the data array."""
        return sum(len(each.observed) for each in self.measurements)

    @property
    def slices(self) -> dict[str, slice]:
        """Where each part lies in the data array."""
        edges = np.cumsum([0, *(len(each.observed) for each in self.measurements)]).tolist()
        return dict(zip(self.names, map(slice, edges, edges[1:]), strict=True))

    @property
    def observed(self) -> Float[Array, " bins"]:
        """The published data, as one flat array."""
        if are_ordinary(self.units):
            return self.rescaled_data(None)
        return self.own_data(None)  # type: ignore[return-value]

    @property
    def units(self) -> Units:
        """What each bin of the blocks is a multiple of. It is 1 for data of any ordinary size."""
        return np.concatenate([np.full(len(m.observed), m.unit) for m in self.measurements])

    @property
    def rescaled(self) -> "Experiment":
        """The experiment whose methods take and return multiples of `units`."""
        if are_ordinary(self.units):
            return self
        return Experiment([dataclasses.replace(each, unit=1.0) for each in self.measurements])

    @property
    def has_data(self) -> bool:
        """Whether every part has observed data."""
        return all(source.has_data for source in self.sources)

    @property
    def maps(self) -> list[Map]:
        """The parts that are only a table of chi2."""
        return [each.prediction for each in self.measurements if isinstance(each.prediction, Map)]

    @property
    def tabulable_names(self) -> tuple[str, ...]:
        """The parts that are neither maps nor of varying covariance."""
        return tuple(
            each.source.name
            for each in self.measurements
            if each.varying is None and not isinstance(each.prediction, Map)
        )

    @property
    def tabulable_blocks(self) -> list[TabulableBlock]:
        """The blocks of those parts."""
        return [block for block in self.blocks if isinstance(block, TabulableBlock)]

    @property
    def is_tabulable_plane(self) -> bool:
        """Whether one table holds the whole likelihood. A fit then takes microseconds."""
        return len(self.space.channels) == 1 and self.tabulable_names == self.names

    @property
    def lacks_background(self) -> bool:
        """Whether some bin of counts has events only with oscillation."""
        return any(isinstance(b, PoissonBlock) and b.lacks_background for b in self.blocks)

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `realise` takes."""
        return sum(block.random_numbers for block in self.blocks)

    @property
    def fingerprint(self) -> str:
        """A hash of the data and the model."""
        digest = hashlib.sha256(" ".join(self.names).encode())
        for each in self.measurements:
            model = (
                each.observed,
                each.covariance,
                each.prediction,
                each.pulls,
                each.normalisation,
                each.varying,
            )
            for part in _contents(model):
                digest.update(part)
            if each.unit != 1:
                digest.update(repr(each.unit).encode())
        return digest.hexdigest()[:16]

    def expected(self, point: Sterile) -> Data:
        """Asimov data: the prediction, at the observed normalisation where that is free."""
        return restored(_expected(for_tracing(self), _checked_point(point)), self.units)

    def fitted(self, point: Sterile, data: ArrayLike | None = None) -> Data:
        """The prediction with its pulls and free normalisations fitted to `data`."""
        fitted = _fitted(for_tracing(self), _checked_point(point), self.rescaled_data(data))
        return restored(fitted, self.units)

    def simulate(self, key: PRNGKeyArray | int, point: Sterile) -> Data:
        """One pseudoexperiment for each point, with statistical and systematic fluctuations.

        `key` is a JAX random key, or a seed for one.
        """
        thrown = _simulate(for_tracing(self), checked_key(key), _checked_point(point))
        return restored(thrown, self.units)

    def chi2(self, point: Sterile, data: ArrayLike | None = None) -> Float[Array, "*batch"]:
        """The collaborations' chi2 of `data` (default: the observed), with pulls profiled."""
        return _total("chi2", for_tracing(self), _checked_point(point), self.rescaled_data(data))

    def log_likelihood(
        self, point: Sterile, data: ArrayLike | None = None
    ) -> Float[Array, "*batch"]:
        """The log of the normalised density of `simulate`, with pulls marginalised."""
        point = _checked_point(point)
        total = _total("log_likelihood", for_tracing(self), point, self.rescaled_data(data))
        is_used = ~np.concatenate([each.empty_bins for each in self.measurements])
        return total - float(np.log(self.units[is_used]).sum())

    def realise(self, point: Sterile, normals: Float[Array, " random_numbers"]) -> Data:
        """The rescaled pseudoexperiment at one point, given its standard normal numbers."""
        counts = [block.random_numbers for block in self.blocks]
        shares = zip(self.blocks, jnp.split(normals, np.cumsum(counts)[:-1]), strict=True)
        return _joined(self, [block.realise(point, share) for block, share in shares])

    def part(self, *names: str | Sequence[str]) -> "Experiment":
        """The experiment of some of the measurements, named one by one or in a list."""
        chosen = tuple(map(self.own_name, flattened(names)))
        if chosen == self.names:
            return self
        return Experiment([self.measurements[self.names.index(name)] for name in chosen])

    def own_name(self, name: str) -> str:
        """The name of one part, which may be given in any letter case."""
        if name in self.names:
            return name
        alike = [own for own in self.names if own.casefold() == str(name).casefold()]
        if len(alike) != 1:
            raise InputError(f"{name!r} is not among {', '.join(self.names)}")
        return alike[0]

    def names_in(self, *channels: Channel) -> list[str]:
        """The parts that measure none but these channels."""
        return [
            each.source.name
            for each in self.measurements
            if set(each.prediction.space.channels) <= set(channels)
        ]

    def bins_of(self, names: Sequence[str]) -> Int[np.ndarray, " bins"]:
        """Where the data of `part(names)` lie in the data array."""
        return np.concatenate([np.arange(self.n_bins)[self.slices[name]] for name in names])

    def check_has_data(self) -> None:
        """Refuse to go on without observed data."""
        if lacking := [source.name for source in self.sources if not source.has_data]:
            raise InputError(
                f"there are no observed data for {', '.join(lacking)}: supply some, or ask for "
                "the sensitivity instead"
            )

    def check_can_simulate(self) -> None:
        """Refuse to go on with a likelihood map."""
        for table in self.maps:
            refuse_to_simulate(table)

    def own_data(self, data: ArrayLike | None) -> Float[np.ndarray, "*batch bins"]:
        """A checked copy of `data` in float64, or the observed data for None."""
        if data is None:
            self.check_has_data()
            return np.concatenate([each.observed for each in self.measurements]) * self.units
        array = own_array("data", data)
        self._check_shape(array.shape)
        for each, span in zip(self.measurements, self.slices.values(), strict=True):
            _check_values(each, array[..., span])
        return array

    def rescaled_data(self, data: ArrayLike | None) -> Data:
        """`own_data` as the blocks take them. Traced values cannot be looked at, and pass."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(data)):
            array: Any = jnp.asarray(data, float)
            self._check_shape(array.shape)
        else:
            array = self.own_data(data)
        return jnp.asarray(rescaled(array, self.units), float)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[-1:] != (self.n_bins,):
            raise InputError(f"data must have {self.n_bins} bins, but have shape {shape}")
        if 0 in shape[:-1]:
            raise InputError("data must hold at least one data set")


def combine(*experiments: Experiment | Sequence[Experiment]) -> Experiment:
    """The experiments as one. Nuisance parameters with the same name are shared."""
    parts = map(checked_experiment, flattened(experiments))
    return Experiment([each for experiment in parts for each in experiment.measurements])


def checked_experiment(experiment: object) -> Experiment:
    """Refuse a name, or anything else, in place of an experiment."""
    if not isinstance(experiment, Experiment):
        raise InputError(f"expected an experiment from jaxsterile.load, not {experiment!r}")
    return experiment


def _contents(value: Any) -> Iterator[bytes]:
    """Every name and number in a declaration, rounded so that all machines agree."""
    if dataclasses.is_dataclass(value):
        yield from _contents(tuple(getattr(value, f.name) for f in dataclasses.fields(value)))
    elif isinstance(value, tuple):
        for item in value:
            yield from _contents(item)
    elif isinstance(value, str):
        yield value.encode()
    elif isinstance(value, jax.Array):  # An oscillation table, with a fixed absolute precision.
        yield np.rint(np.asarray(value, float) * 2**20).astype("<i4").tobytes()
    elif value is not None:
        yield np.asarray(value, "<f4").tobytes()


def _block(measurements: Sequence[Measurement], bins: Int[np.ndarray, " bins"]) -> Block:
    first = measurements[0]
    if isinstance(first.prediction, Map):
        return MapBlock(bins, first.prediction)
    if first.varying is not None:
        assert isinstance(first.prediction, Linear)
        return VaryingBlock(bins, first.prediction, first.varying)
    counting = {each.covariance is None for each in measurements}
    if len(counting) > 1:
        names = ", ".join(each.source.name for each in measurements)
        raise InputError(f"Gaussian and Poisson data cannot share a pull, as {names} do")
    return (PoissonBlock if counting.pop() else GaussianBlock)(measurements, bins)


def _independent_parts(measurements: Sequence[Measurement]) -> list[list[int]]:
    names = [{pull.name for pull in each.pulls} for each in measurements]
    count, part = connected_components(np.array([[bool(a & b) for b in names] for a in names]))
    return [np.flatnonzero(part == label).tolist() for label in range(count)]


def _checked_point(point: Sterile) -> Sterile:
    if not isinstance(point, Sterile):
        raise InputError(f"expected a point, Sterile(dm2, ue4), but got {type(point).__name__}")
    return point


def _check_values(measurement: Measurement, data: Float[np.ndarray, "*batch bins"]) -> None:
    name, free = measurement.source.name, measurement.normalisation
    if not np.isfinite(data).all():
        where = tuple(np.argwhere(~np.isfinite(data))[0])
        raise InputError(f"data must be finite, but bin {where[-1]} of {name} is {data[where]}")
    if measurement.is_empty is not None and data[..., measurement.is_empty].any():
        where = tuple(np.argwhere(measurement.is_empty & (data != 0))[0])
        raise InputError(f"bin {where[-1]} of {name} is empty, so its data must be 0")
    if measurement.covariance is None:
        if (data < 0).any():
            where = tuple(np.argwhere(data < 0)[0])
            raise InputError(f"{name} counts events, but its bin {where[-1]} is {data[where]}")
    elif free is not None:
        weights = free.weight * (np.unique(free.group)[:, None] == free.group)
        if (data @ weights.T <= 0).any():
            raise InputError(f"{name} is shape-only, so its data must add up to a positive rate")


def _over_points(
    function: Callable[..., Array], signature: str, point: Sterile, *arrays: Array
) -> Array:
    """Broadcast a function of one point. `signature` covers the other arguments and the result."""
    fields, structure = jax.tree.flatten(point)

    def flat(*arguments: Array) -> Array:
        count = len(fields)
        return function(jax.tree.unflatten(structure, arguments[:count]), *arguments[count:])

    return jnp.vectorize(flat, signature=",".join(["()"] * len(fields)) + signature)(
        *fields, *arrays
    )


def _joined(experiment: Experiment, parts: Sequence[Array]) -> Float[Array, " bins"]:
    order = jnp.argsort(jnp.concatenate([block.bins for block in experiment.blocks]))
    return jnp.concatenate(parts)[order]


@jax.jit
def _expected(experiment: Experiment, point: Sterile) -> Data:
    def one(point: Sterile) -> Array:
        return _joined(experiment, [block.expected(point) for block in experiment.blocks])

    return _over_points(one, "->(n)", point)


@jax.jit
def _fitted(experiment: Experiment, point: Sterile, data: Data) -> Data:
    def one(point: Sterile, x: Array) -> Array:
        return _joined(experiment, [b.fitted(point, x[b.bins]) for b in experiment.blocks])

    return _over_points(one, ",(n)->(n)", point, data)


@jax.jit
def _simulate(experiment: Experiment, key: PRNGKeyArray, point: Sterile) -> Data:
    batch = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(point)))
    # Always float32, so that a key gives the same pseudoexperiment with and without x64.
    normals = jax.random.normal(key, (*batch, experiment.random_numbers), jnp.float32)
    return _over_points(experiment.realise, ",(r)->(n)", point, normals.astype(float))


@partial(jax.jit, static_argnums=0)
def _total(term: str, experiment: Experiment, point: Sterile, data: Data) -> Float[Array, "*batch"]:
    def one(point: Sterile, x: Array) -> Array:
        terms = (getattr(block, term)(point, x[block.bins]) for block in experiment.blocks)
        return sum(terms, jnp.zeros(()))

    return _over_points(one, ",(n)->()", point, data)
