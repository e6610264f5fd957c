"""From a captured graph to a `Model`, node by node."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from containers.formats.pytorch import composites, layers, shapes, values
from containers.formats.pytorch.capture import Capture
from containers.formats.pytorch.naming import TorchWiring
from containers.formats.pytorch.values import dtype_of_tensor
from containers.formats.wiring.arithmetic import cast
from containers.formats.wiring.operands import Unsupported
from containers.graph.sizes import differ, unknown
from containers.modules.model import Model
from containers.modules.symbols import Input

_RULES = composites.RULES | layers.RULES | shapes.RULES | values.RULES
_OF_SIZES = operator.add, operator.sub, operator.mul, operator.floordiv, operator.neg


def translated(capture: Capture) -> Model:
    w, graph, found, inputs = TorchWiring(capture), capture.program.graph, dict[Any, Any](), list[Any]()
    batches: dict[str, str] = {}
    for node, source in capture.placeholders():
        if source is None:
            shape = [
                size
                if isinstance(size := _plain(own), int)
                else batches.setdefault(str(size), f"N{len(batches) or ''}")
                for own in node.meta["val"].shape
            ]
            inputs.append(w.input(capture.input_names[len(inputs)], shape, dtype_of_tensor(node.meta["val"])))
        found[node] = inputs[-1] if source is None else w.state[source] if isinstance(source, str) else source.numpy()

    for node, reason in _unsound_writes(capture):
        w.refuse(_label(node), f"{_kind(node)}: {reason}")
    found |= dict.fromkeys(graph.find_nodes(op="get_attr"))  # the bodies of blocks, which are refused
    for node in _needed(graph):
        w.path, w.operation, w.result = _path(node), node.name, node.meta.get("val")
        found[node] = _stand_in(w.result)
        with w.node(_label(node), _kind(node)):
            found[node] = _applied(w, node.target, *torch.fx.node.map_arg((node.args, node.kwargs), found.__getitem__))

    outputs = [found[node] for node in graph.output_node().args[0]]
    several = dict(zip(capture.keys, outputs, strict=True)) if capture.keys else tuple(outputs)
    return w.model(capture.structure.build(inputs), several if capture.keys or len(outputs) != 1 else outputs[0])


def _applied(w: TorchWiring, target: Any, positional: Any, keywords: Any) -> Any:
    if target in _OF_SIZES:
        return target(*positional)
    if target is operator.getitem:
        if isinstance(part := positional[0][positional[1]], Unsupported):
            raise part
        return part
    if (name := operation_name(target)) not in _RULES:
        raise Unsupported("not supported")
    arguments = named_arguments(target, positional, keywords)
    options = {own.name: arguments.pop(own.name) for own in target._schema.arguments if own.kwarg_only}
    y = _RULES[name](w, *arguments.values(), **{key: own for key, own in options.items() if key not in _IMMATERIAL})
    if not isinstance(w.result, torch.Tensor):
        return y
    if differ(tuple(y.shape), (expected := _stand_in(w.result)).shape):
        raise Unsupported(f"gives {y.shape} here, but {tuple(w.result.shape)} in PyTorch")
    return cast(w, y, expected.dtype)


# Each result is given PyTorch's dtype in any case.
_IMMATERIAL = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "generator")


def operation_name(target: Any) -> str:
    """The same for all overloads of an ATen operation, in place or not."""
    if getattr(target, "namespace", None) != "aten":
        return ""
    name: str = target.overloadpacket.__name__
    return name.strip("_") if name.endswith("_") else name


def named_arguments(target: Any, positional: Any, keywords: Any) -> dict[str, Any]:
    """All of them, in the schema's order."""
    schema = target._schema.arguments
    given = dict(zip((own.name for own in schema), positional, strict=False)) | dict(keywords)
    return {own.name: given.get(own.name, own.default_value) for own in schema}


def _needed(graph: Any) -> list[Any]:
    """The operations that lead to an output, which leaves out PyTorch's assertions."""
    needed = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed and node.op == "call_function"]


def _unsound_writes(capture: Capture) -> Iterator[tuple[Any, str]]:
    """An operation in place is taken for its pure twin, which is wrong if the change shows outside its result."""
    graph, names = capture.program.graph, {node: own for node, own in capture.placeholders() if own is not None}
    counters = {f"{path}.num_batches_tracked".lstrip(".") for path in capture.momenta}
    needed, roots, views = {*_needed(graph), graph.output_node()}, dict[Any, Any](), defaultdict[Any, list[Any]](list)
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        alias = schema.arguments[0].alias_info if schema and schema.arguments else None
        is_view = (alias or node.target is operator.getitem) and isinstance(node.args[0], torch.fx.Node)
        root = roots[node] = roots[node.args[0]] if is_view else node
        if schema and schema.is_mutable and operation_name(node.target) != "detach":
            readers = (reader for view in views[root] for reader in view.users if reader in needed and reader > node)
            if not is_view or not alias or not alias.is_write:
                yield node, "writes into one of its arguments"
            elif isinstance(name := names.get(root), str) and name not in counters:
                yield node, f"changes '{name}', and only batch norms may change their state"
            elif root in names and not isinstance(name, str):
                yield node, "changes a tensor that the module keeps"
            elif any(operation_name(reader.target) != "sym_size" for reader in readers):
                yield node, "changes a tensor that is also read through another view"
        views[root].append(node)


def _plain(size: Any) -> Any:
    return int(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.is_Integer else size


def _stand_in(result: Any) -> Any:
    """What the nodes after a refused one go on with, so that all problems are found at once."""
    if isinstance(result, torch.Tensor):
        shape = [size if isinstance(size, int) else None for size in map(_plain, result.shape)]
        return Input(shape, dtype_of_tensor(result))
    return [_stand_in(own) for own in result] if isinstance(result, tuple | list) else unknown()


def _path(node: Any) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return str(paths[-1]).partition(".")[2].partition("@")[0] if paths else ""


def _label(node: Any) -> str:
    return f"{_path(node)}: {node.name}".removeprefix(": ")


def _kind(node: Any) -> str:
    return str(getattr(node.target, "overloadpacket", None) or getattr(node.target, "__name__", node.target))
