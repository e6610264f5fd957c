"""One Trainer's calls of `fit` with one folder: when they write checkpoints, and how a rerun catches up with them."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from containers.modules.settings import real, whole
from containers.training.checkpoints.files import Content, Damaged, read
from containers.training.checkpoints.folder import BY_FIT, Folder
from containers.training.checkpoints.identity import digest
from containers.training.checkpoints.places import Place
from containers.training.checkpoints.state import TrainingState
from containers.training.recovery import LOG
from parallel import DeferredInterrupt

Record = dict[str, Any]  # of a call of `fit`

KEEP = 2
STAGES = 8  # so many calls keep their last checkpoint for good. More are a loop, whose every turn would fill the disk


@dataclass(frozen=True)
class Checkpoints:
    """A `checkpoint_dir` with other habits: one every so many `epochs` and `minutes`, of which `keep` are kept."""

    folder: str | os.PathLike[str]
    epochs: int = 1
    minutes: float = 10
    keep: int = KEEP

    def __post_init__(self) -> None:
        if not isinstance(self.folder, str | os.PathLike):
            raise TypeError(f"checkpoints go to a path or a URI, not to {self.folder!r}")
        whole("epochs", self.epochs), real("minutes", self.minutes), whole("keep", self.keep)


class Run:
    def __init__(self, place: Place, state: TrainingState) -> None:
        self._place, self._state = place, state
        self._finished: list[Record] = []  # by this Trainer, or passed by it
        self._ahead: list[Record] = []  # finished before the checkpoint that it has read, and not yet passed
        self._newest: list[Place] | None = None  # in the folder when its last call finished
        self._end: str | None = None  # this call's latest checkpoint
        self._writing: Future[str] | None = None
        self._has_warned = False
        self.folder: Folder | None = None  # during a call

    @contextlib.contextmanager
    def during_call(self, habits: Checkpoints) -> Iterator[Run]:
        self._habits, self._due = habits, time.monotonic() + 60 * habits.minutes
        with (folder := Folder(self._place, BY_FIT)).held(), ThreadPoolExecutor(1, "checkpoints") as self._writer:
            try:
                self.folder = folder
                yield self
            finally:
                self.folder = None
                with DeferredInterrupt():
                    self.wait()

    # ---- catching up ----

    def catch_up(self, epochs: int) -> Record | None:
        """If the folder has got as far as this call, restore the Trainer, and return the call's record or summary."""
        assert self.folder
        newest, self._newest, self._end = self._newest, None, None
        if not self._ahead and newest != self.folder.checkpoints()[:1] and (found := self.folder.read_newest()):
            name, saved = found
            for ours, theirs in zip(self._finished, [*saved["finished"], saved["fit"]], strict=False):
                self._require_same_model(ours["model"], theirs)
            if len(saved["finished"]) == len(self._finished):
                return self._resume(name, saved)
            self._ahead = saved["finished"][len(self._finished) :]
        return self._pass(epochs) if self._ahead else None

    def _resume(self, name: str, saved: Mapping[str, Any]) -> Record:
        if difference := self._state.difference_from(saved):
            raise self._refusal(difference)
        self._state.restore(saved)
        self._end = name
        return dict(saved["fit"])

    def _pass(self, epochs: int) -> Record:
        """Go by a call that was finished: to its own last checkpoint, so that what follows it sees the same weights."""
        call, deployment = self._ahead[0], self._state.deployment
        self._require_same_model(digest(self._state.identity), call)
        if call["asked"] != epochs:
            raise ValueError(
                f"{self._place} holds a run whose call {len(self._finished) + 1} of fit was for {call['asked']} epochs,"
                f" not {epochs}, and that has gone on to a later call; give this program a folder of its own"
            )
        with contextlib.suppress(Damaged):
            return self._resume(call["end"], read(self._place / call["end"])) if epochs else call
        if not self._has_warned:
            self._has_warned = True
            LOG.warning(
                "%s no longer has the weights from call %d of fit, so until the run has caught up, the code between"
                " calls sees the newest ones",
                self._place,
                len(self._finished) + 1,
            )
            assert self.folder
            if (newest := self.folder.read_newest()) and not self._state.difference_from(newest[1]):
                self._state.restore(newest[1])
        deployment.refresh()
        deployment.go_on_from(call["steps"], deployment.accumulation)
        self._state.epochs = call["epochs"]
        return call

    def _require_same_model(self, ours: int, call: Record) -> None:
        if call["model"] != ours:
            raise self._refusal("its arrays have other names or shapes")

    def _refusal(self, difference: str) -> ValueError:
        return ValueError(
            f"{self._place} holds the run of another model: {difference}; give this one a folder of its own"
        )

    def finish(self, summary: Record) -> None:
        assert self.folder
        self.wait()
        self._newest = None if self._ahead else self.folder.checkpoints()[:1]
        self._finished.append(self._ahead.pop(0) if self._ahead else summary | {"end": self._end})

    # ---- writing ----

    def is_due(self, epochs_done: int | None = None) -> bool:
        """Within an epoch, or at the end of one. A write that has failed meanwhile raises here."""
        if self._writing and self._writing.done():
            self.wait()
        return time.monotonic() >= self._due or (epochs_done is not None and epochs_done % self._habits.epochs == 0)

    def write(self, call: Mapping[str, Any]) -> None:
        """Only the copying holds training up, unless the last one is still being written."""
        assert self.folder
        self.wait()
        with self._state.deployment.lock:
            content = Content.of(self._state.capture() | {"finished": self._finished, "fit": call}).copy()
        spared = {own["end"] for own in self._finished[:STAGES]}
        self._writing = self._writer.submit(self.folder.add, content, self._habits.keep, spared)
        self._due = time.monotonic() + 60 * self._habits.minutes

    def wait(self) -> None:
        if writing := self._writing:
            writing.exception()  # so that an interrupted wait can be taken up again
            self._writing = None
            self._end = writing.result()
