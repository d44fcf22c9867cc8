"""The folder that a command writes to. A different result in it is never replaced unasked."""

import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar, cast

from jaxsterile.cli.relabelling import relabelled
from jaxsterile.errors import InputError
from jaxsterile.experiments.provenance import Provenance
from jaxsterile.frequentist.trials import TRIAL_COUNTS, run_identity
from jaxsterile.runs.files import held_alone, remove_drafts, written_whole
from jaxsterile.runs.paths import checked_path
from jaxsterile.runs.results import FORMAT_VERSION, RESULT_FILE, load_result
from jaxsterile.runs.seals import DamagedFileError
from jaxsterile.runs.store import clear_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SUMMARY = "summary.json"
_FIGURE_FORMATS = ("png", "pdf")
_LONGEST_LABEL = 80

Drawing = tuple[Callable[..., "Axes | Figure"], *tuple[object, ...]]
"""A function that returns a figure or its axes, and its arguments."""


class Analysis(Protocol):
    """A result that a command can write."""

    kind: ClassVar[str]

    @property
    def provenance(self) -> Provenance: ...

    def summary(self) -> dict[str, Any]: ...

    def save(self, path: Path) -> None: ...


AnyAnalysis = TypeVar("AnyAnalysis", bound=Analysis)


@dataclass(frozen=True)
class Output:
    """A folder, and the one result that belongs in it."""

    folder: Path
    kind: str
    provenance: Provenance
    overwrite: bool
    store_folder: Path
    files: tuple[str, ...]
    """Patterns for the names of the figures and the other files that the command may write."""

    @property
    def identity(self) -> str:
        """A hash of everything that decides the result, but for the levels of its contours."""
        return _identity(self.kind, self.provenance)

    @property
    def store(self) -> Path:
        """Where the trials are kept, to resume or extend the run."""
        if self.overwrite:
            clear_for(self.store_folder, run_identity(self.kind, self.provenance))
        return self.store_folder

    def result(self, what: str, compute: Callable[[], AnyAnalysis]) -> AnyAnalysis:
        """The result, printed: the folder's own if it is the same, or else a new one, saved."""
        if earlier := self._earlier_result():
            print(f"Reusing the {what} in {self.folder}", file=sys.stderr)
            # Its identity, which includes its kind, is that of what `compute` would give.
            result = cast(AnyAnalysis, self._under_present_labels(earlier))
        else:
            print(f"Preparing the {what}", file=sys.stderr)
            result = compute()
            result.save(self.folder / RESULT_FILE)
            self._remove_earlier_files()
        print(result, flush=True)
        return result

    def write(
        self,
        result: Analysis,
        figures: Mapping[str, Drawing],
        extras: Mapping[str, Callable[[Path], None]] | None = None,
    ) -> None:
        """Write the result's summary, its figures, and any other files."""
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        files = {"figures": list(figures), "other_files": list(extras or ())}
        summary = {"format_version": FORMAT_VERSION, **result.summary(), **files}
        with written_whole(self.folder / _SUMMARY) as draft:
            draft.write_text(
                json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8"
            )
        for name, save in (extras or {}).items():
            save(self.folder / name)
        for name, (draw, *arguments) in figures.items():
            figure = cast("Figure", draw(*arguments).figure)
            for suffix in _FIGURE_FORMATS:
                with written_whole(self.folder / f"{name}.{suffix}") as draft:
                    figure.savefig(draft, dpi=150)
                figure.set_layout_engine("none")  # Laying out is slow, and once is enough.
            plt.close(figure)
        written = [_SUMMARY, RESULT_FILE, *files["other_files"]]
        if figures:
            written.append("figures")
        print(f"\nWrote {', '.join(written[:-1])} and {written[-1]} to {self.folder}")

    def _earlier_result(self) -> Analysis | None:
        """The same result, if the folder has it. Refuses another, unless this run extends it."""
        taken = [
            path.name
            for each in (RESULT_FILE, _SUMMARY, *self.files)
            for path in self.folder.glob(each)
        ]
        if self.overwrite or not taken:
            return None
        stored = load_result(self.folder / RESULT_FILE) if RESULT_FILE in taken else None
        if hasattr(stored, "provenance"):
            earlier = cast(Analysis, stored)
            has_levels = _levels(self.provenance) <= _levels(earlier.provenance)
            if has_levels and _identity(earlier.kind, earlier.provenance) == self.identity:
                return earlier
            if self._extends(earlier):
                return None
        raise InputError(
            f"{self.folder} holds {taken[0]} from a different run: "
            "choose another --out, or add --overwrite to replace it"
        )

    def _under_present_labels(self, earlier: Analysis) -> Analysis:
        """A title, a citation or an origin can be edited, and the numbers still hold."""
        sources = zip(earlier.provenance.sources, self.provenance.sources, strict=False)
        result = relabelled(earlier, dict(sources))
        if result is not earlier:
            result.save(self.folder / RESULT_FILE)
        return result

    def _extends(self, earlier: Analysis) -> bool:
        """Whether this run is the earlier one with more trials, or with other levels."""
        old, new = earlier.provenance.settings, self.provenance.settings
        larger = {name: new[name] for name in TRIAL_COUNTS if new.get(name, 0) > old.get(name, 0)}
        return _identity(earlier.kind, earlier.provenance, **larger) == self.identity

    def _remove_earlier_files(self) -> None:
        try:
            summary = json.loads((self.folder / _SUMMARY).read_bytes())
            drawn = (f"{name}.{end}" for name in summary["figures"] for end in _FIGURE_FORMATS)
            earlier = {*drawn, *summary["other_files"], _SUMMARY} - {RESULT_FILE}
        except (OSError, ValueError, KeyError, TypeError):
            return
        for path in self.folder.iterdir():
            if path.name in earlier:
                path.unlink()


