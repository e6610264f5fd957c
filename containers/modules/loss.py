"""The base of all losses, and of users' own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph, Origin
from containers.graph.structures import Structure, arrays_of, flatten
from containers.graph.values import FLOAT64, Shape, Spec, Value
from containers.modules.component import Component
from containers.modules.layer import user_code
from containers.modules.plans import Plan, Plans, compiled
from containers.modules.tracing import Signature, Tracer
from containers.ops.aliasing import reshaped
from containers.ops.broadcast import Sum, expanded, filled
from containers.ops.custom import CustomLoss
from containers.ops.elementwise import scaled
from containers.ops.user_code import Context
from containers.runtime.frame import run
from parallel import Engine, default_engine


class Term(NamedTuple):
    """A loss in a graph."""

    value: Value
    total: Value  # what it is a mean over, and so how much this batch counts among others
    slopes: list[Value]  # its gradient with respect to each leaf of the output


class Loss(Component):
    """To write a loss of your own, subclass this and define `compute`."""

    samplewise = False  # whether it is a mean over independent rows, so that a batch may be split, or weighted

    def compute(self, output: Any, target: Any, context: Context) -> tuple[float, Callable[[], Any]]:
        """The loss, and a function without arguments that returns its gradient with respect to `output`."""
        raise NotImplementedError(f"{type(self).__name__} must define compute(self, output, target, context)")

    def __call__(self, output: Any, target: Any) -> float:
        return self.forward(output, target)[0]

    def forward(self, output: Any, target: Any) -> tuple[float, Callable[[], Any]]:
        """The loss, and a function that returns the gradient of `output`: for loops written by hand."""
        outputs, structure = arrays_of(output, "the output")
        targets, target_structure = arrays_of(target, "the target")
        signatures = Signature.of(outputs, structure), Signature.of(targets, target_structure)
        plans, engine = Plans.of(self), default_engine()
        plan = plans.get(engine, _plan, self, *signatures, key=signatures)
        key = plans.next_key(plan.is_random)
        value, *gradients = run(plan.program, plans.host(engine), [key, *outputs, *targets])
        return float(value), lambda: plan.structure.build(gradients)

    def trace(self, tracer: Tracer, output: Any, target: Any, weights: Value | None = None, name: str = "") -> Term:
        """Add its nodes. `weights` has a float64 for each row, and `name` tells it from a model's other losses."""
        tracer.graph.origin = origin = Origin(type(self).__name__, name)
        try:
            return self.lower(tracer, output, target, weights)
        except Exception as error:
            origin.claim(error)
            raise

    def lower(self, tracer: Tracer, output: Any, target: Any, weights: Value | None) -> Term:
        (data, arguments), outputs = flatten((output, target)), flatten(output)[0]
        code, state = user_code(self, tracer, arguments)
        if code.parameters:
            raise TypeError(f"a loss cannot train '{code.parameters[0]}'; put that parameter in the model")
        if weights and not self.samplewise:
            raise TypeError("sample weights need a loss with samplewise = True")
        if weights:
            _require_rows(next((x.shape for x in data if x.shape[:1] != weights.shape), weights.shape), weights)
        op, total = CustomLoss(code, tuple(y.spec for y in outputs)), row_total(tracer.graph, outputs[0], weights)
        value, *slopes = tracer.graph.apply(op, weights, total, tracer.random_key, *map(tracer.read, state), *data)
        return Term(value, total, slopes)

    def prediction(self, output: Any) -> Any:
        """What metrics see of the output."""
        return output

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def row_total(graph: Graph, output: Value, weights: Value | None, per_row: int = 1) -> Value:
    if weights is None:
        return filled(graph, Spec((), FLOAT64), per_row * (output.shape or (1,))[0])
    _require_rows(output.shape, weights)
    return scaled(graph, reshaped(graph, graph.add(Sum((0,)), weights), ()), per_row)


def over_rows(graph: Graph, weights: Value, shape: Shape) -> Value:
    """Each row's weight for all its elements."""
    _require_rows(shape, weights)
    return expanded(graph, reshaped(graph, weights, (shape[0], *[1] * (len(shape) - 1))), shape)


def _require_rows(shape: Shape, weights: Value) -> None:
    if shape[:1] != weights.shape:
        raise ShapeError(f"shape {shape} needs one weight per row of its first axis, not {weights.size}")


@dataclass
class _LossPlan(Plan):
    structure: Structure
    is_random: bool


def _plan(engine: Engine, loss: Loss, output: Signature, target: Signature) -> _LossPlan:
    tracer = Tracer(training=True)
    term, graph = loss.trace(tracer, tracer.inputs(output), tracer.inputs(target)), tracer.graph
    graph.outputs = [term.value, *term.slopes]
    return _LossPlan(compiled(graph, tracer, engine), output.structure, tracer.random_key in graph.readers())
