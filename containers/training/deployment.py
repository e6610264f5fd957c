"""A model spread over an engine's workers, and the programs that run there."""

import copy
import functools
import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from containers.graph.graph import Graph
from containers.graph.stored import WEIGHTS, Stored
from containers.graph.structures import flatten
from containers.graph.values import Array
from containers.modules.component import DesignWatch
from containers.modules.plans import INFERENCE_KEY
from containers.passes.partition import partition
from containers.planning.explanation import Explanation
from containers.planning.hardware import Cluster
from containers.reports.timings import Timings
from containers.runtime.cache import PlanCache
from containers.runtime.resident import Resident
from containers.runtime.stopwatch import Reading
from containers.training.accumulation import Accumulation
from containers.training.data import Batch
from containers.training.mirror import Mirror
from containers.training.objective import Outcome
from containers.training.programs import Programs
from containers.training.steps import Blueprint, Purpose, Recipe, Request, draw_up
from containers.training.strategies import Strategy
from parallel import Arguments, DeferredInterrupt, Engine, Shipped, WorkerError


class Deployment:
    """The `Holder` of a model's state, from when it is made until it is closed."""

    def __init__(self, recipe: Recipe, engine: Engine, strategy: Strategy, halves: bool) -> None:
        self._recipe, self._engine, self._strategy, self._halves = recipe, engine, strategy, halves
        self._sites = engine.workers if engine.is_remote else 1
        self._lock, self._watch = threading.RLock(), DesignWatch()
        self._components = recipe.model, *(head.loss for head in recipe.objective.heads)
        self._plans = PlanCache[Programs](lambda plan: plan.nbytes, lambda plan: self._forgotten.append(plan.number))
        self._numbers, self._forgotten = itertools.count(), list[int]()
        self._has_trained = False
        self._readings: list[Reading] = []  # the workers' last, which outlast them
        self._held: set[Stored] = set()
        self._mirror, self._is_abandoned = Mirror(self._call, self._sites, engine.is_remote), False
        self.steps, self.stepped_at, self.accumulation = 0, 0, Accumulation()
        self._note_snapshot()
        for stored in (state := recipe.model.named_state().values()):
            stored.require_free("start a second Trainer")
        self._workers = engine.host(Resident)
        self.is_open = True
        self._hold(state)
        engine.before_close.append(self.close)

    # ---- running ----

    def step(self, key: Array, batch: Batch, gives_output: bool, updates: bool, coming: Batch | None) -> Outcome:
        with self._lock:
            purpose, earlier = Purpose.STEP if updates else Purpose.ACCUMULATE, self.accumulation
            plan, arrays = self._prepare(purpose, gives_output, batch)
            if earlier.steps or not updates:
                arrays += np.array(earlier.count), *(earlier.sparse_means() if updates else ())
            groups = list(zip(self._recipe.optimizers, plan.trained, strict=updates))
            clocks = [optimizer.next_clock(trained) for optimizer, trained in groups]
            with DeferredInterrupt():  # so that a step is counted if, and only if, it is taken
                results = self._run(plan, [key, *arrays, *clocks], self._ready_arrays(coming, arrays))
                for (optimizer, _), clock in zip(groups, clocks, strict=True):
                    optimizer.counts.advance(clock)
                if not updates:
                    earlier.add(results[0].item(0), plan.sparse, results[len(results) - 2 * len(plan.sparse) :])
                elif earlier.steps:
                    self.accumulation = Accumulation()
                self.steps, self.stepped_at = self.steps + 1, WEIGHTS.tick()
            return plan.outcome(results, gives_output)

    def _ready_arrays(self, batch: Batch | None, like: list[Array]) -> list[Array]:
        """Those of a batch that could be sent now, for the same program."""
        if batch is None or not self._engine.is_remote:
            return []
        leaves = flatten((batch.x, batch.y))[0]
        is_alike = all(isinstance(x, np.ndarray) and x.shape == y.shape for x, y in zip(leaves, like, strict=False))
        return leaves[: len(like)] if is_alike else []

    def evaluate(self, batch: Batch, gives_output: bool) -> Outcome:
        with self._lock:
            plan, arrays = self._prepare(Purpose.EVALUATE, gives_output, batch)
            return plan.outcome(self._run(plan, [INFERENCE_KEY, *arrays]), gives_output)

    def predict(self, x: Any) -> Any:
        with self._lock:
            plan, arrays = self._prepare(Purpose.PREDICT, True, Batch(x))
            return plan.structure.build(self._run(plan, [INFERENCE_KEY, *arrays]))

    def rehearse(self, purpose: Purpose, gives_output: bool, batch: Batch) -> None:
        """Plan for such a batch, so that whatever is wrong with its shapes is raised now."""
        with self._lock:
            self._prepare(purpose, gives_output, batch)

    def _prepare(self, purpose: Purpose, gives_output: bool, batch: Batch) -> tuple[Programs, list[Array]]:
        if not self.is_open:
            raise RuntimeError("this Trainer is closed")
        if self._watch.has_changed(*self._components):
            self._plans.clear()
        if not self._has_trained and purpose in (Purpose.STEP, Purpose.ACCUMULATE):
            self._has_trained = True
            if self._strategy.placement and self._sites > 1:
                self._place_anew()
        pending = self.accumulation.pending if purpose is Purpose.STEP and self.accumulation.steps else None
        request, arrays = self._recipe.request(purpose, gives_output, batch, pending)
        key = request, *[optimizer.design() for optimizer in self._recipe.optimizers]
        plan = self._plans.get(key, lambda: self._plan(request))
        if plan.is_outdated:
            self._plans.clear()
            plan = self._plans.get(key, lambda: self._plan(request))
        self._mirror.send()
        return plan, arrays

    def _run(self, plan: Programs, inputs: list[Array], coming: Sequence[Array] = ()) -> list[Array]:
        if plan.changes_state:
            self._mirror.changed_on_workers()
        return plan.results(self._call("run", plan.arguments(inputs), plan.ahead(coming) if coming else ()))

    def _call(self, method: str, arguments: Arguments, coming: Sequence[Sequence[Array]] = ()) -> list[Any]:
        try:
            return self._workers.call(method, arguments, coming)
        except WorkerError as error:
            step, counts = self._snapshot
            for optimizer, own in zip(self._recipe.optimizers, counts, strict=True):
                optimizer.counts = own
            self._let_go()
            raise WorkerError(f"{error}; the model holds its weights from after step {step}") from error

    # ---- planning ----

    def _plan(self, request: Request) -> Programs:
        return self._install(
            draw_up(self._recipe, request, functools.partial(self._strategy.place, self._call, request))
        )

    def _place_anew(self) -> None:
        """A placement that was made for inference gives way to one for the first training batch."""
        self.refresh()
        self._plans.clear()
        self._call("clear", [()] * self._sites)
        self._mirror, self._strategy.placement = Mirror(self._call, self._sites, self._engine.is_remote), None

    def _install(self, blueprint: Blueprint) -> Programs:
        placement = self._strategy.placement
        assert placement
        graph, number = blueprint.graph, next(self._numbers)
        self._hold(state := [blueprint.stored[piece.key] for piece in graph.state])
        for stored in state:
            self._mirror.include(stored, placement.homes[stored.key])
        self._mirror.send()
        parts = partition(graph, self._sites, placement.lead, self._halves)
        sizes = self._call("install", [(number, self._portable(part), self._forgotten) for part in parts])
        self._forgotten = []
        return Programs(number, max(sizes), blueprint, parts, self._engine.is_remote)

    def _portable(self, part: Graph) -> Graph | Shipped:
        return Shipped(part, "the model") if self._engine.is_remote else part

    def explain(self, cluster: Cluster | None, batch: Batch | None, rows: int | None) -> Explanation:
        with self._lock:
            if not self.is_open and cluster is None:
                raise RuntimeError("this Trainer is closed, and its workers with it")
            if cluster is not None or batch or rows:
                request = batch and self._recipe.request(Purpose.STEP, False, batch)[0]
                return self._strategy.explain(self._call, cluster, request, rows)
            explanation, model = self._strategy.explain(self._call), set(self._recipe.model.named_state().values())
            sizes = self._mirror.bytes_by_site(bool), self._mirror.bytes_by_site(lambda stored: stored not in model)
            places = self._call("locate", [()] * self._sites)
            for worker, (host, pid), state, slots in zip(explanation.workers, places, *sizes, strict=True):
                worker.host, worker.pid, worker.state_bytes, worker.optimizer_bytes = host, pid, state, slots
            return explanation

    def timings(self, reset: bool) -> Timings:
        with self._lock:
            if self.is_open:
                self._readings = self._call("timings", [(reset,)] * self._sites)
            readings, self._readings = self._readings, [] if reset else self._readings
            return Timings(readings)

    # ---- holding ----

    def _hold(self, state: Iterable[Stored]) -> None:
        for stored in state:
            if stored not in self._held:
                stored.require_free("start a second Trainer")
                stored.hand_to(self)
                self._held.add(stored)

    def _note_snapshot(self) -> None:
        """The step, and the optimizers' counts, that the state at home has."""
        self._snapshot = self.steps, [copy.copy(optimizer.counts) for optimizer in self._recipe.optimizers]

    def resend(self, stored: Stored) -> None:
        self._mirror.changed_at_home(stored)

    def refresh(self) -> None:
        with self._lock:
            if self.is_open and self._mirror.fetch():
                self._note_snapshot()

    def holds_exactly(self, module: object) -> bool:
        return module is self._recipe.model

    def abandon(self) -> None:
        """The garbage collector calls this, so it must not talk to other processes."""
        self._is_abandoned = True
        if not self._engine.is_remote:
            self.close()

    def yield_if_abandoned(self) -> None:
        if self._is_abandoned:
            self.close()

    def close(self) -> None:
        with self._lock:
            if self.is_open:
                self.refresh()
                self.timings(reset=False)
                self._let_go()

    def _let_go(self) -> None:
        self.is_open = False
        for stored in self._held:
            stored.hand_to(None)
        if self.close in self._engine.before_close:
            self._engine.before_close.remove(self.close)
        self._workers.close()
