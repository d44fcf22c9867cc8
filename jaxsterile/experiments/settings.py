"""Choices that a user can make about an experiment of the catalogue. Every output shows them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from jaxsterile.errors import InputError
from jaxsterile.experiments.source import Source

Value = TypeVar("Value", str, float)


@dataclass(frozen=True)
class Setting(ABC, Generic[Value]):
    """An argument of `load`."""

    name: str
    default: Value
    words: str
    """How outputs show it, with {} for its value."""

    @abstractmethod
    def checked(self, value: object) -> Value:
        """The value as it is recorded."""

    @property
    @abstractmethod
    def allowed(self) -> str:
        """Its values, in words."""

    def in_words(self, value: Value) -> str:
        """What the source of an experiment records."""
        return self.words.format(value)

    def recorded_in(self, sources: Sequence[Source]) -> str | None:
        """The value that these sources record, if any does."""
        pattern = "(.+)".join(map(re.escape, self.words.split("{}")))
        parts = (part for source in sources for part in source.variant.split("; "))
        matches = (re.fullmatch(pattern, part) for part in parts)
        return next((match[1] for match in matches if match), None)


@dataclass(frozen=True)
class Choice(Setting[str]):
    """One of a few names. Letter case does not matter, and a hyphen stands for an underscore."""

    names: tuple[str, ...]
    short_names: tuple[str, ...] = ()
    """Any usual abbreviations, in the same order."""

    def checked(self, value: object) -> str:
        name = str(value).strip().lower().replace("-", "_")
        name = dict(zip(self.short_names, self.names, strict=False)).get(name, name)
        if name not in self.names:
            noun = self.name.replace("_", " ")
            raise InputError(f"unknown {noun} {value!r}: choose from {self.allowed}")
        return name

    @property
    def allowed(self) -> str:
        return ", ".join(self.names)


@dataclass(frozen=True)
class Assumption(Setting[float]):
    """A number that the publication does not give."""

    low: float
    high: float

    def checked(self, value: object) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = float("nan")
        if not self.low <= number <= self.high:
            raise InputError(f"{self.name} must be a number from {self.allowed}, not {value!r}")
        return number

    @property
    def allowed(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def in_words(self, value: float) -> str:
        return "" if value == self.default else super().in_words(value)


@dataclass(frozen=True)
class Options:
    """The value of each setting of one experiment."""

    values: tuple[tuple[Setting, str | float], ...]

    @classmethod
    def of(cls, settings: Sequence[Setting], chosen: Mapping[str, object]) -> "Options":
        """The chosen values, and the defaults of the rest."""
        return cls(
            tuple((each, each.checked(chosen.get(each.name, each.default))) for each in settings)
        )

    def __getitem__(self, setting: Setting[Value]) -> Value:
        return setting.checked(dict(self.values)[setting])

    @property
    def in_words(self) -> list[str]:
        """Those that outputs show."""
        return [words for setting, value in self.values if (words := setting.in_words(value))]
