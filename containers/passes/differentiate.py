"""Reverse-mode differentiation, as more nodes in the same graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from containers.graph.graph import Graph, Node, Origin
from containers.graph.values import Value
from containers.ops.elementwise import Add

_CHAIN = 8  # longer sums become a tree, so that threads can share them


def differentiate(graph: Graph, seeds: Iterable[tuple[Value, Value]], wanted: Sequence[Value]) -> list[Value | None]:
    """Append the backward pass, given pairs of a value and its gradient. Unreached values get None.

    Each gradient runs at the site of the node that it belongs to.
    """
    active, forward = set(wanted), []
    for node in graph.nodes:
        if not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if value.is_float)
            forward.append(node)

    terms: defaultdict[Value, list[tuple[Node | None, Value]]] = defaultdict(list)
    for value, seed in seeds:
        terms[value].append((None, seed))
    for node in reversed(forward):
        upstream = [_total(graph, terms.pop(value, []), node.origin, node.site) for value in node.outputs]
        if any(upstream):
            gradients = node.op.gradient(graph.beside(node), node, *upstream)
            for x, gradient in reversed(list(zip(node.inputs, gradients, strict=False))):
                if x in active and gradient:
                    terms[x].append((node, gradient))
    return [_total(graph, terms[value], Origin(), 0) for value in wanted]


def _total(graph: Graph, terms: list[tuple[Node | None, Value]], origin: Origin, site: int) -> Value | None:
    """The sum in the order of the forward pass. Each site adds up its own terms first, and sends one."""
    if len(terms) <= 1:
        return terms[0][1] if terms else None
    by_site = defaultdict(list)
    for reader, term in reversed(terms):
        by_site[reader.site if reader else site].append(term)
    graph.origin, subtotals = origin, []
    for graph.site, local in by_site.items():
        subtotals.append(_sum(graph, local))
    graph.site = site
    return _sum(graph, subtotals)


def _sum(graph: Graph, terms: list[Value]) -> Value:
    if len(terms) > _CHAIN:
        return _sum(graph, [_sum(graph, terms[start : start + _CHAIN]) for start in range(0, len(terms), _CHAIN)])
    total = terms[0]
    for term in terms[1:]:
        total = graph.add(Add(), total, term)
    return total
