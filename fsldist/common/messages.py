"""Messages and progress. They go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from fsldist.common.text import printable, without_controls

LOG_LINE_SECONDS = 15


class Advance(Protocol):
    def __call__(self, done: int, note: str = "", total: int | None = None) -> None: ...


def say(message: str) -> None:
    print(without_controls(message), file=sys.stderr, flush=True)


def show(result: str) -> None:
    """`print`, for a result that may hold a user's names."""
    print(without_controls(result))


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Advance]:
    """Yields `advance(done, note)`: a bar with the time left on a terminal, plain lines in a log."""
    if not sys.stderr.isatty():
        yield _LogLines(title, total)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(title), total=total, note="")
        yield lambda done, note="", total=None: bar.update(task, completed=done, total=total, note=printable(note))


class _LogLines:
    def __init__(self, title: str, total: int | None) -> None:
        self.title, self.total = title, total
        self.first: tuple[float, int] | None = None
        self.printed = time.monotonic()

    def __call__(self, done: int, note: str = "", total: int | None = None) -> None:
        self.total = total or self.total
        now = time.monotonic()
        # The rate counts from the first report, so that start-up and resumed work do not skew it.
        began, done_then = self.first = self.first or (now, done)
        if now - max(self.printed, began) < LOG_LINE_SECONDS or done == done_then:
            return
        self.printed = now
        line = f"{self.title} {done:,}"
        if self.total:
            left = (now - began) / (done - done_then) * (self.total - done)
            line += f"/{self.total:,}, {timedelta(seconds=round(left))} left"
        say(f"{line}  {note}".rstrip())
