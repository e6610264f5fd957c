"""From one placed graph to one graph per worker, joined by messages.

Work goes in rounds, and a worker sends each peer at most one message in each. A node runs in the round after the
messages that it needs were sent, so no worker can wait for another that waits for it. Within a round, a worker first
computes what it has to send, sends it, and then does the rest. It waits for a message only where that is first read.

Workers that swap values, as for a batch norm's sums, do so in one round. Otherwise the one that is a round behind would
finish that sum first, and compute the next layer before it sent its own part: the two would take turns from there on.

What the backward pass does not wait for, such as the weights' gradients and the new weights, is computed among the
rest and travels with the next round's message. A backward pass begins a new round for each bucket of those, so that
gradients go out, and weights come back, while it is still running.
"""

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from containers.graph.graph import Free, Graph, Node, Origin
from containers.graph.values import DType, Value
from containers.ops.aliasing import Join, Reshape, Split, Window, reshaped
from containers.ops.exchange import Receive, Send

_EXCHANGE = Origin("exchange", stage="exchange")
BUCKET_BYTES = 512 << 10
BUCKETS = 8  # at most, since each costs a message
SMALL_BYTES = 32 << 10  # a copy of this costs less than one more array in a message
_A_MOMENT = 5_000  # nanoseconds


class _Message(NamedTuple):
    sender: int
    receiver: int
    round: int


def partition(graph: Graph, workers: int, lead: int = 0, halves: bool = False) -> list[Graph]:
    """Each part lists the inputs that it reads and the outputs that it computes; `lead` has those that none does.

    The graph's state is keyed by pieces. With `halves`, large float32 values other than weights go as bfloat16.
    """
    if workers == 1:
        return [graph]
    rounds, parts = _Rounds(graph), []
    for site in range(workers):
        part = Graph(has_fixed_weights=graph.has_fixed_weights)
        part.nodes = [replace(node, site=0) if node.site else node for node in _in_order(rounds, site, halves)]
        part.outputs = [value for value in graph.outputs if rounds.sites.get(value, lead) == site]
        read = {value for node in part.nodes for value in node.operands}.union(part.outputs)
        part.inputs = [value for value in graph.inputs if value in read]
        part.state = {piece: value for piece, value in graph.state.items() if piece.site == site}
        parts.append(part)
    return parts


