"""`jaxsterile experiments` and `jaxsterile data`."""

import textwrap
from typing import Annotated

import typer

from jaxsterile.cosmology import data_sets
from jaxsterile.errors import InputError
from jaxsterile.experiments import Source
from jaxsterile.experiments.files import Release, data_directory, releases
from jaxsterile.experiments.registry import entries, groups, known_settings, resolve

_LINE_WIDTH = 99


def experiments() -> None:
    """List the experiments with their bins, origin and citation, and the groups."""
    for name, entry in entries().items():
        download = "; needs a download" if entry.releases else ""
        bins = f"{entry.bins} bins, " if entry.bins else ""
        print(f"{name:17}{entry.source.title}: {bins}{entry.source.description}{download}")
        _print_notes(entry.source, indent=17)
    print("\nGroups")
    for name, members in groups().items():
        print(
            textwrap.fill(f"{name:17}{' '.join(members)}", _LINE_WIDTH, subsequent_indent=" " * 17)
        )
    print("\nSettings, for --set NAME=VALUE")
    for name, setting in known_settings().items():
        text = f"{name:28}{setting.allowed}; default {setting.default}"
        print(textwrap.fill(text, _LINE_WIDTH, subsequent_indent=" " * 28))
    print("\nFor 'jaxsterile cosmology --data'")
    for name, likelihood in data_sets.entries().items():
        print(f"{name:17}{likelihood.source.title}: {likelihood.source.origin}")
        _print_notes(likelihood.source, indent=17)
    for name, members in data_sets.DATA_SETS.items():
        print(f"{name:17}{' '.join(members)}")


def _print_notes(source: Source, indent: int) -> None:
    for text in (source.citation, source.caveat):
        if text:
            print(textwrap.indent(textwrap.fill(text, _LINE_WIDTH - indent), " " * indent))


def data(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Releases to download, or experiments or groups that need them."),
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="Download every release, if none is named.")
    ] = False,
    files: Annotated[
        bool,
        typer.Option("--files", help="Download nothing; list each file's address and SHA-256."),
    ] = False,
) -> None:
    """List the published files that jaxsterile can download, and download the named ones."""
    known = releases()
    wanted = [each for name in names for each in _needed(name)] if names else list(known)
    chosen = [known[name] for name in dict.fromkeys(wanted)]
    if files:
        for release in chosen:
            for file, sha256 in release.sha256.items():
                print(sha256, release.url(file), release.directory / file, sep="\t")
        return
    if names or download:
        for release in chosen:
            release.fetch()
    print(f"Data directory: {data_directory()} (JAXSTERILE_DATA changes it)")
    for release in known.values():
        print(_state_of(release))


def _state_of(release: Release) -> str:
    """A line of the listing: how many of the release's files are here, and whether it is ready."""
    total = len(release.sha256)
    missing = release.missing()
    if damaged := release.damaged():
        state = f"{len(damaged)} damaged"
    else:
        state = "missing" if missing else "ready"
    return f"{release.name:22}{total - len(missing):4}/{total:<4}{state:11}{release.description}"


def _needed(name: str) -> list[str]:
    if name.lower() in releases().keys() - entries().keys():
        return [name.lower()]
    if name.lower() in data_sets.DATA_SETS | data_sets.entries():
        return [entry.release for entry in data_sets.resolve(name) if entry.release]
    try:
        return [release for each in resolve(name) for release in entries()[each].releases]
    except InputError:
        choices = ", ".join(releases())
        raise InputError(f"unknown name {name!r}: choose {choices}, or an experiment") from None
