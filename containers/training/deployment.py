"""A model spread over an engine's workers, and the programs that run there."""

import contextlib
import copy
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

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
from containers.runtime.stopwatch import Reading
from containers.training.accumulation import Accumulation
from containers.training.data import Batch
from containers.training.objective import Outcome
from containers.training.programs import Programs
from containers.training.recovery import Recovering, surviving
from containers.training.residence import Residence
from containers.training.steps import Purpose, Recipe, Request, draw_up
from containers.training.strategies import Strategy
from parallel import DeferredInterrupt, Engine, WorkerError


class Deployment(Recovering):
    """The `Holder` of a model's state, from when it is made until it is closed."""

    steps: int
    accumulation: Accumulation
    _has_trained: bool  # since the workers were chosen

    def __init__(self, recipe: Recipe, engine: Engine, strategy: Strategy, max_restarts: int) -> None:
        super().__init__(max_restarts)
        self._recipe, self._engine, self._strategy = recipe, engine, strategy
        self._watch, self._plans = DesignWatch(), PlanCache[Programs](lambda plan: plan.nbytes, Programs.forget)
        self._components = recipe.model, *(head.loss for head in recipe.objective.heads)
        self._readings: list[Reading] = []  # the workers' last, which outlast them
        self._held: set[Stored] = set()
        self._is_abandoned, self.is_open, self.stepped_at = False, True, 0
        self.go_on_from(0, Accumulation())
        for stored in (state := recipe.model.named_state().values()):
            stored.require_free("start a second Trainer")
        self._choose_workers()
        self.regroup()
        self._hold(state)
        engine.before_close.append(self.close)

    # ---- running ----

    @surviving
    def step(self, key: Array, batch: Batch, gives_output: bool, updates: bool, coming: Batch | None) -> Outcome:
        purpose, earlier = Purpose.STEP if updates else Purpose.ACCUMULATE, self.accumulation
        plan, arrays = self._prepare(purpose, gives_output, batch)
        if earlier.steps or not updates:
            arrays += np.array(earlier.count), *(earlier.sparse_means() if updates else ())
        groups = list(zip(self._recipe.optimizers, plan.trained, strict=updates))
        clocks = [optimizer.next_clock(trained) for optimizer, trained in groups]
        with DeferredInterrupt():  # so that a step is counted if, and only if, it is taken
            results = self._residence.run(plan, [key, *arrays, *clocks], self._ready_arrays(coming, arrays))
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

    @surviving
    def evaluate(self, batch: Batch, gives_output: bool) -> Outcome:
        plan, arrays = self._prepare(Purpose.EVALUATE, gives_output, batch)
        return plan.outcome(self._residence.run(plan, [INFERENCE_KEY, *arrays]), gives_output)

    @surviving
    def predict(self, x: Any) -> Any:
        plan, arrays = self._prepare(Purpose.PREDICT, True, Batch(x))
        return plan.structure.build(self._residence.run(plan, [INFERENCE_KEY, *arrays]))

    @surviving
    def rehearse(self, purpose: Purpose, gives_output: bool, batch: Batch) -> None:
        """Plan for such a batch, so that whatever is wrong with its shapes is raised now."""
        self._prepare(purpose, gives_output, batch)

    def _prepare(self, purpose: Purpose, gives_output: bool, batch: Batch) -> tuple[Programs, list[Array]]:
        self.require_open()
        if self._watch.has_changed(*self._components):
            self._plans.clear()
        if not self._has_trained and purpose in (Purpose.STEP, Purpose.ACCUMULATE):
            if self._strategy.placement and self._residence.sites > 1:  # which was made for inference
                self._move()
            self._has_trained = True
        pending = self.accumulation.pending if purpose is Purpose.STEP and self.accumulation.steps else None
        request, arrays = self._recipe.request(purpose, gives_output, batch, pending)
        key = request, *[optimizer.design() for optimizer in self._recipe.optimizers]
        plan = self._plans.get(key, lambda: self._plan(request))
        if plan.is_outdated:
            self._plans.clear()
            plan = self._plans.get(key, lambda: self._plan(request))
        self._residence.mirror.send()
        if self._residence.is_snapshot_due(plan):
            self._snapshot()
        return plan, arrays

    def require_open(self) -> None:
        if not self.is_open:
            raise RuntimeError("this Trainer is closed")

    # ---- planning ----

    def _plan(self, request: Request) -> Programs:
        residence, strategy = self._residence, self._strategy
        blueprint = draw_up(self._recipe, request, functools.partial(strategy.place, residence.call, request))
        placement = strategy.placement
        assert placement
        self._hold(state := [blueprint.stored[piece.key] for piece in blueprint.graph.state])
        for stored in state:
            residence.mirror.include(stored, placement.homes[stored.key], placement.devices.get(stored.key))
        residence.mirror.send()
        parts = partition(blueprint.graph, residence.sites, placement.lead, self._recipe.halves)
        residence.install(plan := Programs(blueprint, parts, self._engine.is_remote))
        return plan

    @surviving
    def explain(self, cluster: Cluster | None, batch: Batch | None, rows: int | None) -> Explanation:
        if not self.is_open and cluster is None:
            raise RuntimeError("this Trainer is closed, and its workers with it")
        residence = self._residence
        if cluster is not None or batch or rows:
            request = batch and self._recipe.request(Purpose.STEP, False, batch)[0]
            return self._strategy.what_if(residence.call, cluster, request, rows)
        explanation, model = self._strategy.explain(residence.call), set(self._recipe.model.named_state().values())
        sizes = residence.mirror.bytes_by_site(bool), residence.mirror.bytes_by_site(lambda own: own not in model)
        places = residence.call_all("locate")
        for worker, (host, pid), state, slots in zip(explanation.workers, places, *sizes, strict=True):
            worker.host, worker.pid, worker.state_bytes, worker.optimizer_bytes = host, pid, state, slots
        return explanation

    @surviving
    def timings(self, reset: bool) -> Timings:
        if self.is_open:
            self._readings = self._residence.call_all("timings", reset)
        readings, self._readings = self._readings, [] if reset else self._readings
        return Timings(readings)

    # ---- changing workers ----

    @surviving
    def regroup(self) -> None:
        """Use the workers that the engine has now."""
        if self.is_open and self._engine.regroup() != self._residence.roster:
            self._move()

    def _choose_workers(self) -> None:
        residence = Residence(self._engine, keeps_journal=self.max_restarts > 0)
        self._plans.clear()
        self._strategy.start_over(residence.sites)
        self._residence, self._has_trained = residence, False

    def _move(self) -> None:
        """Start again from the latest state, with no placement."""
        if self._residence.is_whole:
            self._snapshot()
        self._residence.close()
        self._choose_workers()
        self._residence.build_up()

    def _is_in_order(self) -> bool:
        return self._residence.is_whole or not self.is_open

    def _note_loss(self) -> str:
        self._residence.is_whole = False
        return f"going back to step {self._at_home[0]}, and replaying to step {self.steps}"

    def _recover(self) -> None:
        """The replay runs on as many workers as before, even if they have to share hosts for that long."""
        has_changed = self._engine.regroup() != self._residence.roster
        if self._residence.journal or not has_changed:
            self._residence.build_up()
        if has_changed:
            self._move()
        elif self._residence.journal:
            self._snapshot()

    def _give_up(self) -> str:
        step, counts = self._at_home
        for optimizer, own in zip(self._recipe.optimizers, counts, strict=True):
            optimizer.counts = own
        self._let_go()
        return f"the model holds its weights from after step {step}"

    # ---- holding ----

    def _hold(self, state: Iterable[Stored]) -> None:
        for stored in state:
            if stored not in self._held:
                stored.require_free("start a second Trainer")
                stored.hand_to(self)
                self._held.add(stored)

    def go_on_from(self, steps: int, accumulation: Accumulation) -> None:
        """Note that the state at home, and the optimizers' counts, are those after that step."""
        self.steps, self.accumulation = steps, accumulation
        self._at_home = steps, [copy.copy(optimizer.counts) for optimizer in self._recipe.optimizers]

    def resend(self, stored: Stored) -> None:
        self._residence.mirror.changed_at_home(stored)

    def refresh(self) -> None:
        with self.lock:
            if self.is_open and self._residence.mirror.is_stale:
                self._snapshot()

    @surviving
    def _snapshot(self) -> None:
        if self._residence.mirror.is_stale:
            with DeferredInterrupt():
                self._residence.snapshot()
                self.go_on_from(self.steps, self.accumulation)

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
        with self.lock:
            if self.is_open:
                self.refresh()
                with contextlib.suppress(WorkerError):  # these are not worth new workers
                    self._readings = self._residence.call_all("timings", False) if self._residence.is_whole else []
                self._let_go()

    def _let_go(self) -> None:
        self.is_open = False
        for stored in self._held:
            stored.hand_to(None)
        if self.close in self._engine.before_close:
            self._engine.before_close.remove(self.close)
        self._residence.close()
        self._residence.drop_copies()
