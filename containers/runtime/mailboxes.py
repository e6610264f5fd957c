"""Exchanges between workers on one host, as kernels over shared memory.

The sender copies each message into slots of its own in their mailbox, and the receiver reads it there. So a whole step
runs without the interpreter, however many exchanges it has. No slot is used twice in a call, and a call ends on all
workers before the next begins.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from containers.graph.graph import Graph, Node
from containers.graph.values import INT64, Array, Spec, Value
from containers.kernels.grid import round_up
from containers.kernels.machine import CACHE_LINE
from containers.kernels.signals import FAILED
from containers.ops.copy import Assign
from containers.ops.exchange import Announce, Collect, Receive, Send, Slots
from containers.runtime.memory import BYTE
from parallel import Site

Channel = tuple[type, int]  # Send or Receive, and the peer


@dataclass
class Connection:
    """A worker's graph, with more inputs: the call's number and the mailboxes."""

    graph: Graph
    site: Site
    outgoing: list[Array]
    incoming: list[Array]

    def inputs(self) -> list[Array]:
        return [np.array(self.site.call), *self.outgoing, *self.incoming] if self.outgoing or self.incoming else []

    def give_up(self) -> None:
        for mailbox in self.outgoing:
            mailbox[:CACHE_LINE].view(INT64)[FAILED] = self.site.call


class Mailboxes:
    """Programs share the largest mailbox so far for each peer."""

    def __init__(self, site: Site) -> None:
        self._site, self._largest = site, dict[int, Array]()

    def connect(self, original: Graph) -> Connection:
        """All workers do this in the same call."""
        near = [n for n in original.nodes if isinstance(n.op, Send | Receive) and self._site.is_near(n.op.peer)]
        if not near:
            return Connection(original, self._site, [], [])
        slots, numbers, sizes = _lay_out(near)
        outgoing = {peer: self._own(peer, size) for (kind, peer), size in sizes.items() if kind is Send}
        for peer, memory in outgoing.items():
            self._site.send(peer, 0, [memory])
        incoming = {peer: self._site.receive(peer, 0)[0] for kind, peer in sizes if kind is Receive}

        graph = original.with_nodes([])
        call = graph.input(Spec((), INT64))
        boxes: dict[Channel, Value] = {
            (kind, peer): graph.input(Spec((sizes[kind, peer],), BYTE))
            for kind, peers in ((Send, outgoing), (Receive, incoming))
            for peer in peers
        }
        for node in original.nodes:
            if node not in slots:
                graph.nodes.append(node)
                continue
            mailbox, own = boxes[_channel(node)], slots[node]
            if isinstance(node.op, Receive):
                collect = Collect(own.starts, own.specs, numbers[node])
                graph.nodes.append(Node(collect, (mailbox, call), node.outputs, node.origin))
                continue
            for slot, value in zip(graph.beside(node).apply(own, mailbox), node.operands, strict=True):
                if value.size:
                    graph.apply(Assign(), slot, value, None)
            graph.apply(Announce(numbers[node]), mailbox, call)
        return Connection(graph, self._site, list(outgoing.values()), list(incoming.values()))

    def _own(self, peer: int, size: int) -> Array:
        if peer not in self._largest or self._largest[peer].size < size:
            self._largest[peer] = self._site.shared_bytes(size)
            self._largest[peer][:CACHE_LINE] = 0
        return self._largest[peer]


def _channel(node: Node) -> Channel:
    assert isinstance(node.op, Send | Receive)
    return type(node.op), node.op.peer


def _lay_out(nodes: list[Node]) -> tuple[dict[Node, Slots], dict[Node, int], dict[Channel, int]]:
    """Each message's slots and number, and each mailbox's size. Both ends go by the order of sending."""
    slots, numbers, counts = {}, {}, Counter[Channel]()
    sizes: defaultdict[Channel, int] = defaultdict(lambda: CACHE_LINE)
    for node in sorted(nodes, key=lambda node: node.op.round):  # type: ignore[attr-defined]
        channel, values, starts = _channel(node), node.operands or node.outputs, []
        for value in values:
            starts.append(sizes[channel])
            sizes[channel] += round_up(value.nbytes, CACHE_LINE)
        slots[node], numbers[node] = Slots(tuple(starts), tuple(value.spec for value in values)), counts[channel]
        counts[channel] += 1
    return slots, numbers, sizes
