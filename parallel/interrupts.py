"""Letting work that must not be torn finish before Ctrl-C takes effect."""

import signal
import threading
from types import FrameType
from typing import Any


class DeferredInterrupt:
    """Holds the first Ctrl-C back until the block ends. A second one takes effect at once."""

    __slots__ = ("_handler", "_pending")

    def __enter__(self) -> None:
        self._handler: Any = signal.getsignal(signal.SIGINT)
        self._pending = False
        is_needed = callable(self._handler) and not isinstance(self._handler, DeferredInterrupt)
        if is_needed and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self)
        else:
            self._handler = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._pending = not self._pending
        if not self._pending:
            self._handler(number, frame)

    def __exit__(self, *_: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
            if self._pending:
                self._handler(signal.SIGINT, None)
