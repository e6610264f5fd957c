"""Siblings that read one input become one wide product or convolution."""

from collections import defaultdict
from collections.abc import Hashable

from containers.graph.graph import Graph, Node, in_running_order
from containers.graph.values import Value
from containers.ops.aliasing import Join, Split
from containers.ops.convolution import Convolve
from containers.ops.elementwise import Relu
from containers.ops.finishing import BIAS
from containers.ops.product import Product
from containers.passes.rewriting import Rewriter

WEIGHT = BIAS - 1


def merge_siblings(graph: Graph) -> Graph:
    """The input is then read once, its gradient needs no sum, and narrow outputs fill the vectors together.

    Unless the weights are fixed, they are joined anew for each pass, which pays only if the input is larger.
    """
    rewriter = Rewriter(graph)
    families: defaultdict[Hashable, list[tuple[Node, Node]]] = defaultdict(list)
    for node in graph.nodes:
        if not _is_plain_layer(node) or not (
            graph.has_fixed_weights or 2 * _weight(node).size <= node.operands[0].size
        ):
            continue
        reader = rewriter.only_reader(node)
        last = reader if reader and isinstance(reader.op, Relu) else node
        after = rewriter.only_reader(last)
        if not (after and isinstance(after.op, Join)):  # that one writes straight into its slice as it is
            families[node.op, node.inputs[0], node.site, node.inputs[BIAS] is None, last is node].append((node, last))

    merged = {node: family for family in families.values() if len(family) > 1 for member in family for node in member}
    for node in graph.nodes:
        if node not in merged:
            rewriter.keep(node)
        elif node is merged[node][0][0]:
            _merge(rewriter, merged[node])
    rewriter.graph.nodes = in_running_order(rewriter.graph.nodes)
    return rewriter.graph


def _is_plain_layer(node: Node) -> bool:
    is_convolution = isinstance(node.op, Convolve) and node.op.geometry.groups == 1
    return is_convolution or node.op == Product(transpose_b=True)


def _weight(node: Node) -> Value:
    weight = node.inputs[WEIGHT]
    assert weight
    return weight


def _merge(rewriter: Rewriter, family: list[tuple[Node, Node]]) -> None:
    (first, last), graph = family[0], rewriter.graph.beside(family[0][0])
    total = sum(_weight(node).shape[0] for node, _ in family) or 1
    shares = [(node.origin.kind, node.origin.path, _weight(node).shape[0] / total) for node, _ in family]
    graph.origin, inputs = first.origin._replace(shared=tuple(shares)), list(first.inputs)
    for position in (WEIGHT, BIAS):
        inputs[position] = inputs[position] and graph.add(Join(0), *(node.inputs[position] for node, _ in family))
    wide = graph.add(first.op, *inputs)
    wide = wide if last is first else graph.add(last.op, wide)
    outputs = [last.outputs[0] for _, last in family]
    rewriter.rename(graph.apply(Split(1, tuple(y.shape[1] for y in outputs)), wide), outputs)
