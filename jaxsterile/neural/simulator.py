"""Where simulations come from: an experiment, or a user's own function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxsterile.bayesian.coordinates import point_at
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.source import Source
from jaxsterile.experiments.units import Units, are_ordinary, fit_in_float32
from jaxsterile.physics import NULL, THREE_PLUS_ONE, Channel, Physics, Point, Space
from jaxsterile.physics.model import Ends
from jaxsterile.physics.registry import PhysicsName, chosen_physics
from jaxsterile.runs.checks import checked_key, flattened

MOST_BINS = 5000
PIECE = 1024

_CHANNEL_OF: dict[str, Channel] = {"ue4": "ee", "umu4": "mumu"}
_PROBES = 64
_SMALLEST_DATA = 1e-28


@dataclass(frozen=True, eq=False)
class Simulator:
    """A JAX function that returns one data set, in place of an experiment.

    Args:
        function: `function(key, point)`, which returns one flat array of up to 5,000 numbers.
        name: what results call it.
        templates: an experiment with the same bins whose Asimov data resemble the function's. It
            gives the matched filter, the default data, the model and the ranges.
        parameters: those of the point that the function reads. By default they are those of the
            templates; or else `dm2` and `ue4` under 3+1, and all of any other model's.
        physics: the model, for a simulator without templates. The default is 3+1.

    >>> def muons(key, point):
    ...     return point.sin2_2theta_mumu + jax.random.normal(key, (3,))
    >>> Simulator(muons, parameters=("dm2", "umu4")).space.parameters
    ['dm2', 'umu4']
    """

    function: Callable[[PRNGKeyArray, Point], ArrayLike]
    name: str = "simulator"
    templates: Experiment | None = None
    parameters: Sequence[str] | None = None
    physics: PhysicsName | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a simulator needs a function(key, point), not {self.function!r}")
        if self.templates is not None:
            if self.physics is not None:
                raise InputError("a simulator follows its templates' model: use templates.under")
            is_experiment = isinstance(self.templates, Experiment)
            if not is_experiment or self.templates.n_bins != self.n_bins:
                raise InputError("templates must be an experiment with the function's own bins")
        if not fit_in_float32(self.units):
            raise InputError(
                "a simulator runs in float32, which cannot hold the templates' unit: "
                "describe both in a unit nearer to the size of the data"
            )
        self._check_reads_only_its_own()

    def under(self, physics: PhysicsName) -> Self:
        """The simulator with the points of another model, and any templates under that.

        Args:
            physics: as for `Experiment.under`.

        >>> noise = Simulator(lambda key, point: point.ue4 + jax.random.normal(key, (3,)))
        >>> noise.under("wave_packet").space.parameters  # doctest: +SKIP
        ['dm2', 'ue4', 'umu4', 'sigma_x_fm']
        """
        if self.templates is not None:
            return replace(self, templates=self.templates.under(physics))
        return replace(self, physics=chosen_physics(physics).with_ranges_of(self._model))

    def within(self, **ranges: float | Ends) -> Self:
        """The simulator whose default prior has these ranges.

        Args:
            **ranges: as for `Experiment.within`.

        >>> noise = Simulator(lambda key, point: point.ue4 + jax.random.normal(key, (3,)))
        >>> noise.within(dm2=1.3).space.parameters  # doctest: +SKIP
        ['ue4']
        """
        if self.templates is not None:
            return replace(self, templates=self.templates.within(**ranges))
        return replace(self, physics=self._model.within(**ranges))

    @cached_property
    def n_bins(self) -> int:
        """The length of a data set."""
        returned = jax.eval_shape(self.function, jax.random.key(0), self.space.null)
        shape: tuple[int, ...] = getattr(returned, "shape", ())
        if len(shape) != 1 or not 1 <= shape[0] <= MOST_BINS:
            raise InputError(
                f"a simulator must return one flat array of 1 to {MOST_BINS} numbers, not {shape}"
            )
        return shape[0]

    @property
    def sources(self) -> tuple[Source, ...]:
        """The simulator, then the experiments behind its templates."""
        own = Source(self.name, self.name, "the user's simulator", citation="")
        return (own, *(self.templates.sources if self.templates else ()))

    @cached_property
    def space(self) -> Space:
        """That of the templates, or else one with these parameters."""
        if self.templates is not None and self.parameters is None:
            return self.templates.space
        model = self._model
        read = set(model.names) - ({"umu4"} if model.name == THREE_PLUS_ONE.name else set())
        if self.parameters is not None:
            known = {name.lower(): name for name in model.names}
            given = {str(name).lower() for name in flattened([self.parameters])}
            if not given - {"dm2"} or given - known.keys():
                raise InputError(
                    f"parameters must be dm2 with some of {', '.join(model.names[1:])}, "
                    f"not {self.parameters!r}"
                )
            read = {"dm2", *(known[name] for name in given)}
        if self.templates is None:
            channels = [channel for name, channel in _CHANNEL_OF.items() if name in read]
            return Space.of(model, read, channels)
        own = self.templates.space
        if not set(own.free_names) <= read <= {*own.free_names, *model.chosen, "dm2"}:
            raise InputError(f"with these templates the parameters are {', '.join(own.free_names)}")
        return own

    @property
    def units(self) -> Units:
        """What networks take each bin to be a multiple of."""
        return self.templates.units if self.templates else np.ones(self.n_bins)

    @property
    def fingerprint(self) -> str:
        """That of the templates or of the model. The function is known by what it returns."""
        if self.templates is not None:
            return f"simulator {self.templates.fingerprint}"
        return " ".join(["simulator", *self.space.in_words])

    def simulate(self, key: PRNGKeyArray | int, point: Point) -> Float[Array, "*batch bins"]:
        """One data set for each point.

        Args:
            key: a JAX random key, or a seed for one.
            point: one point, or a batch.

        >>> import jaxsterile as js
        >>> noise = Simulator(lambda key, point: point.ue4 + jax.random.normal(key, (3,)))
        >>> noise.simulate(0, js.Sterile([1.0, 2.0], 0.1)).shape  # doctest: +SKIP
        (2, 3)
        """
        own = self.space.null if point is NULL else self._model.adopted(point, self.space.held)
        return self._simulate(checked_key(key), own)

    @cached_property
    def _model(self) -> Physics:
        if self.templates is not None:
            return self.templates.physics
        return THREE_PLUS_ONE if self.physics is None else chosen_physics(self.physics)

    def _check_reads_only_its_own(self) -> None:
        """Refuse a function that depends on a parameter which no simulation would vary."""
        space = self.space
        held = space.point_with(**{each.name: each.steps(_PROBES) for each in space.free})
        for each in self._model.ranges:
            if each.name not in space.held or not each.is_free:
                continue
            moved = held.replace(**{each.name: 0.3 * each.low + 0.7 * each.high})
            with jax.enable_x64(False):
                at_rest, elsewhere = (self.simulate(0, at.broadcast()) for at in (held, moved))
            if not np.array_equal(at_rest, elsewhere, equal_nan=True):
                raise InputError(
                    f"the simulator reads {each.name}, which would always be "
                    f"{space.held[each.name]:g}: name what it reads, "
                    'such as parameters=("dm2", "umu4") or ("dm2", "ue4", "umu4")'
                )

    @partial(jax.jit, static_argnums=0)
    def _simulate(self, key: PRNGKeyArray, point: Point) -> Float[Array, "*batch bins"]:
        flat = jax.tree.map(lambda value: jnp.broadcast_to(value, point.shape).ravel(), point)
        data = jax.vmap(self.function)(jax.random.split(key, point.size), flat)
        return jnp.asarray(data, float).reshape(*point.shape, self.n_bins)


Model = Experiment | Simulator


class Stream(IntEnum):
    """Each use has its own random numbers, so test data are fresh whatever the seeds."""

    TRAINING, VALIDATION, SUMMARY, TEST, FILE, NETWORK, PROPOSAL = range(7)

    def key(self, seed: int, number: int = 0) -> PRNGKeyArray:
        """The key of one chunk of this stream."""
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), self.value), number)


def checked_model(model: Model) -> Model:
    """Refuse a name or a bare function."""
    if not isinstance(model, Model):
        raise InputError(
            f"expected an experiment from jaxsterile.load, or a jaxsterile.Simulator, not {model!r}"
        )
    return model


def model_space(model: Model) -> Space:
    """What a model's simulations range over. A likelihood map has none."""
    if templates := templates_of(checked_model(model)):
        templates.check_can_simulate()
    model.space.check_has_freedom("a simulation or an estimator")
    return model.space


