"""Progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_SECONDS_BETWEEN_LOG_LINES = 5.0


class _Bar:
    """A live bar, or in a log file a line now and then."""

    def __init__(
        self, label: str, total: int, show: bool, line: str, *columns: ProgressColumn
    ) -> None:
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False)
        self._is_live = show and (self._console.is_terminal or self._console.is_jupyter)
        self.display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            *columns,
            console=self._console,
            transient=True,
            disable=not self._is_live,
        )
        self._task = self.display.add_task(label, total=total)
        self._line, self._last_line = line, time.monotonic()

    @property
    def done(self) -> float:
        return self.display.tasks[0].completed

    def advance(self, steps: float, label: str | None = None) -> None:
        self.display.update(self._task, advance=steps, description=label)
        if not self._is_live and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LOG_LINES:
            self._last_line = time.monotonic()
            self._console.print(self._line.format(task=self.display.tasks[0]))


class _Stage(NamedTuple):
    bar: _Bar
    end_percent: float
    share_of_a_step: float


_stage: ContextVar[_Stage | None] = ContextVar("stage", default=None)


@contextmanager
def progress_bar(label: str, total: int, *, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Within `one_bar`, it advances that one."""
    if show and (within := _stage.get()):
        percent = within.share_of_a_step * (within.end_percent - within.bar.done) / max(total, 1)
        within.bar.advance(0, label)
        yield lambda steps: within.bar.advance(percent * steps)
        return
    line = "{task.description}: {task.completed:,.0f} of {task.total:,}"
    bar = _Bar(label, total, show, line, MofNCompleteColumn(), TimeRemainingColumn())
    with bar.display:
        yield bar.advance


@contextmanager
def one_bar(label: str, *, show: bool) -> Iterator[None]:
    """Let all steps of an analysis share a bar, which runs once from 0 to 100%."""
    line = "{task.completed:.0f}%: {task.description}"
    bar = _Bar(label, 100, show, line, TaskProgressColumn(), TimeElapsedColumn())
    with bar.display, _entered(_Stage(bar, 100, share_of_a_step=0.1)):
        yield


@contextmanager
def stage(share: float, steps: int = 1) -> Iterator[None]:
    """Give a part of the work its share of what is left, if it is within `one_bar`.

    `steps` is about how many bars it would show. Each takes that share of what the stage has left.
    """
    if (within := _stage.get()) is None:
        yield
        return
    bar = within.bar
    end_percent = bar.done + share * (within.end_percent - bar.done)
    with _entered(_Stage(bar, end_percent, 1 / steps)):
        yield


@contextmanager
def _entered(part: _Stage) -> Iterator[None]:
    token = _stage.set(part)
    try:
        yield
    finally:
        _stage.reset(token)
    part.bar.advance(part.end_percent - part.bar.done)
