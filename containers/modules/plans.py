"""The programs that a module or loss keeps for calls outside a Trainer."""

import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, cast

from containers.graph.graph import Graph
from containers.graph.stored import DESIGN, Holder, Parameter
from containers.graph.values import Array
from containers.modules.component import Component, DesignWatch
from containers.modules.randomness import current_seed, pass_key
from containers.modules.tracing import Tracer
from containers.runtime.cache import PlanCache
from containers.runtime.frame import Host
from containers.runtime.memory import Arenas
from containers.runtime.program import Program
from containers.runtime.stopwatch import Stopwatch
from parallel import Engine

INFERENCE_KEY = pass_key(0, 0)


@dataclass
class Plan:
    program: Program


def compiled(graph: Graph, tracer: Tracer, engine: Engine) -> Program:
    return Program(graph, {key: tracer.stored[key].storage() for key in graph.state}, engine.pool.threads)


class Plans:
    def __init__(self) -> None:
        self._watch, self._current_at = DesignWatch(), -1
        self._cache: PlanCache[Plan] = PlanCache(lambda plan: plan.program.nbytes)
        self._arenas, self.stopwatch = Arenas(), Stopwatch()
        self._local_host: Host | None = None
        self.restart_keys()
        self.lock = threading.RLock()
        self.holders: set[Holder] = set()
        self.parameters: tuple[Parameter, ...] = ()

    @staticmethod
    def of(component: Component) -> Plans:
        """Those of `component`, less any that a change to it has outdated."""
        plans: Plans = vars(component).get("_plans") or vars(component).setdefault("_plans", Plans())
        if plans._current_at == (now := DESIGN.now):
            return plans
        with plans.lock:
            if plans._watch.has_changed(component):
                plans._cache.clear()
                state = dict.fromkeys(component.named_state().values())
                plans.holders = {stored.holder for stored in state if stored.holder}
                plans.parameters = tuple(stored for stored in state if isinstance(stored, Parameter))
            plans._current_at = now
        return plans

    def get[SomePlan: Plan](
        self, engine: Engine, make: Callable[..., SomePlan], *arguments: Any, key: Hashable
    ) -> SomePlan:
        """The plan that `make(engine, *arguments)` gives, with the weights at home up to date for it."""
        for holder in self.holders:
            holder.refresh()
        whole_key = (make, engine.is_remote, engine.pool.threads, key)
        return cast(SomePlan, self._cache.get(whole_key, lambda: make(engine, *arguments)))

    def host(self, engine: Engine) -> Host:
        if engine.is_remote:
            return Host(engine.pool, self._arenas, engine, stopwatch=self.stopwatch)
        if (host := self._local_host) is None or host.pool is not engine.pool:
            host = self._local_host = Host(engine.pool, self._arenas, stopwatch=self.stopwatch)
        return host

    def restart_keys(self) -> None:
        self._seed, self._passes = current_seed(), itertools.count()

    def next_key(self, is_needed: bool) -> Array:
        """Training passes that draw random numbers are numbered from the last `manual_seed`."""
        if not is_needed:
            return INFERENCE_KEY
        with self.lock:
            if self._seed is not current_seed():
                self.restart_keys()
            return pass_key(self._seed.number, next(self._passes))
