"""A model's state and programs on a fixed number of workers, and the means to build them up again.

The state at home is the snapshot. New workers get that, and then the very calls that the lost ones had since. So they
arrive at the same bits, whatever has happened to the model's settings or the optimizer's clock in the meantime.
"""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from containers.graph.values import Array
from containers.runtime.resident import Resident
from containers.training.journal import Journal
from containers.training.mirror import Mirror
from containers.training.programs import Programs
from parallel import Arguments, DeferredInterrupt, Engine, Residents

SPACING = 100  # the steps between two snapshots take this many times as long as one
_LEAST_SECONDS = 0.1
_FIRST_GUESS = 1e9  # bytes per second


class Residence:
    def __init__(self, engine: Engine, keeps_journal: bool) -> None:
        self._engine, self.roster = engine, engine.regroup()
        self.sites = engine.workers if engine.is_remote else 1
        self.mirror = Mirror(self.call, self.sites, engine.is_remote)
        self.journal, self._keeps_journal = Journal(), keeps_journal and engine.is_remote
        self.is_whole = False
        self._residents: Residents | None = None
        self._installed: set[Programs] = set()
        self._stepping_seconds = 0.0
        self._snapshot_seconds: deque[float] = deque(maxlen=2)  # the lesser counts, so that a hiccup does not

    def build_up(self) -> None:
        """Start the residents, and bring them to where the last ones were."""
        self.close()
        self._residents = self._engine.host(Resident, self.sites)
        self._installed.clear()
        self.mirror.lost_on_workers()
        self.mirror.send()
        for plan, inputs in self.journal:
            self.install(plan)
            self.call("run", plan.arguments(inputs))
        self.is_whole = True

    def close(self) -> None:
        residents, self._residents, self.is_whole = self._residents, None, False
        if residents:
            residents.close()

    def drop_copies(self) -> None:
        self.mirror, self.journal = Mirror(self.call, self.sites, self._engine.is_remote), Journal()

    def call(self, method: str, arguments: Arguments, coming: Sequence[Sequence[Array]] = ()) -> list[Any]:
        assert self._residents
        return self._residents.call(method, arguments, coming)

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        return self.call(method, [arguments] * self.sites)

    def install(self, plan: Programs) -> None:
        if plan not in self._installed:
            forgotten = {own for own in self._installed if own.is_forgotten}
            numbers, self._installed = [own.number for own in forgotten], self._installed - forgotten
            plan.nbytes = max(self.call("install", [(plan.number, part, numbers) for part in plan.parts]))
            self._installed.add(plan)

    def run(self, plan: Programs, inputs: list[Array], coming: Sequence[Array] = ()) -> list[Array]:
        self.install(plan)
        if plan.changes_state:
            self.mirror.changed_on_workers()
        if not (plan.changes_state and self._engine.is_remote):
            return plan.results(self.call("run", plan.arguments(inputs)))
        with DeferredInterrupt():
            began = time.perf_counter()
            replies = self.call("run", plan.arguments(inputs), plan.ahead(coming) if coming else ())
            self._stepping_seconds += time.perf_counter() - began
            if self._keeps_journal:
                self.journal.add(plan, inputs)
        return plan.results(replies)

    def is_snapshot_due(self, plan: Programs) -> bool:
        if self._keeps_journal and not self.journal.has_room(plan):
            return True
        if self._stepping_seconds < _LEAST_SECONDS:
            return False
        if not self._snapshot_seconds:
            self._snapshot_seconds.append(sum(self.mirror.bytes_by_site(bool)) / _FIRST_GUESS)
        return self._stepping_seconds >= SPACING * min(self._snapshot_seconds)

    def snapshot(self) -> None:
        """Call it with interrupts deferred, since the state at home and the journal must change together."""
        began = time.perf_counter()
        self.mirror.fetch()
        self.journal.clear()
        self._snapshot_seconds.append(time.perf_counter() - began)
        self._stepping_seconds = 0.0
