"""A bounded memory of plans."""

import contextlib
import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator

VALUE_BYTES = 2 << 10  # what a program holds per value, roughly
_LIMIT_BYTES = 256 << 20


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Planning makes many objects and no cycles. Full collections meanwhile would make it slower than linear."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class PlanCache[Plan]:
    """Forgets the least recently used. Arenas are leased, and so not counted here."""

    def __init__(self, bytes_of: Callable[[Plan], int], forget: Callable[[Plan], None] = lambda _: None) -> None:
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._bytes_of, self._forget, self._bytes = bytes_of, forget, 0
        self._lock = threading.RLock()
        self._latest: tuple[Hashable, Plan | None] = None, None

    def get(self, key: Hashable, make: Callable[[], Plan]) -> Plan:
        latest_key, latest = self._latest
        if latest is not None and key == latest_key:
            return latest
        with self._lock:
            if key in self._plans:
                self._plans.move_to_end(key)
                self._latest = key, self._plans[key]
                return self._plans[key]
            with _without_collection():
                plan = self._plans[key] = make()
            self._bytes, self._latest = self._bytes + self._size(plan), (key, plan)
            while self._bytes > _LIMIT_BYTES and len(self._plans) > 4:
                self._drop_oldest()
            return plan

    def clear(self) -> None:
        with self._lock:
            self._latest = None, None
            while self._plans:
                self._drop_oldest()

    def _size(self, plan: Plan) -> int:
        return self._bytes_of(plan) + 16 * VALUE_BYTES

    def _drop_oldest(self) -> None:
        _, plan = self._plans.popitem(last=False)
        self._bytes -= self._size(plan)
        self._forget(plan)
