"""From one placed graph to one graph per worker, joined by messages."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from containers.graph.graph import Graph, Node, Origin
from containers.graph.values import Value
from containers.ops.exchange import Receive, Send

_EXCHANGE = Origin("exchange", stage="exchange")


def partition(graph: Graph, workers: int, homes: Mapping[int, int]) -> list[Graph]:
    """Each part lists the inputs that it reads and the outputs that it computes; worker 0 has those that none does.

    Work goes in rounds: a node's round is the number of messages on the longest way to it. A worker receives, sends
    what the others wait for as early as it can, then does the rest. All follow this one order, so none can deadlock.
    """
    born = {value: (homes[key], 0) for key, value in graph.state.items()}  # each value's site and round
    last_read: dict[Value, int] = {}
    work: defaultdict[tuple[int, int], list[Node]] = defaultdict(list)
    mail: defaultdict[tuple[int, int], defaultdict[int, dict[Value, None]]] = defaultdict(lambda: defaultdict(dict))
    for node in graph.nodes:
        sources = [(value, *born[value]) for value in node.operands if value in born]
        turn = max((turn + (site != node.site) for _, site, turn in sources), default=0)
        for position in node.op.mutates:
            turn = max(turn, last_read.get(node.inputs[position], 0))  # type: ignore[arg-type]
        for value, site, sent in sources:
            if site != node.site:
                mail[site, sent][node.site][value] = None
            else:
                last_read[value] = max(turn, last_read.get(value, 0))
        born.update(dict.fromkeys(node.outputs, (node.site, turn)))
        work[node.site, turn].append(node)

    parts = []
    for site in range(workers):
        nodes: list[Node] = []
        for turn in range(1 + max((turn for _, turn in work), default=0)):
            for peer in range(workers):
                if values := tuple(mail[peer, turn - 1].get(site, ())):
                    nodes.append(
                        Node(Receive(peer, turn - 1, tuple(value.spec for value in values)), (), values, _EXCHANGE)
                    )
            sends = [Node(Send(peer, turn), tuple(values), (), _EXCHANGE) for peer, values in mail[site, turn].items()]
            urgent, rest = _needed_by(sends, work[site, turn])
            nodes += [*urgent, *sends, *rest]
        outputs = [value for value in graph.outputs if born.get(value, (0, 0))[0] == site]
        read = {value for node in nodes for value in node.operands}.union(outputs)
        state = {key: value for key, value in graph.state.items() if homes[key] == site}
        inputs = [value for value in graph.inputs if value in read]
        parts.append(
            Graph(
                inputs,
                outputs,
                state,
                [replace(node, site=0) if node.site else node for node in nodes],
                has_fixed_weights=graph.has_fixed_weights,
            )
        )
    return parts


def _needed_by(sends: list[Node], nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    needed = {value for send in sends for value in send.operands}
    urgent, rest = [], []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            rest.append(node)
        else:
            needed.update(node.operands)
            urgent.append(node)
    return urgent[::-1], rest[::-1]
