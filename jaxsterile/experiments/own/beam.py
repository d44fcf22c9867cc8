"""The true energies and the baselines of each bin's events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxsterile.errors import InputError
from jaxsterile.experiments.own.values import Values, check_bin_count
from jaxsterile.physics import LogHistogram, reactor
from jaxsterile.physics.decay_at_rest import ENDPOINT_MEV, michel_ibd_spectrum
from jaxsterile.physics.geometry import (
    Cube,
    Cylinder,
    baselines_between,
    gaussian_baselines,
    line_source,
)
from jaxsterile.physics.histograms import LOG_STEP

_ISOTOPES = ("U235", "U238", "Pu239", "Pu241")
_MOST_BASELINES = 200
_WIDEST_RANGE = 1e4  # Of the true energies.
_TAIL_SIGMAS = 6

PerBin = Float[np.ndarray, " bins"]


class Bins(NamedTuple):
    """Measured energies in MeV, and baselines in metres."""

    low: PerBin
    high: PerBin
    baseline: PerBin

    @classmethod
    def checked(cls, low_mev: Values, high_mev: Values, baseline_m: Values) -> Self:
        """Bins that rise, and do not overlap at any one baseline."""
        check_bin_count(count := low_mev.array.size, low_mev.origin)
        low, high = low_mev.for_bins(count).array, high_mev.for_bins(count).array
        baseline_m = baseline_m.for_bins(count)
        baseline = baseline_m.require(baseline_m.array > 0, "must be a positive length").array
        if len(set(baseline)) > _MOST_BASELINES:
            baseline_m.refuse(f"has over {_MOST_BASELINES} different baselines")
        low_mev.require(low >= 0, "cannot be a negative energy")
        low_mev.require(np.isfinite(low), "must be a finite number")
        high_mev.require(high > low, "must lie above the bin's lower edge")
        order = np.lexsort([low, baseline])
        earlier, later = order[:-1], order[1:]
        overlaps = (baseline[earlier] == baseline[later]) & (
            low[later] < high[earlier] * (1 - 1e-9)
        )
        if overlaps.any():
            i, j = int(earlier[overlaps][0]), int(later[overlaps][0])
            raise InputError(
                f"bins overlap: {low_mev.place(j)} starts at {low[j]:g} MeV, "
                f"but {high_mev.place(i)} ends at {high[i]:g} MeV"
            )
        return cls(low, high, baseline)

    def drawn(self) -> "Bins":
        """The bins, with any overflow as wide as the widest other."""
        is_overflow = np.isinf(self.high)
        widths = (self.high - self.low)[~is_overflow]
        width = widths.max() if len(widths) else max(self.low.max(), 1)
        return self._replace(high=np.where(is_overflow, self.low + width, self.high))


class Flux(NamedTuple):
    """Flux times cross section against the true energy in MeV, up to a factor."""

    density: Callable[[np.ndarray], np.ndarray]
    low_mev: float
    high_mev: float

    @classmethod
    def reactor(cls, fission_fractions: Mapping[str, float], origin: str) -> Self:
        """The Huber-Mueller flux, seen by inverse beta decay."""
        fractions = {name.capitalize(): share for name, share in fission_fractions.items()}
        if unknown := sorted(set(fractions) - set(_ISOTOPES)):
            raise InputError(f"{origin} names {unknown[0]}: choose from {', '.join(_ISOTOPES)}")
        if not abs(sum(fractions.values()) - 1) < 0.02 or min(fractions.values()) < 0:
            raise InputError(
                f"{origin} must be shares that add up to 1, not {sum(fractions.values()):g}"
            )
        return cls(
            lambda at: reactor.ibd_spectrum(at, fractions), reactor.THRESHOLD_MEV + 0.002, 10.0
        )

    @classmethod
    def muon_decay_at_rest(cls) -> Self:
        """The muon antineutrinos of the Michel spectrum, seen by inverse beta decay."""
        return cls(michel_ibd_spectrum, reactor.THRESHOLD_MEV, ENDPOINT_MEV)

    @classmethod
    def tabulated(cls, energy_mev: Values, density: Values) -> Self:
        """Straight lines between points."""
        at = energy_mev.array
        values = density.array
        if at.ndim != 1 or len(at) < 2 or values.shape != at.shape:
            density.refuse(
                f"needs one value at each of two or more energies, not {values.size} at {at.size}"
            )
        energy_mev.require(
            np.diff(at, prepend=-1e-300) > 0, "must be an energy above the one before"
        )
        density.require(values >= 0, "cannot be negative")
        return cls(
            lambda mev: np.interp(mev, at, values), max(at[0], at[-1] / _WIDEST_RANGE), at[-1]
        )


_FLAT_FLUX = Flux(np.ones_like, 0.0, np.inf)


def _end_of_overflow(flux: Flux) -> float:
    """The true energy in MeV at which a bin up to infinity ends."""
    if np.isinf(flux.high_mev):
        raise InputError("a bin up to infinity needs a flux that ends, such as a table of it")
    return flux.high_mev


@dataclass(frozen=True)
class Resolution:
    """The measured energy is normal about E = true - offset, with the variance
    stochastic^2 E MeV + (constant E)^2."""

    stochastic: float = 0.0
    constant: float = 0.0
    offset_mev: float = 0.0

    def energies(self, bins: Bins, flux: Flux | None) -> LogHistogram:
        """The true energies of each bin's events. Without a flux, all are alike."""
        edges, rows = np.unique([bins.low, bins.high], axis=1, return_inverse=True)
        low, high = edges
        flux = flux or _FLAT_FLUX
        highest = high.max() if np.isfinite(high.max()) else _end_of_overflow(flux)
        reach = _TAIL_SIGMAS * self._sigma(np.array([low.min(), highest]))
        last = min(highest + 2 * reach[1] + self.offset_mev, flux.high_mev)
        first = max(low.min() - reach[0] + self.offset_mev, flux.low_mev, last / _WIDEST_RANGE)
        if first >= last:
            raise InputError(
                f"no bin lies within the flux, {flux.low_mev:g} to {flux.high_mev:g} MeV"
            )

        def density(true_mev: np.ndarray) -> np.ndarray:
            mean = true_mev - self.offset_mev
            # Half a cell of the grid stands for perfect resolution.
            sigma = np.maximum(self._sigma(np.maximum(mean, 0)), true_mev * LOG_STEP / 2)
            below = [special.ndtr((edge[:, None] - mean) / sigma) for edge in (low, high)]
            return flux.density(true_mev) * (below[1] - below[0])

        found = LogHistogram.from_density(density, first, last)
        return LogHistogram(found.first_cell, found.weights[rows])

    def _sigma(self, mev: np.ndarray) -> np.ndarray:
        return np.sqrt(self.stochastic**2 * mev + (self.constant * mev) ** 2)


