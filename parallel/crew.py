"""Worker processes as their driver sees them."""

import contextlib
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from parallel.arrays import Array
from parallel.engine import Arguments, Residents, Site
from parallel.errors import WorkerError, raise_first_failure
from parallel.interrupts import DeferredInterrupt
from parallel.post import Post
from parallel.pulse import PATIENCE_SECONDS
from parallel.shipping import Shipped


class Crew(ABC):
    """Each worker has at most one request open. If one is lost, all are stopped."""

    def __init__(self, size: int, post: Post) -> None:
        self.size, self.post, self.numbers, self.lock = size, post, itertools.count(1), threading.RLock()
        self.post.inbox.settimeout(PATIENCE_SECONDS)
        self.tenants: set[int] = set()
        self._open_requests: dict[int, object] = {}

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def _check_workers(self, suspect: int | None = None) -> None:
        """Raise `WorkerError` if one is lost or frozen, as a suspect is sure to be."""

    def ask_all(self, verb: str, requests: Arguments, coming: Sequence[Sequence[Array]] = ()) -> list[Any]:
        with self._conversation():
            call, asked = next(self.numbers), [worker for worker, own in enumerate(requests) if own is not None]
            for worker in sorted(asked, key=self.post.outboxes.__contains__):  # those far away need the head start
                self._request(worker, verb, call, requests[worker])
            self._send_ahead(call, coming)
            replies = dict(self._reply() for _ in asked)
        raise_first_failure(ordered := [replies.get(worker) for worker in range(self.size)])
        return ordered

    @contextlib.contextmanager
    def _conversation(self) -> Iterator[None]:
        """One that is broken off cannot be taken up again, so that ends the workers. If they have residents to lose,
        one Ctrl-C does not break it."""
        with self.lock, DeferredInterrupt() if self.tenants else contextlib.nullcontext():
            if not self.is_alive:
                raise WorkerError("the workers are gone")
            try:
                yield
            except BaseException as error:
                if self._open_requests or isinstance(error, WorkerError) or not isinstance(error, Exception):
                    self.stop()
                raise

    def _request(self, worker: int, verb: str, call: int, content: object) -> None:
        try:
            self._open_requests[worker] = self.post.send(worker, (verb, call), content)
        except ConnectionError:
            self._check_workers(worker)
            raise

    def _send_ahead(self, call: int, coming: Sequence[Sequence[Array]]) -> None:  # noqa: B027 (no gain on one host)
        pass

    def _reply(self) -> tuple[int, Any]:
        while True:
            try:
                worker, content = self.post.receive()
            except TimeoutError:
                self._check_workers()
            else:
                del self._open_requests[worker]
                return worker, content(False)


class CrewResidents(Residents):
    def __init__(self, crew: Crew, factory: Callable[[Site], object]) -> None:
        self._crew, self._number = crew, next(crew.numbers)
        crew.ask_all("host", [(self._number, Shipped(factory, "the resident"))] * crew.size)
        crew.tenants.add(self._number)

    def call(self, method: str, arguments: Arguments, coming: Sequence[Sequence[Array]] = ()) -> list[Any]:
        requests = [None if own is None else (self._number, method, own) for own in arguments]
        return self._crew.ask_all("call", requests, coming)

    def close(self) -> None:
        self._crew.tenants.discard(self._number)
        with contextlib.suppress(WorkerError):  # then they are gone anyway
            self._crew.ask_all("evict", [(self._number,)] * self._crew.size)
