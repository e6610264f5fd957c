"""One Trainer's calls of `fit` with one folder: when they write checkpoints, and how a rerun catches up with them."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from containers.modules.settings import real, whole
from containers.training.checkpoints.files import Content
from containers.training.checkpoints.folder import BY_FIT, Folder
from containers.training.checkpoints.identity import digest
from containers.training.checkpoints.places import Place
from containers.training.checkpoints.state import TrainingState
from parallel import DeferredInterrupt

Record = dict[str, Any]  # of a call of `fit`


@dataclass(frozen=True)
class Checkpoints:
    """A `checkpoint_dir` with other habits: one every so many `epochs` and `minutes`, of which `keep` are kept."""

    folder: str | os.PathLike[str]
    epochs: int = 1
    minutes: float = 10
    keep: int = 2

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
        self._writing: Future[None] | None = None

    @contextlib.contextmanager
    def during_call(self, habits: Checkpoints) -> Iterator["Run"]:
        self._folder, self._habits = Folder(self._place, BY_FIT), habits
        self._due = time.monotonic() + 60 * habits.minutes
        with self._folder.held(), ThreadPoolExecutor(1, "checkpoints") as self._writer:
            try:
                yield self
            finally:
                with DeferredInterrupt():
                    self.wait()

    # ---- catching up ----

    def catch_up(self, epochs: int) -> Record | None:
        """If the folder has got as far as this call, restore the Trainer, and return the call's record or summary."""
        newest, self._newest, saved = self._newest, None, None
        if not self._ahead and newest != self._folder.checkpoints()[:1] and (saved := self._folder.read_newest()):
            for ours, theirs in zip(self._finished, [*saved["finished"], saved["fit"]], strict=False):
                self._require_same_model(ours["model"], theirs)
            self._ahead = saved["finished"][len(self._finished) :]
        self._is_behind = bool(self._ahead)
        if self._ahead:
            return self._pass(epochs, saved)
        if not saved or len(saved["finished"]) < len(self._finished):
            return None
        if difference := self._state.difference_from(saved):
            raise self._refusal(difference)
        self._state.restore(saved)
        return dict(saved["fit"])

    def _pass(self, epochs: int, saved: Mapping[str, Any] | None) -> Record:
        """Go by a call that was finished. Its own weights are gone, so what comes between calls sees the newest."""
        ahead, self._ahead, deployment = self._ahead, [], self._state.deployment
        self._require_same_model(digest(self._state.identity), call := ahead[0])
        if call["asked"] != epochs:
            raise ValueError(
                f"{self._place} holds a run whose call {len(self._finished) + 1} of fit was for {call['asked']} epochs,"
                f" not {epochs}, and that has gone on to a later call; give this program a folder of its own"
            )
        if saved and not self._state.difference_from(saved):
            self._state.restore(saved)
        deployment.refresh()
        deployment.go_on_from(call["steps"], deployment.accumulation)
        self._state.epochs, self._ahead = call["epochs"], ahead[1:]
        return call

    def _require_same_model(self, ours: int, call: Record) -> None:
        if call["model"] != ours:
            raise self._refusal("its arrays have other names or shapes")

    def _refusal(self, difference: str) -> ValueError:
        return ValueError(
            f"{self._place} holds the run of another model: {difference}; give this one a folder of its own"
        )

    def finish(self, call: Record) -> None:
        self.wait()
        self._finished.append(call)
        self._newest = None if self._is_behind else self._folder.checkpoints()[:1]

    # ---- writing ----

    def is_due(self, epochs_done: int | None = None) -> bool:
        """Within an epoch, or at the end of one. A write that has failed meanwhile raises here."""
        if self._writing and self._writing.done():
            self.wait()
        return time.monotonic() >= self._due or (epochs_done is not None and epochs_done % self._habits.epochs == 0)

    def write(self, call: Mapping[str, Any]) -> None:
        """Only the copying holds training up, unless the last one is still being written."""
        self.wait()
        with self._state.deployment.lock:
            content = Content.of(self._state.capture() | {"finished": self._finished, "fit": call}).copy()
        self._writing = self._writer.submit(self._folder.add, content, self._habits.keep)
        self._due = time.monotonic() + 60 * self._habits.minutes

    def wait(self) -> None:
        if writing := self._writing:
            writing.exception()  # so that an interrupted wait can be taken up again
            self._writing = None
            writing.result()
