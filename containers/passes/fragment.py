"""Weights that lie in fragments on several workers: a Linear's columns beside the branches that feed them, and a
table's rows. Each fragment gives a term of a sum, and only the terms travel."""

import itertools
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from containers.graph.cuts import Cut, Shard
from containers.graph.graph import Graph, Node
from containers.graph.pieces import Piece
from containers.graph.values import Spec, Value
from containers.ops.aliasing import Join, Reshape
from containers.ops.bags import PoolBags, Positions
from containers.ops.broadcast import filled
from containers.ops.elementwise import summed
from containers.ops.product import Product
from containers.ops.rows import Lookup
from containers.passes.place import EVERYWHERE, Placement
from containers.passes.rewriting import Rewriter
from containers.passes.simplify import prune


class Tail(NamedTuple):
    """A join of channels, operations that keep those apart, and a Linear."""

    join: Node
    between: list[Node]
    product: Node


def find_tails(graph: Graph) -> list[Tail]:
    producers, readers, weights, tails = graph.producers(), graph.readers(), set(graph.state.values()), []
    for product in graph.nodes:
        if product.op != Product(transpose_b=True) or product.inputs[1] not in weights:
            continue
        x, between = product.operands[0], list[Node]()
        while x in producers and x.size and len(readers[x]) == 1 and len(readers[product.operands[1]]) == 1:
            if (node := producers[x]).op == Join(1):
                is_even = all(own.outputs[0].shape[1] % x.shape[1] == 0 for own in between)
                if is_even and all(part.size for part in node.operands):
                    tails.append(Tail(node, between[::-1], product))
                break
            if not _channel_cut(node):
                break
            between.append(node)
            x = node.operands[0]
    return tails


def _channel_cut(node: Node) -> Cut | None:
    axes = [1, *[None] * (len(node.inputs) - 1)]
    cut = node.op.cut(node, axes) if node.operands and node.operands[0].rank > 1 and not node.op.can_fail else None
    is_simple = cut and list(cut.inputs) == axes and set(cut.outputs) == {1}
    return cut if is_simple and not any(x.is_float for x in node.operands[1:]) else None


def distribute(traced: Graph, placement: Placement) -> Graph:
    """Give each node its site, and each piece of state its home."""
    graph = placement.locate(traced)
    if len(placement.workers) > 1:
        graph = _fragmented(graph, placement)
    placement.settle(graph)
    return graph


def _fragmented(graph: Graph, placement: Placement) -> Graph:
    keys, producers = {value: key for key, value in graph.state.items()}, graph.producers()
    tails = {}
    for tail in find_tails(graph):
        runs, key = _runs(tail, producers), keys[tail.product.operands[1]]
        unit = tail.product.operands[0].shape[1] // tail.join.outputs[0].shape[1]
        pieces = [Piece(key, site, range(own.start * unit, own.stop * unit), 1) for site, own, _ in runs]
        if _is_worth_splitting(tail, runs, placement) and placement.homes.setdefault(key, pieces) == pieces:
            tails[tail.product] = tail, runs

    rewriter, fragments = Rewriter(graph), dict[Value, dict[Piece, Value]]()
    new = rewriter.graph
    for whole, key in keys.items():
        if (pieces := placement.homes.get(key, [])) and (axis := pieces[0].axis) is not None:
            fragments[whole] = {piece: Value(*piece.spec(whole.spec)) for piece in pieces}
            new.state |= fragments[whole]
            del new.state[key]
            rewriter.rename(new.at(placement.lead).apply(Join(axis), *fragments[whole].values()), [whole])
    for node in graph.nodes:
        if node in tails:
            terms = _partial_products(new, *tails[node], list(fragments[node.operands[1]].values()))
            rewriter.replace(node, new.beside(node).add(Reshape(node.outputs[0].shape), _total(new, terms, node)))
        elif node.op.reads_table and node.operands[0] in fragments:
            _look_up(rewriter, node, fragments[node.operands[0]])
        else:
            rewriter.keep(node)
    return prune(new) if fragments else graph


Run = tuple[int, Shard, list[Value]]  # neighbouring inputs of a join: their site, their channels, and themselves


def _runs(tail: Tail, producers: dict[Value, Node]) -> list[Run]:
    runs, start, channels = [], 0, tail.join.outputs[0].shape[1]
    for site, own in itertools.groupby(tail.join.operands, lambda x: producers.get(x, tail.product).site):
        members = list(own)
        runs.append((site, Shard(start, start := start + sum(x.shape[1] for x in members), channels), members))
    return runs


def _is_worth_splitting(tail: Tail, runs: list[Run], placement: Placement) -> bool:
    sites, home = {site for site, _, _ in runs}, tail.product.site
    is_free = all(placement.pin_of(node.origin.path) is None for node in (*tail.between, tail.product))
    away = sum(x.nbytes for site, _, members in runs if site != home for x in members)
    return is_free and EVERYWHERE not in sites and len(sites - {home}) * tail.product.outputs[0].nbytes < away


def _partial_products(graph: Graph, tail: Tail, runs: list[Run], weights: list[Value]) -> list[tuple[int, Value]]:
    terms, bias = [], tail.product.inputs[2]
    for (site, shard, members), weight in zip(runs, weights, strict=True):
        x = graph.beside(tail.join).at(site).add(Join(1), *members)
        for node in tail.between:
            cut = _channel_cut(node)
            assert cut
            x = graph.beside(node).at(site).add(node.op.piece(node, cut, shard), x, *node.inputs[1:])
        terms.append((site, graph.beside(tail.product).at(site).add(tail.product.op, x, weight, bias, None, None)))
        bias = None
    return terms


def _total(graph: Graph, terms: list[tuple[int, Value]], reader: Node) -> Value:
    by_site = defaultdict(list)
    for site, term in terms:
        by_site[site].append(term)
    subtotals = [summed(graph.at(site), own) for site, own in by_site.items()]
    return summed(graph.beside(reader), subtotals)


def _look_up(rewriter: Rewriter, node: Node, fragments: dict[Piece, Value]) -> None:
    """Each fragment gives the rows that it has, and zeros for the others. Bags are then pooled from those rows."""
    graph, (table, ids, *offsets) = rewriter.graph.beside(node), node.operands
    lookup = node.op.lookup if isinstance(node.op, PoolBags) else node.op
    assert isinstance(lookup, Lookup)
    terms = []
    for piece, fragment in fragments.items():
        assert piece.span is not None
        op = replace(lookup, fragment=(piece.span.start, table.shape[0]))
        terms.append((piece.site, graph.at(piece.site).add(op, fragment, ids)))
    rows = _total(graph, terms, node)
    if not isinstance(node.op, PoolBags):
        return rewriter.replace(node, graph.add(Reshape(rows.shape), rows))
    padded = graph.add(Join(0), rows, filled(graph, Spec((1, rows.shape[1]), rows.dtype), 0))
    pool = PoolBags(Lookup(False, ids.size), node.op.mode)
    return rewriter.replace(node, *graph.apply(pool, padded, graph.add(Positions(lookup.padding), ids), *offsets))
