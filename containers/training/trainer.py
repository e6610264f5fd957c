"""The Trainer."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.structures import flatten
from containers.graph.values import Array
from containers.modules.loss import Loss
from containers.modules.module import Module
from containers.modules.optimizer import Optimizer
from containers.modules.randomness import pass_key
from containers.modules.settings import real, whole
from containers.planning.explanation import Explanation
from containers.planning.hardware import Cluster
from containers.reports.timings import Timings
from containers.training.data import Batch, Source, checked_weights, feed, is_batched, source_of
from containers.training.deployment import Deployment
from containers.training.history import History
from containers.training.objective import Metrics, Objective, Outcome, Tally
from containers.training.progress import FitProgress
from containers.training.steps import Purpose, Recipe, trace_step
from containers.training.strategies import Strategy
from parallel import Engine, engine_or_default

_TRAINING_BATCH, _INFERENCE_BATCH = 32, 256
_EVENTS = "on_fit_begin", "on_step_end", "on_epoch_end", "on_fit_end"


class Trainer:
    """Trains `model` with its weights and optimizer state resident on the engine's workers.

    `strategy="branch"` spreads the children of each outermost fan-out over the workers, `"data"` splits each batch
    among them, and `"mixed"` does both. `placement` pins module paths to workers. `seed` sets dropout and shuffling.
    Until the Trainer is closed, reading or calling the model sees the latest weights.
    """

    def __init__(
        self,
        model: Module,
        loss: Loss | Sequence[Any] | Mapping[Any, Any],
        optimizer: Optimizer | Sequence[Optimizer],
        *,
        engine: Engine | None = None,
        strategy: str = "auto",
        placement: Mapping[str, int] | None = None,
        seed: int = 0,
        metrics: Metrics = (),
        loss_weights: Any = None,
        clip_grad_norm: float | None = None,
        accumulate: int = 1,
        sync_batch_norm: bool = True,
        wire_dtype: str | None = None,
    ) -> None:
        self.engine, self.model, self.loss, self.optimizer = engine_or_default(engine), model, loss, optimizer
        self.optimizers: list[Any] = (
            list(optimizer) if isinstance(optimizer, list | tuple) and optimizer else [optimizer]
        )
        for given, kind in ((model, Module), *((own, Optimizer) for own in self.optimizers)):
            if not isinstance(given, kind):
                raise TypeError(f"expected an instance of {kind.__name__}, but got {given!r}")
        if clip_grad_norm is not None and not real("clip_grad_norm", clip_grad_norm):
            raise ValueError("clip_grad_norm must be above 0, or None")
        self._objective, self.metrics = Objective(loss, loss_weights), metrics
        self._objective.watch(metrics)
        self.seed, self.accumulate, self.epochs = whole("seed", seed, 0), whole("accumulate", accumulate), 0
        self._recipe = recipe = Recipe(model, self._objective, self.optimizers, clip_grad_norm, sync_batch_norm)
        recipe.groups()
        if wire_dtype not in (None, "bfloat16"):
            raise ValueError(f"wire_dtype must be 'bfloat16' or None, not {wire_dtype!r}")
        placer = Strategy(strategy, placement or {}, self.engine, recipe)
        self._deployment, self._is_stopping = Deployment(recipe, self.engine, placer, wire_dtype is not None), False
        weakref.finalize(self, self._deployment.abandon).atexit = False

    @property
    def steps(self) -> int:
        """How many batches it has trained on."""
        return self._deployment.steps

    @property
    def is_open(self) -> bool:
        return self._deployment.is_open

    def step(self, x: Any, y: Any, weights: Any = None) -> float:
        """Train on one batch, and return its loss. If this raises an error, no weight or statistic has changed."""
        batch = Batch(x, y, None if weights is None else checked_weights(weights))
        return self._objective.logs(self._step(batch, False, False).losses)["loss"]

    def _step(self, batch: Batch, gives_output: bool, ends_epoch: bool, coming: Batch | None = None) -> Outcome:
        updates = ends_epoch or self._deployment.accumulation.steps + 1 >= self.accumulate
        return self._deployment.step(pass_key(self.seed, self.steps), batch, gives_output, updates, coming)

    def fit(
        self,
        data: Any,
        *,
        epochs: int,
        batch_size: int | None = None,
        validation: Any = None,
        shuffle: bool = True,
        transform: Callable[..., Any] | None = None,
        callbacks: Iterable[Any] = (),
        progress: bool = True,
    ) -> History:
        """Train for more epochs, and return each one's losses and metrics, those of `validation` under "val_".

        `data` is `(x, y)` or `(x, y, weights)`, an iterable of such batches, `Columns`, or a Ray Dataset.
        """
        source, held_out = source_of(data, "data", batch_size, _TRAINING_BATCH, self.engine), None
        if validation is not None:
            size = None if is_batched(validation) else batch_size
            held_out = source_of(validation, "validation", size, _INFERENCE_BATCH, self.engine)
        callbacks, last = _checked_callbacks(callbacks), self.epochs + whole("epochs", epochs, 0)
        if epochs > 1 and any(own and own.is_one_shot for own in (source, held_out)):
            raise ValueError(f"a generator can be read only once, not for {epochs} epochs; pass a list or a DataLoader")
        self._rehearse(Purpose.STEP, source if transform is None else None)
        self._rehearse(Purpose.EVALUATE, held_out)
        for optimizer in self.optimizers:
            optimizer.expect_epochs(-(-(source.batches or 0) // self.accumulate))

        history, shown, self._is_stopping, has_failed = History(), FitProgress(progress), False, True
        history.first_epoch = self.epochs + 1
        _notify(callbacks, "on_fit_begin", self)
        try:
            while self.epochs < last and not self._is_stopping:
                with (
                    shown.epoch(f"epoch {self.epochs + 1}/{last}", source.rows, source.batches),
                    feed(source, seed=self.seed, epoch=self.epochs, shuffle=shuffle, transform=transform) as batches,
                ):
                    logs = self._train(batches, shown, [own for own in callbacks if hasattr(own, "on_step_end")])
                if held_out:
                    logs |= {f"val_{name}": value for name, value in self._evaluate(held_out).items()}
                history.add(logs)
                shown.summarize(logs)
                _notify(callbacks, "on_epoch_end", self, logs)
            has_failed = False
        finally:
            _notify(callbacks, "on_fit_end", self, failed=has_failed)
        return history

    def stop(self) -> None:
        """Have `fit` end its epoch after this step, and return. It is for callbacks."""
        self._is_stopping = True

    def _rehearse(self, purpose: Purpose, source: Source | None) -> None:
        for batch in source.samples() if source else ():
            self._deployment.rehearse(purpose, bool(self.metrics), batch)

    def _train(self, batches: Iterator[Batch], shown: FitProgress, callbacks: list[Any]) -> dict[str, float]:
        """One epoch. Its last batch ends any accumulation, so that none is left untrained."""
        tally = Tally(self._objective, self.metrics)
        looks_ahead = self.accumulate > 1 or self.engine.is_remote
        for batch, coming in (
            itertools.pairwise(itertools.chain(batches, [None]))
            if looks_ahead
            else zip(batches, itertools.repeat(None))
        ):
            assert batch
            tally.add(outcome := self._step(batch, tally.needs_outputs, coming is None, coming), batch.y)
            shown.advance(batch.rows, tally.loss)
            if callbacks:
                _notify(callbacks, "on_step_end", self, self._objective.logs(outcome.losses))
            if self._is_stopping:
                break
        self.epochs += 1
        for optimizer in self.optimizers:
            optimizer.end_epoch()
        self._deployment.refresh()  # so that a lost worker costs at most one epoch
        return tally.results()

    def evaluate(self, data: Any, *, batch_size: int | None = None) -> dict[str, float]:
        """The losses and metrics over all of `data`, in inference mode."""
        return self._evaluate(source_of(data, "data", batch_size, _INFERENCE_BATCH, self.engine))

    def _evaluate(self, source: Source) -> dict[str, float]:
        tally = Tally(self._objective, self.metrics)
        with feed(source) as batches:
            for batch in batches:
                tally.add(self._deployment.evaluate(batch, tally.needs_outputs), batch.y)
        return tally.results()

    def predict(self, x: Any, *, batch_size: int | None = None) -> Any:
        """The model's output for all rows of `x`, computed a batch at a time."""
        with feed(source_of(x, "x", batch_size, _INFERENCE_BATCH, self.engine, labelled=False)) as batches:
            first = next(batches)
            leaves, structure = flatten(self._deployment.predict(first.x))
            rest = [flatten(self._deployment.predict(batch.x))[0] for batch in batches]
        if not rest:
            return structure.build(leaves)
        return structure.build(map(np.concatenate, zip(leaves, *rest, strict=True), self._row_axes(first, leaves)))

    def _row_axes(self, batch: Batch, outputs: list[Array]) -> list[int]:
        """Where it is not plain from their shapes, the axes that grow with the batch."""
        if all([size % batch.rows == 0 for size in y.shape] == [True] + [False] * (y.ndim - 1) for y in outputs):
            return [0] * len(outputs)
        request = self._recipe.request(Purpose.PREDICT, True, batch)[0].with_rows(2 * batch.rows)
        axes = []
        for y, larger in zip(outputs, trace_step(self._recipe, request).sketch.outputs, strict=True):
            axes += (grown := [axis for axis, size in enumerate(y.shape) if size != larger.shape[axis]])
            if len(grown) != 1:
                raise ShapeError(
                    f"predict cannot join batches of an output of shape {y.shape}: no one axis has its rows"
                )
        return axes

    def explain(
        self, cluster: Cluster | None = None, *, batch: Any = None, batch_size: int | None = None
    ) -> Explanation:
        """What runs where and why, with the predicted time of a step. It is known from the first batch on.

        Given a `cluster`, a `batch` of `(x, y)` or a `batch_size`, it is the plan and the prediction for that. Only the
        batch's shapes are read, so the model need not fit here.
        """
        if batch is not None and not (isinstance(batch, tuple) and len(batch) == 2):
            raise TypeError("batch must be a pair (x, y)")
        rows = None if batch_size is None else whole("batch_size", batch_size)
        return self._deployment.explain(cluster, batch and Batch(*batch), rows)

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


def _checked_callbacks(given: Any) -> list[Any]:
    callbacks = list(given) if isinstance(given, Iterable) else [given]
    for callback in callbacks:
        if isinstance(callback, type) or not any(hasattr(callback, event) for event in _EVENTS):
            raise TypeError(f"a callback is an object with one of {', '.join(_EVENTS)}, but got {callback!r}")
    return callbacks


def _notify(callbacks: list[Any], event: str, trainer: Trainer, *logs: dict[str, float], **facts: bool) -> None:
    for callback in callbacks:
        if hasattr(callback, event):
            getattr(callback, event)(trainer, *map(dict, logs), **facts)
