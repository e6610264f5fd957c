"""Placement: where each node runs, and where each parameter lives."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from containers.graph.cuts import apportion
from containers.graph.graph import Branch, Graph, Node, Origin
from containers.graph.pieces import Piece
from containers.graph.values import Value

EVERYWHERE = -1  # in place of a site: each worker runs the node on its shard of the batch
_SHARED_SIZE = 1 << 14  # a parameter of that many elements is always worth cutting


class Link(NamedTuple):
    """What a message between two workers costs."""

    nanoseconds: float
    bytes_per_nanosecond: float


@dataclass
class Placement:
    """Decided once and kept for every batch size, so that weights never move."""

    sites: Sequence[int] = (0,)  # of each shard of a batch. Threads have several shards and one site
    rest: int = 0  # the site of all that is not named
    pins: Mapping[str, int] = field(default_factory=dict)  # the user's, by module path; the longest prefix counts
    branches: dict[Branch, int] = field(default_factory=dict)  # the planner's, for what no pin covers
    tables: dict[str, int] = field(default_factory=dict)  # by the path that reads them, if nothing else pins them
    homes: dict[int, list[Piece]] = field(default_factory=dict)  # of each stored array, by its key
    owners: dict[int, list[Piece]] = field(default_factory=dict)  # who updates which part of each parameter

    @property
    def workers(self) -> list[int]:
        return sorted(set(self.sites))

    def pin_of(self, path: str) -> int | None:
        while path and path not in self.pins:
            path = path.rpartition(".")[0]
        return self.pins.get(path)

    def site_of(self, origin: Origin) -> int:
        if self.pins and (pin := self.pin_of(origin.path)) is not None:
            return pin
        site = self.branches.get(origin.branch, self.rest) if origin.branch else self.rest
        return self.tables.get(origin.path, site) if site == EVERYWHERE else site

    def names_on(self, worker: int) -> list[str]:
        planned = {branch.name: site for branch, site in self.branches.items() if self.pin_of(branch.name) is None}
        return sorted(name for name, site in {**self.tables, **planned, **self.pins}.items() if site == worker)

    def apply(self, graph: Graph) -> Graph:
        """Give each node its site. State that has no home yet settles with its first reader."""
        self._pin_tables(graph)
        placed = graph.with_nodes(replace(node, site=self.site_of(node.origin)) for node in graph.nodes)
        readers = placed.readers()
        for key, value in placed.state.items():
            if key not in self.homes:
                site = next((node.site for node in sorted(readers[value], key=lambda node: not node.op.reads_table)), 0)
                self.homes[key] = [Piece(key, own) for own in (self.workers if site == EVERYWHERE else [site])]
        return placed

    def _pin_tables(self, graph: Graph) -> None:
        """The largest first, each to the worker that has the least of them."""
        paths: defaultdict[Value, list[str]] = defaultdict(list)
        for node in graph.nodes:
            if node.op.reads_table and self.site_of(node.origin) == EVERYWHERE:
                paths[node.operands[0]].append(node.origin.path)
        loads = dict.fromkeys(self.workers, 0)
        for table in sorted(paths, key=lambda table: -table.nbytes):
            loads[site := min(loads, key=loads.__getitem__)] += table.nbytes
            self.tables.update(dict.fromkeys(paths[table], site))

    def choose_owners(self, sizes: Mapping[int, int]) -> None:
        """Share out the updates of parameters of these sizes. Small ones stay whole, and go to whoever has least."""
        copied = {key: size for key, size in sizes.items() if key not in self.owners and len(self.homes[key]) > 1}
        self.owners = {key: self.homes[key] for key in sizes} | self.owners
        loads = dict.fromkeys(self.workers, 0)
        small = min(_SHARED_SIZE, sum(copied.values()) // (16 * len(loads)))
        for key in sorted(copied, key=lambda key: -copied[key]):
            sites = sorted(loads, key=loads.__getitem__)[: copied[key] if copied[key] > small else 1]
            spans = [range(*span) for span in apportion(copied[key], [1] * len(sites))]
            self.owners[key] = [Piece(key, site, span) for site, span in zip(sites, spans, strict=True)]
            for site, span in zip(sites, spans, strict=True):
                loads[site] += len(span)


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
