"""Placement: which worker each branch, and so each value and parameter, lives on."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from containers.graph.graph import Graph, Node
from containers.graph.values import Value


class Link(NamedTuple):
    """What a message between two workers costs."""

    nanoseconds: float
    bytes_per_nanosecond: float


@dataclass
class Placement:
    """Decided once and kept for every batch size, so that weights never move. Worker 0 has all that is not named."""

    workers: dict[str, int] = field(default_factory=dict)  # by module path; the longest prefix counts
    homes: dict[int, int] = field(default_factory=dict)  # by the key of a parameter or buffer

    def worker_of(self, path: str) -> int:
        while path and path not in self.workers:
            path = path.rpartition(".")[0]
        return self.workers.get(path, 0)

    def apply(self, graph: Graph) -> Graph:
        """Give each node its site. State that has no home yet settles with its first reader."""
        sites = functools.cache(self.worker_of)
        placed = graph.with_nodes(replace(node, site=sites(node.origin.path)) for node in graph.nodes)
        readers = placed.readers()
        for key, value in placed.state.items():
            self.homes.setdefault(key, readers[value][0].site if readers[value] else 0)
        return placed


def spread_branches(graph: Graph, workers: int, link: Link | None) -> dict[str, int]:
    """Balance the children of each outermost fan-out over the workers, the dearest first.

    With a `link`, a fan-out stays on worker 0 unless spreading it saves more than its messages cost.
    """
    fan_outs: defaultdict[str, defaultdict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in graph.nodes:
        if (branch := node.origin.branch) is not None:
            fan_outs[branch.rpartition(".")[0]][branch].append(node)
    chosen: dict[str, int] = {}
    for branches in fan_outs.values():
        costs = {path: sum(node.op.cost(node) for node in nodes) for path, nodes in branches.items()}
        loads, spread = [0.0] * workers, {}
        for path in sorted(costs, key=lambda path: -costs[path]):
            spread[path] = worker = loads.index(min(loads)) if costs[path] else 0
            loads[worker] += costs[path]
        # Backward costs twice as much as forward, and sends the same again.
        away = [node for path, worker in spread.items() if worker for node in branches[path]]
        if (
            link is None
            or 3 * (sum(loads) - max(loads))
            > 4 * link.nanoseconds + 2 * _traffic(graph, away) / link.bytes_per_nanosecond
        ):
            chosen |= spread
    return chosen


def _traffic(graph: Graph, nodes: list[Node]) -> int:
    """The bytes of activations that enter or leave `nodes`."""
    read: set[Value] = {value for node in nodes for value in node.operands}
    written = {value for node in nodes for value in node.outputs[:1]}
    return sum(value.nbytes for value in (read ^ written).difference(graph.state.values()))


def one_site_per_branch(graph: Graph) -> Graph:
    sites: dict[str | None, int] = {None: 0}
    return graph.with_nodes(
        replace(node, site=sites.setdefault(node.origin.branch, len(sites))) for node in graph.nodes
    )


def pinned(placement: Mapping[str, int], spread: Mapping[str, int]) -> Placement:
    """The user's pins, and the planner's choice for every branch that no pin covers."""
    pins = Placement(dict.fromkeys(placement, 1))
    return Placement({path: worker for path, worker in spread.items() if not pins.worker_of(path)} | dict(placement))
