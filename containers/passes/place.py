"""Placement: where each node runs, and where each parameter lives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from containers.graph.cuts import apportion
from containers.graph.graph import Branch, Graph, Origin
from containers.graph.pieces import Piece
from containers.graph.values import HOST

EVERYWHERE = -1  # in place of a site: each worker runs the node on its shard of the batch
_SHARED_SIZE = 1 << 14  # a parameter of that many elements is always worth cutting


@dataclass
class Placement:
    """Decided once and kept for every batch size, so that weights never move."""

    sites: Sequence[int] = (0,)  # of each shard of a batch. Threads have several shards and one site
    speeds: Sequence[float] = (1,)  # in proportion to which the shards are cut
    rest: int = 0  # the site of all that is not named
    pins: Mapping[str, int] = field(default_factory=dict)  # the user's, by module path; the longest prefix counts
    branches: dict[Branch, int] = field(default_factory=dict)  # the planner's, for what no pin covers
    homes: dict[int, list[Piece]] = field(default_factory=dict)  # of each stored array, by its key
    owners: dict[int, list[Piece]] = field(default_factory=dict)  # who updates which part of each parameter
    tables: dict[str, int] = field(default_factory=dict)  # by the path that reads them, if nothing else places it
    devices: dict[int, str] = field(default_factory=dict)  # of the stored arrays that are not on their worker's host

    @property
    def workers(self) -> list[int]:
        return list(dict.fromkeys(self.sites))

    @property
    def lead(self) -> int:
        """Where that runs which was to be split, but needs the whole batch."""
        return self.sites[0]

    def shards(self, rows: int) -> list[tuple[int, range]]:
        """The site and the rows of each that is not empty."""
        spans = zip(self.sites, apportion(rows, self.speeds), strict=True)
        return [(site, range(start, stop)) for site, (start, stop) in spans if start < stop]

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

    def locate(self, graph: Graph) -> Graph:
        """Give each node its site. Ids go to a table, never the table to them."""
        keys, homes = {value: key for key, value in graph.state.items()}, {}
        for node in graph.nodes:
            if node.op.device != HOST:
                self.devices |= {keys[x]: node.op.device for x in node.operands if x in keys}
                homes[node] = self.lead if (site := self.site_of(node.origin)) == EVERYWHERE else site
            elif node.op.reads_table:
                key, site = keys[node.operands[0]], self.site_of(node.origin)
                homes[node] = self.homes.setdefault(key, [Piece(key, self.lead if site == EVERYWHERE else site)])[
                    0
                ].site
                self.tables |= {node.origin.path: homes[node]} if site == EVERYWHERE else {}
        sites = ((node, homes.get(node, self.site_of(node.origin))) for node in graph.nodes)
        return graph.with_nodes(node if site == node.site else replace(node, site=site) for node, site in sites)

    def settle(self, graph: Graph) -> None:
        """State that has no home yet goes to its first reader."""
        readers = graph.readers()
        for key, value in graph.state.items():
            if not isinstance(key, Piece) and key not in self.homes:
                site = readers[value][0].site if readers[value] else self.lead
                self.homes[key] = [Piece(key, own) for own in (self.workers if site == EVERYWHERE else [site])]

    def _is_copied(self, key: int) -> bool:
        return len(self.homes[key]) > 1 and self.homes[key][0].span is None

    def choose_owners(self, sizes: Mapping[int, int]) -> None:
        """Share out the updates of parameters of these sizes. Small ones stay whole, and go to whoever has least."""
        copied = {key: size for key, size in sizes.items() if key not in self.owners and self._is_copied(key)}
        self.owners = {key: self.homes[key] for key in sizes} | self.owners
        loads = dict.fromkeys(self.workers, 0)
        small = min(_SHARED_SIZE, sum(copied.values()) // (16 * len(loads)))
        for key in sorted(copied, key=lambda key: -copied[key]):
            sites = sorted(loads, key=loads.__getitem__)[: copied[key] if copied[key] > small else 1]
            spans = [range(*span) for span in apportion(copied[key], [1] * len(sites))]
            self.owners[key] = [Piece(key, site, span) for site, span in zip(sites, spans, strict=True)]
            for site, span in zip(sites, spans, strict=True):
                loads[site] += len(span)


def one_site_per_branch(graph: Graph) -> Graph:
    sites: dict[Branch | None, int] = {None: 0}
    return graph.with_nodes(
        replace(node, site=sites.setdefault(node.origin.branch, len(sites))) for node in graph.nodes
    )
