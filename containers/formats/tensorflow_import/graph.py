"""From a frozen GraphDef to a `Model`."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from containers.formats.tensorflow_import.functions import inline_calls
from containers.formats.tensorflow_import.norms import with_norms_marked
from containers.formats.tensorflow_import.reading import dtype_for, nodes_of, read_graph, shape_of, tensor_name
from containers.formats.tensorflow_import.table import OPERATIONS
from containers.formats.wiring.batches import with_any_batch
from containers.formats.wiring.builder import LARGE_CONSTANT, Wiring
from containers.formats.wiring.operands import Held, Operand, Unsupported, dtype_of
from containers.formats.wiring.translation import needed_in_order
from containers.graph.errors import FormatError
from containers.graph.sizes import Size
from containers.modules.model import Model
from containers.modules.symbols import Input, Symbol

_NO_RESULTS = ("Assert", "Const", "NoOp", "Placeholder")
# Freezing leaves an Identity where a variable was read. The others tell a weight in a graph that never had variables.
_READ_WEIGHTS = re.compile(
    r"Identity|Conv2D.*|DepthwiseConv2dNative|(Batch)?MatMul.*|BiasAdd|FusedBatchNorm.*|Gather.*"
)


def from_tensorflow(
    path: str | os.PathLike[str],
    inputs: str | Sequence[str] | Mapping[str, Any] | None = None,
    outputs: str | Sequence[str] | None = None,
) -> Model:
    """A frozen GraphDef, binary or text, as a `Model` that can be trained. Its data keeps TensorFlow's axis order.

    `inputs` and `outputs` name tensors, and default to the placeholders and to what nothing reads. As a dict,
    `inputs` gives each a shape or an `Input`. What cannot be imported is listed in one `FormatError`.
    """
    given = dict(inputs) if isinstance(inputs, Mapping) else dict.fromkeys(_names("inputs", inputs))
    inline_calls(str(path), graph := read_graph(path))
    return _Importer(str(path), graph, _names("inputs", list(given)), _names("outputs", outputs)).model(given)


def _names(argument: str, names: Any) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a tensor's name, or a list of such, not {names!r}")
    return list(map(tensor_name, listed))


class _Importer:
    def __init__(self, source: str, graph: Any, inputs: list[str], outputs: list[str]) -> None:
        self._source, self._graph = source, graph
        self._protos = {node.name: node for node in graph.node}
        nodes = nodes_of(graph, inputs + outputs)
        tensors = {name for node in nodes for name in node.outputs}
        if unknown := [name for name in inputs + outputs if name not in tensors]:
            raise FormatError(f"{source} has no tensor named {unknown[0]!r}")
        if len(set(inputs)) < len(inputs):
            raise ValueError(f"inputs names a tensor twice: {inputs}")
        read = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
        ends = [node for node in nodes if node.label not in read and node.operation not in _NO_RESULTS]
        self._outputs = outputs or [name for node in ends for name in node.outputs]
        needed = needed_in_order(source, nodes, inputs, self._outputs or [node.label for node in nodes])
        if not self._outputs:
            raise FormatError(f"{source} computes nothing; is the file cut short?")
        placeholders = {node.label for node in needed if node.operation == "Placeholder"}
        if inputs and placeholders:
            raise FormatError(f"{source}: the outputs also depend on {sorted(placeholders)}, so add those to inputs")
        self._inputs = inputs or [node.label for node in nodes if node.label in placeholders]
        self._nodes = with_norms_marked([node for node in needed if node.label not in placeholders])

    def model(self, given: Mapping[str, Any]) -> Model:
        specs = {tensor_name(name): spec for name, spec in given.items() if spec is not None}
        shapes = [self._declared(name) for name in self._inputs]
        has_one_row = not specs and all(shape and shape[0] == 1 and len(shape) > 1 for shape in shapes)
        return with_any_batch(lambda batch: self._wired(specs, batch), has_one_row)

    def _declared(self, name: str) -> Any:
        node = self._protos.get(name)
        return shape_of(node.attr["shape"].shape) if node and "shape" in node.attr else None

    def _wired(self, specs: Mapping[str, Any], batch: Any) -> Model:
        w = Wiring(self._source, folds_weights=True, buffers_from=LARGE_CONSTANT)
        w.batch = batch
        values: dict[str, Operand] = {}
        for name in self._inputs:
            with w.node(name, "input"):
                shape, dtype = self._spec(name, specs.get(name))
                values[name] = w.input(name, shape, dtype)
        constants = [node for node in self._nodes if node.operation == "Const"]
        OPERATIONS.apply(w, constants, values, ())
        readers = [node for node in self._nodes if _READ_WEIGHTS.fullmatch(node.operation)]
        for name in {name for node in readers for name in node.inputs} & {node.label for node in constants}:
            array: Any = values.get(name)
            if array is not None and array.dtype.kind == "f" and array.ndim:
                values[name] = Held.of(re.sub(r"(/ReadVariableOp)?/resource$", "", name), array)
        OPERATIONS.apply(w, [node for node in self._nodes if node.operation != "Const"], values, self._outputs)
        return w.model_between(values, self._inputs, self._outputs)

    def _spec(self, name: str, given: Any) -> tuple[Any, Any]:
        """An input's shape and dtype."""
        if isinstance(given, Symbol):
            return given.shape, given.dtype
        node, shape = self._protos.get(name), None if given is None else Input(given).shape
        if node and node.op.startswith("Placeholder"):
            if (shape := self._declared(name) if shape is None else shape) is None:
                raise Unsupported(f"its shape is not declared; pass inputs={{{name!r}: (None, ...)}} with the sizes")
            return shape, dtype_for(node.attr["dtype"].type)
        try:  # in the middle of the graph, what comes before it tells
            before = _Importer(self._source, self._graph, [], [name])._wired({}, None)
        except FormatError:
            if shape is None:
                raise Unsupported(f"its shape cannot be told; pass inputs={{{name!r}: Input(shape, dtype)}}") from None
            return shape, "float32"
        y = before(before.declared_inputs())
        return shape or [None if isinstance(size, Size) else size for size in y.shape], dtype_of(y)
