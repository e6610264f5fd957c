"""What `fit` shows: one line per epoch, and within an epoch a bar on a terminal or in a notebook."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Self

_Draw = Callable[[float | None, str], None]
_BLANK = {"text/plain": ""}


class FitProgress:
    """It draws from `advance` when a redraw is due, so no thread competes with the steps for the interpreter."""

    def __init__(self, visible: bool) -> None:
        self._visible = visible and sys.stderr is not None
        self._in_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
        on_terminal = self._visible and sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._has_bar = self._in_notebook or on_terminal
        self._interval = 0.25 if self._has_bar else 30.0
        self._previous_rows: int | None = None

    @contextlib.contextmanager
    def epoch(self, title: str, rows: int | None, batches: int | None) -> Iterator[Self]:
        """Time an epoch's steps. If neither of its sizes is known, it is taken to be as long as the one before."""
        self._title, self._rows, self._batches = title, 0, 0
        self._all_rows, self._all_batches = self._previous_rows if rows is batches is None else rows, batches
        self._draw_bar: _Draw | None = None
        self._began = perf_counter()
        self._due = self._began + self._interval if self._visible else math.inf
        with contextlib.ExitStack() as self._until_epoch_ends:
            yield self
            self._seconds, self._previous_rows = perf_counter() - self._began, self._rows

    def skip(self, rows: int) -> None:
        """Leave out a batch that an earlier run has trained on."""
        self._all_rows = self._all_rows and self._all_rows - rows
        self._all_batches = self._all_batches and self._all_batches - 1

    def note(self, text: str) -> None:
        if self._visible:
            stream = sys.stdout if self._in_notebook else sys.stderr  # a notebook paints standard error as a warning
            stream.write(f"{text}\n")

    def advance(self, rows: int, loss: float) -> None:
        """Count one step."""
        self._rows += rows
        self._batches += 1
        if perf_counter() >= self._due:
            self._draw(loss)

    def summarize(self, logs: Mapping[str, float]) -> None:
        """Write the line of the epoch that has just ended."""
        if self._visible:
            figures = "  ".join(f"{name} {value:.4f}" for name, value in logs.items())
            self.note(f"{self._title}  {figures}  {_speed(self._rows, self._seconds)}")

    def _draw(self, loss: float) -> None:
        now = perf_counter()
        self._due, seconds = now + self._interval, now - self._began
        done, total = (self._rows, self._all_rows) if self._all_rows else (self._batches, self._all_batches)
        share = done / total if total and 0 < done <= total else None
        figures = f"loss {loss:.4f}  {_speed(self._rows, seconds)}"
        if share is None:
            figures = f"{self._rows:,} samples  {figures}"
        else:
            figures = f"{math.floor(share * 100):3}%  {figures}  {_clock(seconds * (1 - share) / share)} left"
        if self._has_bar:
            if not self._draw_bar:
                self._draw_bar = self._until_epoch_ends.enter_context(_bar(self._title, self._in_notebook))
            self._draw_bar(share, figures)
        else:
            self.note(f"{self._title}  {figures}")


@contextlib.contextmanager
def _bar(title: str, in_notebook: bool) -> Iterator[_Draw]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    progress = Progress(
        TextColumn("{task.fields[title]}", markup=False),
        BarColumn(24),
        TextColumn("{task.description}", markup=False),
        # Users' prints pass through this console, which must not restyle or re-wrap them.
        console=Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),  # what is bound for a file has to reach it
        disable=in_notebook,  # rich's own live display needs ipywidgets there
    )
    task = progress.add_task("", total=None, title=title)
    output = sys.modules["IPython.display"].display(_BLANK, raw=True, display_id=True) if in_notebook else None

    def draw(share: float | None, figures: str) -> None:
        progress.update(task, total=None if share is None else 1, completed=share, description=figures, refresh=True)
        if output:
            output.update(progress.make_tasks_table(progress.tasks))

    try:
        with progress:
            progress.console.show_cursor()  # or a killed run would leave its shell without one
            yield draw
    finally:
        if output:
            output.update(_BLANK, raw=True)


def _speed(rows: int, seconds: float) -> str:
    rate = rows / seconds
    return f"{rate:,.0f} samples/s" if rate >= 10 else f"{rate:.2g} samples/s"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
