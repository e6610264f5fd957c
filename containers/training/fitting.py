"""One call of `fit`: its epochs, and where in them it is."""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from containers.graph.structures import flatten
from containers.training.callbacks import Audience
from containers.training.checkpoints.identity import digest
from containers.training.checkpoints.run import Record, Run
from containers.training.checkpoints.state import TrainingState
from containers.training.data import Batch, Source
from containers.training.data.generators import capture_generators, restore_generators
from containers.training.history import History
from containers.training.objective import Outcome, Tally
from containers.training.progress import FitProgress
from containers.training.recovery import LOG
from parallel import DeferredInterrupt

_OPENING_ROWS = 8  # that tell one order of the data from another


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
        self._generators: dict[str, Any] = {}  # as they were when it began
        self._opening = 0  # a checksum of its first batch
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
        return self._summary() | {
            "rows": self._rows,
            "opening": self._opening,
            "generators": self._generators,
            "tally": self._tally.capture(),
            "is_stopping": self.is_stopping,
            "callbacks": self._audience.capture(),
        }

    def run(self, unfinished_epoch: Record | None) -> History:
        has_failed = True
        self._routine.rehearse()
        self._audience.notify("on_fit_begin")
        try:
            self._generators = capture_generators(self._routine.data)
            # Only now, since a checkpoint has in it whatever the callbacks did when the call first began.
            if saved := self._run and self._run.catch_up(self._asked):
                self._resume(saved)
            elif unfinished_epoch:
                self._go_to(unfinished_epoch)
            while self._state.epochs < self._last and (self._rows or not self.is_stopping):
                self._epoch()
            self._write_checkpoint()
            has_failed = False
        except KeyboardInterrupt, SystemExit:
            with DeferredInterrupt():
                self._state.deployment.refresh()
                self._write_checkpoint()
            raise
        finally:
            self._audience.notify("on_fit_end", failed=has_failed)
        if self._run:
            self._run.finish(self._summary())
        return self.history

    def _resume(self, saved: Record) -> None:
        """From a call's record, or from its summary if nothing else of it is left."""
        self.history.update(saved["history"])
        self.history.first_epoch = saved["first_epoch"]
        self.is_stopping = saved.get("is_stopping", True) and self._asked <= saved["asked"]
        if "rows" in saved:
            self._go_to(saved)
            self._audience.restore(saved["callbacks"])
            if self.is_stopping and not self._rows:
                self._shown.note("this run was stopped by a callback; more epochs would make it go on")

    def _go_to(self, position: Record) -> None:
        self._shown.note(f"resuming after step {self._state.deployment.steps}")
        self._rows, self._generators, self._opening = position["rows"], position["generators"], position["opening"]
        self._tally.restore(position["tally"])
        self._routine.rehearse()
        restore_generators(self._generators, self._routine.data)

    def _write_checkpoint(self) -> None:
        if self._run and not (self._is_recorded or self._is_torn) and self._state.deployment.is_open:
            with DeferredInterrupt():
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
            if left == self._rows:
                self._note_opening(batch)
            if (left := left - batch.rows) < 0:
                return itertools.chain([batch], batches)
            self._shown.skip(batch.rows)
        return iter(())

    def _note_opening(self, batch: Batch) -> None:
        earlier, self._opening = self._opening, 0
        for leaf in flatten((batch.x, batch.y))[0]:
            self._opening = zlib.crc32(b"" if leaf is None else leaf[:_OPENING_ROWS].tobytes(), self._opening)
        if self._rows and earlier != self._opening:
            LOG.warning(
                "the data does not begin as it did before the interruption, so this epoch may drop or repeat rows"
            )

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
