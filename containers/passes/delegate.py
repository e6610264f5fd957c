"""From a graph with one site per branch to one in which each branch is a stateless task."""

from collections import defaultdict
from dataclasses import replace

from containers.graph.graph import Graph, Node, in_running_order
from containers.graph.values import Value
from containers.ops.control import Pause
from containers.ops.exchange import Delegate
from containers.passes.simplify import prune


def delegate_branches(graph: Graph) -> Graph:
    """Replace the nodes of each site but 0 by one task before the pause, and one after it.

    A task keeps nothing, so the later one repeats what it needs of the earlier, from the same inputs and random key.
    """
    sites = {value: node.site for node in graph.nodes for value in node.outputs}
    shared = {value for node in graph.nodes for value in node.operands if sites.get(value) != node.site}
    shared.update(graph.outputs)
    pause = next((index for index, node in enumerate(graph.nodes) if isinstance(node.op, Pause)), len(graph.nodes))

    earlier: defaultdict[int, list[Node]] = defaultdict(list)
    delegated: list[Node] = []
    for half in (graph.nodes[:pause], graph.nodes[pause:]):
        branches = defaultdict(list)
        for node in half:
            branches[node.site].append(node)
        nodes = []
        for node in half:
            if node.site == 0:
                nodes.append(node)
            elif node is branches[node.site][0]:
                outputs = [value for own in branches[node.site] for value in own.outputs if value in shared]
                earlier[node.site] += branches[node.site]
                nodes.append(_task(earlier[node.site], outputs))
        delegated += in_running_order(nodes)
    return graph.with_nodes(delegated)


def _task(nodes: list[Node], outputs: list[Value]) -> Node:
    task = prune(Graph(outputs=outputs, nodes=[replace(node, site=0) for node in nodes]))
    own = task.producers()
    task.inputs = list({value: None for node in task.nodes for value in node.operands if value not in own})
    origin = nodes[0].origin
    return Node(
        Delegate(task),
        tuple(task.inputs),
        tuple(outputs),
        origin._replace(kind="child", path=origin.branch.name if origin.branch else ""),
    )
