"""The engines that stay in the caller's process."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parallel.arrays import Array
from parallel.cores import available_cores, checked_count
from parallel.engine import Arguments, Engine, Residents, Site, Task
from parallel.pool import Pool


class Threads(Engine):
    """Run on `workers` threads of this process; by default, one per core that it may use."""

    is_remote = False

    def __init__(self, workers: int | None = None) -> None:
        super().__init__()
        self.workers, self.threads = checked_count("workers", workers) or available_cores(), 1
        self.pool = Pool(self.workers)

    def run(self, tasks: Sequence[Task]) -> None:
        self.pool.run([functools.partial(task.function, self.pool, task.inputs, task.outputs) for task in tasks])

    def host(self, factory: Callable[[Site], object], workers: int | None = None) -> Residents:
        """Threads share their memory, so together they host one object."""
        return _OnlyResident(self.pool, factory)

    def _free_workers(self) -> None:
        pass

    def __repr__(self) -> str:
        return f"Threads(workers={self.workers})"


class Serial(Threads):
    """Run on the caller's thread alone."""

    def __init__(self) -> None:
        super().__init__(1)

    def __repr__(self) -> str:
        return "Serial()"


@functools.cache
def default_engine() -> Threads:
    """The one that serves wherever none is given."""
    return Threads()


def engine_or_default(engine: Engine | None) -> Engine:
    """It refuses what is no engine."""
    if engine is not None and not isinstance(engine, Engine):
        raise TypeError(f"expected an instance of Engine, such as Threads(), but got {engine!r}")
    return engine or default_engine()


class _OnlyResident(Residents):
    def __init__(self, pool: Pool, factory: Callable[[Site], object]) -> None:
        self._resident = factory(_OnlySite(pool))

    def call(self, method: str, arguments: Arguments, coming: Sequence[Sequence[Array]] = ()) -> list[Any]:
        return [getattr(self._resident, method)(*arguments[0] or ())]

    def close(self) -> None:
        self._resident = None


class _OnlySite(Site):
    def __init__(self, pool: Pool) -> None:
        self.index, self.pool, self.cores, self.call = 0, pool, available_cores(), 0

    def is_near(self, peer: int) -> bool:
        return True

    def shared_bytes(self, count: int) -> Array:
        return np.empty(count, np.uint8)

    def send(self, peer: int, tag: int, arrays: Sequence[Array]) -> None:
        raise IndexError(f"there is no peer {peer}")

    def receive(self, peer: int, tag: int) -> Sequence[Array]:
        raise IndexError(f"there is no peer {peer}")
