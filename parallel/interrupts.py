"""Ctrl-C and SIGTERM: letting them unwind the program, but never tear the work that must stay whole."""

import os
import signal
import threading
from types import FrameType
from typing import Any, ClassVar


class _Gate:
    """Stands in for a signal's handler."""

    is_shut = False
    waiting: ClassVar[dict[int, _Gate]] = {}

    def __init__(self, handler: Any) -> None:
        self.handler, self._process = handler, os.getpid()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # a fork, such as a DataLoader's
            signal.signal(number, self.handler)
            signal.raise_signal(number)
        elif _Gate.waiting.pop(number, None) is None and _Gate.is_shut:
            _Gate.waiting[number] = self
        elif callable(self.handler):
            self.handler(number, frame)
        else:
            raise SystemExit(128 + number)


class OrderlyInterrupt:
    """Within the block, a SIGTERM that has no handler raises `SystemExit`, so that `with` and `finally` blocks end."""

    __slots__ = ("_gates",)

    def __enter__(self) -> None:
        self._gates: list[tuple[int, _Gate]] = []
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            handler = signal.getsignal(number)
            if type(handler) is not _Gate and (callable(handler) or handler is signal.SIG_DFL):
                self._gates.append((number, gate := _Gate(handler)))
                signal.signal(number, gate)

    def __exit__(self, *_: object) -> None:
        for number, gate in self._gates:
            handler = gate.handler
            if signal.getsignal(number) is gate:  # or else the block has installed one that is to stay
                signal.signal(number, handler)


class DeferredInterrupt(OrderlyInterrupt):
    """Holds the first Ctrl-C or SIGTERM back until the block ends. A second one takes effect at once."""

    __slots__ = ("_is_outermost",)

    def __enter__(self) -> None:
        self._is_outermost = not _Gate.is_shut and threading.current_thread() is threading.main_thread()
        if self._is_outermost:
            super().__enter__()
            _Gate.is_shut = True

    def __exit__(self, *_: object) -> None:
        if self._is_outermost:
            _Gate.is_shut = False
            super().__exit__()
            while _Gate.waiting:
                number, gate = _Gate.waiting.popitem()
                gate(number, None)
