"""Trying again when a worker is lost."""

import functools
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from parallel import WorkerError

LOG = logging.getLogger("branchwise")


class Recovering(ABC):
    """Something whose `surviving` methods either take effect or leave all as it was, and so can be tried again."""

    def __init__(self, max_restarts: int) -> None:
        self.max_restarts, self.lock = max_restarts, threading.RLock()
        self._is_trying = False

    @abstractmethod
    def _is_in_order(self) -> bool: ...

    @abstractmethod
    def _note_loss(self) -> str:
        """Returns what recovery will do."""

    @abstractmethod
    def _recover(self) -> None: ...

    @abstractmethod
    def _give_up(self) -> str:
        """Returns what is left."""

    def _persist(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """A call that succeeds is progress, so each has its own count of restarts."""
        restarts = 0
        while True:
            try:
                if not self._is_in_order():
                    self._recover_or_give_up(restarts)
                return method(self, *arguments)
            except WorkerError as error:
                remedy = self._note_loss()
                if self._is_in_order():  # it has given up already
                    raise
                if restarts == self.max_restarts:
                    tries = f", also after {restarts} restarts" if restarts else ""
                    raise WorkerError(f"{error}{tries}; {self._give_up()}") from error
                restarts += 1
                LOG.warning("%s; %s (restart %d of %d)", error, remedy, restarts, self.max_restarts)

    def _recover_or_give_up(self, restarts: int) -> None:
        try:
            self._recover()
        except WorkerError:
            raise
        except Exception as error:
            if not restarts:
                raise
            raise WorkerError(f"a worker was lost, and recovery failed: {error}; {self._give_up()}") from error


def surviving[Method: Callable[..., Any]](method: Method) -> Method:
    """Run the method under the lock, and again after each recovery. Within another, it leaves that to the outer one."""

    @functools.wraps(method)
    def survive(self: Recovering, *arguments: Any) -> Any:
        with self.lock:
            if self._is_trying:
                return method(self, *arguments)
            try:
                self._is_trying = True
                return self._persist(method, arguments)
            finally:
                self._is_trying = False

    return cast(Method, survive)
