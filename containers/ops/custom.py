"""Users' own Python in a graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from containers.graph.cuts import SUMMED, Cut, RowAxes, Shard
from containers.graph.graph import Gradients, Graph, Node, Op
from containers.graph.structures import LEAF, Structure
from containers.graph.values import FLOAT64, HOST, OPAQUE, Array, Spec, Value
from containers.graph.views import Layout
from containers.ops.broadcast import filled
from containers.ops.losses import inverse
from containers.ops.user_code import UserCode, checked


def _narrowed(specs: Sequence[Spec], shard: Shard) -> tuple[Spec, ...]:
    return tuple(Spec(shard.shape(shape, 0), dtype) for shape, dtype in specs)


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
    def device(self) -> str:
        return self.code.device

    @property
    def data_start(self) -> int:
        return 1 + len(self.code.parameters) + len(self.code.buffers)

    def infer(self, *inputs: Value) -> list[Spec]:
        buffers = inputs[1 + len(self.code.parameters) : self.data_start]
        return [OPAQUE, *(buffer.spec for buffer in buffers), *self.specs]

    def compute(self, *inputs: Array) -> list[Any]:
        result, residual, buffers = self.code.run(*inputs)
        return [np.array(residual), *buffers, *checked(result, self.structure, self.specs, "the result of compute")]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        """One with buffers stays whole, since what its shards wrote there could not be merged."""
        rows = {value.shape[:1] for value in (*node.operands[self.data_start :], *node.outputs[1:])}
        if (
            self.code.layer.samplewise
            and not self.code.buffers
            and self.device == HOST
            and set(axes[self.data_start :]) == {0}
            and len(rows) == 1
        ):
            return Cut(axes, [SUMMED, *[0] * len(self.specs)])
        return None

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return replace(self, code=replace(self.code, shard=shard), specs=_narrowed(self.specs, shard))

    def gradient(self, graph: Graph, node: Node, *upstream: Value | None) -> Gradients:
        results = zip(upstream[-len(self.specs) :], self.specs, strict=True)
        slopes = [dy or (filled(graph, spec, 0) if spec.dtype.kind == "f" else None) for dy, spec in results]
        # The inputs are listed again because the residual may look at their memory.
        outputs = iter(graph.apply(CustomGradient(self), node.outputs[0], *slopes, *node.inputs))
        parameters = [None if name in self.code.frozen else next(outputs) for name in self.code.parameters]
        data = [next(outputs) if x.is_float else None for x in node.operands[self.data_start :]]
        return [None, *parameters, *[None] * len(self.code.buffers), *data]


@dataclass(frozen=True, eq=False)
class CustomGradient(_Interpreted):
    """Outputs: the gradients of the parameters that are not frozen, then of the data that is float."""

    forward: Custom

    def infer(self, residual: Value, *rest: Value) -> list[Spec]:
        inputs, code = rest[len(self.forward.specs) :], self.forward.code
        trained = [value for name, value in zip(code.parameters, inputs[1:], strict=False) if name not in code.frozen]
        return [value.spec for value in (*trained, *inputs[self.forward.data_start :]) if value.is_float]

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
        parameters = [np.zeros(*own.spec) if total is None else total for own, total in totals if own.requires_grad]
        return [*parameters, *(gradient for gradient in gradients if gradient is not None)]


@dataclass(frozen=True, eq=False)
class CustomLoss(_Interpreted):
    """Inputs: the rows' weights, the total, the random key, buffers, data. Outputs: the loss, then its gradients."""

    code: UserCode
    outputs: tuple[Spec, ...]

    def infer(self, *inputs: Value | None) -> list[Spec]:
        return [Spec((), FLOAT64), *self.outputs]

    def compute(self, weights: Array | None, total: Array, *inputs: Array) -> list[Array]:
        if weights is None:
            results = self._run(self.code, self.outputs, inputs)
            return [x * (len(results[1]) * inverse(total)) for x in results] if self.code.shard else results
        # It gives only a mean, so a weighted one takes a call for each row.
        (first, _, rows), start = self.code.shard or (0, 0, len(weights)), 1 + len(self.code.buffers)
        loss, *slopes = [np.zeros(*spec) for spec in self.infer()]
        specs = _narrowed(self.outputs, Shard(0, 1, max(len(weights), 1)))
        for row in np.flatnonzero(weights).tolist():
            code = replace(self.code, shard=Shard(first + row, first + row + 1, rows))
            own, *own_slopes = self._run(code, specs, [*inputs[:start], *(x[row : row + 1] for x in inputs[start:])])
            loss += own * (part := weights[row] * inverse(total))
            for slope, own_slope in zip(slopes, own_slopes, strict=True):
                slope[row : row + 1] = own_slope * part
        return [loss, *slopes]

    @staticmethod
    def _run(code: UserCode, specs: Sequence[Spec], inputs: Sequence[Array]) -> list[Array]:
        value, residual, _ = code.run(*inputs)
        loss = checked(value, LEAF, [Spec((), FLOAT64)], "the loss")
        return [*loss, *checked(residual.backward(), code.arguments.parts[0], specs, "the loss's gradient")]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        start = 3 + len(self.code.buffers)
        rows = {value.shape[:1] for value in node.inputs[start:] if value}
        if self.code.layer.samplewise and set(axes[start:]) == {0} and len(rows) == 1:
            return Cut([0, *axes[1:]], [SUMMED, *[0] * len(self.outputs)])
        return None

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return CustomLoss(replace(self.code, shard=shard), _narrowed(self.outputs, shard))


def user_layers(graph: Graph) -> list[object]:
    """Their attributes and globals can change unnoticed, so a copy in another process must be checked before use."""
    return [node.op.code.layer for node in graph.nodes if isinstance(node.op, Custom | CustomLoss)]
