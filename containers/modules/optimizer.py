"""What optimizers have in common. They keep settings and state; updates are nodes that run where the weights live."""

import copy
import fnmatch
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.gradients import BlockLayout, SparseGradient, common_block
from containers.graph.graph import Graph, Origin, Rows
from containers.graph.stored import Buffer, Parameter, mark_written
from containers.graph.values import FLOAT64, INT64, Array, Spec, Value
from containers.kernels.optimizers import FIRST_STEP, MOMENTUM, RATE, Decay
from containers.modules.module import Module
from containers.modules.plans import INFERENCE_KEY, Plan, Plans, compiled
from containers.modules.randomness import constant_fill
from containers.modules.schedules import Progress, Rate, as_schedule
from containers.modules.settings import real
from containers.modules.tracing import Tracer
from containers.ops.aliasing import Split, reshaped
from containers.ops.updates import SLOTS, Update
from containers.runtime.frame import run
from parallel import Engine, engine_or_default

Globs = str | Sequence[str] | None


class StepCounts:
    """How often each parameter has been updated. While the same ones keep coming, their counts are one array."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._earlier: dict[Parameter, float] = {}
        self._parameters: tuple[Parameter, ...] = ()
        self._clock = np.zeros(FIRST_STEP)

    def by_parameter(self) -> dict[Parameter, float]:
        return self._earlier | dict(zip(self._parameters, self._clock[FIRST_STEP:].tolist(), strict=True))

    def replaced(self, progress: Progress, counts: dict[Parameter, float]) -> StepCounts:
        twin = StepCounts()
        twin.progress, twin._earlier = progress, self.by_parameter() | counts
        return twin

    def next_clock(self, parameters: tuple[Parameter, ...]) -> Array:
        """The number of each parameter's next step, after room for the rate and the momentum."""
        if parameters is not self._parameters:
            self._earlier = self.by_parameter()
            counts = [self._earlier.get(parameter, 0) for parameter in parameters]
            self._parameters, self._clock = parameters, np.array([0.0] * FIRST_STEP + counts)
        return self._clock + 1

    def advance(self, clock: Array) -> None:
        """Count the step that `next_clock` was last asked for."""
        steps, epochs, steps_per_epoch = self.progress
        self._clock, self.progress = clock, Progress(steps + 1, epochs, steps_per_epoch)


