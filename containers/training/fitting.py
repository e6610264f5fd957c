"""One call of `fit`: its epochs, and where in them it is."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from containers.training.callbacks import Audience
from containers.training.checkpoints.identity import digest
from containers.training.checkpoints.run import Record, Run
from containers.training.checkpoints.state import TrainingState
from containers.training.data import Batch, Source
from containers.training.data.generators import capture_generators, restore_generators
from containers.training.history import History
from containers.training.objective import Outcome, Tally
from containers.training.progress import FitProgress
from parallel import DeferredInterrupt


@dataclass
class Routine:
    """What each epoch is made of."""

    data: Any
    source: Source
    feed: Callable[[], contextlib.AbstractContextManager[Iterator[Batch]]]
    rehearse: Callable[[], None]
    step: Callable[[Batch, bool, bool, Batch | None], Outcome]
    new_tally: Callable[[], Tally]
    validate: Callable[[], dict[str, float]]


class Fit:
    """Steps and ends of epochs are taken with interrupts deferred, so that between them it can always be recorded."""

    def __init__(
        self,
        state: TrainingState,
        routine: Routine,
        audience: Audience,
        epochs: int,
        run: Run | None,
        shown: FitProgress,
    ) -> None:
        self._state, self._routine, self._audience, self._asked, self._run = state, routine, audience, epochs, run
        self._shown, self.history, self.is_stopping = shown, History(), False
        self.history.first_epoch = state.epochs + 1
        self._rows, self._tally = 0, routine.new_tally()  # of this epoch so far
        self._generators = capture_generators(routine.data)  # as they were when it began
        self._is_recorded, self._is_torn = True, False  # a second Ctrl-C may tear a step from its count

    @property
    def _last(self) -> int:
        return self.history.first_epoch - 1 + self._asked

    def _summary(self) -> Record:
        """What a later run needs of a call that was finished."""
        return {
            "model": digest(self._state.identity),
            "asked": self._asked,
            "steps": self._state.deployment.steps,
            "epochs": self._state.epochs,
            "first_epoch": self.history.first_epoch,
            "history": {name: list(values) for name, values in self.history.items()},
        }

    def record(self) -> Record:
        position = {"rows": self._rows, "tally": self._tally.capture(), "generators": self._generators}
        return self._summary() | position | {"is_stopping": self.is_stopping, "callbacks": self._audience.capture()}

    def run(self, unfinished_epoch: Record | None) -> History:
        saved = self._run.catch_up(self._asked) if self._run else None
        if saved:
            self.history.update(saved["history"])
            self.history.first_epoch, self.is_stopping = saved["first_epoch"], saved.get("is_stopping", False)
        if self._run and saved and "rows" not in saved:  # only its summary is left, since a later call has begun
            self._run.finish(saved)
            return self.history
        if position := saved or unfinished_epoch:
            self._shown.note(f"resuming after step {self._state.deployment.steps}")
            self._rows, self._generators = position["rows"], position["generators"]
            self._tally.restore(position["tally"])
            restore_generators(self._generators, self._routine.data)
        self._routine.rehearse()
        self._run_epochs(saved["callbacks"] if saved else {})
        if self._run:
            self._run.finish(self._summary())
        return self.history

    def _run_epochs(self, callbacks: Mapping[str, Any]) -> None:
        has_failed = True
        self._audience.notify("on_fit_begin")
        try:
            self._audience.restore(callbacks)
            while self._state.epochs < self._last and (self._rows or not self.is_stopping):
                self._epoch()
            self._write_checkpoint()
            has_failed = False
        except (KeyboardInterrupt, SystemExit):
            with DeferredInterrupt():
                self._state.deployment.refresh()
                self._write_checkpoint()
            raise
        finally:
            self._audience.notify("on_fit_end", failed=has_failed)

    def _write_checkpoint(self) -> None:
        if self._run and not (self._is_recorded or self._is_torn) and self._state.deployment.is_open:
            self._run.write(self.record())
            self._is_recorded = True

    def _epoch(self) -> None:
        routine, shown = self._routine, self._shown
        self._state.deployment.regroup()
        with (
            shown.epoch(f"epoch {self._state.epochs + 1}/{self._last}", routine.source.rows, routine.source.batches),
            routine.feed() as batches,
        ):
            self._train(self._untrained(batches))
        logs = self._tally.results() | {f"val_{name}": value for name, value in routine.validate().items()}
        with DeferredInterrupt():
            self._is_torn = True
            self._state.epochs += 1
            for optimizer in self._state.recipe.optimizers:
                optimizer.end_epoch()
            self.history.add(logs)
            self._rows, self._tally = 0, routine.new_tally()
            self._is_torn, self._is_recorded = False, False
            shown.summarize(logs)
            try:
                self._audience.notify("on_epoch_end", logs)
            finally:
                self._generators = capture_generators(routine.data)
        if self._run and self._run.is_due(self._state.epochs):
            self._write_checkpoint()

    def _untrained(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The others are read again and dropped, since a loader or a transform has no other way of getting there."""
        left = self._rows
        for batch in batches:
            if (left := left - batch.rows) < 0:
                return itertools.chain([batch], batches)
            self._shown.skip(batch.rows)
        return iter(())

    def _train(self, batches: Iterator[Batch]) -> None:
        """The last batch ends any accumulation, so that none is left untrained."""
        tally, step, objective = self._tally, self._routine.step, self._state.recipe.objective
        is_watched = self._audience.listens_to("on_step_end")
        for batch, coming in () if self.is_stopping else itertools.pairwise(itertools.chain(batches, [None])):
            assert batch
            with DeferredInterrupt():
                self._is_torn = True
                tally.add(outcome := step(batch, tally.needs_outputs, coming is None, coming), batch.y)
                self._rows, self._is_torn, self._is_recorded = self._rows + batch.rows, False, False
                if is_watched:
                    self._audience.notify("on_step_end", objective.logs(outcome.losses))
            self._shown.advance(batch.rows, tally.loss)
            if self._run and self._run.is_due():
                self._write_checkpoint()
            if self.is_stopping:
                break
