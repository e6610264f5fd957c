"""Losses: the built-in ones, and the base for users' own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.graph import Origin
from containers.graph.structures import Structure, arrays_of, flatten
from containers.graph.values import INT64, Value
from containers.modules.basic import as_floats
from containers.modules.component import Component
from containers.modules.layer import user_code
from containers.modules.plans import Plan, Plans, compiled
from containers.modules.tracing import Signature, Tracer, one_array
from containers.ops.copy import cast
from containers.ops.custom import Context, CustomLoss
from containers.ops.losses import CrossEntropy, SquaredError
from containers.runtime.frame import run
from parallel import Engine, default_engine


class Loss(Component):
    """To write a loss of your own, subclass this and define `compute`."""

    samplewise = False  # whether it is a mean over independent rows, so that a batch may be split

    def compute(self, output: Any, target: Any, context: Context) -> tuple[float, Callable[[], Any]]:
        """The loss, and a function without arguments that returns its gradient with respect to `output`."""
        raise NotImplementedError(f"{type(self).__name__} must define compute(self, output, target, context)")

    def __call__(self, output: Any, target: Any) -> float:
        return self.forward(output, target)[0]

    def forward(self, output: Any, target: Any) -> tuple[float, Callable[[], Any]]:
        """The loss, and a function that returns the gradient of `output`: for loops written by hand."""
        (outputs, structure), (targets, target_structure) = (
            arrays_of(output, "the output"),
            arrays_of(target, "the target"),
        )
        signatures = Signature.of(outputs, structure), Signature.of(targets, target_structure)
        plans, engine = Plans.of(self), default_engine()
        plan = plans.get(engine, _plan, self, *signatures, key=signatures)
        key = plans.next_key(plan.is_random)
        value, *gradients = run(plan.program, plans.host(engine), [key, *outputs, *targets])
        return float(value), lambda: plan.structure.build(gradients)

    def trace(self, tracer: Tracer, output: Any, target: Any) -> tuple[Value, list[Value]]:
        """Add the nodes for the loss, and for its gradient with respect to each leaf of `output`."""
        tracer.graph.origin = Origin(type(self).__name__)
        try:
            value, *gradients = self._lower(tracer, output, target)
        except Exception as error:
            tracer.graph.origin.claim(error)
            raise
        return value, gradients

    def _lower(self, tracer: Tracer, output: Any, target: Any) -> tuple[Value, ...]:
        data, arguments = flatten((output, target))
        code, state = user_code(self, tracer, arguments)
        if code.parameters:
            raise TypeError(f"a loss cannot train '{code.parameters[0]}'; put that parameter in the model")
        op = CustomLoss(code, tuple(y.spec for y in flatten(output)[0]))
        return tracer.graph.apply(op, tracer.random_key, *map(tracer.read, state), *data)

    def weight_of(self, target: Any, rows: int) -> float:
        """How much a batch's loss counts in the mean over a data set."""
        return rows

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass
class _LossPlan(Plan):
    structure: Structure
    is_random: bool


def _plan(engine: Engine, loss: Loss, output: Signature, target: Signature) -> _LossPlan:
    tracer = Tracer(training=True)
    value, gradients = loss.trace(tracer, tracer.inputs(output), tracer.inputs(target))
    tracer.graph.outputs = [value, *gradients]
    return _LossPlan(
        compiled(tracer.graph, tracer, engine), output.structure, tracer.random_key in tracer.graph.readers()
    )


class CrossEntropyLoss(Loss):
    """The mean cross-entropy of scores (N, classes, ...) against integer labels (N, ...), except `ignore_index`."""

    samplewise = True

    def __init__(self, *, ignore_index: int = -100) -> None:
        self.ignore_index = ignore_index

    def _lower(self, tracer: Tracer, output: Any, target: Any) -> tuple[Value, ...]:
        if one_array(target).is_float:
            raise TypeError(f"labels must be integers, but have dtype {target.dtype} and shape {target.shape}")
        scores, labels = as_floats(tracer, output), cast(tracer.graph, target, INT64)
        return tracer.graph.apply(CrossEntropy(int(self.ignore_index)), scores, labels)

    def weight_of(self, target: Any, rows: int) -> float:
        return int(np.count_nonzero(np.asarray(target) != self.ignore_index))


class MSELoss(Loss):
    """The mean squared difference between an output and a target of the same shape."""

    samplewise = True

    def _lower(self, tracer: Tracer, output: Any, target: Any) -> tuple[Value, ...]:
        output = as_floats(tracer, output)
        return tracer.graph.apply(SquaredError(), output, cast(tracer.graph, one_array(target), output.dtype))
