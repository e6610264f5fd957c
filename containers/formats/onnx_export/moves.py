"""Rearrangements, reductions and products in ONNX. Each rule takes the writer, the node and its inputs."""

import itertools
from collections.abc import Callable
from typing import Any

from containers.formats.onnx_export.tracing import Verbatim
from containers.formats.onnx_export.writer import Writer
from containers.graph.values import Value
from containers.ops import aliasing, slices
from containers.ops.broadcast import Expand, Sum
from containers.ops.constant import Constant
from containers.ops.copy import Cast
from containers.ops.picking import Extreme, PlaceOfExtreme, Take
from containers.ops.product import BatchedProduct, Product
from containers.ops.rows import Lookup


def _verbatim(w: Writer, node: Any, *inputs: Value) -> str:
    sizes = [w.sizes(own) if isinstance(own, tuple) else w.size(own) for own in node.op.sizes]
    return w.add(node.op.operator, *inputs, *sizes)


def _sliced(w: Writer, x: Value, spans: list[tuple[Any, Any, int, int]]) -> str:
    """Each span is a start, a stop, an axis and a step."""
    return w.add("Slice", x, *map(w.sizes, zip(*spans, strict=True))) if spans else w.names[x]


def _slice(w: Writer, node: Any, x: Value) -> str:
    box = enumerate(zip(*node.op.box, strict=True))
    return _sliced(
        w, x, [(start, start + n * step, axis, step) for axis, (start, n, step) in box if n != x.shape[axis]]
    )


def _split(w: Writer, node: Any, x: Value) -> list[str]:
    bounds = itertools.pairwise(itertools.accumulate(node.op.sizes, initial=0))
    return [_sliced(w, x, [(start, stop, node.op.axis, 1)]) for start, stop in bounds]


def _pad(w: Writer, node: Any, x: Value) -> str:
    befores = node.op.box.starts
    afters = [total - size - before for total, size, before in zip(node.op.shape, x.shape, befores, strict=True)]
    return w.add("Pad", x, w.sizes([*befores, *afters]))


def _product(w: Writer, node: Any, a: Value, b: Value, bias: Value | None = None, *_: None) -> str:
    turns = node.op.transpose_a, node.op.transpose_b
    if a.rank == 2 and a.is_float:
        return w.add("Gemm", a, b, bias, transA=int(turns[0]), transB=int(turns[1]))
    order = [*range(a.rank - 2), a.rank - 1, a.rank - 2]
    return w.add(
        "MatMul", *(w.add("Transpose", x, perm=order) if turn else x for x, turn in zip((a, b), turns, strict=True))
    )


def _reduce(w: Writer, operator: str, x: Value, axes: Any) -> str:
    return w.add(operator, x, w.sizes(axes)) if axes else w.names[x]


RULES: dict[type, Callable[..., Any]] = {
    Verbatim: _verbatim,
    Constant: lambda w, node: w.constant(node.op.array),
    aliasing.Detach: lambda w, node, x: w.names[x],
    Cast: lambda w, node, x: w.cast(x, node.op.dtype),
    Expand: lambda w, node, x: w.add("Expand", x, w.sizes(node.op.shape)),
    aliasing.Join: lambda w, node, *parts: w.add("Concat", *parts, axis=node.op.axis),
    aliasing.Split: _split,
    aliasing.Reshape: lambda w, node, x: w.names[x] if x.shape == node.op.shape else w.reshape(x, node.op.shape),
    aliasing.Permute: lambda w, node, x: w.add("Transpose", x, perm=node.op.axes),
    slices.Slice: _slice,
    slices.Pad: _pad,
    slices.Flip: lambda w, node, x: _sliced(w, x, [(-1, -(2**63), axis, -1) for axis in node.op.axes]),
    Lookup: lambda w, node, table, ids: w.add("Gather", table, ids),
    Take: lambda w, node, x, indices: w.add("Gather", x, indices, axis=node.op.axis),
    Sum: lambda w, node, x: _reduce(w, "ReduceSum", x, node.op.axes),
    Extreme: lambda w, node, x: _reduce(w, "ReduceMax" if node.op.is_largest else "ReduceMin", x, node.op.axes),
    PlaceOfExtreme: lambda w, node, x: w.add("ArgMax" if node.op.is_largest else "ArgMin", x, axis=node.op.axes[0]),
    Product: _product,
    BatchedProduct: _product,
}
