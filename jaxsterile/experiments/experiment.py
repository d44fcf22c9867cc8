"""An experiment, or any combination of experiments."""

import dataclasses
import weakref
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsterile.errors import InputError
from jaxsterile.experiments import batched
from jaxsterile.experiments.batched import Data
from jaxsterile.experiments.blocks.block import Block
from jaxsterile.experiments.blocks.kinds import blocks_of
from jaxsterile.experiments.blocks.maps import Map, refuse_to_simulate
from jaxsterile.experiments.fingerprint import fingerprint_of
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.source import Source
from jaxsterile.experiments.units import Units, are_ordinary, rescaled, restored
from jaxsterile.physics import NULL, THREE_PLUS_ONE, Channel, Physics, Point, Space
from jaxsterile.physics.model import Ends
from jaxsterile.physics.registry import PhysicsName, chosen_physics
from jaxsterile.runs.checks import checked_key, flattened, own_array
from jaxsterile.runs.precision import for_tracing

_fingerprints: dict[int, str] = {}  # Of the living experiments. A pytree can keep nothing itself.


class Experiment(eqx.Module):
    """Data, and their distribution under a model of oscillation.

    `load`, `from_arrays`, `combine` and `toy` make one.

    Every method works under `jit`, `vmap` and `grad`, and broadcasts over batches of points and
    over the leading axes of data.

    >>> import jaxsterile as js
    >>> round(float(js.load("best").chi2(js.Sterile(dm2=3.3, ue4=0.34))), 1)
    0.0
    """

    measurements: tuple[Measurement, ...]
    blocks: tuple[Block, ...]
    """The statistically independent parts of the likelihood."""
    physics: Physics = eqx.field(static=True)
    space: Space = eqx.field(static=True)

    # Equinox would make each method a pytree of arrays, which `jax.jit` cannot hash.
    __getattribute__ = object.__getattribute__

    def __init__(
        self, measurements: Sequence[Measurement], physics: Physics = THREE_PLUS_ONE
    ) -> None:
        if not measurements:
            raise InputError("an experiment needs at least one measurement")
        self.measurements = tuple(each.under(physics) for each in _in_company(measurements))
        if repeated := sorted({name for name in self.names if self.names.count(name) > 1}):
            raise InputError(f"{', '.join(repeated)} would be counted twice")
        for each in self.measurements:
            for other in each.same_events_as:
                if other in self.names:
                    raise InputError(
                        f"{each.source.name} and {other} hold the same events: name only one"
                    )
        channels = {channel for each in self.measurements for channel in each.prediction.channels}
        self.physics = physics
        self.space = Space.of(physics, self.reads, channels)
        self.blocks = blocks_of(self.measurements, self.space.null)

    def __repr__(self) -> str:
        parts = ", ".join(f"{source.name} ({source.origin})" for source in self.sources)
        return "; ".join([f"Experiment of {self.n_bins} bins: {parts}", *self.space.in_words])

    def under(self, physics: PhysicsName) -> "Experiment":
        """The experiment under another model. Ranges that were chosen stay, where they apply.

        Args:
            physics: `"3+1"`, `"wave_packet"`, a `Physics`, or a `.py` file that defines `PHYSICS`.

        A part that cannot follow the model is refused by name.

        >>> import jaxsterile as js
        >>> js.load("best").under("wave_packet")
        Experiment of 2 bins: best (official); model wave_packet
        """
        return Experiment(self.measurements, chosen_physics(physics).with_ranges_of(self.physics))

    def within(self, **ranges: float | Ends) -> "Experiment":
        """The experiment whose every analysis and default prior uses these ranges.

        Args:
            **ranges: for any parameter, (low, high) in its own unit, or one value that holds it
                fixed. A fixed parameter is no degree of freedom. `dm2` may run from 1e-4 to
                1000 eV^2, and a mixing from 0 to 1. Where only its amplitude is measured, a mixing
                beyond 1/sqrt(2) is shown as the smaller one with that amplitude, which must then
                be in the range too.

        >>> import jaxsterile as js
        >>> js.load("best").within(dm2=1.3).space.parameters
        ['ue4']
        """
        physics = self.physics.within(**ranges)
        narrowed = Experiment(self.measurements, physics)
        narrowed.space.check_stays_within([each for each in physics.ranges if each.name in ranges])
        return narrowed

    def point(self, **values: ArrayLike) -> Point:
        """A point of the experiment's model, which under 3+1 is a `Sterile`.

        Args:
            **values: each parameter in its own unit, as a number or an array. Mixings that are left
                out are 0, and a fixed parameter has its value.

        >>> import jaxsterile as js
        >>> js.load("best").point(dm2=1.3, ue4=0.3)
        Sterile(dm2=1.3, ue4=0.3, umu4=0.0)
        """
        return self.physics.point(values, self.space.held)

    def own_point(self, point: Point) -> Point:
        """A point with the model's own parameters. `NULL` is no oscillation in every model."""
        if point is NULL:
            return self.space.null
        return self.physics.adopted(point, self.space.held)

    @property
    def sources(self) -> tuple[Source, ...]:
        """The citation and the origin of each part."""
        return tuple(each.source for each in self.measurements)

    @property
    def names(self) -> tuple[str, ...]:
        """The parts' names, in the order of the data array."""
        return tuple(source.name for source in self.sources)

    @property
    def reads(self) -> frozenset[str]:
        """The parameters and the amplitudes that the predictions depend on."""
        return frozenset().union(*(each.prediction.reads for each in self.measurements))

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
        return Experiment(
            [dataclasses.replace(m, unit=1.0) for m in self.measurements], self.physics
        )

    @property
    def has_data(self) -> bool:
        """Whether every part has observed data."""
        return all(source.has_data for source in self.sources)

    @property
    def maps(self) -> list[Map]:
        """The parts that are only a table of chi2."""
        return [each.prediction for each in self.measurements if isinstance(each.prediction, Map)]

    @property
    def has_counts(self) -> bool:
        """Whether some part counts events."""
        return any(each.is_counted for each in self.measurements)

    @property
    def lacks_background(self) -> bool:
        """Whether some bin of counts has events only with oscillation."""
        return any(block.lacks_background for block in self.blocks)

    @property
    def points_at_a_time(self) -> int:
        """How many points one call should take, so that it is neither wasteful nor too large."""
        return 64 if any(block.is_costly for block in self.blocks) else 2048

    @property
    def random_numbers(self) -> int:
        """How many standard normal numbers `realise` takes."""
        return sum(block.random_numbers for block in self.blocks)

    @property
    def fingerprint(self) -> str:
        """A hash of the data, the model and any chosen ranges."""
        if id(self) not in _fingerprints:
            _fingerprints[id(self)] = fingerprint_of(self.measurements, self.physics)
            weakref.finalize(self, _fingerprints.pop, id(self))
        return _fingerprints[id(self)]

    def expected(self, point: Point) -> Data:
        """Asimov data: the prediction, at the observed normalisation where that is free.

        Args:
            point: one point, or a batch.

        >>> import jaxsterile as js
        >>> js.load("best").expected(js.NULL).tolist()
        [1.0, 1.0]
        """
        expected = batched.expected(for_tracing(self.blocks), self.own_point(point))
        return restored(expected, self.units)

    def fitted(self, point: Point, data: ArrayLike | None = None) -> Data:
        """The prediction with its pulls and free normalisations fitted to the data.

        Args:
            point: one point, or a batch.
            data: in the unit and the order of `observed`, which is the default.

        >>> import jaxsterile as js
        >>> round(float(js.load("best").fitted(js.NULL)[0]), 2)
        0.9
        """
        point = self.own_point(point)
        fitted = batched.fitted(for_tracing(self.blocks), point, self.rescaled_data(data))
        return restored(fitted, self.units)

    def simulate(self, key: PRNGKeyArray | int, point: Point) -> Data:
        """One pseudoexperiment for each point, with statistical and systematic fluctuations.

        Args:
            key: a JAX random key, or a seed for one.
            point: one point, or a batch.

        >>> import jaxsterile as js
        >>> js.load("best").simulate(0, js.Sterile([1.0, 2.0, 3.0], 0.3)).shape
        (3, 2)
        """
        thrown = batched.simulate(for_tracing(self.blocks), checked_key(key), self.own_point(point))
        return restored(thrown, self.units)

    def chi2(self, point: Point, data: ArrayLike | None = None) -> Float[Array, "*batch"]:
        """The collaborations' chi2, with the pulls profiled.

        Args:
            point: one point, or a batch.
            data: in the unit and the order of `observed`, which is the default.

        >>> import jaxsterile as js
        >>> round(float(js.load("best").chi2(js.NULL)))
        29
        """
        point = self.own_point(point)
        return batched.chi2(for_tracing(self.blocks), point, self.rescaled_data(data))

    def log_likelihood(self, point: Point, data: ArrayLike | None = None) -> Float[Array, "*batch"]:
        """The natural log of the normalised density of `simulate`, with the pulls marginalised.

        Args:
            point: one point, or a batch.
            data: in the unit and the order of `observed`, which is the default.

        >>> import jaxsterile as js
        >>> round(float(js.load("best").log_likelihood(js.NULL)))
        -10
        """
        point = self.own_point(point)
        total = batched.log_likelihood(for_tracing(self.blocks), point, self.rescaled_data(data))
        is_used = ~np.concatenate([each.empty_bins for each in self.measurements])
        return total - float(np.log(self.units[is_used]).sum())

    def realise(self, point: Point, normals: Float[Array, " random_numbers"]) -> Data:
        """The rescaled pseudoexperiment at one point, given its standard normal numbers."""
        return batched.realise(self.blocks, point, normals)

    def part(self, *names: str | Sequence[str]) -> "Experiment":
        """The experiment of some of the measurements, under the same model and ranges.

        Args:
            *names: some of `names`, one by one or in a list.

        >>> import jaxsterile as js
        >>> js.load("gallium").part("best")
        Experiment of 2 bins: best (official)
        """
        chosen = tuple(map(self.own_name, flattened(names)))
        if chosen == self.names:
            return self
        measurements = [self.measurements[self.names.index(name)] for name in chosen]
        return Experiment(measurements, self.physics)

    def measurements_of(self, block: Block) -> list[Measurement]:
        """Those that a block holds."""
        return [self.measurements[self.names.index(name)] for name in block.names]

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
            if set(each.prediction.channels) <= set(channels)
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
            each.check_data(array[..., span])
        return array

    def rescaled_data(self, data: ArrayLike | None) -> Data:
        """`own_data` as the blocks take them. Traced values cannot be looked at, and pass."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(data)):
            self._check_shape((traced := jnp.asarray(data, float)).shape)
            return rescaled(traced, self.units)
        return jnp.asarray(rescaled(self.own_data(data), self.units), float)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[-1:] != (self.n_bins,):
            raise InputError(f"data must have {self.n_bins} bins, but have shape {shape}")
        if 0 in shape[:-1]:
            raise InputError("data must hold at least one data set")


def _in_company(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Each in the form that it takes beside the others. A part of the whole keeps that form."""
    channels = {channel for each in measurements for channel in each.prediction.channels}
    return [
        each.beside_other_channels()
        if each.beside_other_channels and channels != set(each.prediction.channels)
        else each
        for each in measurements
    ]


def checked_experiment(experiment: object) -> Experiment:
    """Refuse a name, or anything else, in place of an experiment."""
    if not isinstance(experiment, Experiment):
        raise InputError(f"expected an experiment from jaxsterile.load, not {experiment!r}")
    return experiment
