"""Finding experiments by name."""

import difflib
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path

from jaxsterile.errors import InputError
from jaxsterile.experiments import catalogue
from jaxsterile.experiments.entry import Entry, Options
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.gallium import DEFAULT_MODEL, cross_section_model
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.runs.checks import flattened

Name = str | PathLike[str]


@cache
def entries() -> dict[str, Entry]:
    """Every experiment of the catalogue, by name."""
    modules = pkgutil.iter_modules(catalogue.__path__, f"{catalogue.__name__}.")
    found = [importlib.import_module(module.name).ENTRY for module in modules]
    return {entry.source.name: entry for entry in sorted(found, key=lambda entry: entry.position)}


def groups() -> dict[str, list[str]]:
    """The members of every group."""
    members: dict[str, list[str]] = {}
    for name, entry in entries().items():
        for group in entry.groups:
            members.setdefault(group, []).append(name)
    return members


def expand_names(names: Sequence[str], known: Mapping[str, list[str]], what: str) -> list[str]:
    """The members that these names stand for, each once. `+` joins names, in any letter case."""
    if not names:
        raise InputError(f"name at least one {what}: {', '.join(known)}")
    members = []
    for name in (part for each in names for part in str(each).split("+")):
        if (key := name.strip().lower()) not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]!r}? " if close else ""
            raise InputError(f"unknown {what} {name!r}: {hint}Choose from {', '.join(known)}")
        members += known[key]
    return list(dict.fromkeys(members))


def resolve(*names: str) -> list[str]:
    """The experiments that these names and groups stand for, each once."""
    return expand_names(names, {name: [name] for name in entries()} | groups(), "experiment")


def load(*names: Name | Sequence[Name], gallium_model: str = DEFAULT_MODEL) -> Experiment:
    """The named experiments, groups and `.toml` descriptions, combined in the order given.

    Args:
        *names: names from `jaxsterile experiments`, or paths. `+` or a list also joins them.
        gallium_model: the cross section of SAGE, GALLEX and BEST.

    >>> load("danss", "best")
    Experiment of 26 bins: danss (digitised), best (official)
    """
    parts = [part for name in flattened(names) for part in _parts(name)]
    chosen: list[str | Path] = [] if parts else [*resolve()]
    for part in parts:
        chosen += [part] if isinstance(part, Path) else resolve(part)
    cross_section_model(gallium_model)
    for name in chosen:
        if isinstance(name, str) and (release := entries()[name].release):
            Release.named(release).fetch()
    options = Options(gallium_model)
    return Experiment(
        [
            _described(each) if isinstance(each, Path) else _built(each, options)
            for each in dict.fromkeys(chosen)
        ]
    )


def _parts(name: Name) -> list[str | Path]:
    """A name, cut at each + unless it is the path of a file."""
    if not isinstance(name, str | PathLike):
        raise InputError(f"expected a name or a path, not {name!r}: join experiments by combine")
    if isinstance(name, PathLike) or (_is_path(str(name)) and Path(name).expanduser().is_file()):
        return [Path(name).expanduser()]
    return [Path(part).expanduser() if _is_path(part) else part for part in str(name).split("+")]


def _is_path(name: str) -> bool:
    return "." in name or "/" in name or "\\" in name


def _described(path: Path) -> Measurement:
    if path.suffix.lower() != ".toml":
        raise InputError(f"{path} is no description of an experiment: name its .toml file")
    from jaxsterile.experiments.own.description import read_description  # It brings pydantic.

    return read_description(path)


@cache
def _built(name: str, options: Options) -> Measurement:
    return entries()[name].build(options)
