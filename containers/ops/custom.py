"""Users' own Python in a graph."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from containers.graph.errors import ShapeError
from containers.graph.graph import Gradients, Graph, Node, Op
from containers.graph.stored import Buffer, Parameter
from containers.graph.structures import LEAF, Structure
from containers.graph.values import OPAQUE, Array, Shape, Spec, Value
from containers.graph.views import Layout
from containers.ops.broadcast import filled
from containers.ops.dropout import salt_of, uniform


class Context:
    """What a user's `compute` may ask about the pass that it is part of."""

    def __init__(self, training: bool, key: Array, salt: int, parameters: Sequence[Parameter]) -> None:
        self.training = training
        self._key, self._salt, self._draws = key.copy(), salt, 0
        self.gradients: dict[Parameter, Array | None] = dict.fromkeys(parameters)

    def random(self, shape: int | Shape) -> Array:
        """Uniform numbers in [0, 1), the same on every engine. Each call draws new ones."""
        self._draws += 1
        return uniform(self._key, salt_of(f"{self._salt}.{self._draws}"), np.broadcast_shapes(shape))

    def add_grad(self, parameter: Parameter, gradient: ArrayLike) -> None:
        """Add to the gradient of one of the layer's parameters."""
        if not isinstance(parameter, Parameter) or parameter not in self.gradients:
            raise ValueError("add_grad takes a Parameter that is an attribute of this layer")
        if np.shape(gradient) != parameter.shape:
            raise ShapeError(f"add_grad got shape {np.shape(gradient)} for a parameter of shape {parameter.shape}")
        total = self.gradients[parameter]
        self.gradients[parameter] = np.array(gradient) if total is None else total + gradient


class UserCode(NamedTuple):
    """A user's layer without its arrays, so that it is small to send and runs on whatever weights it is given."""

    layer: Any
    parameters: tuple[str, ...]
    buffers: tuple[str, ...]
    arguments: Structure  # of the tuple that `compute` takes before the context
    training: bool
    salt: int

    def run(self, key: Array, *arrays: Array) -> tuple[Any, "Residual", list[Array]]:
        """Call `compute` on a copy of the layer. Returns its result, the way back, and the buffers as it left them."""
        layer, rest = copy.copy(self.layer), iter(arrays)
        parameters = {name: Parameter.around(next(rest)) for name in self.parameters}
        buffers = {name: Buffer.around(next(rest).copy()) for name in self.buffers}
        vars(layer).update(parameters, **buffers)
        context = Context(self.training, key, self.salt, list(parameters.values()))
        returned = layer.compute(*self.arguments.build(rest), context)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError("compute must return a pair: its result, and a function for the backward pass")
        for name, buffer in buffers.items():
            if getattr(layer, name) is not buffer:
                raise TypeError(f"compute replaced the buffer '{name}'; assign to self.{name}.data instead")
        return returned[0], Residual(returned[1], context), [buffer.data for buffer in buffers.values()]


@dataclass
class Residual:
    backward: Callable[..., Any]
    context: Context


def checked(data: Any, structure: Structure, specs: Sequence[Spec | None], name: str) -> list[Any]:
    """The leaves of what user code returned, held to the specs that the program was planned with."""
    arrays = []
    for leaf, spec in zip(structure.leaves_of(data, name), specs, strict=True):
        array = None if spec is None else np.asarray(leaf)
        if spec is not None and array is not None:
            if leaf is None or array.shape != spec.shape:
                found = "is None" if leaf is None else f"has shape {array.shape}"
                raise ShapeError(f"{name} {found}, where shape {spec.shape} is needed")
            if not np.can_cast(array.dtype, spec.dtype, "same_kind"):
                raise TypeError(f"{name} has dtype {array.dtype}, where {spec.dtype} is needed")
        arrays.append(array)
    return arrays


class _Interpreted(Op):
    reads = (Layout.DENSE,)
    can_fail = True

    def has_kernel(self, node: Node) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Custom(_Interpreted):
    """Inputs: the random key, parameters, buffers, data. Outputs: the residual, the new buffers, results."""

    code: UserCode
    structure: Structure
    specs: tuple[Spec, ...]

    @property
    def data_start(self) -> int:
        return 1 + len(self.code.parameters) + len(self.code.buffers)

    def infer(self, *inputs: Value) -> list[Spec]:
        buffers = inputs[1 + len(self.code.parameters) : self.data_start]
        return [OPAQUE, *(buffer.spec for buffer in buffers), *self.specs]

    def compute(self, *inputs: Array) -> list[Any]:
        result, residual, buffers = self.code.run(*inputs)
        return [np.array(residual), *buffers, *checked(result, self.structure, self.specs, "the result of compute")]

    def gradient(self, graph: Graph, node: Node, *upstream: Value | None) -> Gradients:
        results = zip(upstream[-len(self.specs) :], self.specs, strict=True)
        slopes = [dy or (filled(graph, spec, 0) if spec.dtype.kind == "f" else None) for dy, spec in results]
        # The inputs are listed again because the residual may look at their memory.
        outputs = iter(graph.apply(CustomGradient(self), node.outputs[0], *slopes, *node.inputs))
        parameters = [next(outputs) for _ in self.code.parameters]
        data = [next(outputs) if x.is_float else None for x in node.operands[self.data_start :]]
        return [None, *parameters, *[None] * len(self.code.buffers), *data]


@dataclass(frozen=True, eq=False)
class CustomGradient(_Interpreted):
    """Outputs: the gradients of the parameters, then of the data that is float."""

    forward: Custom

    def infer(self, residual: Value, *rest: Value) -> list[Spec]:
        inputs = rest[len(self.forward.specs) :]
        parameters, data = inputs[1 : 1 + len(self.forward.code.parameters)], inputs[self.forward.data_start :]
        return [value.spec for value in (*parameters, *data) if value.is_float]

    def compute(self, held: Array, *rest: Array) -> list[Array]:
        residual, forward = held.item(), self.forward
        slopes, data = rest[: len(forward.specs)], rest[len(forward.specs) + forward.data_start :]
        returned = residual.backward(forward.structure.build(slopes))
        specs = [Spec(x.shape, x.dtype) if x.dtype.kind == "f" else None for x in data]
        gradients = (
            checked(returned, forward.code.arguments.parts[0], specs, "the gradient that backward returned")
            if any(specs)
            else []
        )
        totals = residual.context.gradients.items()
        parameters = [np.zeros(*parameter.spec) if total is None else total for parameter, total in totals]
        return [*parameters, *(gradient for gradient in gradients if gradient is not None)]


@dataclass(frozen=True, eq=False)
class CustomLoss(_Interpreted):
    """Outputs: the loss, then its gradient for each of the model's outputs."""

    code: UserCode
    outputs: tuple[Spec, ...]

    def infer(self, *inputs: Value) -> list[Spec]:
        return [Spec((), np.dtype(np.float64)), *self.outputs]

    def compute(self, *inputs: Array) -> list[Array]:
        value, residual, _ = self.code.run(*inputs)
        loss = checked(value, LEAF, [Spec((), np.dtype(np.float64))], "the loss")
        return [*loss, *checked(residual.backward(), self.code.arguments.parts[0], self.outputs, "the loss's gradient")]


def user_layers(graph: Graph) -> list[object]:
    """Their attributes and globals can change unnoticed, so a copy in another process must be checked before use."""
    return [node.op.code.layer for node in graph.nodes if isinstance(node.op, Custom | CustomLoss)]
