"""Keeping state on a GPU, with its gradients and its updates. Whatever else reads those gets a copy on the host."""

from collections.abc import Mapping
from dataclasses import replace

from containers.graph.graph import Graph, Node
from containers.graph.values import OPAQUE, Value
from containers.ops.control import After
from containers.ops.copy import Assign
from containers.ops.custom import Custom, CustomGradient
from containers.ops.devices import Download, OnDevice
from containers.ops.elementwise import Add, Blend
from containers.ops.updates import GRADIENT, Squares, Update


def offload(original: Graph, devices: Mapping[Value, str]) -> Graph:
    """`devices` has the state that is on one, in one worker's graph."""
    graph, devices = original.with_nodes([]), dict(devices)
    boxes = {value: Value(*OPAQUE) for value in devices}
    graph.state = {key: boxes.get(value, value) for key, value in original.state.items()}
    for node in original.nodes:
        there = [value for value in node.operands if value in boxes]
        if not there or isinstance(node.op, After):
            graph.nodes.append(node.reading(boxes))
        elif (form := _form_of(node)) and node.op.mutates[:1] in ((), (node.inputs.index(there[0]),)):
            op = OnDevice(node, devices[there[0]], *form)
            for position in op.staying:
                boxes[y := node.outputs[position]], devices[y] = Value(*OPAQUE), op.on
            graph.nodes.append(
                replace(node.reading(boxes), op=op, outputs=tuple(boxes.get(y, y) for y in node.outputs))
            )
        else:
            copies = {value: graph.beside(node).add(Download(value.spec), boxes[value]) for value in there}
            graph.nodes.append(node.reading(copies))
    return graph


def _form_of(node: Node) -> tuple[tuple[int, ...], range] | None:
    """If its definition works on tensors: which inputs must be such, and which outputs then are."""
    match op := node.op:
        case Custom():
            return (), range(1, 1 + len(op.code.buffers))
        case CustomGradient():
            return (), range(len(op.forward.code.parameters) - len(op.forward.code.frozen))
        case Add() | Blend():
            return tuple(range(len(node.inputs))), range(1)
        case Assign():
            return (1,), range(0)
        case Update():
            return (GRADIENT,), range(0)
        case Squares():
            return (), range(0)
    return None
