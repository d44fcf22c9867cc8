"""A user's numbers, checked against each other and made a measurement."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int

from jaxsterile.errors import InputError
from jaxsterile.experiments.measurement import FreeNormalisation, Measurement, Pull
from jaxsterile.experiments.own.beam import Bins, Extent, PerBin
from jaxsterile.experiments.own.covariance import (
    Matrix,
    check_definite,
    check_not_counted_twice,
    check_semi_definite,
    checked_correlation,
    checked_covariance,
)
from jaxsterile.experiments.own.pulls import (
    MOST_PULLS,
    Shift,
    check_poisson_pulls,
    pulls_of_covariance,
)
from jaxsterile.experiments.own.shapes import is_normalised, normalisation_groups, shape_only
from jaxsterile.experiments.own.values import Values
from jaxsterile.experiments.predictions import Prediction, Rate, Ratio
from jaxsterile.experiments.source import Panel, Source
from jaxsterile.experiments.units import unit_for
from jaxsterile.physics import AveragedOscillation, Channel, Independent, LogHistogram
from jaxsterile.physics.channels import TRANSITIONS, Transition, channel_of, without_oscillation

_UNSEEN_SHARE = 1e-12
_FAINT_KNOWN_SIGMAS = 0.03  # Known oscillations that move all bins together by less are left out.
_SMALLEST_MODE = 1e-12  # Of a correlation matrix. One that has less is refused later.
# Times the largest value that a bin has or can have. An experiment of a given size may be weak.
_ABSURD_ERROR = 3.0
_ABSURD_ERROR_OF_A_SIZE = 100.0
_NO_BACKGROUND = (
    "Some bins have no background. With an event there, any significance is a lower bound."
)

Mask = Bool[np.ndarray, " bins"]


@dataclass(frozen=True)
class Declaration:
    """Everything about one experiment. `where` starts each error that no single number causes."""

    where: str
    source: Source
    transition: Transition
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
    errors: Sequence[Values] | Literal["statistical"]
    """They add in quadrature."""
    covariance: Values | None
    correlation: Values | None
    pulls: Sequence[Shift]
    free_normalisation: object
    """True, False or "each_energy". Anything else is refused."""
    is_normalised_ratio: bool
    prediction_has_known_oscillations: bool

    @property
    def channel(self) -> Channel:
        """That of neutrinos or of antineutrinos."""
        return channel_of(self.transition)

    def measurement(self) -> Measurement:
        """The measurement. Without observed data it is a planned one."""
        self._check_choices()
        near, far, signal = self._oscillations_and_signal()
        background = self._rates(self.background)
        near, far, null = self._with_known_oscillations(near, far, signal, background)
        observed = null if self.observed is None else self._observed().array
        is_empty = self._empty_bins(signal + background, null, observed)
        signal, null = (np.where(is_empty, 0, each) for each in (signal, null))

        covariance = None if self.is_poisson else self._covariance(null, is_empty)
        free = None
        if self.free_normalisation:
            free, covariance = self._normalisation(null, covariance, is_empty)
            # The prediction takes the observed totals, so backgrounds keep their share.
            factor = self._observed_over_predicted(free, observed, null)
            signal = signal * factor
            background = background * factor
            null = null * factor
            if self.errors == "statistical":
                covariance = self._covariance(null, is_empty)

        unit = 1.0
        if covariance is not None:
            self._check_sizes(np.maximum(signal + background, abs(observed)), is_empty)
            self._check_total(covariance[np.ix_(~is_empty, ~is_empty)], null[~is_empty])
            unit = unit_for(np.sqrt(np.diag(covariance)[~is_empty]))
            covariance = covariance / unit**2

        prediction: Prediction = Rate(
            signal / unit, near, self.channel, background / unit if background.any() else None
        )
        if far is not None:
            prediction = Ratio(prediction, Rate(np.ones_like(signal), far, self.channel))
        return Measurement(
            self._source(null[~is_empty]),
            self._panels(),
            observed / unit,
            covariance,
            prediction,
            self._pulls(null, observed, background, unit),
            free,
            is_empty=is_empty if is_empty.any() else None,
            unit=unit,
        )

    @property
    def _has_size(self) -> bool:
        """Whether the data are more than a ratio."""
        return self.prediction is not None or self.events is not None

    @property
    def _is_counted(self) -> bool:
        return self.is_poisson or self.errors == "statistical"

    def _source(self, null: PerBin) -> Source:
        origin = "planned" if self.observed is None else self.source.origin
        caveat = _NO_BACKGROUND if self.is_poisson and not null.all() else ""
        return replace(self.source, origin=origin, caveat=caveat)

    def _fault(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")

    def _check_choices(self) -> None:
        for message in chain(
            self._faults_of_names(), self._faults_of_rates(), self._faults_of_errors()
        ):
            raise self._fault(message)

    def _faults_of_names(self) -> Iterator[str]:
        pull_names = [each.name for each in self.pulls]
        if self.transition not in TRANSITIONS:
            yield f"the channel must be one of {', '.join(TRANSITIONS)}, not {self.transition!r}"
        if not _is_name(self.source.name):
            yield f"the name {self.source.name!r} may have only letters, digits, _ and -"
        if not all(map(_is_name, pull_names)):
            yield "a pull's name may have only letters, digits, _ and -"
        if not (self.source.title + self.source.citation).isprintable():
            yield "the title and the citation must be one line of plain text"
        if len(set(pull_names)) < len(pull_names):
            yield "two pulls have the same name"
        if len(pull_names) > MOST_PULLS:
            yield f"there may be {MOST_PULLS} pulls: use a covariance"

    def _faults_of_rates(self) -> Iterator[str]:
        is_ratio = self.reference_baseline_m is not None
        is_appearance = self.channel == "mue"
        if self.prediction and self.events is not None:
            yield "give the prediction or the total events, not both"
        if self.events is not None and not 0 < self.events < np.inf:
            yield "the total events must be a positive number"
        if is_ratio and (self.is_poisson or is_appearance or self.background or self.events):
            yield "a ratio of baselines must be Gaussian disappearance, with no background"
        if self.is_normalised_ratio and (not is_ratio or self._has_size):
            yield "only a ratio of baselines without a prediction can be normalised"
        if not self._has_size and (self._is_counted or is_appearance):
            yield "counts and appearance need a prediction, or the total events"

    def _faults_of_errors(self) -> Iterator[str]:
        if self.is_poisson and (self.errors or self.correlation):
            yield "Poisson data take no errors: use pulls or a covariance"
        if not (self.is_poisson or self.errors or self.covariance):
            yield "Gaussian data need errors or a covariance"
        if self.correlation and not self.errors:
            yield "a correlation needs errors"
        if self.free_normalisation not in (True, False, "each_energy"):
            yield "the free normalisation must be true, false or 'each_energy'"
        if not self.background and any(each.target == "background" for each in self.pulls):
            yield "a pull on the background needs a background"

    def _oscillations_and_signal(
        self,
    ) -> tuple[AveragedOscillation, AveragedOscillation | None, PerBin]:
        """The oscillation at the baselines and at any reference ones, and the signal without it."""
        events = self.energies.weights.sum(axis=1)
        is_seen = events > _UNSEEN_SHARE * events.max()
        # A bin that the flux does not reach has no signal, so any oscillation will do there.
        rows = np.where(is_seen, np.arange(len(events)), events.argmax())
        energies = self.energies.take(rows)
        near, solid_angle = self._oscillation(self.baseline_m, energies)
        if self.reference_baseline_m is None:
            far = None
            signal = self._signal(np.where(is_seen, events, 0) * solid_angle)
        else:
            far, reference_angle = self._oscillation(self.reference_baseline_m, energies)
            signal = self._signal(solid_angle / reference_angle)
        if (is_unreached := ~is_seen & (signal > 0)).any():
            i = int(is_unreached.argmax())
            raise self._fault(
                f"no event of the flux reaches bin {i + 1}, {self.bins.low[i]:g} to "
                f"{self.bins.high[i]:g} MeV: check the units, or leave the bin out"
            )
        return near, far, signal

    def _oscillation(
        self, middle_m: Values, energies: LogHistogram
    ) -> tuple[AveragedOscillation, PerBin]:
        """The oscillation at some baselines, and each bin's mean of 1 / L^2."""
        baselines = self.extent.baselines(middle_m.for_bins(len(self.bins.low)))
        exposure = Independent(baselines, energies)
        antineutrino_share = 1 if self.transition == "mue_bar" else None
        try:
            oscillation = AveragedOscillation.over(exposure, antineutrino_share=antineutrino_share)
        except InputError as error:
            raise self._fault(str(error)) from None
        return oscillation, baselines.totals

    def _with_known_oscillations(
        self,
        near: AveragedOscillation,
        far: AveragedOscillation | None,
        signal: PerBin,
        background: PerBin,
    ) -> tuple[AveragedOscillation, AveragedOscillation | None, PerBin]:
        """Both oscillations with the known ones where those matter, and the null's prediction."""
        level = without_oscillation(self.channel)
        probability = near.known_probability(self.channel)
        if far is not None:
            probability = probability / far.known_probability(self.channel)
        plain = level * signal + background
        change = (probability - level) * signal
        if self._sigmas(change, plain) < _FAINT_KNOWN_SIGMAS:
            return near, far, plain
        is_in_prediction = self.prediction_has_known_oscillations
        near = near.with_known(self.channel, is_divided_out=is_in_prediction)
        if far is not None:
            far = far.with_known(self.channel, is_divided_out=is_in_prediction)
        return near, far, plain if is_in_prediction else plain + change

    def _sigmas(self, change: PerBin, null: PerBin) -> float:
        """How far a change moves all bins: by their own errors, or with their correlations."""
        variances = np.maximum(null, 1) if self._is_counted else self._variances(null)
        has_error = variances > 0
        errors = np.sqrt(variances[has_error])
        pulls = change[has_error] / errors
        apart = float(np.linalg.norm(pulls))
        if self.is_poisson or not (self.covariance or self.correlation) or not apart:
            return apart
        total = self._total(self._errors(null))
        if self.free_normalisation:
            # A shape that was published normalised has no variance along what is free.
            label = self._normalisation_labels()
            total += np.outer(null, null) * (label[:, None] == label)
        correlation = total[np.ix_(has_error, has_error)] / np.outer(errors, errors)
        sizes, modes = np.linalg.eigh(correlation)
        whitened = pulls @ modes / np.sqrt(np.maximum(sizes, _SMALLEST_MODE))
        return max(apart, float(np.linalg.norm(whitened)))

    def _total(self, errors: PerBin) -> Matrix:
        """The errors, with any correlation, plus any covariance."""
        total = np.diag(errors**2)
        if self.correlation is not None:
            total = checked_correlation(self.correlation, len(errors)) * np.outer(errors, errors)
        if self.covariance is None:
            return total
        return checked_covariance(self.covariance, len(errors)) + total

    def _normalisation_labels(self) -> Int[np.ndarray, " bins"]:
        """Bins with one label share a free normalisation."""
        if self.free_normalisation == "each_energy":
            return np.unique([self.bins.low, self.bins.high], axis=1, return_inverse=True)[1]
        return np.zeros(len(self.bins.low), int)

    def _variances(self, null: PerBin) -> PerBin:
        """Those of normal data."""
        variances = self._errors(null) ** 2
        if self.covariance is None:
            return variances
        return variances + np.diag(checked_covariance(self.covariance, len(null)))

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
        falls_with_distance = self.reference_baseline_m and not self.is_normalised_ratio
        return shape if falls_with_distance else np.ones_like(shape)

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

    def _empty_bins(self, most_events: PerBin, null: PerBin, observed: PerBin) -> Mask:
        """Bins that hold nothing, with no error, at every point. They count for nothing."""
        if self._is_counted:
            is_empty = most_events == 0
            if self.observed is not None:
                self._observed().require(
                    ~is_empty | (observed == 0), "has no signal and no background, so it must be 0"
                )
            return is_empty
        variances = self._variances(null)
        # A ratio of two empty histograms is published as 0 +- 0.
        is_empty = (variances == 0) & (observed == 0) & ((most_events == 0) | (not self._has_size))
        if is_empty.all():
            raise self._fault("every bin is empty")
        return is_empty

    def _errors(self, null: PerBin) -> PerBin:
        """Each bin's own error."""
        if isinstance(self.errors, str):
            return np.sqrt(null)
        each = [errors.for_bins(len(null)).array for errors in self.errors]
        return np.linalg.norm([np.zeros_like(null), *each], axis=0)

    def _covariance(self, null: PerBin, is_empty: Mask) -> Matrix:
        """`_total`, with each of its parts checked."""
        count = len(null)
        errors = self._errors(null)
        added = np.zeros((count, count))
        if self.covariance is not None:
            added = checked_covariance(self.covariance, count)
        self._check_errors(errors, is_needed=~is_empty & (np.diag(added) == 0))
        total = self._total(errors)
        if self.correlation is not None:
            correlation = checked_correlation(self.correlation, count)
            check_semi_definite(self.correlation, correlation, np.ones(count))
        if self.covariance is not None:
            check_semi_definite(self.covariance, added, np.diag(total))
            check_not_counted_twice(self.covariance, added, self._named_variances(errors))
        return total

    def _check_errors(self, errors: PerBin, is_needed: Mask) -> None:
        """Refuse a negative error, or none at all in a bin that has or can have something."""
        if isinstance(self.errors, str):
            if (is_lacking := is_needed & (errors == 0)).any():
                raise self._fault(
                    f"bin {is_lacking.argmax() + 1} has no events without oscillation, and so no "
                    "statistical error: use Poisson statistics"
                )
        elif self.errors:
            first = self.errors[0].for_bins(len(errors))
            is_negative = (first.array < 0) & (len(self.errors) == 1)
            first.require(~is_negative & ~(is_needed & (errors == 0)), "must be a positive error")
        elif self.covariance is not None:
            self.covariance.require(~np.diag(is_needed), "must be a positive variance")

    def _named_variances(self, errors: PerBin) -> list[tuple[str, PerBin]]:
        """Those that a published covariance may already hold: the total, or one of its parts."""
        parts = () if isinstance(self.errors, str) or len(self.errors) < 2 else self.errors
        return [
            ("the squares of the errors", errors**2),
            *(
                (f"the squares of {part.origin.rstrip(',')}", part.for_bins(len(errors)).array ** 2)
                for part in parts
            ),
        ]

    def _check_sizes(self, largest: PerBin, is_empty: Mask) -> None:
        """Refuse errors that dwarf the largest value of every bin. They would hide any signal."""
        if self.covariance is not None:
            errors = np.sqrt(np.diag(self.covariance.array))
            if (errors > _ABSURD_ERROR * largest)[~is_empty].all():
                self.covariance.refuse(
                    "makes every bin's error many times its prediction and its data. "
                    "Is it an inverse or a fractional one?"
                )
        factor = _ABSURD_ERROR_OF_A_SIZE if self._has_size else _ABSURD_ERROR
        is_given = self.errors != "statistical"
        if is_given and (self._errors(largest) > factor * largest)[~is_empty].all():
            raise self._fault(
                "every bin's error is many times its prediction and its data. "
                "Are the errors in percent, or in another unit?"
            )

    def _check_total(self, total: Matrix, null: PerBin) -> None:
        """Check the whole covariance of the bins that are not empty."""
        if (matrix := self.covariance or self.correlation) is None:
            return
        if not self.free_normalisation and is_normalised(total, null):
            matrix.refuse(
                "leaves the total rate no error, as that of a normalised shape does: "
                "set free_normalisation"
            )
        check_definite(matrix, total)

    def _normalisation(
        self, null: PerBin, covariance: Matrix | None, is_empty: Mask
    ) -> tuple[FreeNormalisation, Matrix | None]:
        group = normalisation_groups(self._normalisation_labels(), is_empty)
        if group.max() + 1 == np.count_nonzero(~is_empty):
            raise self._fault("a free normalisation for every bin leaves nothing to measure")
        if not np.bincount(group, null).all():
            raise self._fault("a free normalisation needs some events without oscillation")
        if covariance is None:
            return FreeNormalisation(group, np.ones_like(null)), None
        free, covariance = shape_only(group, null, covariance, is_empty)
        weight = free.weight / unit_for(free.weight[free.weight > 0])
        return FreeNormalisation(group, weight), covariance

    def _observed_over_predicted(
        self, free: FreeNormalisation, observed: PerBin, null: PerBin
    ) -> PerBin:
        totals = (np.bincount(free.group, free.weight * each) for each in (observed, null))
        if (factor := np.divide(*totals)[free.group]).min() <= 0:
            raise self._fault("a free normalisation needs data that add up to a positive rate")
        return factor

    def _pulls(
        self, null: PerBin, observed: PerBin, background: PerBin, unit: float
    ) -> tuple[Pull, ...]:
        pulls = [shift.pull(background / unit, unit) for shift in self.pulls]
        if self.is_poisson:
            if self.covariance is not None:
                pulls += pulls_of_covariance(self.source.name, self.covariance, null, observed)
            check_poisson_pulls(self.where, pulls, null)
        return tuple(pulls)

    def _panels(self) -> tuple[Panel, ...]:
        """One for each baseline, if the bins come baseline by baseline with rising energies."""
        label = "Value" if self._has_size else "Ratio"
        if self.is_poisson or self.events:
            label = "Events"
        runs = [
            (at, np.array(list(run)))
            for at, run in groupby(zip(*self.bins.drawn(), strict=True), lambda b: b[2])
        ]
        if (
            len(runs) > len(set(self.bins.baseline))
            or len(runs) > 24
            or any((np.diff(r[:, 0]) < 0).any() for _, r in runs)
        ):
            return (Panel("", "Bin", label, tuple(np.arange(len(self.bins.low)) + 1.0)),)
        overflow = "; the last bin is an overflow" if np.isinf(self.bins.high).any() else ""
        return tuple(
            Panel(
                f"{at:g} m" * (len(runs) > 1),
                "Measured energy [MeV]" + overflow,
                label,
                tuple(run[:, :2].mean(axis=1)),
                edges=(*run[:, 0], run[-1, 1]),
            )
            for at, run in runs
        )


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]{1,64}", text))
