"""The one owner of a process's compute threads."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any

from threadpoolctl import ThreadpoolController

_NAME = "branchwise"
_SHARE = ContextVar("share", default=1)


class _Thread(threading.local):
    def __init__(self) -> None:
        pool, _, number = threading.current_thread().name.partition("_")
        self.lane = int(number) + 1 if pool == _NAME else 0


_THREAD = _Thread()


class Pool:
    """`threads` threads, of which the caller is one. The others start on first use."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._executor = self._new_executor()

    def _new_executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(max(self.threads - 1, 1), _NAME)

    def submit(self, function: Callable[[], None]) -> Future[None]:
        return self._executor.submit(function)

    def run(self, functions: Sequence[Callable[[], None]]) -> None:
        """Call them side by side, and raise the exception of the first in order that fails."""
        if not functions:
            return
        share = max(self.threads // len(functions), 1)
        functions = [functools.partial(_with_share, share, function) for function in functions]
        if len(functions) == 1:
            with _BLAS:
                functions[0]()
            return
        waiting = deque(enumerate(functions))
        errors: dict[int, BaseException] = {}

        def work() -> None:
            while not errors:
                try:
                    index, function = waiting.popleft()
                except IndexError:
                    return
                try:
                    function()
                except BaseException as error:
                    errors[index] = error

        with _BLAS:
            helpers = [self.submit(work) for _ in range(min(self.threads, len(functions)) - 1)]
            work()
            # Only helpers that have begun are waited for, so a call from inside the pool cannot deadlock.
            wait([helper for helper in helpers if not helper.cancel()])
        if errors:
            raise errors[min(errors)]

    @staticmethod
    def threads_for_caller() -> int:
        """How many threads of its own a function may use while `run` calls it: an even share of the pool's."""
        return _SHARE.get()

    @staticmethod
    def current_lane() -> int:
        """The number of the calling thread within its pool. Any that is in none is 0."""
        return _THREAD.lane

    def release_threads(self) -> None:
        executor, self._executor = self._executor, self._new_executor()
        executor.shutdown()


def _with_share(share: int, function: Callable[[], None]) -> None:
    token = _SHARE.set(share)
    try:
        function()
    finally:
        _SHARE.reset(token)


class _Blas:
    """BLAS has one thread count for the whole process, so overlapping users of this context share one limit of 1."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._counts: list[tuple[Any, int]] = []

    @functools.cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._counts = [(own, count) for own in self._libraries if (count := own.num_threads) != 1]
                for library, _ in self._counts:
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            for library, count in () if self._users else self._counts:
                library.set_num_threads(count)


_BLAS = _Blas()
