"""From an ONNX graph to a `Model`."""

import os
import re
from typing import Any

from containers.formats.onnx_import.reading import OnnxFile, dtype_for
from containers.formats.onnx_import.table import OPERATIONS, OnnxWiring
from containers.formats.onnx_import.unmerging import unmerged
from containers.formats.wiring.batches import with_any_batch
from containers.formats.wiring.builder import LARGE_CONSTANT
from containers.formats.wiring.operands import Held, Operand, Unsupported
from containers.formats.wiring.translation import FileNode, needed_in_order
from containers.graph.errors import FormatError
from containers.modules.model import Model


def from_onnx(path: str | os.PathLike[str]) -> Model:
    """An ONNX file as a `Model` that can be trained. What it cannot take is listed in one `FormatError`.

    Several inputs are given as a tuple in the file's order, or as a dict by name. Several outputs come as a tuple.
    """
    importer = _Importer(str(path), OnnxFile(path))
    return with_any_batch(importer.model, importer.has_one_row)


class _Importer:
    def __init__(self, source: str, file: OnnxFile) -> None:
        self._source, self._file, graph = source, file, file.graph
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        nodes = file.nodes
        if file.producer == "pytorch":
            nodes = unmerged(nodes, graph.node, self._tensors, file.array)
        self._sparse = [tensor.values.name for tensor in graph.sparse_initializer]
        self._inputs = [x for x in graph.input if x.name not in self._tensors]
        self._outputs = [y.name for y in graph.output]
        given = [*self._tensors, *self._sparse, *(x.name for x in self._inputs)]
        self._nodes: list[FileNode] = needed_in_order(source, nodes, given, self._outputs)
        if len(set(given)) < len(given) or not all(given + self._outputs):
            raise FormatError(f"{source} is damaged: its inputs, weights and outputs need names of their own")

    @property
    def has_one_row(self) -> bool:
        shapes = [x.type.tensor_type.shape.dim for x in self._inputs]
        return all(len(shape) > 1 and shape[0].dim_value == 1 for shape in shapes)

    def model(self, batch: Any) -> Model:
        w = OnnxWiring(self._source, buffers_from=LARGE_CONSTANT)
        w.opset, w.batch = self._file.opset, batch
        values: dict[str, Operand] = {}
        names: dict[str, str] = {}
        for x in self._inputs:
            with w.node(x.name, "input"):
                if not x.type.tensor_type.HasField("shape"):
                    raise Unsupported("it must be a tensor whose number of axes is declared")
                shape = [_size(size, names) for size in x.type.tensor_type.shape.dim]
                values[x.name] = w.input(x.name, shape, dtype_for(x.type.tensor_type.elem_type))
        used = {*self._outputs, *(name for node in self._nodes for name in node.inputs)}
        for name in filter(used.__contains__, self._tensors):
            with w.node(name, "initializer"):
                array = self._file.array(self._tensors[name])
                values[name] = Held.of(name, array) if array.dtype.kind == "f" and array.ndim else array
        for name in self._sparse:
            w.refuse(name, "initializer: sparse ones are not supported")
        OPERATIONS.apply(w, self._nodes, values, self._outputs)
        return w.model_between(values, [x.name for x in self._inputs], self._outputs)


def _size(size: Any, names: dict[str, str]) -> int | str | None:
    """`names` has a plain name for each of the file's, which may be any text."""
    if size.HasField("dim_value"):
        return None if size.dim_value < 0 else int(size.dim_value)
    if not size.dim_param or size.dim_param == "?":
        return None
    if size.dim_param not in names:
        plain = re.sub(r"\W|^(?=\d)", "_", size.dim_param, flags=re.ASCII)
        while plain in names.values():
            plain += "_"
        names[size.dim_param] = plain
    return names[size.dim_param]
