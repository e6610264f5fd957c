"""What every engine offers: to run stateless tasks, and to host an object on each worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from parallel.arrays import Array
from parallel.pool import Pool

Arguments = Sequence[tuple[Any, ...] | None]  # for each worker; None for one that has no part in a call


class Task(NamedTuple):
    """`function(pool, inputs, outputs)` fills `outputs`, which may be slices of a larger result."""

    function: Callable[[Pool, Sequence[Array], Sequence[Array]], None]
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    needs_gpu: bool = False


class Site(Protocol):
    """A worker, as the object that it hosts sees it."""

    index: int
    pool: Pool
    cores: int  # that it shares with the workers near it
    call: int  # it rises from call to call, and is the same on all workers

    def is_near(self, peer: int) -> bool:
        """Whether the two can share memory. The driver is peer -1."""

    def shared_bytes(self, count: int) -> Array:
        """Memory that a near peer who is sent it can keep, and see change."""

    def send(self, peer: int, tag: int, arrays: Sequence[Array]) -> None:
        """Post a copy of `arrays`, without waiting for the peer."""

    def receive(self, peer: int, tag: int) -> Sequence[Array]:
        """Wait for what the peer sent during this call. The arrays last until the call ends."""


class Residents(ABC):
    """One object on each worker."""

    @abstractmethod
    def call(self, method: str, arguments: Arguments, coming: Sequence[Sequence[Array]] = ()) -> list[Any]:
        """Call a method of each, with its own arguments, whose arrays are only lent. If one raises, those that wait
        for it stop too. `coming` has arrays, as they will be among each one's next arguments, to send meanwhile."""

    @abstractmethod
    def close(self) -> None: ...


class Engine(ABC):
    """Where a model runs. Leaving its `with` block, or `close`, frees the workers."""

    workers: int
    threads: int  # per worker
    pool: Pool  # for what the caller's own process computes
    is_remote = True  # whether the workers are other processes

    def __init__(self) -> None:
        self.before_close: list[Callable[[], None]] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array for tasks to write into: in place, if the workers can share it."""
        return np.empty(shape, dtype)

    def room_for_ray_tasks(self) -> Any:
        """The scheduling strategy under which other Ray tasks find CPUs beside the workers. None if any will do."""
        return None

    @abstractmethod
    def run(self, tasks: Sequence[Task]) -> None:
        """Run the tasks side by side, and wait for all."""

    @abstractmethod
    def host(self, factory: Callable[[Site], object], workers: int | None = None) -> Residents:
        """One object on each worker. If `workers` is more than there are now, some stand in for several."""

    def regroup(self) -> Hashable:
        """Bring `workers` up to date with the hosts that were lost or have joined. The result changes if they have."""
        return None

    def close(self) -> None:
        try:
            while self.before_close:
                self.before_close.pop()()
        finally:
            self._free_workers()
            self.pool.release_threads()

    @abstractmethod
    def _free_workers(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(workers={self.workers}, threads={self.threads})"
