"""Whether a model that was traced with one row also serves for more."""

import contextlib
from collections.abc import Callable
from typing import Any

from containers.graph.cuts import SUMMED
from containers.graph.errors import FormatError
from containers.graph.sizes import Size, symbol
from containers.graph.structures import flatten
from containers.graph.values import Spec
from containers.modules.model import Model
from containers.modules.tracing import Tracer

_ROWS = 3


def with_any_batch(build: Callable[[Any], Model], has_one_row: bool) -> Model:
    """Exporters write the shape of their example, which is most often one row. `build` takes the batch, or None."""
    if has_one_row:
        with contextlib.suppress(FormatError):
            if _keeps_rows_apart(model := build(symbol("N"))):
                return model
    return build(None)


def _keeps_rows_apart(model: Model) -> bool:
    """Whether each row of every output comes from that row of the inputs alone, by the rules that split a batch."""
    tracer, (symbols, structure) = Tracer(training=False), flatten(model.declared_inputs())
    shapes = [(_ROWS, *x.shape[1:]) for x in symbols]
    if not shapes or any(isinstance(size, Size) for shape in shapes for size in shape):
        return False
    rows = {tracer.graph.input(Spec(shape, x.dtype)): 0 for shape, x in zip(shapes, symbols, strict=True)}
    try:
        outputs = flatten(tracer.lower(model, structure.build(rows)))[0]
    except ValueError:
        return False
    for node in tracer.graph.nodes:
        if not rows.keys().isdisjoint(node.operands):
            axes = [rows.get(value) if value else None for value in node.inputs]
            cut = node.op.cut(node, axes)
            if (
                not cut
                or SUMMED in cut.outputs
                or any(a not in (None, b) for a, b in zip(axes, cut.inputs, strict=True))
            ):
                return False
            rows.update(zip(node.outputs, cut.outputs, strict=True))
    return all(rows.get(y) == 0 and y.shape[0] == _ROWS for y in outputs)
