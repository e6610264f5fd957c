"""What `fit` shows: one line per epoch, and within an epoch a bar on a terminal or in a notebook."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, Self

_BAR_CELLS = 24
_ERASE_LINE = "\r\x1b[K"


class FitProgress:
    """It draws from `advance` when a redraw is due, so no thread competes with the steps for the interpreter."""

    def __init__(self, visible: bool) -> None:
        self._display = _display() if visible and sys.stderr is not None else None
        self._previous_rows: int | None = None

    @contextlib.contextmanager
    def epoch(self, title: str, rows: int | None, batches: int | None) -> Iterator[Self]:
        """Time an epoch's steps. If neither of its sizes is known, it is taken to be as long as the one before."""
        self._title, self._rows, self._batches = title, 0, 0
        self._all_rows, self._all_batches = self._previous_rows if rows is batches is None else rows, batches
        self._began = perf_counter()
        self._due = self._began + self._display.interval if self._display else math.inf
        try:
            with self._display.showing() if self._display else contextlib.nullcontext():
                yield self
        finally:
            self._seconds, self._previous_rows = perf_counter() - self._began, self._rows

    def advance(self, rows: int, loss: float) -> None:
        """Count one step."""
        self._rows += rows
        self._batches += 1
        if perf_counter() >= self._due:
            self._draw(loss)

    def summarize(self, logs: Mapping[str, float]) -> None:
        """Write the line of the epoch that has just ended."""
        if self._display:
            figures = "  ".join(f"{name} {value:.4f}" for name, value in logs.items())
            self._display.write_line(f"{self._title}  {figures}  {_speed(self._rows, self._seconds)}")

    def _draw(self, loss: float) -> None:
        assert self._display
        now = perf_counter()
        self._due, seconds, share = now + self._display.interval, now - self._began, self._share_done()
        figures = f"loss {loss:.4f}  {_speed(self._rows, seconds)}"
        if share is None:
            self._display.draw(self._title, None, f"{self._rows:,} samples  {figures}")
        else:
            left = _clock(seconds * (1 - share) / share)
            self._display.draw(self._title, share, f"{math.floor(share * 100):3}%  {figures}  {left} left")

    def _share_done(self) -> float | None:
        done, total = (self._rows, self._all_rows) if self._all_rows else (self._batches, self._all_batches)
        return done / total if total and 0 < done <= total else None


class _Log:
    """Whole lines, and few of them."""

    interval = 30.0

    def showing(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def draw(self, title: str, share: float | None, figures: str) -> None:
        self.write_line(f"{title}  {figures}")

    def write_line(self, line: str) -> None:
        sys.stderr.write(f"{line}\n")


class _Terminal(_Log):
    """A bar on the cursor's line, which makes way for whatever else is written."""

    interval = 0.25

    def __init__(self) -> None:
        self._stream, self._write = sys.stderr, sys.stderr.write
        self._is_drawn = False
        self._unfinished_line = False

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        # Replacing `write`, not the stream, also reaches logging handlers, which hold on to the stream.
        streams: list[Any] = [stream for stream in {sys.stdout, self._stream} if stream and stream.isatty()]
        writes = [stream.write for stream in streams]
        for stream, write in zip(streams, writes, strict=True):
            stream.write = functools.partial(self._make_way, write)
        try:
            yield
        finally:
            for stream, write in zip(streams, writes, strict=True):
                stream.write = write
            self._erase()

    def _make_way(self, write: Callable[[str], int], text: str) -> int:
        if text:
            self._erase()
            self._unfinished_line = text[-1] != "\n"
        return write(text)

    def _erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._replace_line("")

    def _replace_line(self, text: str) -> None:
        self._write(_ERASE_LINE + text)
        self._stream.flush()

    def draw(self, title: str, share: float | None, figures: str) -> None:
        if not self._unfinished_line:
            # A line that wraps could not be erased. A terminal that was never given a size has 0 columns.
            width = (os.get_terminal_size(self._stream.fileno()).columns or 80) - 1
            self._is_drawn = True
            self._replace_line(_with_bar(title, share, figures, width)[:width])

    def write_line(self, line: str) -> None:
        if self._unfinished_line:
            self._unfinished_line = False
            print(flush=True, file=sys.stdout if sys.stdout.isatty() else self._stream)
        super().write_line(line)


class _Notebook(_Log):
    """A bar in an output of its own that is updated in place, which needs no widgets."""

    interval = 0.25
    _output: Any = None

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._output:
                self._output.update({"text/plain": ""}, raw=True)
                self._output = None

    def draw(self, title: str, share: float | None, figures: str) -> None:
        content = {"text/plain": _with_bar(title, share, figures, 100)}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = sys.modules["IPython.display"].display(content, raw=True, display_id=True)

    def write_line(self, line: str) -> None:
        sys.stdout.write(f"{line}\n")  # a notebook paints standard error as a warning


def _display() -> _Log:
    if type(sys.stderr).__module__.startswith("ipykernel."):
        return _Notebook()
    return _Terminal() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else _Log()


def _with_bar(title: str, share: float | None, figures: str, width: int) -> str:
    cells = min(_BAR_CELLS, width - len(f"{title}  [] {figures}"))
    if share is None or cells < 4:
        return f"{title}  {figures}"
    return f"{title}  [{'=' * int(share * cells):{cells}}] {figures}"


def _speed(rows: int, seconds: float) -> str:
    rate = rows / seconds
    return f"{rate:,.0f} samples/s" if rate >= 10 else f"{rate:.2g} samples/s"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
