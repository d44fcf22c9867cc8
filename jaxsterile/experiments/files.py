"""Published files that jaxsterile does not ship. They download once, against pinned hashes."""

import os
import tomllib
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Self
from urllib.parse import quote

import pooch

from jaxsterile.errors import DataUnavailableError
from jaxsterile.runs.progress import progress_bar

_PINS = resources.files("jaxsterile.experiments") / "releases"


def data_directory() -> Path:
    """Where downloads are kept: `JAXSTERILE_DATA`, or else the user's cache."""
    return Path(os.environ.get("JAXSTERILE_DATA") or pooch.os_cache("jaxsterile")).expanduser()


@dataclass(frozen=True)
class Release:
    """Files that belong together, and are kept in one folder of the data directory."""

    name: str
    description: str
    folder: str
    base_url: str
    sha256: dict[str, str]
    other_base_urls: dict[str, str] = field(default_factory=dict)
    """For any files that are not at `base_url`."""

    @classmethod
    def named(cls, name: str) -> Self:
        """The release pinned in `releases/<name>.toml`."""
        return cls(name, **tomllib.loads((_PINS / f"{name}.toml").read_text(encoding="utf-8")))

    @property
    def directory(self) -> Path:
        """Where the files belong."""
        return data_directory() / self.folder

    def url(self, file: str) -> str:
        """Where a file is published."""
        return self.other_base_urls.get(file, self.base_url) + quote(file)

    def missing(self) -> list[str]:
        """The files that are not there."""
        return [file for file in self.sha256 if not (self.directory / file).is_file()]

    def damaged(self) -> list[str]:
        """The files that are there, but are not the published ones."""
        present = sorted(self.sha256.keys() - self.missing())
        return [f for f in present if pooch.file_hash(self.directory / f) != self.sha256[f]]

    def fetch(self) -> Path:
        """Download what is missing, check every hash, and return the folder.

        Nothing is written when all files are there, so the folder may be read-only.
        """
        if damaged := self.damaged():
            raise DataUnavailableError(
                f"{self.directory / damaged[0]} is not the published file (wrong SHA-256): "
                f"delete it to download it again, or replace it with {self.url(damaged[0])}"
            )
        if missing := self.missing():
            self._download(missing)
        return self.directory

    def _download(self, files: list[str]) -> None:
        from jaxsterile.runs import downloads  # Most runs need not wait for requests to load.

        with (
            downloads.patient_session() as session,
            progress_bar(f"Downloading {self.name}", len(files)) as advance,
        ):
            for file in files:
                try:
                    downloads.download(
                        session, self.url(file), self.directory / file, self.sha256[file]
                    )
                except downloads.DownloadError as error:
                    raise DataUnavailableError(
                        f"{self.name} needs {len(self.missing())} more file(s), and {file} could "
                        f"not be downloaded ({error}). Running again resumes from there; or put "
                        f"the files of {self.base_url} in {self.directory}, or set JAXSTERILE_DATA "
                        f"to a folder that has them in {self.folder}/ "
                        f"('jaxsterile data --files {self.name}' lists them)"
                    ) from error
                advance(1)


def releases() -> dict[str, Release]:
    """Every release that jaxsterile can download."""
    names = sorted(Path(pins.name).stem for pins in _PINS.iterdir())
    return {name: Release.named(name) for name in names}
