"""The keys of a TOML description. docs/own_experiments.md explains each."""

import difflib
import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from jaxsterile.experiments.own.pulls import Target
from jaxsterile.physics.channels import Transition

UNITS = {
    "energy": {"eV": 1e-6, "keV": 1e-3, "MeV": 1.0, "GeV": 1e3, "TeV": 1e6},
    "length": {"mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3},
}
_NUMBER_AND_UNIT = re.compile(r"\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)\s*([A-Za-z%]*)\s*")


def unit_factor(kind: str, unit: str) -> float:
    """What turns a unit into MeV or metres."""
    factors = {name.casefold(): factor for name, factor in UNITS[kind].items()}
    if (key := unit.strip().casefold()) not in factors:
        fault = f"has the unknown unit {unit!r}" if key else "lacks its unit"
        raise ValueError(f"{fault}: give one of {', '.join(UNITS[kind])}")
    return factors[key]


def is_quantity(value: object) -> bool:
    """Whether a text is a number with a unit, and so no column's name."""
    return isinstance(value, str) and bool(_NUMBER_AND_UNIT.fullmatch(value))


def quantity(kind: str, value: object) -> float:
    """A text such as `10.7 m`, in metres or MeV."""
    if not (found := _NUMBER_AND_UNIT.fullmatch(str(value))):
        raise ValueError(
            f'must be a number and its unit, such as "2.5 {"m" if kind == "length" else "MeV"}"'
        )
    if not 0 <= (number := float(found[1])) < math.inf:
        raise ValueError("must be finite and not negative")
    return number * unit_factor(kind, found[2])


def fraction(value: object) -> float:
    """A number, or a text such as `5%`."""
    found = _NUMBER_AND_UNIT.fullmatch(str(value))
    if not found or found[2] not in ("", "%"):
        raise ValueError('must be a fraction, such as 0.05 or "5%"')
    return float(found[1]) / (100 if found[2] else 1)


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Length = Annotated[float, BeforeValidator(partial(quantity, "length"))]
Energy = Annotated[float, BeforeValidator(partial(quantity, "energy"))]
Fraction = Annotated[float, BeforeValidator(fraction), Field(ge=0, le=1)]
AnyCase = BeforeValidator(_lower)


class Section(BaseModel):
    """Keys may be in any letter case. Unknown ones are refused."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            raise ValueError("must be a section of keys")
        keys = {key.lower().replace("normaliz", "normalis"): v for key, v in given.items()}
        if len(keys) < len(given):
            raise ValueError("has one key twice, in different letter cases")
        for key in keys:
            if key not in cls.model_fields:
                close = difflib.get_close_matches(key, cls.model_fields, n=1)
                hint = f"did you mean {close[0]!r}? " if close else ""
                raise ValueError(
                    f"has the unknown key {key!r}: {hint}Choose from {', '.join(cls.model_fields)}"
                )
        return keys


class Numbers(Section):
    """`values` typed in, or a `column`. A bare text names a column; all else is values."""

    values: object = None
    column: str | None = None
    table: str | None = None
    block: int | None = None
    unit: str | None = None


def _spelt_out(text_key: str, given: object) -> object:
    if isinstance(given, Mapping):
        return given
    return {text_key if isinstance(given, str) and not is_quantity(given) else "values": given}


Column = Annotated[Numbers, BeforeValidator(partial(_spelt_out, "column"))]
Matrix = Annotated[Numbers, BeforeValidator(partial(_spelt_out, "table"))]


def _listed(given: object) -> object:
    is_list_of_columns = isinstance(given, list) and any(
        isinstance(each, str | Mapping) for each in given
    )
    return given if is_list_of_columns else [given]


class BinsSection(Section):
    low: Column | None = None
    high: Column | None = None
    edges: Column | None = None
    column: Column | None = None
    unit: str | None = None
    rows: tuple[int, int] | None = None


class SourceSection(Section):
    flux: Annotated[Literal["reactor", "muon_decay_at_rest", "table", "flat"], AnyCase]
    fission_fractions: dict[str, Fraction] | None = None
    energy: Column | None = None
    density: Column | None = None


class GeometrySection(Section):
    baseline: Column
    reference_baseline: Column | None = None
    normalised_ratio: bool = False
    spread: Length = 0.0
    length: Length = 0.0
    source_diameter: Length = 0.0
    source_height: Length = 0.0
    detector_side: Length = 0.0
    direction: Annotated[Literal["horizontal", "vertical"], AnyCase] = "horizontal"


class ResponseSection(Section):
    stochastic: Fraction = 0.0
    at: Energy | None = None
    constant: Fraction = 0.0
    offset: Energy | None = None
    matrix: Matrix | None = None
    true_edges: Column | None = None


class DataSection(Section):
    statistics: Annotated[Literal["gaussian", "poisson"], AnyCase]
    observed: Column | None = None
    prediction: Column | None = None
    prediction_has_known_oscillations: bool = False
    events: float | None = None
    background: Column | None = None
    errors: Annotated[list[Column], BeforeValidator(_listed)] = []
    asymmetric_errors: Annotated[Literal["larger", "mean"] | None, AnyCase] = None
    covariance: Matrix | None = None
    correlation: Matrix | None = None
    free_normalisation: Annotated[object, AnyCase] = False


class PullSection(Section):
    name: str
    size: Column
    applies_to: Annotated[Target, AnyCase] = "total"


class Description(Section):
    format_version: Literal[1] = 1
    name: str | None = None
    title: str = ""
    citation: str = ""
    origin: Annotated[Literal["official", "digitised", "rebuilt", "the user's"], AnyCase] = (
        "the user's"
    )
    channel: Annotated[Transition, AnyCase]
    table: str | None = None
    bins: BinsSection
    source: SourceSection
    geometry: GeometrySection
    response: ResponseSection = ResponseSection()
    data: DataSection
    pulls: list[PullSection] = []
