"""The one owner of a process's compute threads."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from threadpoolctl import ThreadpoolController

_NAME = "branchwise"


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

        with _BLAS.on_one_thread():
            helpers = [self.submit(work) for _ in range(min(self.threads, len(functions)) - 1)]
            work()
            # Only helpers that have begun are waited for, so a call from inside the pool cannot deadlock.
            wait([helper for helper in helpers if not helper.cancel()])
        if errors:
            raise errors[min(errors)]

    @staticmethod
    def current_lane() -> int:
        """The number of the calling thread within its pool. Any that is in none is 0."""
        pool, _, number = threading.current_thread().name.partition("_")
        return int(number) + 1 if pool == _NAME else 0

    def release_threads(self) -> None:
        executor, self._executor = self._executor, self._new_executor()
        executor.shutdown()


class _Blas:
    """BLAS has one thread count for the whole process, so overlapping users share one limit."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limit: Any = None

    @functools.cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit = self._libraries.limit(limits=1)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


_BLAS = _Blas()
