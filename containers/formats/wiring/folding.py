"""Running a module at once on constants, and on shapes in which some sizes are unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.formats.wiring.operands import dtype_of, has_sizes, require_sane, settled
from containers.graph.graph import Op
from containers.graph.sizes import Size, differ
from containers.graph.structures import flatten
from containers.graph.values import Array, Spec
from containers.modules.module import Module
from containers.modules.symbols import Constant
from containers.modules.tracing import Tracer
from containers.ops.aliasing import Join, Window
from containers.ops.broadcast import Sum
from containers.ops.copy import Cast
from containers.ops.elementwise import Add, Multiply, Subtract
from containers.ops.interpreted import Choose, Function
from containers.ops.picking import Take
from containers.ops.slices import Flip


def folded(module: Module, operands: Sequence[Array | float]) -> Any:
    """The module's result, or None if that takes the value of an unknown size."""
    tracer, arrays, inputs = Tracer(training=False), {}, []
    for x in operands:
        if isinstance(x, np.ndarray):
            inputs.append(tracer.graph.input(Spec(x.shape, dtype_of(x))))
            arrays[inputs[-1]] = x
        else:
            inputs.append(Constant(x).lower(tracer, ()))
    outputs, structure = flatten(tracer.lower(module, tuple(inputs) if len(inputs) > 1 else inputs[0]))
    arrays |= {tracer.graph.state[key]: stored.storage() for key, stored in tracer.stored.items()}
    for node in tracer.graph.nodes:
        given = [value and arrays[value] for value in node.inputs]
        for y in node.outputs:
            require_sane(y.shape, y.dtype)
        if not any(map(has_sizes, given)):
            results = [np.asarray(r, y.dtype) for r, y in zip(node.op.compute(*given), node.outputs, strict=True)]
        elif (found := _of_sizes(node.op, given)) is None:
            return None
        else:
            results = [np.asarray(result) for result in found]
            results = [settled(result) if has_sizes(result) else result for result in results]
        arrays.update(zip(node.outputs, results, strict=True))
    return structure.build(arrays[y] for y in outputs)


def _of_sizes(op: Op, given: list[Any]) -> Sequence[Any] | None:
    """NumPy moves and adds objects as it does numbers."""
    if isinstance(op, Window | Join | Flip | Add | Subtract | Multiply | Sum | Choose):
        return op.compute(*given)
    if isinstance(op, Take) and not has_sizes(given[1]):
        return op.compute(*given)
    if isinstance(op, Cast) and op.dtype.kind in "iu":
        return given
    if op in (Function("quotient"), Function("floor_divide")):
        return [given[0].astype(object) // given[1].astype(object)]
    if op == Function("equal"):
        pairs = list(zip(*(x.ravel().tolist() for x in given), strict=True))
        if all(a == b or differ(a, b) or _is_surely_positive(a - b) or _is_surely_positive(b - a) for a, b in pairs):
            return [np.array([a == b for a, b in pairs]).reshape(given[0].shape)]
    return None


def _is_surely_positive(size: Size) -> bool:
    return size.terms.get((), 0) > 0 and min(size.terms.values()) > 0
