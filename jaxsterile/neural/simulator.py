"""Where simulations come from: an experiment, or a user's own function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxsterile.bayesian.priors import point_at
from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.measurement import Source
from jaxsterile.experiments.provenance import check_has_dm2
from jaxsterile.experiments.units import Units, are_ordinary, fit_in_float32
from jaxsterile.oscillation import DM2_RANGE_EV2, NULL, Channel, Chart, Plane, Space, Sterile
from jaxsterile.runs.checks import checked_key, flattened

MOST_BINS = 5000
PIECE = 1024

_CHANNEL_OF: dict[str, Channel] = {"ue4": "ee", "umu4": "mumu"}
_PROBES = 64
_SMALLEST_DATA = 1e-28


@dataclass(frozen=True, eq=False)
class Simulator:
    """A JAX function `function(key, point)` that returns one data set, as a flat array.

    `templates` is an experiment with the same bins whose Asimov data resemble the function's. With
    it the summary is a matched filter, and its published data are the default data.

    `parameters` are the fields of the point that the function reads: `dm2` with `ue4`, `umu4` or
    both. By default they are those of the templates, or else `dm2` and `ue4`.

    >>> def muons(key, point):
    ...     return point.sin2_2theta_mumu + jax.random.normal(key, (3,))
    >>> Simulator(muons, parameters=("dm2", "umu4")).space.parameters
    ['dm2', 'umu4']
    """

    function: Callable[[PRNGKeyArray, Sterile], ArrayLike]
    name: str = "simulator"
    templates: Experiment | None = None
    parameters: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a simulator needs a function(key, point), not {self.function!r}")
        if self.templates is not None and getattr(self.templates, "n_bins", None) != self.n_bins:
            raise InputError(f"templates must be an experiment of {self.n_bins} bins")
        if not fit_in_float32(self.units):
            raise InputError(
                "a simulator runs in float32, which cannot hold the templates' unit: "
                "describe both in a unit nearer to the size of the data"
            )
        self._check_reads_only(self.space.chart)

    @cached_property
    def n_bins(self) -> int:
        """The length of a data set."""
        shape: tuple[int, ...] = getattr(
            jax.eval_shape(self.function, jax.random.key(0), NULL), "shape", ()
        )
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
        if self.parameters is None:
            return self.templates.space if self.templates else Space(("ee",))
        mixings = {str(name).lower() for name in flattened([self.parameters])} - {"dm2"}
        if not mixings or mixings - _CHANNEL_OF.keys():
            raise InputError(
                f"parameters must be dm2 with ue4, umu4 or both, not {self.parameters!r}"
            )
        if self.templates is None:
            return Space(tuple(channel for name, channel in _CHANNEL_OF.items() if name in mixings))
        if mixings != set(own := self.templates.space.chart.mixing_names):
            raise InputError(f"with these templates the parameters are dm2, {', '.join(own)}")
        return self.templates.space

    @property
    def units(self) -> Units:
        """What networks take each bin to be a multiple of."""
        return self.templates.units if self.templates else np.ones(self.n_bins)

    @property
    def fingerprint(self) -> str:
        """That of the templates. The function itself is known by what it returns."""
        return f"simulator {self.templates.fingerprint if self.templates else ''}".strip()

    def simulate(self, key: PRNGKeyArray | int, point: Sterile) -> Float[Array, "*batch bins"]:
        """One data set for each point. `key` is a JAX random key, or a seed for one."""
        return self._simulate(checked_key(key), point)

    def _check_reads_only(self, chart: Chart) -> None:
        """Refuse a function that depends on a mixing which would stay 0 in every simulation."""
        if chart not in (Plane("ee"), Plane("mumu")):
            return
        (unsaid,) = _CHANNEL_OF.keys() - set(chart.mixing_names)
        dm2, mixing = np.geomspace(*DM2_RANGE_EV2, _PROBES), np.full(_PROBES, 0.5)
        held, moved = chart.point(dm2, mixing), Sterile(dm2, mixing, mixing)
        with jax.enable_x64(False):
            at_zero, elsewhere = (
                self.simulate(0, jax.tree.map(lambda x: x + 0 * dm2, each))
                for each in (held, moved)
            )
        if not np.array_equal(at_zero, elsewhere, equal_nan=True):
            raise InputError(
                f"the simulator reads {unsaid}, which would always be 0: name what it reads, "
                'such as parameters=("dm2", "umu4") or ("dm2", "ue4", "umu4")'
            )

    @partial(jax.jit, static_argnums=0)
    def _simulate(self, key: PRNGKeyArray, point: Sterile) -> Float[Array, "*batch bins"]:
        dm2, ue4, umu4 = jnp.broadcast_arrays(point.dm2, point.ue4, point.umu4)
        keys = jax.random.split(key, dm2.size)
        data = jax.vmap(lambda key, *fields: self.function(key, Sterile(*fields)))(
            keys, dm2.ravel(), ue4.ravel(), umu4.ravel()
        )
        return jnp.asarray(data, float).reshape(*dm2.shape, self.n_bins)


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


def model_chart(model: Model) -> Chart:
    """The parameters of a model's simulations. A likelihood map has none."""
    if templates := templates_of(checked_model(model)):
        templates.check_can_simulate()
        check_has_dm2(templates, "a simulation or an estimator")
    return model.space.chart


def templates_of(model: Model) -> Experiment | None:
    """The experiment that has the model's Asimov data and its published data, if any has."""
    return model if isinstance(model, Experiment) else model.templates


def data_type(units: Units) -> np.dtype:
    """The smallest that holds simulated data in these units."""
    return np.dtype("<f4" if are_ordinary(units) else "<f8")


def thrown(
    model: Model, key: PRNGKeyArray, log10: Float[np.ndarray, "count parameters"]
) -> Float[np.ndarray, "count bins"]:
    """A data set at each log10 of the parameters, to float32 whatever the caller's precision."""
    data = np.empty((len(log10), model.n_bins), data_type(model.units))
    with jax.enable_x64(False):
        for start in range(0, len(log10), PIECE):
            points = point_at(
                np.resize(log10[start : start + PIECE], (PIECE, log10.shape[1])), model_chart(model)
            )
            piece = np.asarray(model.simulate(jax.random.fold_in(key, start), points))
            data[start : start + PIECE] = piece[: len(log10) - start]
    if not (is_finite := np.isfinite(data).all(axis=1)).all():
        dm2, *mixings = 10 ** log10[is_finite.argmin()]
        raise InputError(
            f"the simulator returned NaN or inf at dm2 = {dm2:.4g}, mixing = "
            + " and ".join(f"{mixing:.4g}" for mixing in mixings)
        )
    if isinstance(model, Simulator) and len(data) >= PIECE and abs(data).max() < _SMALLEST_DATA:
        raise InputError(
            "the simulator returns only zeros, or numbers that are too small for float32: "
            "use a unit nearer to the size of the data"
        )
    return data
