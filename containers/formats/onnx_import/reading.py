"""The file, its tensors and its nodes as plain data."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from containers.formats.extras import import_extra
from containers.formats.onnx_import.table import NEWEST_OPSET, OLDEST_OPSET, OPERATIONS
from containers.formats.wiring.operands import Unsupported, require_sane
from containers.formats.wiring.translation import FileNode
from containers.graph.errors import FormatError
from containers.graph.values import Array, DType

_STANDARD = ("", "ai.onnx")
_DTYPES = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "?",
    10: "f2",
    11: "f8",
    12: "u4",
    13: "u8",
}


def _onnx(part: str = "") -> Any:
    return import_extra(f"onnx.{part}" if part else "onnx", "onnx")


def dtype_for(code: int) -> DType:
    if code not in _DTYPES:
        names = {number: name for name, number in _onnx().TensorProto.DataType.items()}
        raise Unsupported(f"the type {names.get(code, code)} is not supported")
    return np.dtype(_DTYPES[code])


class OnnxFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        onnx, self.folder = _onnx(), Path(path).parent.resolve()
        try:
            model = onnx.ModelProto.FromString(Path(path).read_bytes())
        except import_extra("google.protobuf.message", "onnx").DecodeError as error:
            raise FormatError(f"{path} is not an ONNX model, or is cut short or damaged: {error}") from error
        if not model.opset_import or not model.graph.output:
            raise FormatError(f"{path} is not an ONNX model, or is cut short: it has no opset, or no outputs")
        self.opset = max((own.version for own in model.opset_import if own.domain in _STANDARD), default=OLDEST_OPSET)
        if self.opset > (newest := min(NEWEST_OPSET, onnx.defs.onnx_opset_version())):
            raise FormatError(
                f"{path} has opset {self.opset}, but this release with this onnx package ends at {newest}"
            )
        try:
            self.graph = (_onnx("inliner").inline_local_functions(model) if model.functions else model).graph
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise FormatError(f"{path} has functions that cannot be inlined: {error}") from error
        self.producer = model.producer_name
        self.nodes = [self._node(node) for node in self.graph.node]

    def array(self, tensor: Any) -> Array:
        dtype, shape = dtype_for(tensor.data_type), tuple(tensor.dims)
        if tensor.data_location == tensor.EXTERNAL:
            return self._external(tensor, dtype).reshape(shape)
        require_sane(shape, dtype)  # a file cannot hold more
        try:
            return np.asarray(_onnx().numpy_helper.to_array(tensor))
        except ValueError as error:
            raise Unsupported(f"the data does not fill a tensor of shape {shape}") from error

    def _external(self, tensor: Any, dtype: DType) -> Array:
        entries, count = {entry.key: entry.value for entry in tensor.external_data}, math.prod(tensor.dims)
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if not (file := Path(os.path.realpath(self.folder / location))).is_relative_to(self.folder):
            raise Unsupported(f"its external data, {location!r}, lies outside the model's folder")
        if not file.is_file():
            raise Unsupported(f"its external data, {location!r}, is missing from {self.folder}")
        needed = count * dtype.itemsize
        if int(entries.get("length", needed)) != needed or min([*tensor.dims, offset]) < 0:
            raise Unsupported(f"the place of its external data does not fit its shape, {tuple(tensor.dims)}")
        if offset + needed > file.stat().st_size:
            raise Unsupported(f"its external data, {location!r}, is cut short")
        return np.fromfile(file, dtype.newbyteorder("<"), count, offset=offset)

    def _node(self, node: Any) -> FileNode:
        operation = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
        label, attributes, faults = str(node.name or next(iter(node.output), "")), {}, []
        if operation in OPERATIONS:
            faults = self._faults(node)
            for attribute in node.attribute:
                try:
                    attributes[attribute.name] = self._value(attribute)
                except (Unsupported, TypeError, ValueError) as error:
                    faults.append(f"{attribute.name}: {error}")
        if attributes.get("num_outputs", len(node.output)) != len(node.output):
            faults.append("num_outputs is not the number of its outputs")
        if operation in ("Split", "LayerNormalization"):  # what they compute depends on it
            attributes["num_outputs"] = len(node.output)
        return FileNode(label, operation, tuple(node.input), tuple(node.output), attributes, faults)

    def _faults(self, node: Any) -> list[str]:
        """An older opset is read as far as its operations are still those of the oldest that we know."""
        defs = _onnx().defs
        try:
            schema = defs.get_schema(node.op_type, self.opset)
        except defs.SchemaError, TypeError:
            return [f"opset {self.opset} has no such operation"]
        if schema.since_version < defs.get_schema(node.op_type, max(self.opset, OLDEST_OPSET)).since_version:
            return [f"its form in opset {self.opset} is not supported; convert the file to {OLDEST_OPSET} or later"]
        required = node.input[: schema.min_input if schema.max_input <= len(schema.inputs) else None]
        if not schema.min_input <= len(node.input) <= schema.max_input or not all(required):
            return [f"it cannot have {len(list(filter(None, node.input)))} inputs in opset {self.opset}"]
        known = schema.attributes
        faults = [f"opset {self.opset} has no attribute {own.name}" for own in node.attribute if own.name not in known]
        wrong = [own for own in node.attribute if own.name in known and own.type != int(known[own.name].type)]
        return faults + [f"the attribute {own.name} has the wrong type" for own in wrong]

    def _value(self, attribute: Any) -> Any:
        if attribute.type == attribute.TENSOR:
            return self.array(attribute.t)
        value = _onnx().helper.get_attribute_value(attribute)
        if attribute.name == "to":
            return dtype_for(value)
        return value.decode() if isinstance(value, bytes) else value
