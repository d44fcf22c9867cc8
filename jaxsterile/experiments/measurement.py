"""How an experiment declares its data: once, as arrays and a prediction."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments.covariances import VaryingCovariance
from jaxsterile.oscillation import AveragedOscillation, Channel, Space, Sterile
from jaxsterile.oscillation.rotations import Rotations
from jaxsterile.runs.precision import for_tracing, matmul

Origin = Literal[
    "official",
    "digitised",
    "rebuilt",
    "a third party's table",
    "derived from the official map",
    "the user's simulator",
    "toy model",
    "the user's",
    "planned",
    "compressed",
    "assumed",
]


@dataclass(frozen=True)
class Source:
    """Where an experiment's numbers come from. Every output shows it."""

    name: str
    title: str
    origin: Origin
    citation: str
    caveat: str = ""
    variant: str = ""
    """The choice of model, where there is one."""
    file: str = field(default="", compare=False)
    """The description that a user's experiment was read from."""

    @property
    def description(self) -> str:
        """The origin and the choice of model."""
        return f"{self.origin}; {self.variant}" if self.variant else self.origin

    @property
    def is_measured(self) -> bool:
        """Whether the bins are data, and not a stand-in that reproduces a published result."""
        return self.has_data and not self.is_stand_in

    @property
    def is_stand_in(self) -> bool:
        """Whether the bins only reproduce a published result, so that chi2 has no absolute size."""
        return self.origin == "derived from the official map"

    @property
    def is_users(self) -> bool:
        """Whether a user described the experiment, in a file or by arrays."""
        return bool(self.file) or self.origin in ("the user's", "planned")

    @property
    def has_data(self) -> bool:
        """Whether there is anything to fit but pseudoexperiments."""
        return self.origin not in ("toy model", "planned")


@dataclass(frozen=True)
class Panel:
    """The next run of bins that belongs on one pair of axes: at `centres`, or at `names`."""

    title: str
    x_label: str
    y_label: str
    centres: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    """Without them, bins meet midway between their centres."""

    @classmethod
    def between(cls, title: str, x_label: str, y_label: str, edges: np.ndarray) -> Self:
        """The panel of bins with these edges."""
        centres = (edges[:-1] + edges[1:]) / 2
        return cls(title, x_label, y_label, tuple(centres.tolist()), edges=tuple(edges.tolist()))

    @property
    def bins(self) -> int:
        """How many bins the panel takes."""
        return len(self.centres or self.names)


class Prediction(eqx.Module):
    """The mean of each bin with every nuisance parameter at its nominal value."""

    @abstractmethod
    def __call__(self, point: Sterile) -> Float[Array, " bins"]: ...

    @property
    @abstractmethod
    def space(self) -> Space:
        """What it depends on."""


class Rate(Prediction):
    """An unoscillated rate times a channel's mean probability, over any background."""

    unoscillated: Float[np.ndarray, " bins"]
    oscillation: AveragedOscillation
    channel: Channel = eqx.field(static=True, default="ee")
    background: Float[np.ndarray, " bins"] | None = None

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        signal = self.oscillation.probability(self.channel, point) * self.unoscillated
        return signal if self.background is None else signal + self.background

    @property
    def space(self) -> Space:
        return Space((self.channel,))


class Ratio(Prediction):
    """One prediction over another, bin by bin."""

    numerator: Prediction
    denominator: Prediction

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        return self.numerator(point) / self.denominator(point)

    @property
    def space(self) -> Space:
        return joint_space([self.numerator.space, self.denominator.space])


class Linear(Prediction):
    """A sum of templates that depend on dm2, with weights that depend on the mixings."""

    @abstractmethod
    def weights(self, rotations: Rotations) -> Float[Array, " terms"]: ...

    @abstractmethod
    def templates(self, dm2: ArrayLike) -> Float[Array, "terms bins"]: ...

    def __call__(self, point: Sterile) -> Float[Array, " bins"]:
        return matmul(self.weights(Rotations.of(point)), self.templates(point.dm2))


