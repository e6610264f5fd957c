"""The Trainer."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from containers.training.callbacks import Audience
from containers.training.checkpoints import by_hand
from containers.training.checkpoints.folder import BY_FIT, BY_HAND, Folder
from containers.training.checkpoints.places import Place
from containers.training.checkpoints.run import Checkpoints, Record, Run
from containers.training.checkpoints.state import TrainingState
from containers.training.data import Batch, Source, checked_weights, feed, is_batched, source_of
from containers.training.deployment import Deployment
from containers.training.fitting import Fit, Routine
from containers.training.history import History
from containers.training.objective import Metrics, Objective, Outcome, Tally
from containers.training.progress import FitProgress
from containers.training.steps import Purpose, Recipe, trace_step
from containers.training.strategies import Strategy
from parallel import Engine, OrderlyInterrupt, engine_or_default

_TRAINING_BATCH, _INFERENCE_BATCH = 32, 256


class Trainer:
    """Trains `model` with its weights and optimizer state resident on the engine's workers.

    `strategy="branch"` spreads the children of each outermost fan-out over the workers, `"data"` splits each batch
    among them, and `"mixed"` does both. `placement` pins module paths to workers. `seed` sets dropout and shuffling.
    Until the Trainer is closed, reading or calling the model sees the latest weights. A lost worker is recovered
    from, up to `max_restarts` times with no progress in between.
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
        max_restarts: int = 3,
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
        seed, self.accumulate = whole("seed", seed, 0), whole("accumulate", accumulate)
        if wire_dtype not in (None, "bfloat16"):
            raise ValueError(f"wire_dtype must be 'bfloat16' or None, not {wire_dtype!r}")
        if sync_batch_norm not in (True, False):
            raise ValueError(f"sync_batch_norm must be True or False, not {sync_batch_norm!r}")
        exchanges = sync_batch_norm, wire_dtype is not None
        self._recipe = recipe = Recipe(model, self._objective, self.optimizers, clip_grad_norm, *exchanges)
        recipe.groups()
        placer = Strategy(strategy, placement or {}, self.engine, recipe)
        restarts = whole("max_restarts", max_restarts, 0)
        self._deployment = Deployment(recipe, self.engine, placer, restarts)
        self._state, self._runs = TrainingState(recipe, self._deployment, seed), dict[str, Run]()
        self._fit: Fit | None = None
        self._unfinished_epoch: Record | None = None  # of a checkpoint that was loaded
        self._loaded: Place | None = None
        self._signals = contextlib.ExitStack()
        weakref.finalize(self, self._deployment.abandon).atexit = False

    @property
    def steps(self) -> int:
        """How many batches it has trained on."""
        return self._deployment.steps

    @property
    def epochs(self) -> int:
        """How many epochs `fit` has finished."""
        return self._state.epochs

    @property
    def seed(self) -> int:
        return self._state.seed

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
        checkpoint_dir: str | os.PathLike[str] | Checkpoints | None = None,
        progress: bool = True,
    ) -> History:
        """Train for more epochs, and return each one's losses and metrics, those of `validation` under "val_".

        `data` is `(x, y)` or `(x, y, weights)`, an iterable of such batches, `Columns`, or a Ray Dataset. With
        `checkpoint_dir`, a path or a URI, running the same program again resumes where it stopped.
        """
        source, held_out = source_of(data, "data", batch_size, _TRAINING_BATCH, self.engine), None
        if validation is not None:
            size = None if is_batched(validation) else batch_size
            held_out = source_of(validation, "validation", size, _INFERENCE_BATCH, self.engine)
        audience, epochs = Audience(callbacks, self), whole("epochs", epochs, 0)
        if epochs > 1 and any(own and own.is_one_shot for own in (source, held_out)):
            raise ValueError(f"a generator can be read only once, not for {epochs} epochs; pass a list or a DataLoader")
        routine = Routine(
            data,
            source,
            lambda: feed(source, seed=self.seed, epoch=self.epochs, shuffle=shuffle, transform=transform),
            lambda: self._rehearse(source, transform is None, held_out),
            self._step,
            lambda: Tally(self._objective, self.metrics),
            lambda: self._evaluate(held_out) if held_out else {},
        )
        with OrderlyInterrupt(), self._run_in(checkpoint_dir) as run:
            self._fit = fit = Fit(self._state, routine, audience, epochs, run, FitProgress(progress))
            try:
                unfinished, self._unfinished_epoch = self._unfinished_epoch, None
                return fit.run(unfinished)
            finally:
                self._fit = None

    def _run_in(self, folder: Any) -> contextlib.AbstractContextManager[Run | None]:
        self._deployment.require_open()
        if folder is None:
            return contextlib.nullcontext()
        habits = folder if isinstance(folder, Checkpoints) else Checkpoints(folder)
        place = Place.named(habits.folder)
        if self._loaded and self._loaded in Folder(place, BY_FIT).checkpoints()[1:]:
            raise ValueError(f"{place} has gone past {self._loaded.name}, which was loaded; go on in a new folder")
        self._loaded = None
        return self._runs.setdefault(str(place), Run(place, self._state)).during_call(habits)

    def stop(self) -> None:
        """Have `fit` end its epoch after this step, and return. It is for callbacks."""
        if self._fit:
            self._fit.is_stopping = True

    def _rehearse(self, source: Source, has_samples: bool, held_out: Source | None) -> None:
        for purpose, own in (Purpose.STEP, source if has_samples else None), (Purpose.EVALUATE, held_out):
            for batch in own.samples() if own else ():
                self._deployment.rehearse(purpose, bool(self.metrics), batch)
        for optimizer in self.optimizers:
            optimizer.expect_epochs(-(-(source.batches or 0) // self.accumulate))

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
        pieces = zip(leaves, *rest, strict=True)
        return structure.build(map(np.concatenate, pieces, self._row_axes(first, leaves), strict=True))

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

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Write all that training needs to go on into a folder, given as a path or a URI. It keeps the last two."""
        place, call = Place.named(path), self._fit.record() if self._fit else self._unfinished_epoch
        if (run := self._runs.get(str(place))) and run.folder:
            run.wait()
            return by_hand.save(run.folder.for_kind(BY_HAND), self._state, call)
        with (folder := Folder(place, BY_HAND)).held():
            return by_hand.save(folder, self._state, call)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Go on from the newest checkpoint in a folder, or from a numbered one. If it cannot, nothing changes."""
        call = by_hand.load(place := Place.named(path), self._state)
        self._loaded = place
        self._unfinished_epoch = call if call and call["rows"] else None

    def close(self) -> None:
        """Bring the weights and optimizer state home, and let go of the model. The engine stays open."""
        self._deployment.close()

    def __enter__(self) -> Self:
        self._signals.enter_context(OrderlyInterrupt())
        return self

    def __exit__(self, *_: object) -> None:
        with self._signals:
            self.close()