class _Rounds:
    def __init__(self, graph: Graph) -> None:
        self.sites: dict[Value, int] = {value: piece.site for piece, value in graph.state.items()}
        self.sites |= {value: node.site for node in graph.nodes for value in node.outputs}
        self.work: defaultdict[int, defaultdict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
        self.mail: defaultdict[_Message, dict[Value, None]] = defaultdict(dict)
        awaited, bulk = self._weigh(graph)
        bucket = max(BUCKET_BYTES, sum(bulk.values()) // (BUCKETS * len(set(self.sites.values())) or 1))
        born, last_read, floors, unsent = Counter[Value](), Counter[Value](), Counter[int](), Counter[int]()
        self.states = states = {value: value for value in graph.state.values()}  # and the views of them
        travelling = {x for node in graph.nodes for x in node.operands if self._is_far(x, node)}
        posted: dict[tuple[Value, int], int] = {}
        for node in graph.nodes:
            turn = floors[node.site] if node.origin.stage == "backward" else 0
            swap = max((born[x] for x in node.operands if x in travelling and not self._is_far(x, node)), default=0)
            for value in node.operands:
                turn = max(turn, born[value])
                if self._is_far(value, node):
                    delivery, ready = (value, node.site), max(born[value], 0 if value in states else swap)
                    due = ready + (delivery not in awaited)
                    if not value.size:
                        due = self._first_mail(value, node.site, born[value], due)
                    sent = posted.setdefault(delivery, due)
                    self.mail[_Message(self.sites[value], node.site, sent)][value] = None
                    turn = max(turn, sent + 1)
                    if value in states:
                        last_read[states[value]] = max(last_read[states[value]], sent)
            for value in filter(None, (node.inputs[position] for position in node.op.mutates)):
                turn = max(turn, last_read[states[value]])
            for state in (
                states[value] for value in node.operands if value in states and self.sites[value] == node.site
            ):
                last_read[state] = max(last_read[state], turn)
                if isinstance(node.op, Window):
                    states.update(dict.fromkeys(node.outputs, state))
            for value in node.outputs:
                born[value] = turn
            self.work[node.site][turn].append(node)
            if node in bulk:
                unsent[node.site] += bulk[node]
                if unsent[node.site] >= bucket:
                    floors[node.site], unsent[node.site] = turn + 1, 0

    def _first_mail(self, token: Value, receiver: int, earliest: int, latest: int) -> int:
        """The round for a token. It rides on a message that goes that way in time, unless it would hold that up."""
        sender = self.sites[token]
        for turn in range(earliest, latest):
            if values := self.mail.get(_Message(sender, receiver, turn)):
                urgent, rest = _needed_for(set(values), self.work[sender][turn])
                if _cost(_needed_for({token}, rest)[0]) <= _cost(urgent) / 10 + _A_MOMENT:
                    return turn
        return latest

    def _is_far(self, value: Value, reader: Node) -> bool:
        return self.sites.get(value, reader.site) != reader.site

    def _weigh(self, graph: Graph) -> tuple[set[tuple[Value, int]], Counter[Node]]:
        """The values that a site waits for, and the bytes that each node of the backward pass sends at leisure."""
        has_backward = any(node.origin.stage == "backward" for node in graph.nodes)
        pressing, leaving, bulk = set[Value](), Counter[Value](), Counter[Node]()
        awaited = set()
        for node in reversed(graph.nodes):
            is_pressing = not has_backward or node.origin.stage == "backward" or not pressing.isdisjoint(node.outputs)
            own = sum(leaving[value] for value in node.outputs)
            for value in node.operands:
                if is_pressing:
                    pressing.add(value)
                    awaited.add((value, node.site))
                elif self._is_far(value, node):
                    leaving[value] += value.nbytes
            if isinstance(node.op, Free) and node.operands:
                leaving[node.operands[0]] += own
            elif own and node.origin.stage == "backward":
                bulk[node] = own
        return awaited, bulk


def _in_order(rounds: _Rounds, site: int, halves: bool) -> list[Node]:
    graph, work = Graph(origin=_EXCHANGE), rounds.work[site]
    arrivals = {
        value: message for message, values in rounds.mail.items() if message.receiver == site for value in values
    }
    departures = defaultdict(list)
    for message in rounds.mail:
        if message.sender == site:
            departures[message.round].append(message)

    def run(nodes: list[Node]) -> None:
        for node in nodes:
            for value in node.operands:
                if value in arrivals:
                    _receive(graph, message := arrivals[value], list(rounds.mail[message]))
                    for received in rounds.mail[message]:
                        del arrivals[received]
            graph.nodes.append(node)

    for turn in sorted({*work, *departures}):
        urgent, rest = _needed_for(
            {value for message in departures[turn] for value in rounds.mail[message]}, work[turn]
        )
        run(urgent)
        for message in departures[turn]:
            _send(graph, message, list(rounds.mail[message]), rounds.states if halves else None)
        run(rest)
    return graph.nodes


def _needed_for(needed: set[Value], nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    urgent, rest = [], []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            rest.append(node)
        else:
            needed.update(node.operands)
            urgent.append(node)
    return urgent[::-1], rest[::-1]


def _cost(nodes: list[Node]) -> float:
    return sum(node.op.cost(node) for node in nodes)


def _bundles(values: list[Value]) -> list[list[Value]]:
    """Small vectors of one dtype travel as one array."""
    bundles: defaultdict[DType | Value, list[Value]] = defaultdict(list)
    for value in values:
        bundles[value.dtype if value.rank <= 1 and value.nbytes <= SMALL_BYTES else value].append(value)
    return list(bundles.values())


def _send(graph: Graph, message: _Message, values: list[Value], exact: Container[Value] | None) -> None:
    arrays = [
        graph.add(Join(0), *(reshaped(graph, value, (value.size,)) for value in bundle)) if bundle[1:] else bundle[0]
        for bundle in _bundles(values)
    ]
    is_large = [x.dtype == np.float32 and x in values and x.nbytes > SMALL_BYTES for x in arrays]
    halved = tuple(exact is not None and x not in exact and large for x, large in zip(arrays, is_large, strict=True))
    graph.apply(Send(message.receiver, message.round, halved), *arrays)


def _receive(graph: Graph, message: _Message, values: list[Value]) -> None:
    bundles = _bundles(values)
    arrays = [Value((sum(x.size for x in own),), own[0].dtype) if own[1:] else own[0] for own in bundles]
    op = Receive(message.sender, message.round, tuple(array.spec for array in arrays))
    graph.nodes.append(Node(op, (), tuple(arrays), _EXCHANGE))
    for bundle, array in zip(bundles, arrays, strict=True):
        if bundle[1:]:
            parts = graph.apply(Split(0, tuple(value.size for value in bundle)), array)
            graph.nodes += [Node(Reshape(y.shape), (x,), (y,), _EXCHANGE) for x, y in zip(parts, bundle, strict=True)]
