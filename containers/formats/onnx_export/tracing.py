"""Tracing with free sizes. Some layers then work out only their shape, so those have stand-ins here."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.errors import FormatError
from containers.graph.graph import Op, Origin
from containers.graph.sizes import Size
from containers.graph.structures import flatten
from containers.graph.values import INT64, Shape, Spec, Value
from containers.modules.attention import MultiheadAttention
from containers.modules.axes import named
from containers.modules.basic import as_floats
from containers.modules.layer import Layer
from containers.modules.margins import SAME
from containers.modules.measuring import Arange, SizesAsData
from containers.modules.merges import DepthConcatenate
from containers.modules.shaping import Index, ReduceMean
from containers.modules.tracing import Tracer
from containers.ops.aliasing import reshaped
from containers.ops.broadcast import filled


@dataclass(frozen=True)
class Verbatim(Op):
    """One ONNX operator. After the node's inputs come `sizes`: each a scalar, or a tuple for a vector."""

    operator: str
    spec: Spec
    sizes: tuple[Any, ...] = ()

    def infer(self, *inputs: Value) -> list[Spec]:
        return [self.spec]

    def compute(self, *inputs: Any) -> list[Any]:
        raise NotImplementedError("it is only ever written to a file")


def is_free(*sizes: Any) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def _positions(tracer: Tracer, length: Any) -> Value:
    return tracer.graph.add(Verbatim("Range", Spec((length,), INT64), (0, length, 1)))


class _Arange(Arange):
    def _made(self, tracer: Tracer, x: Value, sizes: Shape) -> Value:
        return _positions(tracer, sizes[0])


class _SizesAsData(SizesAsData):
    def _made(self, tracer: Tracer, x: Value, sizes: Shape) -> Value:
        return tracer.graph.add(Verbatim("Identity", Spec((len(sizes),), INT64), (sizes,)))


class _ReduceMean(ReduceMean):
    def _reduced(self, tracer: Tracer, x: Value, axes: Shape) -> Value:
        y = super()._reduced(tracer, x, axes)
        return tracer.graph.add(Verbatim("ReduceMean", y.spec, (axes,)), as_floats(tracer, x)) if axes else y


class _Index(Index):
    def lower(self, tracer: Tracer, x: Any) -> Value:
        y, items = super().lower(tracer, x), [item for item in self.index if item is not None]
        if ... in items:
            items[items.index(...) : items.index(...) + 1] = [slice(None)] * (x.rank - len(items) + 1)
        slices = {
            axis: item if isinstance(item, slice) else slice(item, item + 1 or None) for axis, item in enumerate(items)
        }
        if not any(is_free(x.shape[axis]) and own != slice(None) for axis, own in slices.items()):
            return y
        bounds = [_bounds(axis, own) for axis, own in slices.items()]
        part = Index(tuple(slices.values())).lower(tracer, x)
        part = tracer.graph.add(Verbatim("Slice", part.spec, tuple(zip(*bounds, strict=True))), x)
        return named(reshaped(tracer.graph, part, y.shape), y.axes)


def _bounds(axis: int, own: slice) -> tuple[int, int, int, int]:
    step = own.step or 1
    first, beyond = (0, 2**63 - 1) if step > 0 else (-1, -(2**63))
    return first if own.start is None else own.start, beyond if own.stop is None else own.stop, axis, step


class _MultiheadAttention(MultiheadAttention):
    def _masks(self, tracer: Tracer, scores: Value, given: list[Value]) -> list[Value]:
        masks, graph, shape = super()._masks(tracer, scores, given), tracer.graph, (1, 1, *scores.shape[2:])
        if self.is_causal and is_free(*shape):
            never = filled(graph, Spec(shape, scores.dtype), -math.inf)
            masks.append(graph.add(Verbatim("Trilu", never.spec, (1,)), never))
        return masks


_STAND_INS = _Arange, _SizesAsData, _ReduceMean, _Index, _MultiheadAttention


class ExportTracer(Tracer):
    """It collects what cannot be exported in `problems`."""

    def __init__(self) -> None:
        super().__init__(training=False)
        self.problems: list[str] = []

    def _lower_layer(self, layer: Any, origin: Origin, x: Any) -> Any:
        if reason := _obstacle(layer, flatten(x)[0]):
            self.problems.append(f"{origin}: {reason}")
        for kind in _STAND_INS:
            if isinstance(layer, kind.__bases__):
                vars(stand_in := object.__new__(kind)).update(vars(layer))
                return super()._lower_layer(stand_in, origin, x)
        return super()._lower_layer(layer, origin, x)

    def raise_problems(self) -> None:
        if self.problems:
            raise FormatError("\n  ".join(["the model cannot be exported to ONNX:", *dict.fromkeys(self.problems)]))


def _obstacle(layer: Any, inputs: list[Value]) -> str | None:
    if isinstance(layer, Layer):
        return "it runs Python code of its own, which ONNX cannot hold"
    if getattr(layer, "padding", None) in SAME and np.max(layer.stride) > 1 and is_free(*inputs[0].shape[2:]):
        return f"its padding depends on the sizes in {inputs[0].shape}, which must be fixed"
    if isinstance(layer, DepthConcatenate):
        for sizes in zip(*(x.shape for x in inputs), strict=False):
            if is_free(*sizes) and len(set(sizes)) > 1:
                return f"its padding depends on the sizes {sizes}, which must be fixed"
    return None
