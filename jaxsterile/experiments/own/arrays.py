"""An experiment from arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, cast

import numpy as np
from jaxtyping import ArrayLike

from jaxsterile.errors import InputError
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.own.beam import Bins, Extent, Flux, Resolution, ResponseMatrix
from jaxsterile.experiments.own.declaration import Declaration
from jaxsterile.experiments.own.pulls import TARGETS, Shift, Target
from jaxsterile.experiments.own.values import Values
from jaxsterile.experiments.source import Source
from jaxsterile.physics.channels import Transition


def from_arrays(
    name: str,
    *,
    channel: Transition,
    edges_mev: ArrayLike,
    baseline_m: ArrayLike,
    baseline_spread_m: float = 0.0,
    reference_baseline_m: ArrayLike | None = None,
    normalised_ratio: bool = False,
    flux: Mapping[str, float] | tuple[ArrayLike, ArrayLike] | str | None = None,
    resolution_at_1_mev: float = 0.0,
    resolution_constant: float = 0.0,
    energy_offset_mev: float | None = None,
    response: tuple[ArrayLike, ArrayLike] | None = None,
    prediction: ArrayLike | None = None,
    prediction_has_known_oscillations: bool = False,
    events: float | None = None,
    background: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    statistics: str = "gaussian",
    errors: ArrayLike | str | None = None,
    covariance: ArrayLike | None = None,
    correlation: ArrayLike | None = None,
    pulls: Mapping[str, ArrayLike | tuple[ArrayLike, str]] | None = None,
    free_normalisation: bool | str = False,
    title: str = "",
    citation: str = "",
) -> Experiment:
    """Your own experiment. The data may be in any unit. Every array is copied.

    Args:
        name: what results call it, in letters, digits, _ and -.
        channel: `"ee"`, `"mumu"`, `"mue"`, or `"mue_bar"` for the appearance of antineutrinos.
        edges_mev: of the measured energy: n + 1 edges, or n rows of (low, high). The last may be
            infinite.
        baseline_m: from centre to centre: one, or one for each bin.
        baseline_spread_m: the standard deviation of the baselines about that.
        reference_baseline_m: makes the data the rate at `baseline_m` over the rate here.
        normalised_ratio: whether that ratio is 1 without oscillation, and not that of 1/L^2.
        flux: a reactor's fission fractions, `"muon_decay_at_rest"`, or (energies in MeV, flux
            times cross section). By default it is flat.
        resolution_at_1_mev: the part of sigma/E that falls as 1/sqrt(E), as a fraction.
        resolution_constant: the constant part of sigma/E.
        energy_offset_mev: the true energy less the measured one.
        response: in place of the last three, (matrix, true edges in MeV), with a row for each bin.
        prediction: each bin's signal without oscillation, or for appearance at full conversion.
            Without this or `events`, the data are ratios to no oscillation.
        prediction_has_known_oscillations: whether the prediction, the ratios' denominator or for
            appearance the background already holds the oscillations of the three light states.
        events: in place of `prediction`, its total.
        background: in each bin. It does not oscillate.
        observed: the data. Leave them out for a planned experiment.
        statistics: `"gaussian"` or `"poisson"`.
        errors: in the unit of the data, or `"statistical"` for the root of the prediction.
        covariance: in the square of that unit. It adds to any `errors`.
        correlation: a matrix that applies to the `errors`.
        pulls: by name, one sigma as a fraction of the prediction, or (size, what it applies to):
            `"total"`, `"signal"`, `"background"`, or `"absolute"` for the unit of the data.
        free_normalisation: `True` to fit the shape alone, or `"each_energy"` to compare only the
            baselines.
        title: for figures.
        citation: where the data are from.

    >>> from_arrays("mine", channel="mumu", edges_mev=[400, 700, 1000], baseline_m=600,
    ...             resolution_constant=0.1, observed=[0.97, 1.02], errors=0.03)
    Experiment of 2 bins: mine (the user's)
    """
    if str(statistics).lower() not in ("gaussian", "poisson"):
        raise InputError(f"statistics must be 'gaussian' or 'poisson', not {statistics!r}")
    if not isinstance(pulls, Mapping | None):
        raise InputError("pulls must be a dict of names and sizes, such as {'flux': 0.05}")
    spread_m = _size("baseline_spread_m", baseline_spread_m)
    stochastic = _size("resolution_at_1_mev", resolution_at_1_mev)
    constant = _size("resolution_constant", resolution_constant)
    if max(stochastic, constant) > 1:
        raise InputError("a resolution is a fraction such as 0.05, and must be at most 1")
    middle_m = Values.given("baseline_m", baseline_m)
    bins = Bins.checked(*_edges(edges_mev), middle_m)
    source_flux = _flux(flux)

    if response is None:
        if energy_offset_mev is None and isinstance(flux, Mapping | str):
            raise InputError(
                "this flux needs energy_offset_mev, the neutrino's energy less the measured one: "
                "0.782 for the prompt energy, or 0 for the neutrino's own"
            )
        offset_mev = _size("energy_offset_mev", energy_offset_mev or 0.0)
        energies = Resolution(stochastic, constant, offset_mev).energies(bins, source_flux)
    elif (
        stochastic
        or constant
        or energy_offset_mev
        or not isinstance(response, tuple | list)
        or len(response) != 2
    ):
        raise InputError("response must be (matrix, true edges), with no resolution or offset")
    else:
        matrix = Values.given("response", response[0])
        true_edges = Values.given("the response's true edges", response[1], may_be_infinite=True)
        energies = ResponseMatrix(matrix, true_edges).energies(bins, source_flux)

    declaration = Declaration(
        where=str(name),
        source=Source(str(name), str(title or name), "the user's", str(citation or "")),
        transition=channel,
        is_poisson=statistics.lower() == "poisson",
        bins=bins,
        energies=energies,
        extent=Extent(spread_m),
        baseline_m=middle_m,
        reference_baseline_m=_optional("reference_baseline_m", reference_baseline_m),
        prediction=_optional("prediction", prediction),
        events=None if events is None else _size("events", events),
        background=_optional("background", background),
        observed=_optional("observed", observed),
        errors=_errors(errors),
        covariance=_optional("covariance", covariance),
        correlation=_optional("correlation", correlation),
        pulls=[_shift(*each) for each in (pulls or {}).items()],
        free_normalisation=free_normalisation,
        is_normalised_ratio=bool(normalised_ratio),
        prediction_has_known_oscillations=bool(prediction_has_known_oscillations),
    )
    return Experiment([declaration.measurement()])


def _optional(name: str, numbers: object) -> Values | None:
    return None if numbers is None else Values.given(name, numbers)


def _errors(errors: ArrayLike | str | None) -> list[Values] | Literal["statistical"]:
    if isinstance(errors, str) and errors.lower() == "statistical":
        return "statistical"
    return [] if errors is None else [Values.given("errors", errors)]


def _size(name: str, number: object) -> float:
    if (values := Values.given(name, number)).array.ndim:
        values.refuse("must be one number")
    return float(values.require(values.array >= 0, "cannot be negative").array)


def _edges(edges_mev: ArrayLike) -> tuple[Values, Values]:
    edges = Values.given("edges_mev", edges_mev, may_be_infinite=True)
    if edges.array.ndim == 1:
        return edges.part(0, len(edges.array) - 1), edges.part(1, len(edges.array))
    if edges.array.shape[1:] != (2,):
        edges.refuse("must be a list of edges, or rows of (low, high)")
    low, high = (
        replace(edges, array=edges.array[:, k], place=lambda i, k=k: edges.place(i, k))
        for k in (0, 1)
    )
    return low, high


def _flux(flux: object) -> Flux | None:
    if flux is None:
        return None
    if isinstance(flux, Mapping):
        return Flux.reactor({str(k): _size(f"flux[{k!r}]", v) for k, v in flux.items()}, "flux")
    if isinstance(flux, str) and flux.lower() == "muon_decay_at_rest":
        return Flux.muon_decay_at_rest()
    if not isinstance(flux, tuple | list | np.ndarray) or len(flux) != 2:
        raise InputError(
            "flux must be fission fractions such as {'U235': 1}, 'muon_decay_at_rest', "
            "or (energies in MeV, flux times cross section)"
        )
    return Flux.tabulated(*map(Values.given, ("the flux's energies", "the flux"), flux))


def _shift(name: str, pull: object) -> Shift:
    size = pull
    target = "total"
    if isinstance(pull, tuple) and len(pull) == 2 and isinstance(pull[1], str):
        size, target = pull
    if target not in TARGETS:
        raise InputError(
            f"the pull {name!r} applies to one of {', '.join(TARGETS)}, not {target!r}"
        )
    return Shift(str(name), Values.given(f"pulls[{name!r}]", size), cast(Target, target))
