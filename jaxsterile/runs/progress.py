"""Progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOG_LINES = 5.0


@contextmanager
def progress_bar(label: str, total: int, *, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. A log file gets a line now and then instead."""
    console = Console(stderr=True, quiet=not show, markup=False, highlight=False)
    is_live = show and (console.is_terminal or console.is_jupyter)
    columns = (TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn())
    bar = Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, disable=not is_live
    )
    task = bar.add_task(label, total=total)
    last_line = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal last_line
        bar.advance(task, steps)
        if not is_live and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            console.print(f"{label}: {bar.tasks[0].completed:,.0f} of {total:,}")

    with bar:
        yield advance
