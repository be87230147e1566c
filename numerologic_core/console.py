"""Results go to standard output; notes and progress go to standard error. Text stays text."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple, Protocol

from rich import box
from rich import progress as bars
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 20
FILE_WIDTH = 200  # The most columns of a line that is printed to a file or a pipe.


def printable(text: str) -> str:
    """`text` with the characters that would command a terminal spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def make_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup, and does not fold lines on their way to a file."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else FILE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def note(message: str) -> None:
    """Tell the user something that is not the result."""
    print(printable(message), file=sys.stderr, flush=True)


def is_verbose() -> bool:
    """Say whether the user wants the libraries' logs: `--verbose` sets the root logger to INFO."""
    return logging.getLogger().isEnabledFor(logging.INFO)


class TextTable(NamedTuple):
    """A result that is only ever shown in the terminal, such as a dry run's."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def table_text(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Lay out a result table: the first `text_columns` to the left, the others to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(header):
        side: JustifyMethod = "left" if index < text_columns else "right"
        table.add_column(printable(name), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = make_console()
    with console.capture() as captured:
        console.print(table)
    return captured.get()


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a result table under its title."""
    if title:
        print(printable(title))
    print(table_text(header, rows))


def show(parts: Iterable[TextTable | RenderableType]) -> None:
    """Print a result that a stage returned: its tables, lines of text and `rich` objects."""
    for part in parts:
        if isinstance(part, TextTable):
            print_table(*part)
        elif isinstance(part, str):
            print(printable(part))
        else:
            make_console().print(part)


class Progress(Protocol):
    """Takes how much is done in all, and a few words to show beside that."""

    def __call__(self, done: float, status: str = "", /) -> None: ...


def no_progress(done: float, status: str = "", /) -> None:
    """The `Progress` of a process that shows none."""


class Reading(NamedTuple):
    """How far a piece of work is."""

    label: str
    fraction: float
    seconds_left: float | None  # None until some of it is done.
    status: str


# Shared by all threads, since a stage's own threads make progress too.
_watchers: list[Callable[[Reading], None]] = []


@contextmanager
def watching_progress(watcher: Callable[[Reading], None]) -> Iterator[None]:
    """Also tell `watcher` of all the progress that is shown inside the block."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextmanager
def _bar(label: str, total: float, done: float) -> Iterator[Callable[[Reading], None]]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    console = make_console(stderr=True)
    with bars.Progress(
        *columns, console=console, speed_estimate_period=600, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(label), total=total, completed=int(done), status="")
        yield lambda now: bar.update(task, completed=now.fraction * total, status=now.status)


@contextmanager
def _lines(label: str) -> Iterator[Callable[[Reading], None]]:
    shown_at = time.monotonic()

    def show(reading: Reading) -> None:
        nonlocal shown_at
        if reading.seconds_left and time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            left = timedelta(seconds=round(reading.seconds_left))
            parts = [f"{label}: {reading.fraction:.0%}", f"{left} left", reading.status]
            note(", ".join(filter(None, parts)))

    note(label)
    yield show


@contextmanager
def progress(label: str, total: float, *, done: float = 0) -> Iterator[Progress]:
    """Show a bar with the time left.

    Where standard error is not a terminal, a line is printed now and then instead.
    """
    began = time.monotonic()
    with _bar(label, total, done) if sys.stderr.isatty() else _lines(label) as show:

        def update(now: float, status: str = "") -> None:
            left = None
            if now > done:
                left = (time.monotonic() - began) * max(0, total - now) / (now - done)
            for each in (show, *_watchers):
                each(Reading(label, min(now / total, 1) if total else 1, left, status))

        update(done)
        yield update
