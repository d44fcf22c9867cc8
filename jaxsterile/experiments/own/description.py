"""An experiment from a TOML description beside its tables."""

import re
from pathlib import Path

import numpy as np

from jaxsterile.errors import InputError
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.own.beam import Bins, Extent, Flux, Resolution, ResponseMatrix
from jaxsterile.experiments.own.column_units import check_percentages, check_same_scale
from jaxsterile.experiments.own.declaration import Declaration
from jaxsterile.experiments.own.lookup import Lookup
from jaxsterile.experiments.own.pulls import Shift
from jaxsterile.experiments.own.reading import read_text
from jaxsterile.experiments.own.schema import (
    BinsSection,
    DataSection,
    Description,
    GeometrySection,
    Numbers,
    PullSection,
    SourceSection,
)
from jaxsterile.experiments.own.table import Column
from jaxsterile.experiments.own.values import Values
from jaxsterile.experiments.source import Source
from jaxsterile.physics import LogHistogram
from jaxsterile.physics.channels import without_oscillation
from jaxsterile.physics.geometry import Cylinder

_MOST_MEGABYTES = 2


def read_description(path: Path) -> Measurement:
    """The measurement that a file describes."""
    lookup = Lookup(path, read_text(path, _MOST_MEGABYTES))
    described = lookup.described
    lookup.usual_table = described.table
    geometry = described.geometry
    data = described.data
    if rows := described.bins.rows:
        if not 1 <= rows[0] <= rows[1]:
            raise lookup.fault("bins.rows", "must be the first and the last row, counted from 1")
        lookup.rows = range(rows[0] - 1, rows[1])

    def optional(key: str, given: Numbers | None, kind: str | None = None) -> Values | None:
        return lookup.values(key, given, kind=kind) if given else None

    baseline_m = lookup.values("geometry.baseline", geometry.baseline, kind="length")
    bins = Bins.checked(*_edges(lookup, described.bins), baseline_m)
    count = len(bins.low)
    observed, prediction = (
        optional("data.observed", data.observed),
        optional("data.prediction", data.prediction),
    )
    measured = data.observed or data.prediction
    owner = lookup.column("data.observed", measured) if measured and measured.column else None
    background = optional("data.background", data.background)
    _check_units(lookup, data, owner)
    lookup.bins_rise = bool((np.diff(bins.low) > 0).all())
    # What a percentage is of: the data, or else all that is expected without oscillation.
    falls_with_distance = geometry.reference_baseline and not geometry.normalised_ratio
    whole = np.full(count, np.nan if data.events or falls_with_distance else 1.0)
    whole = (prediction.for_bins(count).array if prediction else whole) * (
        without_oscillation(described.channel)
    )
    whole = (
        observed.for_bins(count).array
        if observed
        else whole + (background.for_bins(count).array if background else 0)
    )

    if len(data.errors) == count > 1 and all(each.values is not None for each in data.errors):
        raise lookup.fault(
            "data.errors",
            "would be added in quadrature: for one in each bin, "
            'write { values = [2, 3], unit = "%" }',
        )
    words = [each.column for each in data.errors if (each.column or "").lower() == "statistical"]
    if words and len(data.errors) > 1:
        raise lookup.fault(
            "data.errors", '"statistical" stands alone: add others as pulls or a covariance'
        )
    errors = [
        lookup.spread(
            "data.errors", each, owner, abs(whole), data.asymmetric_errors, is_signed=False
        ).for_bins(count)
        for each in data.errors * (not words)
    ]
    pulls = [
        Shift(
            pull.name,
            _pull_size(lookup, f"pulls.{i}.size", pull, owner, whole, data.asymmetric_errors),
            pull.applies_to,
        )
        for i, pull in enumerate(described.pulls)
    ]
    covariance, correlation = (
        lookup.matrix(f"data.{key}", given, count, is_symmetric=True) if given else None
        for key, given in (("covariance", data.covariance), ("correlation", data.correlation))
    )
    name = described.name or re.sub(r"[^\w-]", "_", path.stem)[:64]
    return Declaration(
        where=str(path),
        source=Source(
            name,
            described.title or name,
            described.origin,
            described.citation,
            file=str(path.resolve()),
        ),
        transition=described.channel,
        is_poisson=data.statistics == "poisson",
        bins=bins,
        energies=_energies(lookup, described, bins),
        extent=_extent(lookup, geometry),
        baseline_m=baseline_m,
        reference_baseline_m=optional(
            "geometry.reference_baseline", geometry.reference_baseline, "length"
        ),
        prediction=prediction,
        events=data.events,
        background=background,
        observed=observed,
        errors="statistical" if words else errors,
        covariance=covariance,
        correlation=correlation,
        pulls=pulls,
        free_normalisation=data.free_normalisation,
        is_normalised_ratio=geometry.normalised_ratio,
        prediction_has_known_oscillations=data.prediction_has_known_oscillations,
    ).measurement()


