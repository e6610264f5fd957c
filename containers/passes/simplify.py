"""Removing what need not run."""

import numpy as np

from containers.graph.graph import Graph, Node
from containers.graph.values import Array, Value
from containers.ops.aliasing import Reshape
from containers.ops.broadcast import Expand
from containers.ops.constant import Constant


def prune(graph: Graph) -> Graph:
    """Drop the nodes that reach no output and have no effect, such as gradients that nobody needs."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.has_effect or not needed.isdisjoint(node.outputs):
            needed.update(node.operands)
            kept.append(node)
    pruned = graph.with_nodes(reversed(kept))
    pruned.state = {key: value for key, value in graph.state.items() if value in needed}
    return pruned


def simplify(graph: Graph) -> Graph:
    """Skip reshapes that change nothing, except where one is all that takes a value to another site."""
    sites: dict[Value, int] = {}
    substitutes: dict[Value, Value] = {}
    nodes: list[Node] = []
    for original in graph.nodes:
        node = original.reading(substitutes)
        if isinstance(node.op, Reshape):
            (x,), (y,) = node.operands, node.outputs
            if x.shape == y.shape and sites.get(x, 0) == node.site:
                substitutes[y] = x
                continue
        sites.update(dict.fromkeys(node.outputs, node.site))
        nodes.append(node)
    simplified = graph.with_nodes(nodes)
    simplified.outputs = [substitutes.get(value, value) for value in graph.outputs]
    return simplified


def fold_constants(graph: Graph) -> Graph:
    """Compute now whatever depends on constants alone. Broadcasts stay, since as views they take no memory."""
    known: dict[Value, Array] = {}
    nodes = []
    for node in graph.nodes:
        if all(value in known for value in node.operands) and not (node.has_effect or node.op.can_fail):
            results = node.op.compute(*(value and known[value] for value in node.inputs))
            known.update((y, np.asarray(result, y.dtype)) for y, result in zip(node.outputs, results, strict=True))
            if not isinstance(node.op, Expand):
                nodes += [Node(Constant(known[y]), (), (y,), node.origin, node.site) for y in node.outputs]
                continue
        nodes.append(node)
    return graph.with_nodes(nodes)
