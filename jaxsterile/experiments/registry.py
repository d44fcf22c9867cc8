"""Finding experiments by name."""

import dataclasses
import difflib
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path

from jaxsterile.errors import InputError
from jaxsterile.experiments import catalogue
from jaxsterile.experiments.entry import Entry
from jaxsterile.experiments.experiment import Experiment
from jaxsterile.experiments.files import Release
from jaxsterile.experiments.measurement import Measurement
from jaxsterile.experiments.settings import Options, Setting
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


def known_settings() -> dict[str, Setting]:
    """Every setting of the catalogue, by name."""
    return {setting.name: setting for entry in entries().values() for setting in entry.settings}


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


def load(*names: Name | Sequence[Name], **settings: str | float) -> Experiment:
    """The named experiments, groups and `.toml` descriptions, combined in the order given.

    Args:
        *names: names from `jaxsterile experiments`, or paths. `+` or a list also joins them.
        **settings: any that `jaxsterile experiments` lists, such as `gallium_model` for the cross
            section of SAGE, GALLEX and BEST, or `flux_model` for the reactor rates. One that
            concerns none of these experiments does nothing, so that a loop can pass it to all.

    >>> load("danss", "best")
    Experiment of 26 bins: danss (digitised), best (official)
    """
    parts = [part for name in flattened(names) for part in _parts(name)]
    chosen: list[str | Path] = [] if parts else [*resolve()]
    for part in parts:
        chosen += [part] if isinstance(part, Path) else resolve(part)
    _check_settings(settings)
    needed = (entries()[name].releases for name in chosen if isinstance(name, str))
    for release in dict.fromkeys(release for own in needed for release in own):
        Release.named(release).fetch()

    def measurement(name: str | Path) -> Measurement:
        if isinstance(name, Path):
            return _described(name)
        return _built(name, Options.of(entries()[name].settings, settings))

    return Experiment(list(map(measurement, dict.fromkeys(chosen))))


def check_settings_apply(settings: Mapping[str, object], names: Sequence[str]) -> None:
    """Refuse a setting that changes none of these experiments."""
    for setting in settings:
        owners = [
            name
            for name, entry in entries().items()
            if setting in (each.name for each in entry.settings)
        ]
        if not set(owners) & set(names):
            raise InputError(f"{setting} changes only {', '.join(owners)}, which you have left out")


def _check_settings(settings: Mapping[str, object]) -> None:
    known = known_settings()
    for name, value in settings.items():
        if name not in known:
            raise InputError(f"unknown setting {name!r}: choose from {', '.join(known)}")
        known[name].checked(value)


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
    measurement = entries()[name].build(options)
    variant = "; ".join(filter(None, [measurement.source.variant, *options.in_words]))
    source = dataclasses.replace(measurement.source, variant=variant)
    return dataclasses.replace(measurement, source=source)
