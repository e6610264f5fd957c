"""A model spread over an engine's workers: where its state lives, and the programs that run there."""

import copy
import enum
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from containers.graph.graph import Graph
from containers.graph.stored import WEIGHTS, Parameter, Stored
from containers.graph.structures import Structure, arrays_of, flatten
from containers.graph.values import Array
from containers.modules.component import DesignWatch
from containers.modules.losses import Loss
from containers.modules.module import Module
from containers.modules.optimizers import Optimizer
from containers.modules.plans import INFERENCE_KEY
from containers.modules.tracing import Signature, Tracer
from containers.ops.custom import user_layers
from containers.ops.losses import RequireFinite
from containers.passes.commit import commit_last
from containers.passes.differentiate import differentiate
from containers.passes.optimize import optimize_forward
from containers.passes.partition import partition
from containers.passes.place import Link, Placement, spread_branches
from containers.passes.simplify import prune
from containers.reports.placement import PlacementReport, WorkerReport
from containers.reports.timings import Timings
from containers.runtime.cache import PlanCache
from containers.runtime.resident import Resident
from containers.runtime.stopwatch import Reading
from parallel import DeferredInterrupt, Engine, Shipped, WorkerError


class Purpose(enum.Enum):
    STEP = enum.auto()  # gives the loss
    WATCHED_STEP = enum.auto()  # gives the loss and the output
    EVALUATE = enum.auto()  # likewise
    PREDICT = enum.auto()  # gives the output


@dataclass
class _Plan:
    number: int
    nbytes: int
    structure: Structure
    inputs: list[list[int]]  # for each worker, which of the inputs it reads
    outputs: list[tuple[int, int]]  # for each output, its worker and its position there
    trained: tuple[Parameter, ...]
    changes_state: bool
    layers: list[object]  # users' own
    user_code: Shipped | None  # those as other processes have them


