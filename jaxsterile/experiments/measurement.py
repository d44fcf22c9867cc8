"""How an experiment declares its data: once, as arrays and a prediction."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments.covariances import VaryingCovariance
from jaxsterile.experiments.predictions import Prediction
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.physics import Physics
from jaxsterile.physics.channels import AMPLITUDE_NAMES, MIXINGS_IN
from jaxsterile.runs.precision import for_tracing


class Pull(eqx.Module):
    """A standard normal nuisance parameter that enters linearly. Those of one name are one.

    One sigma moves each bin by `shift`, or by that fraction of the prediction if `relative`.
    A relative shift is also multiplied by `scale(prediction)`, where that is given, and spares
    the part `offset` of the prediction.
    """

    name: str = eqx.field(static=True)
    shift: Float[np.ndarray, " bins"]
    relative: bool = eqx.field(static=True, default=False)
    scale: Callable[[Float[Array, " bins"]], Float[Array, ""]] | None = None
    offset: Float[np.ndarray, " bins"] | None = None

    def __check_init__(self) -> None:
        if not self.relative and (self.scale is not None or self.offset is not None):
            raise InputError(
                f"the pull {self.name!r} has a scale or an offset, so it must be relative"
            )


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
    free_templates: Float[np.ndarray, "templates bins"] | None = None
    """Shapes of which a fit may add any amount, as for a background of unknown size."""
    same_events_as: tuple[str, ...] = eqx.field(static=True, default=())
    """The experiments that it cannot be combined with."""
    beside_other_channels: Callable[[], "Measurement"] | None = eqx.field(static=True, default=None)
    """For a two-flavour analysis: builds what takes its place where the mixings are measured."""

    def __check_init__(self) -> None:
        if self.varying is not None and self.is_counted:
            raise InputError(f"{self.source.name} counts events, so it can have no covariance")
        if self.varying is not None and (self.normalisation or self.is_empty is not None):
            raise InputError(
                f"{self.source.name} has a covariance that follows the prediction, so it can have "
                "neither a free normalisation nor empty bins"
            )
        is_plain = self.varying is None and self.normalisation is None and self.is_empty is None
        if self.free_templates is not None and (self.is_counted or not is_plain):
            raise InputError(
                f"{self.source.name} has free templates, so it needs a fixed covariance, and can "
                "have neither a free normalisation nor empty bins"
            )

    @classmethod
    def with_varying(
        cls,
        source: Source,
        panels: Sequence[Panel],
        observed: Float[np.ndarray, " bins"],
        prediction: Prediction,
        varying: VaryingCovariance,
        pulls: Sequence[Pull] = (),
    ) -> Self:
        """Normal data with a covariance that follows the prediction, pulls included."""
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            at_null = np.asarray(for_tracing(varying)(varying.null_state))
        return cls(
            source, tuple(panels), observed, at_null, prediction, tuple(pulls), None, varying
        )

    @property
    def is_counted(self) -> bool:
        """Whether the data are Poisson counts."""
        return self.covariance is None

    @property
    def empty_bins(self) -> Bool[np.ndarray, " bins"]:
        """`is_empty` for every bin."""
        return np.zeros(len(self.observed), bool) if self.is_empty is None else self.is_empty

    @property
    def pull_names(self) -> tuple[str, ...]:
        """Those of its linear pulls, and then of its prediction's own."""
        linear = (pull.name for pull in self.pulls)
        return tuple(dict.fromkeys([*linear, *self.prediction.pull_names]))

    def check_data(self, data: Float[np.ndarray, "*batch bins"]) -> None:
        """Refuse data that it could never give."""
        name = self.source.name
        if not np.isfinite(data).all():
            where = tuple(np.argwhere(~np.isfinite(data))[0])
            raise InputError(f"data must be finite, but bin {where[-1]} of {name} is {data[where]}")
        if self.is_empty is not None and data[..., self.is_empty].any():
            where = tuple(np.argwhere(self.is_empty & (data != 0))[0])
            raise InputError(f"bin {where[-1]} of {name} is empty, so its data must be 0")
        if self.is_counted:
            if (data < 0).any():
                where = tuple(np.argwhere(data < 0)[0])
                raise InputError(f"{name} counts events, but its bin {where[-1]} is {data[where]}")
        elif (free := self.normalisation) is not None:
            weights = free.weight * (np.unique(free.group)[:, None] == free.group)
            if (data @ weights.T <= 0).any():
                raise InputError(
                    f"{name} is shape-only, so its data must add up to a positive rate"
                )

    def under(self, physics: Physics) -> Self:
        """The measurement under a model. One that cannot follow it is refused by name."""
        try:
            prediction = self.prediction.under(physics)
            has_amplitudes = (
                AMPLITUDE_NAMES[channel]
                for channel, mixings in MIXINGS_IN.items()
                if set(mixings) <= set(physics.names)
            )
            if lacking := sorted(prediction.reads - {*physics.names, *has_amplitudes}):
                raise InputError(f"it reads {lacking[0]}, which the model lacks")
        except InputError as error:
            raise InputError(
                f"{self.source.name} cannot follow the model {physics.name!r}"
                f"{' within these ranges' if physics.chosen else ''}: {error}"
            ) from None
        if prediction is self.prediction:
            return self
        return dataclasses.replace(self, prediction=prediction)
