"""Reverse-mode differentiation, as more nodes in the same graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from containers.graph.graph import Graph, Node, Origin, Rows
from containers.graph.values import Value
from containers.ops.aliasing import Join
from containers.ops.elementwise import summed
from containers.ops.rows import Scatter

Gradient = Value | Rows
Terms = list[tuple[Node | None, Gradient]]  # each with the node that it came through


def differentiate(
    graph: Graph, seeds: Iterable[tuple[Value, Value]], wanted: Sequence[Value], sites: Sequence[int] = ()
) -> list[Gradient | None]:
    """Append the backward pass, given pairs of a value and its gradient. Unreached values get None.

    Each gradient runs at the site of the node that it belongs to. Those of `wanted` end at their `sites`, or 0.
    """
    active, forward = set(wanted), []
    for node in graph.nodes:
        if not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if value.is_float)
            forward.append(node)

    terms: defaultdict[Value, Terms] = defaultdict(list)
    for value, seed in seeds:
        terms[value].append((None, seed))
    for node in reversed(forward):
        upstream = [_total(graph, value, terms.pop(value, []), node.origin, node.site) for value in node.outputs]
        if any(upstream):
            graph.beside(node).origin = node.origin._replace(stage="backward")
            dense = [dy and as_dense(graph, dy, y) for dy, y in zip(upstream, node.outputs, strict=True)]
            for x, gradient in reversed(list(zip(node.inputs, node.op.gradient(graph, node, *dense), strict=False))):
                if x in active and gradient:
                    terms[x].append((node, gradient))
    return [
        _total(graph, x, terms[x], Origin(), site) for x, site in zip(wanted, sites or [0] * len(wanted), strict=True)
    ]


def _total(graph: Graph, value: Value, terms: Terms, origin: Origin, site: int) -> Gradient | None:
    """The sum in the order of the forward pass. Each site adds up its own terms first, and sends one."""
    if len(terms) <= 1:
        return terms[0][1] if terms else None
    by_site = defaultdict(list)
    for reader, term in reversed(terms):
        by_site[reader.site if reader else site].append(term)
    graph.origin, subtotals = origin._replace(stage="backward"), []
    for own_site, own_terms in by_site.items():
        graph.site = own_site
        subtotals.append(_sum(graph, value, own_terms))
    graph.site = site
    return _sum(graph, value, subtotals)


def _sum(graph: Graph, value: Value, terms: list[Gradient]) -> Gradient:
    if len(terms) == 1:
        return terms[0]
    if len(sparse := [term for term in terms if isinstance(term, Rows)]) == len(terms):
        return Rows(*(graph.add(Join(0), *parts) for parts in zip(*sparse, strict=True)))
    return summed(graph, [as_dense(graph, term, value) for term in terms])


def as_dense(graph: Graph, gradient: Gradient, value: Value) -> Value:
    return graph.add(Scatter(value.shape), *gradient) if isinstance(gradient, Rows) else gradient
