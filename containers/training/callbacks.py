"""The callbacks of `fit`, and ready-made ones.

A callback is any object with some of `on_fit_begin(trainer)`, `on_step_end(trainer, logs)`,
`on_epoch_end(trainer, logs)` and `on_fit_end(trainer, failed)`. One with `state_dict()` and
`load_state_dict(state)` is kept in checkpoints.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from containers.formats.extras import import_extra
from containers.modules.settings import real, whole

_ENDINGS = {"min": ("loss", "mae", "error"), "max": ("accuracy", "auc")}
_EVENTS = "on_fit_begin", "on_step_end", "on_epoch_end", "on_fit_end"


class Audience:
    """The callbacks of one call."""

    def __init__(self, given: Any, trainer: Any) -> None:
        self._callbacks, self._trainer = list(given) if isinstance(given, Iterable) else [given], trainer
        counts, self._stateful = Counter[str](), dict[str, Any]()
        for callback in self._callbacks:
            if isinstance(callback, type) or not any(hasattr(callback, event) for event in _EVENTS):
                raise TypeError(f"a callback is an object with one of {', '.join(_EVENTS)}, but got {callback!r}")
            counts[kind := type(callback).__name__] += 1
            if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
                raise TypeError(f"{kind} must have both state_dict and load_state_dict, or neither")
            if hasattr(callback, "state_dict"):
                self._stateful[f"{kind} {counts[kind]}"] = callback

    def listens_to(self, event: str) -> bool:
        return any(hasattr(callback, event) for callback in self._callbacks)

    def notify(self, event: str, *logs: Mapping[str, float], **facts: bool) -> None:
        for callback in self._callbacks:
            if hasattr(callback, event):
                getattr(callback, event)(self._trainer, *map(dict, logs), **facts)

    def capture(self) -> dict[str, Any]:
        return {name: callback.state_dict() for name, callback in self._stateful.items()}

    def restore(self, saved: Mapping[str, Any]) -> None:
        for name, callback in self._stateful.items():
            if name in saved:
                callback.load_state_dict(saved[name])


class EarlyStopping:
    """Ends a fit once `monitor` has not beaten its best by more than `min_delta` for `patience` epochs in a row.

    With `restore_best_weights`, the model is left as it was after `best_epoch`, unless the fit raised an error.
    `best`, `best_epoch` and `stopped_epoch` describe the latest fit, and are None until there is something to tell.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        *,
        patience: int = 3,
        min_delta: float = 0.0,
        mode: str | None = None,
        restore_best_weights: bool = True,
    ) -> None:
        if not isinstance(monitor, str):
            raise TypeError(f"monitor must be a name such as 'val_loss', not {monitor!r}")
        if mode is None:
            mode = next((mode for mode, endings in _ENDINGS.items() if monitor.lower().endswith(endings)), None)
            if mode is None:
                raise ValueError(f"it is not clear whether '{monitor}' should fall or rise: pass mode='min' or 'max'")
        if mode not in _ENDINGS:
            raise ValueError(f"mode must be 'min' or 'max', not {mode!r}")
        self.monitor, self.mode, self.restore_best_weights = monitor, mode, restore_best_weights
        self.patience, self.min_delta = whole("patience", patience, 0), real("min_delta", min_delta)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.best: float | None = None
        self.best_epoch: int | None = None
        self.stopped_epoch: int | None = None
        self._best_state: Mapping[str, Any] | None = None
        self._waited = 0

    def on_fit_begin(self, trainer: Any) -> None:
        self._start_afresh()

    def state_dict(self) -> dict[str, Any]:
        epochs = {"best_epoch": self.best_epoch, "stopped_epoch": self.stopped_epoch, "waited": self._waited}
        return {"best": self.best, "best_state": self._best_state, **epochs}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self.best_epoch, self.stopped_epoch = state["best"], state["best_epoch"], state["stopped_epoch"]
        self._best_state, self._waited = state["best_state"], state["waited"]

    def on_epoch_end(self, trainer: Any, logs: Mapping[str, float]) -> None:
        if self.monitor not in logs:
            hint = "; pass validation= to fit" if self.monitor.removeprefix("val_") in logs else ""
            raise ValueError(f"EarlyStopping monitors '{self.monitor}', but the logs hold only {list(logs)}{hint}")
        self.stopped_epoch = None
        if self._improves(value := logs[self.monitor]):
            self.best, self.best_epoch, self._waited = value, trainer.epochs, 0
            if self.restore_best_weights:
                self._best_state = trainer.model.state_dict()
            return
        self._waited += 1
        if self._waited >= self.patience:
            self.stopped_epoch = trainer.epochs
            trainer.stop()

    def _improves(self, value: float) -> bool:
        if self.best is None:
            return not math.isnan(value)
        return (self.best - value if self.mode == "min" else value - self.best) > self.min_delta

    def on_fit_end(self, trainer: Any, failed: bool = False) -> None:
        state, self._best_state = self._best_state, None
        if state is not None and not failed:
            trainer.model.load_state_dict(state)


class TensorBoard:
    """Writes the loss and learning rates `every` so many steps, and all logs after each epoch, for TensorBoard."""

    def __init__(self, log_dir: str | os.PathLike[str], *, every: int = 50) -> None:
        self.log_dir, self.every = os.fspath(log_dir), whole("every", every)
        self._open = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard").EventFileWriter
        self._writer: Any = None

    def on_fit_begin(self, trainer: Any) -> None:
        self._writer = self._open(self.log_dir)

    def on_step_end(self, trainer: Any, logs: Mapping[str, float]) -> None:
        if trainer.steps % self.every == 0:
            optimizers = trainer.optimizers
            rates = {
                f"learning_rate/{index}" if len(optimizers) > 1 else "learning_rate": optimizer.rate
                for index, optimizer in enumerate(optimizers)
            }
            self._write("step", trainer.steps, {**logs, **rates})

    def on_epoch_end(self, trainer: Any, logs: Mapping[str, float]) -> None:
        self._write("epoch", trainer.epochs, logs)
        self._writer.flush()

    def on_fit_end(self, trainer: Any, failed: bool = False) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:  # the fit may have failed before this callback's turn to begin
            writer.close()

    def _write(self, unit: str, count: int, figures: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        values = [{"tag": f"{unit}/{name}", "simple_value": value} for name, value in figures.items()]
        self._writer.add_event(Event(wall_time=time.time(), step=count, summary={"value": values}))
