"""Optimizers. They keep their settings and state; the updates are nodes that run where the parameters live."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph, Origin
from containers.graph.stored import Buffer, Parameter
from containers.graph.values import Array, Spec, Value
from containers.modules.module import Module
from containers.modules.plans import INFERENCE_KEY, Plan, Plans, compiled
from containers.modules.settings import real
from containers.modules.tracing import Tracer
from containers.ops.updates import AdamUpdate, SgdUpdate, Update
from containers.runtime.frame import run
from parallel import Engine, default_engine


def _zero(shape: tuple[int, ...]) -> float:
    return 0.0


class Optimizer(ABC):
    """Its state belongs to the parameters that it has met, and lasts from one Trainer or loop to the next."""

    def __init__(self, lr: float, weight_decay: float) -> None:
        self.lr, self.weight_decay = lr, real("weight_decay", weight_decay)
        self.steps: dict[Parameter, int] = {}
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

    def slots(self, parameter: Parameter) -> list[Buffer]:
        """The state that the update keeps beside a parameter."""
        slots = self._slots.setdefault(parameter, [])
        slots += [Buffer.planned(parameter.spec, _zero) for _ in range(len(slots), self.update(0).slots)]
        for slot in slots:
            slot.convert(parameter.dtype)
        return slots[: self.update(0).slots]

    def add_updates(self, graph: Graph, tracer: Tracer, gradients: dict[Parameter, Value]) -> None:
        """Append the updates to `graph`, with one more input, which `clock` fills."""
        clock = graph.input(Spec((1 + len(gradients),), np.dtype(np.float64)))
        graph.origin = Origin(type(self).__name__)
        for index, (parameter, gradient) in enumerate(gradients.items(), 1):
            state: list[Value | None] = [tracer.read(stored) for stored in (parameter, *self.slots(parameter))]
            update = self.update(index)
            graph.apply(update, *state, *[None] * (len(update.mutates) - len(state)), gradient, clock, None)
        graph.state |= tracer.graph.state

    def clock(self, parameters: Sequence[Parameter]) -> Array:
        """The learning rate, and the number of each parameter's next step."""
        steps = self.steps
        return np.array([self._lr, *[steps.get(parameter, 0) + 1 for parameter in parameters]])

    def count_step(self, parameters: Sequence[Parameter], clock: Array) -> None:
        self.steps.update(zip(parameters, clock[1:].tolist(), strict=True))

    def step(self, model: Module, *, engine: Engine | None = None) -> None:
        """Update the parameters that have a gradient. Call `model.zero_grad()` before the next backward pass."""
        plans, engine = Plans.of(model), engine or default_engine()
        for parameter in plans.parameters if plans.holders else ():
            parameter.require_free("step an optimizer by hand")
        parameters = tuple([p for p in plans.parameters if p.grad is not None and p.requires_grad])
        gradients = [_gradient_of(parameter) for parameter in parameters]
        plan = plans.get(engine, _plan, self, parameters, key=(self, self.update(0), parameters))
        clock = self.clock(parameters)
        run(plan.program, plans.host(engine), [INFERENCE_KEY, *gradients, clock])
        self.count_step(parameters, clock)
        for parameter in parameters:
            parameter.mark_written()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(lr={self.lr})"


def _gradient_of(parameter: Parameter) -> Array:
    gradient = np.asarray(parameter.grad, parameter.dtype, "C")
    if gradient.shape != parameter.shape:
        raise ShapeError(f"a gradient has shape {gradient.shape}, but its parameter has {parameter.shape}")
    return gradient


def _plan(engine: Engine, optimizer: Optimizer, parameters: Sequence[Parameter]) -> Plan:
    tracer = Tracer(training=True)
    optimizer.add_updates(tracer.graph, tracer, {p: tracer.graph.input(p.spec) for p in parameters})
    return Plan(compiled(tracer.graph, tracer, engine))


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
        return SgdUpdate(index, float(self.weight_decay), float(self.momentum), float(self.dampening), self.nesterov)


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
        return AdamUpdate(
            index, float(self.weight_decay), (float(self.betas[0]), float(self.betas[1])), float(self.eps)
        )
