"""A model's layers drawn as SVG."""

import os
from pathlib import Path

from containers.reports.visits import Trace


class Picture:
    """A notebook shows it; `svg` is its text."""

    def __init__(self, trace: Trace) -> None:
        self.svg = _draw(trace)

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg


def _draw(trace: Trace) -> str:
    raise NotImplementedError