def templates_of(model: Model) -> Experiment | None:
    """The experiment that has the model's Asimov data and its published data, if any has."""
    return model if isinstance(model, Experiment) else model.templates


def data_type(units: Units) -> np.dtype:
    """The smallest that holds simulated data in these units."""
    return np.dtype("<f4" if are_ordinary(units) else "<f8")


def thrown(
    model: Model, key: PRNGKeyArray, coordinates: Float[np.ndarray, "count parameters"]
) -> Float[np.ndarray, "count bins"]:
    """A data set at each of the coordinates, to float32 whatever the caller's precision."""
    space = model_space(model)
    data = np.empty((len(coordinates), model.n_bins), data_type(model.units))
    with jax.enable_x64(False):
        for start in range(0, len(data), PIECE):
            rows = np.resize(coordinates[start : start + PIECE], (PIECE, len(space.free)))
            piece = model.simulate(jax.random.fold_in(key, start), point_at(rows, space))
            data[start : start + PIECE] = np.asarray(piece)[: len(data) - start]
    if not (is_finite := np.isfinite(data).all(axis=1)).all():
        point = point_at(coordinates[is_finite.argmin()], space)
        where = ", ".join(f"{name} = {point[name]:.4g}" for name in space.parameters)
        raise InputError(f"the simulator returned NaN or inf at {where}")
    if isinstance(model, Simulator) and len(data) >= PIECE and abs(data).max() < _SMALLEST_DATA:
        raise InputError(
            "the simulator returns only zeros, or numbers that are too small for float32: "
            "use a unit nearer to the size of the data"
        )
    return data