@contextmanager
def output_to(
    folder: Path | None,
    kind: str,
    names: Sequence[str],
    provenance: Provenance,
    overwrite: bool,
    files: Sequence[str] = (),
    inputs: Sequence[Path | None] = (),
) -> Iterator[Output]:
    """Make the folder, check that it can be written and holds none of the `inputs`, and hold it.

    `files` are patterns for what the command will write: a name without a suffix is a figure's.
    """
    words = (re.sub(r"[^\w+]", "_", Path(name).stem.lower()) for name in names)
    label = "-".join([kind, *words])[:_LONGEST_LABEL]
    if folder is None:
        folder = Path("results", f"{label}-{_identity(kind, provenance)[:6]}")
        # Runs that differ only in their numbers of trials get their own folders, but share these.
        store = Path("results", f"trials-{label}-{_hash(run_identity(kind, provenance))[:6]}")
    else:
        folder = checked_path("--out", folder)
        store = folder / "trials"
    own = folder.resolve(), (folder / RESULT_FILE).resolve()
    if any(each and each.expanduser().resolve() in own for each in inputs):
        raise InputError(f"{folder} holds this command's input: choose another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {cause}") from None
    with held_alone(folder / RESULT_FILE):
        remove_drafts(folder)
        patterns = (name if "." in name else f"{name}.p[nd][gf]" for name in files)
        try:
            yield Output(folder, kind, provenance, overwrite, store, tuple(patterns))
        except DamagedFileError as error:
            if error.path.parent not in (folder, store):
                raise
            raise InputError(f"{error}: add --overwrite to replace it") from error


def _identity(kind: str, provenance: Provenance, **changed: int) -> str:
    data = provenance.fingerprint, provenance.is_published_data
    settings = {name: value for name, value in provenance.settings.items() if name != "levels"}
    return _hash([kind, data, settings | changed, provenance.jaxsterile_version])


def _levels(provenance: Provenance) -> set[float]:
    """Those that a fit has measured contours for."""
    return set(provenance.settings.get("levels", ()))


def _hash(record: object) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
