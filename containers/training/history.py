"""What `fit` returns."""

import functools
import io
import math
import os
from collections.abc import Mapping
from typing import Any

from containers.formats.extras import import_extra

_PANELS_PER_ROW = 3
_PANEL_INCHES = 4.2, 3.2


class History(dict[str, list[float]]):
    """A list of values per logged name, one for each epoch from `first_epoch` on."""

    first_epoch = 1

    def add(self, logs: Mapping[str, float]) -> None:
        """Append one epoch's logs. A figure that an epoch lacks is NaN there."""
        epochs = max(map(len, self.values()), default=0)
        for name in {**self, **logs}:
            self.setdefault(name, [math.nan] * epochs).append(float(logs.get(name, math.nan)))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib Figure with one panel for the loss and for each metric. With `path`, it is also saved there."""
        if not self:
            raise ValueError("there is nothing to plot: the history holds no epoch")
        names = list(dict.fromkeys(name.removeprefix("val_") for name in self))
        rows = math.ceil(len(names) / _PANELS_PER_ROW)
        columns = math.ceil(len(names) / rows)
        size = columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]
        figure = import_extra("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
        for position, name in enumerate(names, 1):
            self._draw(figure.add_subplot(rows, columns, position), name)
        # A notebook only learns to show figures when pyplot starts its backend.
        figure._repr_png_ = functools.partial(_as_png, figure)
        if path is not None:
            figure.savefig(path)
        return figure

    def _draw(self, panel: Any, name: str) -> None:
        for key, label, color in ((name, "training", "C0"), (f"val_{name}", "validation", "C1")):
            if key in self:
                epochs = range(self.first_epoch, self.first_epoch + len(self[key]))
                panel.plot(epochs, self[key], label=label, color=color, marker=".")
        panel.set_title(name, parse_math=False, usetex=False)
        panel.set_xlabel("epoch")
        panel.locator_params("x", integer=True, min_n_ticks=1)
        panel.ticklabel_format(useOffset=False)
        panel.grid(alpha=0.3)
        panel.legend()


def _as_png(figure: Any) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()
