"""Walking a file's nodes, each with the function that translates its operation."""

import graphlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin

from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand, Unsupported
from containers.graph.errors import FormatError


class FileNode(NamedTuple):
    label: str
    operation: str
    inputs: Sequence[str]  # an empty name is an input that is left out
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    faults: Sequence[str] = ()  # that its reader found


class Translations(dict[str, Callable[..., Any]]):
    """A function for each operation. It takes the wiring, the inputs in order and the attributes by name.

    Its signature says what is supported: an attribute must be a parameter, and within its `Literal` if it has one.
    """

    def of[Translator: Callable[..., Any]](self, *operations: str) -> Callable[[Translator], Translator]:
        def register(function: Translator) -> Translator:
            self.update(dict.fromkeys(operations, function))
            return function

        return register

    def objections(self, node: FileNode) -> list[str]:
        """What can be told without the node's inputs, and so also behind a node that failed."""
        if node.operation not in self:
            return list(node.faults or ["the operation is not supported"])
        parameters, found = inspect.signature(self[node.operation]).parameters, list(node.faults)
        for name, value in node.attributes.items():
            if name not in list(parameters)[1:]:
                found.append(f"the attribute {name} is not supported")
            elif get_origin(kind := parameters[name].annotation) is Literal and value not in get_args(kind):
                found.append(f"{name}={value!r} is not supported, only {' or '.join(map(repr, get_args(kind)))}")
            elif kind in (int, float, bool) and not isinstance(value, int | float):
                found.append(f"{name}={value!r} must be of type {kind.__name__}")
        return found

    def apply(self, w: Wiring, nodes: Sequence[FileNode], values: dict[str, Operand], wanted: Sequence[str]) -> None:
        """Add the outputs of `nodes`, which are in running order, to `values`."""
        used = {*wanted, *(name for node in nodes for name in node.inputs)} - {""}
        for node in nodes:
            for objection in (objections := self.objections(node)):
                w.refuse(node.label, f"{node.operation}: {objection}")
            if objections or not all(name in values for name in node.inputs if name):
                continue
            with w.node(node.label, node.operation):
                function, inputs = self[node.operation], [values[name] if name else None for name in node.inputs]
                inspect.signature(function).bind(w, *inputs, **node.attributes)  # for an error without our names
                result = function(w, *inputs, **node.attributes)
                results = result if isinstance(result, list) else [result]
                values.update(zip(node.outputs, results, strict=False))
                if extra := [name for name in node.outputs[len(results) :] if name in used]:
                    raise Unsupported(f"only its first {len(results)} outputs are supported, but {extra[0]!r} is used")


def needed_in_order(
    source: str, nodes: Sequence[FileNode], given: Iterable[str], wanted: Iterable[str]
) -> list[FileNode]:
    """The nodes that lead from the `given` names to the `wanted` ones, each after those that it reads from."""
    producers: dict[str, int | None] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if producers.setdefault(name, index) != index:
                raise FormatError(f"{source} is damaged: two nodes give {name!r}")
    producers |= dict.fromkeys([*given, ""])

    def sources(names: Iterable[str], reader: str) -> list[int]:
        if missing := [name for name in names if name not in producers]:
            raise FormatError(f"{source} has no {missing[0]!r}, which {reader} needs; is the file cut short?")
        return [index for name in names if (index := producers[name]) is not None]

    reads: dict[int, list[int]] = {}
    stack = sources(wanted, "an output")
    while stack:
        if (index := stack.pop()) not in reads:
            reads[index] = sources(nodes[index].inputs, f"node {nodes[index].label!r}")
            stack += reads[index]
    if all(earlier < index for index, own in reads.items() for earlier in own):
        return [nodes[index] for index in sorted(reads)]
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(reads).static_order()]
    except graphlib.CycleError as error:
        cycle = [f"{nodes[index].label!r} ({nodes[index].operation})" for index in error.args[1][:12]]
        raise FormatError(f"{source} has a cycle, and loops are not supported: {' -> '.join(cycle)}") from None
