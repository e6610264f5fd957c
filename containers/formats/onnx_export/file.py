"""From a traced graph to an ONNX file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from containers.formats.drafts import draft_of
from containers.formats.onnx_export import layers, moves, pointwise
from containers.formats.onnx_export.tracing import ExportTracer
from containers.formats.onnx_export.writer import Writer
from containers.graph.errors import FormatError
from containers.graph.sizes import Size
from containers.graph.stored import Stored
from containers.graph.values import Array, Value
from containers.passes.simplify import prune

OPSET = 18
LARGEST_INLINE = (1 << 31) - (1 << 26)  # bytes of weights: protobuf's limit, less room for the nodes
_SMALL = 1024  # bytes; shapes and the like stay in the file
_RULES = layers.RULES | moves.RULES | pointwise.RULES


def write(
    tracer: ExportTracer,
    state: Mapping[str, Stored],
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    path: str | os.PathLike[str],
) -> None:
    nodes, arrays = _translated(tracer, state, inputs, outputs).reaching(outputs)
    ends = [[_declared(*own) for own in values.items()] for values in (inputs, outputs)]
    graph, opsets = helper.make_graph(nodes, "model", *ends), [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="branchwise")
    with draft_of(path) as draft:
        if sum(array.nbytes for array in arrays.values()) > LARGEST_INLINE:
            large = {name: array for name, array in arrays.items() if array.nbytes > _SMALL}
            model.graph.initializer.extend(_external(large, Path(f"{Path(path).resolve()}.data")))
            arrays = {name: array for name, array in arrays.items() if name not in large}
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
        draft.write_bytes(model.SerializeToString())


def _translated(
    tracer: ExportTracer, state: Mapping[str, Stored], inputs: Mapping[str, Value], outputs: Mapping[str, Value]
) -> Writer:
    w, graph = Writer([*inputs, *outputs]), prune(tracer.graph)
    for name, value in inputs.items():
        w.bind(value, name)
    for name, stored in state.items():
        if (own := tracer.graph.state.get(stored.key)) and own not in w.names:
            w.bind(own, w.constant(stored.latest(), name))
    w.producers = graph.producers()
    for node in graph.nodes:
        w.path = node.origin.path
        try:
            if type(node.op) not in _RULES:
                raise FormatError(f"ONNX has nothing like its operation {type(node.op).__name__}")
            names = _RULES[type(node.op)](w, node, *node.inputs)
        except FormatError as error:
            tracer.problems.append(f"{node.origin}: {error}")
            names = [""] * len(node.outputs)
        for value, name in zip(node.outputs, [names] if isinstance(names, str) else names, strict=False):
            w.bind(value, name)
    tracer.raise_problems()
    for name, value in outputs.items():
        w.add("Identity", value, output=name)
    return w


def _declared(name: str, value: Value) -> Any:
    shape = [
        (str(size) if str(size).isidentifier() else None) if isinstance(size, Size) else size for size in value.shape
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _external(arrays: Mapping[str, Array], path: Path) -> Sequence[Any]:
    """Write the arrays to a file of their own, and return the tensors that point there."""
    tensors = []
    with draft_of(path) as draft, draft.open("wb") as file:
        for name, array in arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=kind, data_location="EXTERNAL")
            for key, value in ("location", path.name), ("offset", file.tell()), ("length", array.nbytes):
                tensor.external_data.add(key=key, value=str(value))
            array.tofile(file)
            tensors.append(tensor)
    return tensors