def _check_units(lookup: Lookup, data: DataSection, owner: Column | None) -> None:
    def columns(key: str, *given: Numbers | None) -> list[Column]:
        return [lookup.column(key, each) for each in given if each and each.column]

    own_columns = [
        each
        for each in data.errors
        if each.column
        and each.column.lower() != "statistical"
        and not (owner and owner.errors(each.column))
    ]
    errors = columns("data.errors", *own_columns)
    check_percentages(owner, errors)
    check_same_scale(owner, errors)
    if not data.free_normalisation:
        check_same_scale(owner, columns("data.prediction", data.prediction))
        check_same_scale(owner, columns("data.background", data.background))


def _edges(lookup: Lookup, bins: BinsSection) -> tuple[Values, Values]:
    def energies(key: str, given: Numbers, *, suffix: str = "", is_per_bin: bool = True) -> Values:
        return lookup.values(
            f"bins.{key}",
            given,
            kind="energy",
            unit=bins.unit,
            may_be_infinite=True,
            suffix=suffix,
            is_per_bin=is_per_bin,
        )

    match bins.low, bins.high, bins.edges, bins.column:
        case Numbers() as low, Numbers() as high, None, None:
            return energies("low", low), energies("high", high)
        case None, None, Numbers() as given, None:
            edges = energies("edges", given, is_per_bin=False)
            if edges.array.ndim != 1:
                edges.refuse("must be a list")
            return edges.part(0, len(edges.array) - 1), edges.part(1, len(edges.array))
        case None, None, None, Numbers(values=None) as given:
            return energies("column", given, suffix=" LOW"), energies(
                "column", given, suffix=" HIGH"
            )
    raise lookup.fault(
        "bins", "needs either low and high, or edges, or the column of a HEPData table"
    )


def _flux(lookup: Lookup, source: SourceSection) -> Flux | None:
    needed = {"reactor": {"fission_fractions"}, "table": {"energy", "density"}}.get(
        source.flux, set()
    )
    for key in sorted(needed ^ (source.model_fields_set - {"flux"})):
        raise lookup.fault(
            f"source.{key}",
            f"is {'missing' if key in needed else 'of no use'} for the flux {source.flux!r}",
        )
    if source.fission_fractions is not None:
        return Flux.reactor(source.fission_fractions, lookup.where("source.fission_fractions"))
    if source.energy and source.density:
        return Flux.tabulated(
            lookup.values("source.energy", source.energy, kind="energy", is_per_bin=False),
            lookup.values("source.density", source.density, is_per_bin=False),
        )
    return None if source.flux == "flat" else Flux.muon_decay_at_rest()


def _energies(lookup: Lookup, described: Description, bins: Bins) -> LogHistogram:
    response = described.response
    flux = _flux(lookup, described.source)
    if response.matrix or response.true_edges:
        if not (response.matrix and response.true_edges) or len(response.model_fields_set) > 2:
            raise lookup.fault("response", "a matrix needs true_edges, and no resolution or offset")
        matrix = lookup.matrix(
            "response.matrix", response.matrix, len(bins.low), is_symmetric=False
        )
        edges = lookup.values(
            "response.true_edges",
            response.true_edges,
            kind="energy",
            is_per_bin=False,
            may_be_infinite=True,
        )
        return ResponseMatrix(matrix, edges).energies(bins, flux)
    if response.stochastic and not response.at:
        raise lookup.fault(
            "response.stochastic", 'needs the energy at which it holds, such as at = "1 MeV"'
        )
    if response.offset is None and described.source.flux in ("reactor", "muon_decay_at_rest"):
        raise lookup.fault(
            "response.offset",
            'is missing: the true energy less the measured one, "0.782 MeV" for the prompt energy',
        )
    stochastic = response.stochastic * (response.at or 0) ** 0.5
    try:
        return Resolution(stochastic, response.constant, response.offset or 0.0).energies(
            bins, flux
        )
    except InputError as error:
        raise lookup.fault("bins", f"{error}: check the units") from None


def _extent(lookup: Lookup, geometry: GeometrySection) -> Extent:
    has_core = geometry.source_diameter or geometry.source_height
    if sum(map(bool, (geometry.spread, geometry.length, has_core or geometry.detector_side))) > 1:
        raise lookup.fault(
            "geometry", "give a spread, or a length, or the sizes of the solids: only one"
        )
    core = Cylinder.centred(geometry.source_diameter, geometry.source_height) if has_core else None
    return Extent(
        geometry.spread,
        geometry.length,
        core,
        geometry.detector_side,
        geometry.direction == "vertical",
    )


def _pull_size(
    lookup: Lookup,
    key: str,
    pull: PullSection,
    owner: Column | None,
    whole: np.ndarray,
    choice: str | None,
) -> Values:
    """In the data's units if it is absolute, and otherwise as a fraction."""
    if pull.applies_to == "absolute":
        return lookup.spread(key, pull.size, owner, whole, choice, is_signed=True)
    if owner and pull.size.column and owner.errors(pull.size.column):
        raise lookup.fault(key, 'is an error of the data, so it needs applies_to = "absolute"')
    return lookup.values(key, pull.size, percent_of=np.ones_like(whole))
