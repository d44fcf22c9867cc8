"""The folder that a command writes to. A different result in it is never replaced unasked."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.runs.files import written_whole
from jaxsterile.runs.results import FORMAT_VERSION, Result, load_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESULT, _SUMMARY = "result.h5", "summary.json"
_FIGURE_FORMATS = ("png", "pdf")


@dataclass(frozen=True)
class Output:
    """A folder, and the one result that belongs in it."""

    folder: Path
    identity: str
    figures: tuple[str, ...]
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
    ) -> Self:
        """Make the folder, and check that it can be written."""
        identity = _identity(kind, provenance)
        default = Path("results", "-".join([kind, *map(str.lower, names), identity[:6]]))
        folder = (folder or default).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = "it is a file" if folder.is_file() else error.strerror
            raise InputError(f"cannot write to the folder {folder}: {cause}") from None
        return cls(folder, identity, tuple(figures), overwrite)

    def earlier_result(self) -> Any:
        """The same result, if the folder has it. Refuses a folder that has another."""
        taken = [name for name in self._files(self.figures) if (self.folder / name).exists()]
        if self.overwrite or not taken:
            return None
        try:
            earlier: Any = load_result(self.folder / _RESULT)
            if _identity(earlier.kind, earlier.provenance) == self.identity:
                return earlier
        except InputError:
            pass
        raise InputError(
            f"{self.folder} holds {taken[0]} from a different run: "
            "choose another --out, or add --overwrite to replace it"
        )

    def write(self, result: Result, summary: dict[str, Any], figures: Iterable["Figure"]) -> None:
        """Write the result, its summary, and a figure for each of this output's names."""
        import matplotlib.pyplot as plt

        # Look again: another run may have finished here meanwhile.
        if self.earlier_result() is None:
            self._remove_earlier_figures()
            result.save(self.folder / _RESULT)
        summary = {"format_version": FORMAT_VERSION, **summary, "figures": self.figures}
        with written_whole(self.folder / _SUMMARY) as draft:
            draft.write_text(
                json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8"
            )
        for name, figure in zip(self.figures, figures, strict=True):
            for suffix in _FIGURE_FORMATS:
                with written_whole(self.folder / f"{name}.{suffix}") as draft:
                    figure.savefig(draft, dpi=150)
                figure.set_layout_engine("none")  # Laying out is slow, and once is enough.
            plt.close(figure)

    def _remove_earlier_figures(self) -> None:
        try:
            figures = json.loads((self.folder / _SUMMARY).read_bytes())["figures"]
        except (OSError, ValueError, KeyError, TypeError):
            return
        for path in self.folder.iterdir():
            if path.stem in figures and path.suffix[1:] in _FIGURE_FORMATS:
                path.unlink()

    @staticmethod
    def _files(figures: Sequence[str]) -> list[str]:
        return [
            _RESULT,
            _SUMMARY,
            *(f"{f}.{suffix}" for f in figures for suffix in _FIGURE_FORMATS),
        ]


def _identity(kind: str, provenance: Provenance) -> str:
    """A hash of everything that decides a result."""
    data = provenance.fingerprint, provenance.is_published_data
    text = json.dumps(
        [kind, data, provenance.settings, provenance.jaxsterile_version], sort_keys=True
    )
    return hashlib.sha256(text.encode()).hexdigest()
