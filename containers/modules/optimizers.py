"""Optimizers. They keep their settings and state; the updates are nodes that run where the parameters live."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.gradients import BlockLayout, SparseGradient, common_block
from containers.graph.graph import Graph, Origin, Rows
from containers.graph.stored import Buffer, Parameter, mark_written
from containers.graph.values import INT64, Array, Spec, Value
from containers.modules.module import Module
from containers.modules.plans import INFERENCE_KEY, Plan, Plans, compiled
from containers.modules.randomness import constant_fill
from containers.modules.settings import real
from containers.modules.tracing import Tracer
from containers.ops.aliasing import Split, reshaped
from containers.ops.updates import SLOTS, AdagradUpdate, AdamUpdate, SgdUpdate, Update
from containers.runtime.frame import run
from parallel import Engine, engine_or_default


class StepCounts:
    """How often each parameter has been updated. While the same ones keep coming, their counts are one array."""

    def __init__(self) -> None:
        self._earlier: dict[Parameter, float] = {}
        self._parameters: tuple[Parameter, ...] = ()
        self._clock = np.zeros(1)

    def next_clock(self, rate: float, parameters: tuple[Parameter, ...]) -> Array:
        """The learning rate, and the number of each parameter's next step."""
        if parameters is not self._parameters:
            self._earlier = self._earlier | dict(zip(self._parameters, self._clock[1:].tolist(), strict=True))
            self._parameters, self._clock = parameters, np.array([0.0, *(self._earlier.get(p, 0) for p in parameters)])
        clock = self._clock + 1
        clock[0] = rate
        return clock

    def advance(self, clock: Array) -> None:
        """Count the step that `next_clock` was last asked for."""
        self._clock = clock


class Optimizer(ABC):
    """Its state belongs to the parameters that it has met, and lasts from one Trainer or loop to the next."""

    def __init__(self, lr: float, weight_decay: float) -> None:
        self.lr, self.weight_decay = lr, real("weight_decay", weight_decay)
        self.steps = StepCounts()
        self._slots: dict[Parameter, list[Buffer]] = {}

    @property
    def lr(self) -> float:
        """The learning rate. A new one takes effect at the next step."""
        return self._lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self._lr = real("lr", rate)

    @abstractmethod
    def update(self, index: int) -> Update:
        """The operation, with the settings as they are now."""

    @abstractmethod
    def _slot_starts(self) -> tuple[float, ...]:
        """The initial value of each array of state that the update keeps beside a parameter."""

    def without_state(self) -> Self:
        twin = copy.copy(self)
        twin.steps, twin._slots = StepCounts(), {}
        return twin

    def slots(self, parameter: Parameter) -> list[Buffer]:
        slots, starts = self._slots.setdefault(parameter, []), self._slot_starts()
        slots += [Buffer.planned(parameter.spec, constant_fill(start)) for start in starts[len(slots) :]]
        for slot in slots:
            slot.convert(parameter.dtype)
        return slots[: len(starts)]

    def add_updates(self, graph: Graph, tracer: Tracer, gradients: dict[Parameter, Value | Rows]) -> None:
        """Append the updates to `graph`, with one more input, for the clock."""
        clock = graph.input(Spec((1 + len(gradients),), np.dtype(np.float64)))
        graph.origin = Origin(type(self).__name__, stage="update")
        for index, (parameter, gradient) in enumerate(gradients.items(), 1):
            slots = [*map(tracer.read, self.slots(parameter)), *[None] * SLOTS][:SLOTS]
            ids, values = gradient if isinstance(gradient, Rows) else (None, gradient)
            graph.apply(self.update(index), tracer.read(parameter), *slots, values, ids, clock, None)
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
        plan = plans.get(engine, _plan, self, plans.parameters, *settings, key=(self, self.update(0), settings))
        clock, arrays = (
            self.steps.next_clock(self._lr, plan.trained),
            itertools.chain([block.array] if block else [], *gradients),
        )
        run(plan.program, plans.host(engine), [INFERENCE_KEY, *arrays, clock])
        self.steps.advance(clock)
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
    own: Sequence[Parameter],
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
    trained = tuple(p for p in own if p in gradients and p.requires_grad)  # the block may be a larger model's
    optimizer.add_updates(graph, tracer, {parameter: gradients[parameter] for parameter in trained})
    return _StepPlan(compiled(graph, tracer, engine), trained)


def _floats(*settings: float) -> tuple[float, ...]:
    return tuple(map(float, settings))


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        *,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.momentum, self.dampening, self.nesterov = (
            real("momentum", momentum),
            real("dampening", dampening),
            nesterov,
        )
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov=True needs a momentum, and no dampening")

    def update(self, index: int) -> Update:
        return SgdUpdate(index, float(self.weight_decay), _floats(self.momentum, self.dampening, self.nesterov))

    def _slot_starts(self) -> tuple[float, ...]:
        return (0,) if self.momentum else ()


class Adam(Optimizer):
    """Adam. `weight_decay` is added to the gradient, as in PyTorch's."""

    def __init__(
        self, *, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0
    ) -> None:
        super().__init__(lr, weight_decay)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {betas!r}")
        self.betas, self.eps = betas, real("eps", eps)

    def update(self, index: int) -> Update:
        return AdamUpdate(index, float(self.weight_decay), _floats(*self.betas, self.eps))

    def _slot_starts(self) -> tuple[float, ...]:
        return 0, 0


class Adagrad(Optimizer):
    """Adagrad: each weight's rate falls with the sum of its squared gradients."""

    def __init__(
        self,
        *,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.lr_decay, self.eps = real("lr_decay", lr_decay), real("eps", eps)
        self.initial_accumulator_value = real("initial_accumulator_value", initial_accumulator_value)

    def update(self, index: int) -> Update:
        return AdagradUpdate(index, float(self.weight_decay), _floats(self.lr_decay, self.eps))

    def _slot_starts(self) -> tuple[float, ...]:
        return (self.initial_accumulator_value,)
