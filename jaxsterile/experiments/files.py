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

_TIMEOUT_S = 10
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
            pooch.get_logger().setLevel("WARNING")
            with progress_bar(f"Downloading {self.name}", len(missing)) as advance:
                for file in missing:
                    self._download(file)
                    advance(1)
        return self.directory

    def _download(self, file: str) -> None:
        try:
            pooch.retrieve(
                self.url(file),
                f"sha256:{self.sha256[file]}",
                fname=file,
                path=self.directory,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_S),
            )
        except (OSError, ValueError) as error:
            raise DataUnavailableError(
                f"{self.name} needs {len(self.missing())} more file(s), and {file} could not be "
                f"downloaded ({_cause(error)}): put the files of {self.base_url} in "
                f"{self.directory}, or set JAXSTERILE_DATA to a folder that has them in "
                f"{self.folder}/ ('jaxsterile data --files {self.name}' lists them)"
            ) from error


def releases() -> dict[str, Release]:
    """Every release that jaxsterile can download."""
    names = sorted(Path(pins.name).stem for pins in _PINS.iterdir())
    return {name: Release.named(name) for name in names}


def _cause(error: Exception) -> str:
    import requests  # pooch loads it only for a download, and so do we.

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.RequestException):
        return "no connection"
    if isinstance(error, OSError):
        return "the folder cannot be written"
    return "what arrived has the wrong SHA-256"