class ChannelRates(Linear):
    """A rate that each of several channels changes, in proportion to its amplitude."""

    null: Float[np.ndarray, " bins"]
    changes: Float[np.ndarray, "channels bins averages"]
    """For an amplitude of 1, per unit of each of the oscillation's averages."""
    oscillation: AveragedOscillation
    channels: tuple[Channel, ...] = eqx.field(static=True)

    def weights(self, rotations: Rotations) -> Float[Array, " terms"]:
        return jnp.array([1, *(getattr(rotations, f"sin2_2theta_{c}") for c in self.channels)])

    def templates(self, dm2: ArrayLike) -> Float[Array, "terms bins"]:
        return jnp.vstack([self.null, matmul(self.changes, self.oscillation(dm2))])

    @property
    def space(self) -> Space:
        return Space(self.channels)


def joint_space(spaces: Sequence[Space]) -> Space:
    """The parameters of several predictions together."""
    channels = [channel for space in spaces for channel in space.channels]
    if len(joint := {space.over(channels) for space in spaces}) > 1:
        raise InputError("these experiments follow different models, so they cannot be combined")
    return joint.pop()


class Pull(eqx.Module):
    """A standard normal nuisance parameter. Pulls with the same name are one parameter.

    One sigma moves each bin by `shift`, or by that fraction of the prediction if `relative`.
    A relative shift is also multiplied by `scale(prediction)`, where that is given, and spares
    the part `offset` of the prediction.
    """

    name: str = eqx.field(static=True)
    shift: Float[np.ndarray, " bins"]
    relative: bool = eqx.field(static=True, default=False)
    scale: Callable[[Float[Array, " bins"]], Float[Array, ""]] | None = None
    offset: Float[np.ndarray, " bins"] | None = None

    def shift_at(self, prediction: Any) -> Float[Array, " bins"]:
        """How far one sigma of a relative pull moves each bin from this prediction."""
        moved = prediction if self.offset is None else prediction - self.offset
        return moved * self.shift * (1.0 if self.scale is None else self.scale(prediction))


class FreeNormalisation(eqx.Module):
    """Makes a measurement shape-only: within each group of bins, the weighted sum is ignored."""

    group: Int[np.ndarray, " bins"]
    weight: Float[np.ndarray, " bins"]

    @classmethod
    def overall(cls, errors: Float[np.ndarray, " bins"]) -> "FreeNormalisation":
        """One free factor for a flat ratio, estimated by its inverse-variance mean."""
        return cls(np.zeros(len(errors), int), errors**-2)


class Measurement(eqx.Module):
    """One experiment's bins: normal or Poisson about the prediction, shifted by the pulls."""

    source: Source = eqx.field(static=True)
    panels: tuple[Panel, ...] = eqx.field(static=True)
    observed: Float[np.ndarray, " bins"]
    """For a source without data, the prediction without oscillation."""
    covariance: Float[np.ndarray, "bins bins"] | None
    """None for counts of events."""
    prediction: Prediction
    pulls: tuple[Pull, ...] = ()
    normalisation: FreeNormalisation | None = None
    varying: VaryingCovariance | None = None
    """Where it is given, `covariance` is only its value without oscillation."""
    is_empty: Bool[np.ndarray, " bins"] | None = None
    """Any bins that are 0 at every point, without an error. They are no degrees of freedom."""
    unit: float = eqx.field(static=True, default=1.0)
    """What the arrays are multiples of, in the user's own unit. See `units`."""

    @property
    def empty_bins(self) -> Bool[np.ndarray, " bins"]:
        """`is_empty` for every bin."""
        return np.zeros(len(self.observed), bool) if self.is_empty is None else self.is_empty

    @classmethod
    def with_varying(
        cls,
        source: Source,
        panels: Sequence[Panel],
        observed: Float[np.ndarray, " bins"],
        prediction: Linear,
        varying: VaryingCovariance,
    ) -> Self:
        """Normal data with a covariance that follows the prediction."""
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            at_null = np.asarray(for_tracing(varying)(jnp.array(varying.null)))
        return cls(source, tuple(panels), observed, at_null, prediction, varying=varying)
