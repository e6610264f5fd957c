"""What `fit` shows on standard error: a bar on a terminal or in a notebook, and one line per epoch."""

import time
from collections.abc import Mapping


class EpochProgress:
    def __init__(self, title: str, rows: int, visible: bool) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeRemainingColumn

        self._title, self._rows, self._began = title, rows, time.perf_counter()
        self._console = Console(stderr=True, quiet=not visible, highlight=False, markup=False)
        is_live = visible and (self._console.is_terminal or self._console.is_jupyter)
        columns = title, BarColumn(), "{task.percentage:3.0f}%", TimeRemainingColumn(), "loss {task.fields[loss]:.4f}"
        self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4, disable=not is_live)
        self._task = self._bar.add_task(title, total=rows, loss=float("nan"))

    def __enter__(self) -> "EpochProgress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self._seconds = time.perf_counter() - self._began

    def advance(self, rows: int, loss: float) -> None:
        if not self._bar.disable:
            self._bar.update(self._task, advance=rows, loss=loss)

    def summarize(self, logs: Mapping[str, float]) -> None:
        figures = "  ".join(f"{name} {value:.4f}" for name, value in logs.items())
        self._console.print(f"{self._title}  {figures}  {self._rows / self._seconds:,.0f} samples/s", soft_wrap=True)
