"""Where simulations come from: an experiment, or a user's own function."""

from collections.abc import Callable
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
from jaxsterile.oscillation import NULL, Chart, Space, Sterile

MOST_BINS = 5000
PIECE = 1024


@dataclass(frozen=True, eq=False)
class Simulator:
    """A JAX function `function(key, point)` that returns one data set, as a flat array.

    `templates` is an experiment with the same bins whose Asimov data resemble the function's. With
    it the summary is a matched filter, and its published data are the default data.
    """

    function: Callable[[PRNGKeyArray, Sterile], ArrayLike]
    name: str = "simulator"
    templates: Experiment | None = None

    def __post_init__(self) -> None:
        if self.templates is not None and getattr(self.templates, "n_bins", None) != self.n_bins:
            raise InputError(f"templates must be an experiment of {self.n_bins} bins")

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

    @property
    def space(self) -> Space:
        """That of the templates, or else that of electron disappearance."""
        return self.templates.space if self.templates else Space(("ee",))

    @property
    def fingerprint(self) -> str:
        """That of the templates. The function itself is known by what it returns."""
        return f"simulator {self.templates.fingerprint if self.templates else ''}".strip()

    @partial(jax.jit, static_argnums=0)
    def simulate(self, key: PRNGKeyArray, point: Sterile) -> Float[Array, "*batch bins"]:
        """One data set for each point."""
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


def thrown(
    model: Model, key: PRNGKeyArray, log10: Float[np.ndarray, "count parameters"]
) -> Float[np.ndarray, "count bins"]:
    """A data set at each log10 of the parameters, in float32 whatever the caller's precision."""
    data = np.empty((len(log10), model.n_bins), np.float32)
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
    return data
