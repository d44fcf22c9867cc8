"""A user's numbers, checked against each other and made a measurement."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsterile.errors import InputError
from jaxsterile.experiments.measurement import (
    FreeNormalisation,
    Measurement,
    Panel,
    Prediction,
    Pull,
    Rate,
    Ratio,
    Source,
)
from jaxsterile.experiments.own.beam import Bins, Extent, PerBin
from jaxsterile.experiments.own.covariance import checked_correlation, checked_covariance
from jaxsterile.experiments.own.values import Values
from jaxsterile.oscillation import CHANNELS, AveragedOscillation, Channel, LogHistogram

Target = Literal["total", "signal", "background", "absolute"]
TARGETS = ("total", "signal", "background", "absolute")

_MOST_PULLS, _MOST_POISSON_PULLS = 200, 32
_LARGEST_POISSON_PULL = 0.5
_UNSEEN_SHARE = 1e-12


class Shift(NamedTuple):
    """One sigma of a pull: a fraction of its target, or else `absolute`, in the data's units."""

    name: str
    size: Values
    target: Target


@dataclass(frozen=True)
class Declaration:
    """Everything about one experiment. `where` starts each error that no single number causes."""

    where: str
    source: Source
    channel: Channel
    is_poisson: bool
    bins: Bins
    energies: LogHistogram
    extent: Extent
    baseline_m: Values
    reference_baseline_m: Values | None
    prediction: Values | None
    events: float | None
    background: Values | None
    observed: Values | None
    errors: Values | Literal["statistical"] | None
    covariance: Values | None
    correlation: Values | None
    pulls: Sequence[Shift]
    free_normalisation: bool | str

    def measurement(self) -> Measurement:
        """The measurement. Without observed data it is a planned one."""
        self._check_choices()
        count = len(self.bins.low)
        near, shape = self._rate(self.baseline_m)
        far, reference = (
            self._rate(self.reference_baseline_m) if self.reference_baseline_m else (None, 1.0)
        )
        signal, background = self._signal(shape / reference), self._rates(self.background)
        null = signal * (self.channel != "mue") + background
        observed = null if self.observed is None else self._observed().array
        if self.is_poisson or self.free_normalisation:
            culprit = (
                self.background if self.channel == "mue" else self.prediction
            ) or Values.given(f"{self.where}: the background", null)
            culprit.for_bins(count).require(null > 0, "must leave some events without oscillation")

        covariance = None if self.is_poisson else self._covariance(null)
        free = self._normalisation(null, covariance)
        if free is not None:
            # The prediction takes the observed totals, so backgrounds keep their share.
            totals = (np.bincount(free.group, free.weight * each) for each in (observed, null))
            if (factor := np.divide(*totals)[free.group]).min() <= 0:
                raise self._fault("a free normalisation needs data that add up to a positive rate")
            signal, background, null = signal * factor, background * factor, null * factor
            if self.errors == "statistical":
                covariance = self._covariance(null)
        prediction: Prediction = Rate(
            signal, near, self.channel, background if background.any() else None
        )
        if far is not None:
            prediction = Ratio(prediction, Rate(np.ones(count), far, self.channel))
        source = (
            self.source if self.observed is not None else replace(self.source, origin="planned")
        )
        pulls = self._pulls(null, background)
        return Measurement(source, self._panels(), observed, covariance, prediction, pulls, free)

    def _fault(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")

    def _check_choices(self) -> None:
        is_ratio, pull_names = (
            self.reference_baseline_m is not None,
            [each.name for each in self.pulls],
        )
        has_size = self.prediction is not None or self.events is not None
        faults = {
            f"the channel must be one of {', '.join(CHANNELS)}, not {self.channel!r}": self.channel
            not in CHANNELS,
            f"the name {self.source.name!r} may have only letters, digits, _ and -": not _is_name(
                self.source.name
            ),
            "a pull's name may have only letters, digits, _ and -": not all(
                map(_is_name, pull_names)
            ),
            "the title and the citation must be one line of plain text": not (
                self.source.title + self.source.citation
            ).isprintable(),
            "two pulls have the same name": len(set(pull_names)) < len(pull_names),
            f"there may be {_MOST_PULLS} pulls: use a covariance": len(pull_names) > _MOST_PULLS,
            "give the prediction or the total events, not both": self.prediction
            and self.events is not None,
            "the total events must be a positive number": self.events is not None
            and not 0 < self.events < np.inf,
            "a ratio of baselines must be Gaussian disappearance, with no background": is_ratio
            and (self.is_poisson or self.channel == "mue" or self.background or self.events),
            "counts and appearance need a prediction, or the total events": not has_size
            and (self.is_poisson or self.channel == "mue" or self.errors == "statistical"),
            "Poisson data take no errors: use pulls or a covariance": self.is_poisson
            and (self.errors or self.correlation),
            "Gaussian data need errors or a covariance": not (
                self.is_poisson or self.errors or self.covariance
            ),
            "a correlation needs errors": self.correlation and not self.errors,
            "the free normalisation must be true, false or 'each_energy'": self.free_normalisation
            not in (True, False, "each_energy"),
            "a pull on the background needs a background": not self.background
            and any(each.target == "background" for each in self.pulls),
        }
        for message, is_found in faults.items():
            if is_found:
                raise self._fault(message)

    def _rate(self, middle_m: Values) -> tuple[AveragedOscillation, PerBin]:
        """The oscillation at some baselines, and the flux that each bin collects there."""
        events = self.energies.weights.sum(axis=1)
        if (is_empty := events <= _UNSEEN_SHARE * events.max()).any():
            i = int(is_empty.argmax())
            raise self._fault(
                f"no event of the flux reaches bin {i + 1}, {self.bins.low[i]:g} to "
                f"{self.bins.high[i]:g} MeV: check the units, or leave the bin out"
            )
        baselines = self.extent.baselines(middle_m.for_bins(len(events)))
        try:
            return AveragedOscillation(baselines / self.energies), events * baselines.weights.sum(
                axis=1
            )
        except InputError as error:
            raise self._fault(str(error)) from None

    def _rates(self, values: Values | None) -> PerBin:
        if values is None:
            return np.zeros(len(self.bins.low))
        values = values.for_bins(len(self.bins.low))
        return values.require(values.array >= 0, "cannot be negative").array

    def _signal(self, shape: PerBin) -> PerBin:
        if self.prediction is not None:
            if not (signal := self._rates(self.prediction)).any():
                self.prediction.refuse("is zero in every bin")
            return signal
        if self.events is not None:
            return shape * self.events / shape.sum()
        return shape if self.reference_baseline_m else np.ones_like(shape)

    def _observed(self) -> Values:
        assert self.observed is not None
        if self.observed.array.ndim == 0:
            self.observed.refuse("must have a value for each bin")
        observed = self.observed.for_bins(len(self.bins.low))
        if self.is_poisson:
            observed.require(observed.array >= 0, "is a Poisson count, and cannot be negative")
            observed.require(
                observed.array % 1 == 0, "is a Poisson count, and must be a whole number"
            )
        return observed

    def _covariance(self, null: PerBin) -> Float[np.ndarray, "bins bins"]:
        count, total = len(null), np.zeros((len(null), len(null)))
        if self.covariance is not None:
            total = checked_covariance(
                self.covariance, count, may_be_singular=self.errors is not None
            )
        if self.errors is None:
            return total
        errors = (
            self.errors.for_bins(count)
            if isinstance(self.errors, Values)
            else Values.given(f"{self.where}: the statistical error", np.sqrt(null))
        )
        errors.require(errors.array > 0, "must be a positive error")
        if self.correlation is None:
            return total + np.diag(errors.array**2)
        return total + checked_correlation(self.correlation, count) * np.outer(
            errors.array, errors.array
        )

    def _normalisation(
        self, null: PerBin, covariance: np.ndarray | None
    ) -> FreeNormalisation | None:
        if not self.free_normalisation:
            return None
        group = np.zeros(len(null), int)
        if self.free_normalisation == "each_energy":
            group = np.unique([self.bins.low, self.bins.high], axis=1, return_inverse=True)[1]
        if group.max() + 1 == len(group):
            raise self._fault("a free normalisation for every bin leaves nothing to measure")
        # These weights make the sum the best estimate of a common factor.
        return FreeNormalisation(
            group, np.ones_like(null) if covariance is None else null / np.diag(covariance)
        )

    def _pulls(self, null: PerBin, background: PerBin) -> tuple[Pull, ...]:
        pulls = []
        for name, size, target in self.pulls:
            shift = (size := size.for_bins(len(null))).array
            if target != "absolute":
                size.require(
                    abs(shift) < 1, "is a fraction such as 0.05 or '5%', and must be below 1"
                )
            if target in ("total", "signal"):
                spared = background if target == "signal" and background.any() else None
                pulls.append(Pull(name, shift, True, offset=spared))
            else:
                pulls.append(Pull(name, shift * (background if target == "background" else 1)))
        if not self.is_poisson:
            return tuple(pulls)

        if self.covariance is not None:
            matrix = checked_covariance(self.covariance, len(null), may_be_singular=True)
            variances, modes = np.linalg.eigh(matrix / np.outer(null, null))
            shifts = (modes * np.sqrt(variances.clip(0))).T[variances > 1e-10 * variances[-1]]
            pulls += [
                Pull(f"{self.source.name}_mode{k}", s, True) for k, s in enumerate(shifts[::-1], 1)
            ]
        if len(pulls) > _MOST_POISSON_PULLS:
            raise self._fault(
                f"Poisson data may have {_MOST_POISSON_PULLS} pulls and modes of a covariance, "
                f"not {len(pulls)}: use Gaussian statistics"
            )
        spread = np.sqrt(
            sum(((p.shift / (1 if p.relative else null)) ** 2 for p in pulls), 0 * null)
        )
        if spread.max() > _LARGEST_POISSON_PULL:
            raise self._fault(
                f"the systematic error of bin {spread.argmax() + 1} is {spread.max():.0%}, and for "
                f"Poisson data may be {_LARGEST_POISSON_PULL:.0%}: use Gaussian statistics"
            )
        return tuple(pulls)

    def _panels(self) -> tuple[Panel, ...]:
        """One for each baseline, if the bins come baseline by baseline with rising energies."""
        has_size = self.prediction is not None or self.events is not None
        label = "Events" if self.is_poisson or self.events else "Value" if has_size else "Ratio"
        runs = [
            (at, np.array(list(run)))
            for at, run in groupby(zip(*self.bins, strict=True), lambda b: b[2])
        ]
        if (
            len(runs) > len(set(self.bins.baseline))
            or len(runs) > 24
            or any((np.diff(r[:, 0]) < 0).any() for _, r in runs)
        ):
            return (Panel("", "Bin", label, tuple(np.arange(len(self.bins.low)) + 1.0)),)
        return tuple(
            Panel(
                f"{at:g} m" * (len(runs) > 1),
                "Measured energy [MeV]",
                label,
                tuple(run[:, :2].mean(axis=1)),
                edges=(*run[:, 0], run[-1, 1]),
            )
            for at, run in runs
        )


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]{1,64}", text))