class ResponseMatrix(NamedTuple):
    """The chance that an event of each true bin (a column) lands in each measured bin (a row)."""

    matrix: Values
    true_edges_mev: Values

    def energies(self, bins: Bins, flux: Flux | None) -> LogHistogram:
        """The true energies of each bin's events."""
        edges = np.atleast_1d(self.true_edges_mev.array)
        matrix = self.matrix.array
        check_bin_count(edges.size - 1, self.true_edges_mev.origin)
        self.true_edges_mev.require(
            edges > np.r_[-1e-300, edges[:-1]], "must lie above the edge before"
        )
        if matrix.shape != (len(bins.low), len(edges) - 1):
            self.matrix.refuse(
                f"is {' x '.join(map(str, matrix.shape))}, but needs a row for each of "
                f"{len(bins.low)} bins and a column for each of {len(edges) - 1} true bins"
            )
        self.matrix.require(matrix >= 0, "cannot be negative")
        flux = flux or _FLAT_FLUX
        highest = edges[-1] if np.isfinite(edges[-1]) else _end_of_overflow(flux)
        first = max(edges[0], flux.low_mev, highest / _WIDEST_RANGE)
        last = min(highest, flux.high_mev)
        if first >= last:
            self.true_edges_mev.refuse("lie outside the flux")

        def density(true_mev: np.ndarray) -> np.ndarray:
            column = np.clip(edges.searchsorted(true_mev) - 1, 0, len(edges) - 2)
            return flux.density(true_mev) * matrix[:, column]

        return LogHistogram.from_density(density, first, last)


@dataclass(frozen=True)
class Extent:
    """How baselines spread about their middle: normally, evenly, or between two solids."""

    spread_m: float = 0.0
    length_m: float = 0.0
    source: Cylinder | None = None
    detector_side_m: float = 0.0
    is_vertical: bool = False

    @property
    def reach_m(self) -> float:
        """How far below the middle they go."""
        core = self.source or Cylinder(0.0, 0.0, 0.0)
        solids = (core.top_m if self.is_vertical else core.radius_m) + self.detector_side_m / 2
        return max(solids, self.length_m / 2, 3 * self.spread_m)

    def baselines(self, middle_m: Values) -> LogHistogram:
        """A row for each middle. The weights add up to the mean of 1 / L^2."""
        middle_m.require(
            middle_m.array > self.reach_m, f"must exceed the geometry's own {self.reach_m:g} m"
        )
        distinct, rows = np.unique(middle_m.array, return_inverse=True)
        found = LogHistogram.stack(list(map(self._about, distinct)))
        return LogHistogram(found.first_cell, found.weights[rows])

    def _about(self, middle_m: float) -> LogHistogram:
        if self.source or self.detector_side_m:
            centre = (0.0, 0.0, -middle_m) if self.is_vertical else (middle_m, 0.0, 0.0)
            return baselines_between(
                self.source or Cylinder(0.0, 0.0, 0.0), Cube(self.detector_side_m, centre)
            )
        if self.length_m:
            return line_source(middle_m, self.length_m / 2)
        normal = gaussian_baselines(middle_m, max(self.spread_m, middle_m * LOG_STEP))
        return LogHistogram(normal.first_cell, normal.weights / middle_m**2)
