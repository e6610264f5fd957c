"""The Trainer."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from containers.graph.structures import flatten
from containers.modules.losses import Loss
from containers.modules.module import Module
from containers.modules.optimizers import Optimizer
from containers.modules.randomness import pass_key
from containers.modules.settings import whole
from containers.reports.placement import PlacementReport
from containers.reports.timings import Timings
from containers.training.data import Batches
from containers.training.deployment import Deployment, Purpose
from containers.training.metrics import Metric, Tally
from containers.training.progress import EpochProgress
from parallel import Engine, engine_or_default

_TRAINING_BATCH, _INFERENCE_BATCH = 32, 256


class Trainer:
    """Trains `model` with its weights and optimizer state resident on the engine's workers.

    `strategy="branch"` spreads the children of each outermost `Concat` over the workers; `"auto"` does so where that
    saves more than its messages cost. `placement` pins module paths to workers. `seed` sets dropout and shuffling.
    Until the Trainer is closed, reading or calling the model sees the latest weights.
    """

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        *,
        engine: Engine | None = None,
        strategy: str = "auto",
        placement: Mapping[str, int] | None = None,
        seed: int = 0,
        metrics: Sequence[Metric] = (),
    ) -> None:
        self.engine = engine_or_default(engine)
        for given, kind in ((model, Module), (loss, Loss), (optimizer, Optimizer)):
            if not isinstance(given, kind):
                raise TypeError(f"expected an instance of {kind.__name__}, but got {given!r}")
        if classes := [metric.__name__ for metric in metrics if isinstance(metric, type)]:
            raise TypeError(f"a metric must be an instance: write {classes[0]}()")
        if strategy not in ("auto", "branch"):
            raise ValueError(f"strategy must be 'auto' or 'branch', not {strategy!r}")
        for path, worker in (pins := dict(placement or {})).items():
            model.get_submodule(path)
            if whole(f"the worker of '{path}'", worker, 0) >= self.engine.workers:
                raise ValueError(
                    f"placement puts '{path}' on worker {worker}, but there are {self.engine.workers} workers"
                )
        self.model, self.loss, self.optimizer = model, loss, optimizer
        self.seed, self.metrics, self.epochs = whole("seed", seed, 0), list(metrics), 0
        self._deployment = Deployment(model, loss, optimizer, self.engine, strategy == "branch", pins)
        weakref.finalize(self, self._deployment.abandon).atexit = False

    @property
    def steps(self) -> int:
        """How many steps it has taken."""
        return self._deployment.steps

    def step(self, x: Any, y: Any) -> float:
        """Train on one batch, and return its loss. If this raises an error, no weight or statistic has changed."""
        return self._deployment.step(pass_key(self.seed, self.steps), x, y, watched=False)[0]

    def fit(
        self,
        data: Any,
        *,
        epochs: int,
        batch_size: int | None = None,
        validation: Any = None,
        shuffle: bool = True,
        callbacks: Iterable[Any] = (),
        progress: bool = True,
    ) -> dict[str, list[float]]:
        """Train on `(inputs, targets)`, and return each epoch's loss and metrics, those of `validation` under "val_".

        A callback has `on_step_end(trainer, logs)`, `on_epoch_end(trainer, logs)`, or both.
        """
        batches = Batches.of_pairs(data, _TRAINING_BATCH if batch_size is None else batch_size, "data")
        held_out = (
            None if validation is None else Batches.of_pairs(validation, batch_size or _INFERENCE_BATCH, "validation")
        )
        callbacks, last = list(callbacks), self.epochs + whole("epochs", epochs, 0)
        for x, y in batches.each_shape():
            self._deployment.rehearse(Purpose.WATCHED_STEP if self.metrics else Purpose.STEP, x, y)
        for x, y in held_out.each_shape() if held_out else ():
            self._deployment.rehearse(Purpose.EVALUATE, x, y)
        history: dict[str, list[float]] = {}
        while self.epochs < last:
            order = np.random.default_rng([self.seed, self.epochs]).permutation(batches.rows) if shuffle else None
            tally = Tally(self.metrics)
            with EpochProgress(f"epoch {self.epochs + 1}/{last}", batches.rows, progress) as bar:
                for (x, y), rows in batches.each(order):
                    loss, output = self._deployment.step(pass_key(self.seed, self.steps), x, y, bool(self.metrics))
                    tally.add(loss, self.loss.weight_of(y, rows), output, y)
                    bar.advance(rows, tally.loss)
                    self._notify(callbacks, "on_step_end", {"loss": loss})
            self.epochs += 1
            self._deployment.refresh()  # so that a lost worker costs at most one epoch
            logs = tally.results()
            if held_out:
                logs |= {f"val_{name}": value for name, value in self._evaluate(held_out).items()}
            for name, value in logs.items():
                history.setdefault(name, []).append(value)
            bar.summarize(logs)
            self._notify(callbacks, "on_epoch_end", logs)
        return history

    def _notify(self, callbacks: list[Any], event: str, logs: dict[str, float]) -> None:
        for callback in callbacks:
            if hasattr(callback, event):
                getattr(callback, event)(self, dict(logs))

    def evaluate(self, data: Any, *, batch_size: int | None = None) -> dict[str, float]:
        """The loss and metrics over all of `(inputs, targets)`, in inference mode."""
        return self._evaluate(Batches.of_pairs(data, _INFERENCE_BATCH if batch_size is None else batch_size, "data"))

    def _evaluate(self, batches: Batches) -> dict[str, float]:
        tally = Tally(self.metrics)
        for (x, y), rows in batches.each():
            loss, output = self._deployment.evaluate(x, y)
            tally.add(loss, self.loss.weight_of(y, rows), output, y)
        return tally.results()

    def predict(self, x: Any, *, batch_size: int | None = None) -> Any:
        """The model's output for all rows of `x`, computed a batch at a time."""
        batches = Batches(x, _INFERENCE_BATCH if batch_size is None else batch_size)
        results = [flatten(self._deployment.predict(batch)) for batch, _ in batches.each()]
        return results[0][1].build(map(np.concatenate, zip(*(leaves for leaves, _ in results), strict=True)))

    def explain(self) -> PlacementReport:
        """Which worker runs which branches. It is known from the first batch on."""
        return self._deployment.report()

    def timings(self, reset: bool = False) -> Timings:
        """Where the workers have spent their time, by module and by type. `reset` starts the count again."""
        return self._deployment.timings(reset)

    def close(self) -> None:
        """Bring the weights and optimizer state home, and let go of the model. The engine stays open."""
        self._deployment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
