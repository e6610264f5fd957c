"""PyTorch's exporters store weights with equal numbers once. Trained as one, they would be another model."""

import ast
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from containers.formats.wiring.operands import Unsupported
from containers.formats.wiring.translation import FileNode
from containers.graph.values import Array

_SCOPES = "pkg.torch.onnx.name_scopes"  # the paths of the modules around a node, and then its own name


def unmerged(
    nodes: Sequence[FileNode], protos: Sequence[Any], tensors: dict[str, Any], read: Callable[[Any], Array]
) -> list[FileNode]:
    """Adds the copies to `tensors`, and returns the nodes that read them.

    The TorchScript exporter leaves an Identity under each lost name. The newer one leaves no trace, so there only a
    weight that is one number throughout, as after initialisation, is taken apart: one for each module that reads it.
    """
    taken = {*tensors, *(name for node in nodes for name in node.outputs)}
    readers: dict[str, dict[tuple[str, int], str]] = {}

    def own_name(name: str, module: str, role: int) -> str:
        if name not in readers:
            if name not in tensors or not _is_uniform(tensors[name], read):
                return name
            readers[name] = {(module, role): name}
        if (module, role) not in readers[name]:
            copy = f"{module}.{name.rpartition('.')[2]}".lstrip(".")
            while copy in taken:
                copy += "_"
            taken.add(copy)
            tensors[copy], readers[name][module, role] = tensors[name], copy
        return readers[name][module, role]

    kept = []
    for node, proto in zip(nodes, protos, strict=True):
        if node.operation == "Identity" and not node.faults and len(node.outputs) == 1 and node.inputs[0] in tensors:
            tensors[node.outputs[0]] = tensors[node.inputs[0]]
        elif (module := _module_of(proto)) is None:
            kept.append(node)
        else:
            has_roles = node.operation == "BatchNormalization"  # its bias and mean are both zeros at first
            inputs = [own_name(name, module, slot * has_roles) for slot, name in enumerate(node.inputs)]
            kept.append(node._replace(inputs=inputs))
    return kept


def _module_of(proto: Any) -> str | None:
    scopes = {entry.key: entry.value for entry in proto.metadata_props}
    with contextlib.suppress(LookupError, SyntaxError, TypeError, ValueError):
        return str(ast.literal_eval(scopes[_SCOPES])[-2])
    return None


def _is_uniform(tensor: Any, read: Callable[[Any], Array]) -> bool:
    with contextlib.suppress(Unsupported, ValueError):  # which the import reports
        array = read(tensor)
        return array.dtype.kind == "f" and array.size > 0 and bool(np.all(array == array.flat[0]))
    return False
