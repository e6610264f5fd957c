"""All or nothing: no state changes until everything that can fail has passed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from containers.graph.graph import Graph
from containers.graph.values import Value
from containers.ops.control import After


def commit_last(graph: Graph, homes: Mapping[int, int] | None = None) -> Graph:
    """Move the nodes that change state to the end, and to that state's site. Each has an input left open for a token,
    which exists once every node that can fail has run, at any site."""
    committed = graph.with_nodes(node for node in graph.nodes if not node.op.mutates)
    results: defaultdict[int, list[Value]] = defaultdict(list)
    for node in committed.nodes:
        if node.op.can_fail:
            results[node.site].append(node.outputs[-1])
    tokens = []
    for site, values in results.items():
        committed.site = site
        tokens.append(committed.add(After(), *values))
    committed.site = 0
    token = committed.add(After(), *tokens)
    sites = {value: homes[key] for key, value in graph.state.items()} if homes else {}
    for node in graph.nodes:
        if node.op.mutates:
            site = sites.get(node.operands[0], 0)
            committed.nodes.append(replace(node, inputs=(*node.inputs[:-1], token), site=site))
    return committed
