"""A bounded memory of plans."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Plan = TypeVar("Plan")

VALUE_BYTES = 2 << 10  # what a program holds per value, roughly
_LIMIT_BYTES = 256 << 20


class PlanCache(Generic[Plan]):
    """Forgets the least recently used. Arenas are leased, and so not counted here."""

    def __init__(self, bytes_of: Callable[[Plan], int], forget: Callable[[Plan], None] = lambda _: None) -> None:
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._bytes_of, self._forget, self._bytes = bytes_of, forget, 0
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Plan]) -> Plan:
        with self._lock:
            if key in self._plans:
                self._plans.move_to_end(key)
                return self._plans[key]
            plan = self._plans[key] = make()
            self._bytes += self._size(plan)
            while self._bytes > _LIMIT_BYTES and len(self._plans) > 4:
                self._drop_oldest()
            return plan

    def clear(self) -> None:
        with self._lock:
            while self._plans:
                self._drop_oldest()

    def _size(self, plan: Plan) -> int:
        return self._bytes_of(plan) + 16 * VALUE_BYTES

    def _drop_oldest(self) -> None:
        _, plan = self._plans.popitem(last=False)
        self._bytes -= self._size(plan)
        self._forget(plan)
