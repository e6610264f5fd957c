"""Keeping a backward pass right, whatever happens between it and its forward pass."""

from collections.abc import Iterable

from containers.graph.graph import Graph
from containers.graph.values import Value
from containers.ops.aliasing import Window
from containers.ops.control import Pause
from containers.ops.copy import Copy


def read_after_pause(graph: Graph) -> set[Value]:
    """The values from before the pause whose memory is read after it."""
    read: set[Value] = set()
    nodes = reversed(graph.nodes)
    for node in nodes:
        if isinstance(node.op, Pause):
            break
        read.update(node.operands)
        read.difference_update(node.outputs)
    else:
        return set()
    for node in nodes:
        if isinstance(node.op, Window) and not read.isdisjoint(node.outputs):
            read.update(node.operands)
    return read


def keep_copies(graph: Graph, volatile: Iterable[Value]) -> Graph:
    """Work on a copy of each `volatile` value that backward reads: the caller's inputs, and buffers."""
    read, copied = read_after_pause(graph), graph.with_nodes([])
    copies = {value: copied.add(Copy(), value) for value in volatile if value in read}
    copied.nodes += [node if node.op.mutates else node.reading(copies) for node in graph.nodes]
    return copied
