"""All or nothing: no state changes until everything that can fail has passed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from containers.graph.graph import Graph, Node
from containers.graph.values import Value
from containers.ops.control import After


def commit_last(graph: Graph, sites: Sequence[int] = (0,)) -> Graph:
    """Move the nodes that change state to the end, with all that follows from them, and to the first of the `sites` if
    they are at none. Each has an input left open for a token, which exists once every node that can fail has run."""
    committed, late, changed = graph.with_nodes([]), list[Node](), set[Value]()
    results: defaultdict[int, list[Value]] = defaultdict(list)
    for node in graph.nodes:
        if node.op.mutates or not changed.isdisjoint(node.operands):
            late.append(node)
            changed.update(node.outputs)
        else:
            committed.nodes.append(node)
            results[node.site] += node.outputs[-1:] if node.op.can_fail else ()
    passed = [committed.at(site).add(After(), *values) for site, values in results.items() if values]
    tokens = {site: committed.at(site).add(After(), *passed) for site in sites}
    for node in late:
        site = node.site if node.site in sites else sites[0]
        inputs = (*node.inputs[:-1], tokens[site]) if node.op.mutates else node.inputs
        committed.nodes.append(replace(node, inputs=inputs, site=site))
    return committed.at(0)
