"""Keeping a backward pass right, whatever happens between it and its forward pass."""

import itertools
from collections.abc import Iterable

from containers.graph.graph import Graph
from containers.graph.values import Value
from containers.ops.aliasing import Window
from containers.ops.control import Pause
from containers.ops.copy import Copy


def read_after_pause(graph: Graph) -> set[Value]:
    """The values from before the pause whose memory is read after it."""
    pause = next((node.op for node in graph.nodes if isinstance(node.op, Pause)), None)
    if pause is None:
        return set()
    read, nodes = set(graph.outputs[pause.ready :]), reversed(graph.nodes)
    for node in itertools.takewhile(lambda node: node.op is not pause, nodes):
        read.update(node.operands)
        read.difference_update(node.outputs)
    for node in nodes:
        if isinstance(node.op, Window) and not read.isdisjoint(node.outputs):
            read.update(node.operands)
    return read


def keep_copies(graph: Graph, volatile: Iterable[Value]) -> Graph:
    """Work on a copy of each `volatile` value that backward reads: the caller's inputs, and buffers."""
    read, copied = read_after_pause(graph), graph.with_nodes([])
    copies = {value: copied.add(Copy(), value) for value in volatile if value in read}
    copied.nodes += [node if node.op.mutates else node.reading(copies) for node in graph.nodes]
    copied.outputs = [copies.get(value, value) for value in graph.outputs]
    return copied
