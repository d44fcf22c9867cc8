"""The folder that a command writes to. A different result in it is never replaced unasked."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from jaxsterile.errors import InputError
from jaxsterile.experiments import Experiment
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.experiments.registry import resolve
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.results import FORMAT_VERSION, RESULT_FILE, Result, load_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMARY = "summary.json"
_FIGURE_FORMATS = ("png", "pdf")


@dataclass(frozen=True)
class Output:
    """A folder, and the one result that belongs in it."""

    folder: Path
    identity: str
    figures: tuple[str, ...]
    extras: tuple[str, ...]
    """The names of any other files."""
    overwrite: bool

    @classmethod
    def prepare(
        cls,
        folder: Path | None,
        kind: str,
        names: Sequence[str],
        provenance: Provenance,
        figures: Sequence[str],
        overwrite: bool,
        extras: Sequence[str] = (),
        inputs: Sequence[Path | None] = (),
    ) -> Self:
        """Make the folder, and check that it can be written and holds none of the `inputs`."""
        identity = _identity(kind, provenance)
        default = Path("results", "-".join([kind, *map(str.lower, names), identity[:6]]))
        folder = (folder or default).expanduser()
        own = folder.resolve(), (folder / RESULT_FILE).resolve()
        if any(each and each.expanduser().resolve() in own for each in inputs):
            raise InputError(f"{folder} holds this command's input: choose another --out")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = "it is a file" if folder.is_file() else error.strerror
            raise InputError(f"cannot write to the folder {folder}: {cause}") from None
        return cls(folder, identity, tuple(figures), tuple(extras), overwrite)

    def earlier_result(self) -> Any:
        """The same result, if the folder has it. Refuses a folder that has another."""
        taken = [
            name for name in _files(self.figures, self.extras) if (self.folder / name).exists()
        ]
        if self.overwrite or not taken:
            return None
        try:
            earlier: Any = load_result(self.folder / RESULT_FILE)
            if _identity(earlier.kind, earlier.provenance) == self.identity:
                return earlier
        except InputError:
            pass
        raise InputError(
            f"{self.folder} holds {taken[0]} from a different run: "
            "choose another --out, or add --overwrite to replace it"
        )

    def write(
        self,
        result: Result,
        summary: dict[str, Any],
        figures: Iterable["Figure"],
        extras: Sequence[Callable[[Path], None]] = (),
    ) -> None:
        """Write the result, its summary, and a figure or a file for each of this output's names."""
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        # Look again: another run may have finished here meanwhile.
        if self.earlier_result() is None:
            self._remove_earlier_files()
            result.save(self.folder / RESULT_FILE)
        files = {"figures": self.figures, "other_files": self.extras}
        summary = {"format_version": FORMAT_VERSION, **summary, **files}
        with written_whole(self.folder / _SUMMARY) as draft:
            draft.write_text(
                json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8"
            )
        for name, save in zip(self.extras, extras, strict=True):
            save(self.folder / name)
        for name, figure in zip(self.figures, figures, strict=True):
            for suffix in _FIGURE_FORMATS:
                with written_whole(self.folder / f"{name}.{suffix}") as draft:
                    figure.savefig(draft, dpi=150)
                figure.set_layout_engine("none")  # Laying out is slow, and once is enough.
            plt.close(figure)

    def _remove_earlier_files(self) -> None:
        try:
            summary = json.loads((self.folder / _SUMMARY).read_bytes())
            earlier = set(_files(summary["figures"], summary["other_files"])) - {
                RESULT_FILE,
                _SUMMARY,
            }
        except (OSError, ValueError, KeyError, TypeError):
            return
        for path in self.folder.iterdir():
            if path.name in earlier:
                path.unlink()


def point_to_all_seven(experiment: Experiment, command: str) -> None:
    """After a result of the built-in experiments, say what it lacks."""
    if set(experiment.names) == set(resolve("builtin")):
        print(
            "\nThis leaves out PROSPECT, which needs a download and disfavours 7.4 eV^2.\n"
            f"For the result of all seven experiments, run: jaxsterile {command} nue"
        )


def _files(figures: Sequence[str], extras: Sequence[str]) -> list[str]:
    drawn = [f"{figure}.{suffix}" for figure in figures for suffix in _FIGURE_FORMATS]
    return [RESULT_FILE, _SUMMARY, *extras, *drawn]


def _identity(kind: str, provenance: Provenance) -> str:
    """A hash of everything that decides a result."""
    data = provenance.fingerprint, provenance.is_published_data
    text = json.dumps(
        [kind, data, provenance.settings, provenance.jaxsterile_version], sort_keys=True
    )
    return hashlib.sha256(text.encode()).hexdigest()
