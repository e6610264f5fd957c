"""A GraphDef, binary or text, as plain data. An operation's first output has its name, and the others "name:1" on."""

import contextlib
import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from containers.formats.extras import import_extra
from containers.formats.tensorflow_import.table import OPERATIONS
from containers.formats.wiring.operands import Unsupported, require_sane
from containers.formats.wiring.translation import FileNode
from containers.graph.errors import FormatError
from containers.graph.values import Array, DType

# With the field that holds a tensor's numbers, unless they come as bytes.
_DTYPES = {
    1: ("f4", "float_val"),
    2: ("f8", "double_val"),
    3: ("i4", "int_val"),
    4: ("u1", "int_val"),
    5: ("i2", "int_val"),
    6: ("i1", "int_val"),
    9: ("i8", "int64_val"),
    10: ("?", "bool_val"),
    17: ("u2", "int_val"),
    19: ("f2", "half_val"),
    22: ("u4", "uint32_val"),
    23: ("u8", "uint64_val"),
}
# Attributes that repeat what the inputs tell, or are hints to TensorFlow's own runtime.
_IDLE = re.compile(r"_.*|N|U|T[a-z_]*|SrcT|Index|index_type|use_cudnn_on_gpu|grad_[abxy]|validate_indices")
_VARIABLES = ("ReadVariableOp", "VarHandleOp", "Variable", "VariableV2")
_FREEZE = "freeze it first, with tensorflow.python.framework.convert_to_constants"


def _protos(name: str) -> Any:
    return import_extra(f"tensorboard.compat.proto.{name}_pb2", "tensorflow")


def read_graph(path: str | os.PathLike[str]) -> Any:
    if Path(path).name.startswith("saved_model.pb") or Path(path, "saved_model.pb").exists():
        raise FormatError(f"{path} is a SavedModel, not a GraphDef; {_FREEZE}")
    kind, data = _protos("graph").GraphDef, Path(path).read_bytes()
    text_format, message = (
        import_extra(f"google.protobuf.{name}", "tensorflow") for name in ("text_format", "message")
    )
    with contextlib.suppress(message.DecodeError):
        if (graph := kind.FromString(data)).node and all(node.op for node in graph.node):
            return graph
    if re.search(rb"[\x00-\x08\x12]", data):
        raise FormatError(f"{path} is cut short or damaged, or is no GraphDef, neither binary nor text in UTF-8")
    try:
        graph = text_format.Parse(data.decode("utf-8-sig"), kind())
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"{path} is cut short, or is not a GraphDef in text: {str(error)[:300]}") from error
    if not graph.node:
        raise FormatError(f"{path} has no nodes")
    return graph


def tensor_name(name: str) -> str:
    return name.removesuffix(":0") or ":0"


def nodes_of(graph: Any, wanted: list[str]) -> list[FileNode]:
    """Each with as many outputs as are read. Control dependencies only order effects, and so are left out."""
    inputs = [[tensor_name(name) for name in node.input if not name.startswith("^")] for node in graph.node]
    counts = Counter[str]()
    for name in (*wanted, *(name for own in inputs for name in own)):
        if found := re.fullmatch(r"(.*):(\d{1,4})", name):
            counts[found[1]] = max(counts[found[1]], int(found[2]))
    nodes = []
    for node, own in zip(graph.node, inputs, strict=True):
        attributes, faults = {}, [f"the graph has variables; {_FREEZE}"] if node.op in _VARIABLES else []
        for name in sorted(node.attr) if node.op in OPERATIONS else ():
            try:
                if not _IDLE.fullmatch(name):
                    attributes[name] = _value(node.attr[name])
            except (Unsupported, OverflowError, ValueError) as error:
                faults.append(f"{name}: {error}")
        parts = max(
            counts[node.name] + 1, *(min(node.attr[n].i, 9999) for n in ("num", "num_split") if n in node.attr), 1
        )
        outputs = [node.name, *(f"{node.name}:{index}" for index in range(1, parts))]
        nodes.append(FileNode(node.name, node.op, own, outputs, attributes, faults))
    return nodes


def _value(attribute: Any) -> Any:
    kind = attribute.WhichOneof("value")
    if kind == "list":
        return list(attribute.list.i)
    if kind is None or kind in ("func", "placeholder"):
        raise Unsupported("it has no plain value")
    readers: dict[str, Any] = {"s": bytes.decode, "type": dtype_for, "tensor": _array, "shape": shape_of}
    return readers.get(kind, lambda value: value)(getattr(attribute, kind))


def dtype_for(code: int) -> DType:
    if code not in _DTYPES:
        names = {number: name for name, number in _protos("types").DataType.items()}
        raise Unsupported(f"the type {names.get(code, code)} is not supported")
    return np.dtype(_DTYPES[code][0])


def shape_of(shape: Any) -> list[int | None] | None:
    return None if shape.unknown_rank else [None if axis.size < 0 else axis.size for axis in shape.dim]


def _array(tensor: Any) -> Array:
    """Where a list of numbers is too short, its last one repeats."""
    dtype, shape = dtype_for(tensor.dtype), tuple(axis.size for axis in tensor.tensor_shape.dim)
    require_sane(shape, dtype)
    count, field = math.prod(shape), _DTYPES[tensor.dtype][1]
    if stray := {own.name for own, _ in tensor.ListFields() if own.name.endswith("_val")} - {field}:
        raise Unsupported(f"a tensor of {dtype} has its numbers in {stray.pop()}, not in {field}")
    listed = np.array(getattr(tensor, field), np.uint16 if field == "half_val" else dtype).view(dtype)
    if len(tensor.tensor_content) not in (0, count * dtype.itemsize) or len(listed) > count:
        raise Unsupported(f"the data does not fit a tensor of shape {shape}")
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, dtype.newbyteorder("<")).reshape(shape)
    if len(listed) <= 1:
        return np.broadcast_to(listed[0] if len(listed) else dtype.type(0), shape)
    return np.pad(listed, (0, count - len(listed)), "edge").reshape(shape)
