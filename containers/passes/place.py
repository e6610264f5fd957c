"""Placement: which worker each branch, and so each value and parameter, lives on."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from containers.graph.graph import Branch, Graph, Node, Origin
from containers.graph.values import Value


class Link(NamedTuple):
    """What a message between two workers costs."""

    nanoseconds: float
    bytes_per_nanosecond: float


@dataclass
class Placement:
    """Decided once and kept for every batch size, so that weights never move. Worker 0 has all that is not named."""

    pins: Mapping[str, int] = field(default_factory=dict)  # the user's, by module path; the longest prefix counts
    branches: dict[Branch, int] = field(default_factory=dict)  # the planner's, for what no pin covers
    homes: dict[int, int] = field(default_factory=dict)  # by the key of a parameter or buffer

    def pin_of(self, path: str) -> int | None:
        while path and path not in self.pins:
            path = path.rpartition(".")[0]
        return self.pins.get(path)

    def worker_of(self, origin: Origin) -> int:
        if self.pins and (pin := self.pin_of(origin.path)) is not None:
            return pin
        return self.branches.get(origin.branch, 0) if origin.branch else 0

    def names_on(self, worker: int) -> list[str]:
        planned = {branch.name: site for branch, site in self.branches.items() if self.pin_of(branch.name) is None}
        return sorted(name for name, site in {**planned, **self.pins}.items() if site == worker)

    def apply(self, graph: Graph) -> Graph:
        """Give each node its site. State that has no home yet settles with its first reader."""
        placed = graph.with_nodes(replace(node, site=self.worker_of(node.origin)) for node in graph.nodes)
        readers = placed.readers()
        for key, value in placed.state.items():
            self.homes.setdefault(key, readers[value][0].site if readers[value] else 0)
        return placed


def spread_branches(graph: Graph, workers: int, link: Link | None) -> dict[Branch, int]:
    """Balance the children of each outermost fan-out over the workers, the dearest first.

    With a `link`, a fan-out stays on worker 0 unless spreading it saves more than its messages cost.
    """
    fan_outs: defaultdict[str, defaultdict[Branch, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in graph.nodes:
        if (branch := node.origin.branch) is not None:
            fan_outs[branch.fan_out][branch].append(node)
    chosen: dict[Branch, int] = {}
    for branches in fan_outs.values():
        costs = {branch: sum(node.op.cost(node) for node in nodes) for branch, nodes in branches.items()}
        loads, spread = [0.0] * workers, {}
        for branch in sorted(costs, key=lambda branch: -costs[branch]):
            spread[branch] = worker = loads.index(min(loads)) if costs[branch] else 0
            loads[worker] += costs[branch]
        away = [node for branch, worker in spread.items() if worker for node in branches[branch]]
        # Backward costs twice as much as forward, and sends the same again.
        messages = 4 * link.nanoseconds + 2 * _traffic(graph, away) / link.bytes_per_nanosecond if link else -1
        if 3 * (sum(loads) - max(loads)) > messages:
            chosen |= spread
    return chosen


def _traffic(graph: Graph, nodes: list[Node]) -> int:
    """The bytes of activations that enter or leave `nodes`."""
    read: set[Value] = {value for node in nodes for value in node.operands}
    written = {value for node in nodes for value in node.outputs[:1]}
    return sum(value.nbytes for value in (read ^ written).difference(graph.state.values()))


def one_site_per_branch(graph: Graph) -> Graph:
    sites: dict[Branch | None, int] = {None: 0}
    return graph.with_nodes(
        replace(node, site=sites.setdefault(node.origin.branch, len(sites))) for node in graph.nodes
    )