class Deployment:
    """The `Holder` of a model's state, from when it is made until it is closed."""

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        engine: Engine,
        spread_always: bool,
        pins: Mapping[str, int],
    ) -> None:
        self._model, self._loss, self._optimizer, self._engine = model, loss, optimizer, engine
        self._spread_always, self._pins = spread_always, pins
        self._sites = engine.workers if engine.is_remote else 1
        self._lock, self._watch = threading.RLock(), DesignWatch()
        self._plans: PlanCache[_Plan] = PlanCache(
            lambda plan: plan.nbytes, lambda plan: self._forgotten.append(plan.number)
        )
        self._numbers, self._forgotten = itertools.count(), list[int]()
        self._placement: Placement | None = None
        self._readings: list[Reading] = []  # the workers' last, which outlast them
        self._held: set[Stored] = set()
        self._resident: dict[int, Stored] = {}  # what the workers have
        self._unsent: dict[int, Stored] = {}  # what is newer at home
        self._is_stale = self._is_abandoned = False
        self.steps = self.stepped_at = 0
        self._snapshot = 0, copy.copy(optimizer.steps)  # the step and the optimizer's counts that the state at home has

        for stored in (state := model.named_state().values()):
            stored.require_free("start a second Trainer")
        self._workers = engine.host(Resident)
        self.is_open = True
        self._hold(state)
        engine.before_close.append(self.close)

    # ---- running ----

    def step(self, key: Array, x: Any, y: Any, watched: bool) -> tuple[float, Any]:
        """The loss, and if `watched` the output."""
        with self._lock:
            plan, arrays = self._prepare(Purpose.WATCHED_STEP if watched else Purpose.STEP, x, y)
            clock = self._optimizer.steps.next_clock(self._optimizer.lr, plan.trained)
            with DeferredInterrupt():  # so that a step is counted if, and only if, it is taken
                loss, *outputs = self._run(plan, [key, *arrays, clock])
                self._optimizer.steps.advance(clock)
                self.steps, self.stepped_at = self.steps + 1, WEIGHTS.tick()
            return float(loss), plan.structure.build(outputs) if watched else None

    def evaluate(self, x: Any, y: Any) -> tuple[float, Any]:
        with self._lock:
            plan, arrays = self._prepare(Purpose.EVALUATE, x, y)
            loss, *outputs = self._run(plan, [INFERENCE_KEY, *arrays])
            return float(loss), plan.structure.build(outputs)

    def predict(self, x: Any) -> Any:
        with self._lock:
            plan, arrays = self._prepare(Purpose.PREDICT, x)
            return plan.structure.build(self._run(plan, [INFERENCE_KEY, *arrays]))

    def rehearse(self, purpose: Purpose, x: Any, y: Any) -> None:
        """Plan for such a batch, so that whatever is wrong with its shapes is raised now."""
        with self._lock:
            self._prepare(purpose, x, y)

    def _prepare(self, purpose: Purpose, *data: Any) -> tuple[_Plan, list[Array]]:
        if not self.is_open:
            raise RuntimeError("this Trainer is closed")
        if self._watch.has_changed(self._model, self._loss):
            self._plans.clear()
        flat = [arrays_of(part, name) for part, name in zip(data, ("the input", "the target"), strict=False)]
        signatures = [Signature.of(*part) for part in flat]
        key = (purpose, self._optimizer.update(0), *signatures)
        plan = self._plans.get(key, lambda: self._plan(purpose, *signatures))
        if plan.user_code and plan.user_code.differs_from(Shipped(plan.layers, "the model")):
            self._plans.clear()  # a layer was edited in place, and the workers have it as it was
            plan = self._plans.get(key, lambda: self._plan(purpose, *signatures))
        self._send_changes()
        return plan, [array for arrays, _ in flat for array in arrays]

    def _run(self, plan: _Plan, inputs: list[Array]) -> list[Array]:
        self._is_stale |= plan.changes_state and self._engine.is_remote
        replies = self._call("run", [(plan.number, [inputs[index] for index in own]) for own in plan.inputs])
        return [replies[worker][position] for worker, position in plan.outputs]

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            return self._workers.call(method, arguments)
        except WorkerError as error:
            step, self._optimizer.steps = self._snapshot
            self._let_go()
            raise WorkerError(f"{error}; the model holds its weights from after step {step}") from error

    # ---- planning ----

    def _plan(self, purpose: Purpose, x: Signature, y: Signature | None = None) -> _Plan:
        tracer = Tracer(training=purpose in (Purpose.STEP, Purpose.WATCHED_STEP))
        output = tracer.lower(self._model, tracer.inputs(x))
        outputs, structure = flatten(output)
        loss, slopes = self._loss.trace(tracer, output, tracer.inputs(y)) if y else (None, [])
        if tracer.training:
            tracer.graph.apply(RequireFinite(), loss)
        tracer.graph.outputs = [*outputs, *filter(None, [loss])]
        tracer.graph.has_fixed_weights = not tracer.training
        placement = self._placed(tracer.graph)
        graph = optimize_forward(placement.apply(tracer.graph))
        outputs, trained = graph.outputs[: len(outputs)], {}
        if tracer.training:
            parameters = tracer.trainable()
            gradients = differentiate(
                graph, zip(outputs, slopes, strict=True), [graph.state[p.key] for p in parameters]
            )
            trained = {
                parameter: gradient for parameter, gradient in zip(parameters, gradients, strict=True) if gradient
            }
            self._optimizer.add_updates(graph, tracer, trained)
            for parameter in trained:
                placement.homes.update(
                    (slot.key, placement.homes[parameter.key]) for slot in self._optimizer.slots(parameter)
                )
        graph.outputs = [*filter(None, [loss]), *(() if purpose is Purpose.STEP else outputs)]
        graph = prune(commit_last(graph, placement.homes))
        return self._install(graph, [tracer.stored[key] for key in graph.state], structure, tuple(trained))

    def _placed(self, graph: Graph) -> Placement:
        if self._placement is None:
            link = (
                None
                if self._spread_always
                else Link(self._engine.message_nanoseconds, self._engine.bytes_per_nanosecond)
            )
            self._placement = (
                Placement(self._pins, spread_branches(graph, self._sites, link)) if self._sites > 1 else Placement()
            )
        return self._placement

    def _install(
        self, graph: Graph, state: list[Stored], structure: Structure, trained: tuple[Parameter, ...]
    ) -> _Plan:
        assert self._placement
        self._hold(state)
        self._unsent |= {stored.key: stored for stored in state if stored.key not in self._resident}
        self._send_changes()
        parts, number = partition(graph, self._sites, self._placement.homes), next(self._numbers)
        sizes = self._call("install", [(number, self._portable(part), self._forgotten) for part in parts])
        self._forgotten = []
        positions = {value: index for index, value in enumerate(graph.inputs)}
        places = {value: (site, index) for site, part in enumerate(parts) for index, value in enumerate(part.outputs)}
        inputs = [[positions[value] for value in part.inputs] for part in parts]
        outputs = [places[value] for value in graph.outputs]
        layers = user_layers(graph)
        code = Shipped(layers, "the model") if layers and self._engine.is_remote else None
        changes_state = any(node.op.mutates for node in graph.nodes)
        return _Plan(number, max(sizes), structure, inputs, outputs, trained, changes_state, layers, code)

    def _portable(self, part: Graph) -> Graph | Shipped:
        return Shipped(part, "the model") if self._engine.is_remote else part

    def report(self) -> PlacementReport:
        with self._lock:
            if self._placement is None or not self.is_open:
                raise RuntimeError("the placement is known from the first batch until the Trainer is closed")
            workers, places = [], self._call("locate", [()] * self._sites)
            for site, ((host, pid), state) in enumerate(zip(places, self._by_home(self._resident), strict=True)):
                paths = self._placement.names_on(site)
                nbytes = sum(stored.nbytes for stored in state)
                workers.append(WorkerReport(host, pid, paths, nbytes))
            return PlacementReport(repr(self._engine), workers)

    def timings(self, reset: bool) -> Timings:
        with self._lock:
            if self.is_open:
                self._readings = self._call("timings", [(reset,)] * self._sites)
            readings, self._readings = self._readings, [] if reset else self._readings
            return Timings(readings)

    # ---- holding ----

    def _hold(self, state: Any) -> None:
        for stored in state:
            if stored not in self._held:
                stored.require_free("start a second Trainer")
                stored.hand_to(self)
                self._held.add(stored)

    def _by_home(self, state: Mapping[int, Stored]) -> list[list[Stored]]:
        groups: list[list[Stored]] = [[] for _ in range(self._sites)]
        for key, stored in state.items():
            groups[self._placement.homes[key] if self._placement else 0].append(stored)
        return groups

    def _send_changes(self) -> None:
        def source(stored: Stored) -> Callable[[], Array]:
            return stored.source() if self._engine.is_remote else stored.storage

        if self._unsent:
            self._call("load", [({s.key: source(s) for s in group},) for group in self._by_home(self._unsent)])
            self._resident |= self._unsent
            self._unsent = {}

    def resend(self, stored: Stored) -> None:
        if stored.key in self._resident:
            self._unsent[stored.key] = stored

    def refresh(self) -> None:
        with self._lock:
            if self._is_stale:
                groups = self._by_home(self._resident)
                replies = self._call("fetch", [([stored.key for stored in group],) for group in groups])
                for stored, array in zip(itertools.chain(*groups), itertools.chain(*replies), strict=True):
                    stored.storage()[...] = array
                self._is_stale, self._snapshot = False, (self.steps, copy.copy(self._optimizer.steps))

    def holds_exactly(self, module: object) -> bool:
        return module is self._model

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
        self.is_open = self._is_stale = False
        for stored in self._held:
            stored.hand_to(None)
        if self.close in self._engine.before_close:
            self._engine.before_close.remove(self.close)
        self._workers.close()