class Optimizer(ABC):
    """Its state belongs to the parameters that it has met, and lasts from one Trainer or loop to the next.

    `params` has globs over state names, such as `"towers.*.bias"`. Without any, it updates all parameters.
    """

    def __init__(self, lr: Rate, weight_decay: float, params: Globs) -> None:
        self.counts, self.weight_decay = StepCounts(), real("weight_decay", weight_decay)
        self.lr, self._globs = lr, None if params is None else (params,) if isinstance(params, str) else tuple(params)
        if self._globs is not None and not (self._globs and all(isinstance(glob, str) for glob in self._globs)):
            raise TypeError("params takes one or more globs over state names, such as '0.*'; leave it out for all")
        self._slots: dict[Parameter, dict[int, Buffer]] = {}

    @property
    def lr(self) -> Rate:
        """A number, a schedule, or a function of the step's number. A new one starts with the next step."""
        return self._lr

    @lr.setter
    def lr(self, rate: Rate) -> None:
        self._schedule, self._lr = as_schedule(rate), rate
        self.counts.progress = self.counts.progress._replace(steps=0, epochs=0)

    @property
    def rate(self) -> float:
        """The learning rate of the next step."""
        return self._schedule.rate(self.counts.progress)

    @abstractmethod
    def update(self, index: int) -> Update:
        """The operation, with the settings as they are now."""

    @abstractmethod
    def slot_starts(self) -> tuple[float | None, ...]:
        """The initial value of each array of state that the update keeps beside a parameter; None if unused."""

    @property
    def slot_count(self) -> int:
        return sum(start is not None for start in self.slot_starts())

    def _decay(self) -> Decay:
        return Decay(float(self.weight_decay), 0.0)

    def _own_momentum(self) -> float:
        return 0.0

    def _momentum(self) -> float:
        scheduled = self._schedule.momentum(self.counts.progress)
        return self._own_momentum() if scheduled is None else scheduled

    def design(self) -> Hashable:
        """All its settings that are part of a program."""
        return self.update(0), self.slot_starts()

    def next_clock(self, parameters: tuple[Parameter, ...]) -> Array:
        self._schedule.check(self.counts.progress)
        clock = self.counts.next_clock(parameters)
        clock[RATE], clock[MOMENTUM] = self.rate, self._momentum()
        return clock

    def expect_epochs(self, steps_per_epoch: int) -> None:
        """`fit` says that it will count epochs, and their length, or 0 if it does not know that."""
        self._schedule.check(progress := self.counts.progress._replace(steps_per_epoch=steps_per_epoch))
        self.counts.progress = progress

    def end_epoch(self) -> None:
        self.counts.progress = self.counts.progress._replace(epochs=self.counts.progress.epochs + 1)

    def chosen(self, model: Module) -> set[Parameter]:
        """The parameters that it is for."""
        names = {name: stored for name, stored in model.named_state().items() if isinstance(stored, Parameter)}
        chosen = set(names.values() if self._globs is None else ())
        for glob in self._globs or ():
            if not (matches := fnmatch.filter(names, glob)):
                raise ValueError(f"params {glob!r} matches no parameter; the names begin with {list(names)[:8]}")
            chosen.update(names[name] for name in matches)
        return chosen

    def without_state(self) -> Self:
        twin = copy.copy(self)
        twin.counts, twin._slots = StepCounts(), {}
        return twin

    def has_slots(self, parameter: Parameter) -> bool:
        return parameter in self._slots

    def slots(self, parameter: Parameter) -> list[Buffer | None]:
        kept, slots = self._slots.setdefault(parameter, {}), list[Buffer | None]([None] * len(self.slot_starts()))
        for index, start in enumerate(self.slot_starts()):
            if start is not None:
                slots[index] = kept.setdefault(index, Buffer.planned(parameter.spec, constant_fill(start)))
                kept[index].convert(parameter.dtype)
        return slots

    def add_clock(self, graph: Graph, parameters: int) -> Value:
        """The input that `next_clock` is for."""
        graph.origin = Origin(type(self).__name__, stage="update")
        return graph.input(Spec((FIRST_STEP + parameters,), FLOAT64))

    def add_update(
        self,
        graph: Graph,
        number: int,
        state: Sequence[Value | None],
        gradient: Value | Rows,
        clock: Value,
        scale: Value | None = None,
    ) -> Value:
        """Update the weights and slots in `state`, of the parameter with that number on the clock. Returns a token."""
        ids, values = gradient if isinstance(gradient, Rows) else (None, gradient)
        absent = [None] * (1 + SLOTS - len(state))
        return graph.add(self.update(FIRST_STEP + number), *state, *absent, values, ids, scale, clock, None)

    def add_updates(self, graph: Graph, tracer: Tracer, gradients: dict[Parameter, Value | Rows]) -> None:
        """For a graph that runs in one process."""
        clock = self.add_clock(graph, len(gradients))
        for number, (parameter, gradient) in enumerate(gradients.items()):
            state = [tracer.read_optional(stored) for stored in (parameter, *self.slots(parameter))]
            self.add_update(graph, number, state, gradient, clock)
        graph.state |= tracer.graph.state

    def step(self, model: Module, *, engine: Engine | None = None) -> None:
        """Update the parameters that have a gradient. Call `model.zero_grad()` before the next backward pass."""
        plans, engine = Plans.of(model), engine_or_default(engine)
        for parameter in plans.parameters if plans.holders else ():
            parameter.require_free("step an optimizer by hand")
        block = common_block(plans.parameters)
        is_whole = block is not None and block.layout.parameters == plans.parameters
        outside = [] if is_whole else [p for p in plans.parameters if p.held_gradient is not block]
        others = tuple([p for p in outside if p.held_gradient is not None and p.requires_grad])
        gradients = [_arrays_of_gradient(parameter) for parameter in others]
        settings = block and block.layout, others, tuple([len(g[0]) if len(g) == 2 else None for g in gradients])
        plan = plans.get(engine, _plan, self, model, *settings, key=(self, self.design(), settings))
        clock, arrays = self.next_clock(plan.trained), itertools.chain([block.array] if block else [], *gradients)
        run(plan.program, plans.host(engine), [INFERENCE_KEY, *arrays, clock])
        self.counts.advance(clock)
        mark_written(plan.trained)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(lr={self.lr})"


def _arrays_of_gradient(parameter: Parameter) -> tuple[Array, ...]:
    """The gradient, or the ids and values of a sparse one."""
    gradient = parameter.grad
    if isinstance(gradient, SparseGradient):
        rows, values = np.asarray(gradient.rows, INT64, "C"), np.asarray(gradient.values, parameter.dtype, "C")
        fits = rows.ndim == 1 and values.shape == (len(rows), *parameter.shape[1:])
        if fits and (not len(rows) or rows[rows.argmax()] < parameter.shape[0]):
            return rows, values
    elif (dense := np.asarray(gradient, parameter.dtype, "C")).shape == parameter.shape:
        return (dense,)
    shape = np.asarray(gradient.values if isinstance(gradient, SparseGradient) else gradient).shape
    raise ShapeError(f"a gradient of shape {shape} does not fit its parameter of shape {parameter.shape}")


@dataclass
class _StepPlan(Plan):
    trained: tuple[Parameter, ...]


def _plan(
    engine: Engine,
    optimizer: Optimizer,
    model: Module,
    layout: BlockLayout | None,
    others: Sequence[Parameter],
    rows: Sequence[int | None],
) -> _StepPlan:
    tracer = Tracer(training=True)
    graph, gradients = tracer.graph, dict[Parameter, Value | Rows]()
    if layout:
        block = graph.input(Spec((sum(layout.sizes),), layout.parameters[0].dtype))
        for parameter, flat in zip(layout.parameters, graph.apply(Split(0, layout.sizes), block), strict=True):
            gradients[parameter] = reshaped(graph, flat, parameter.shape)
    for parameter, count in zip(others, rows, strict=True):
        if count is None:
            gradients[parameter] = graph.input(parameter.spec)
        else:
            values = Spec((count, *parameter.shape[1:]), parameter.dtype)
            gradients[parameter] = Rows(graph.input(Spec((count,), INT64)), graph.input(values))
    chosen = optimizer.chosen(model)  # the block may be a larger model's
    trained = tuple(p for p in model.parameters() if p in chosen and p in gradients and p.requires_grad)
    optimizer.add_updates(graph, tracer, {parameter: gradients[parameter] for parameter in trained})
    return _StepPlan(compiled(graph, tracer, engine), trained)
