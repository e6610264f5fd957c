"""Folding element-wise nodes into their neighbours, which saves a pass over memory each."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from containers.graph.graph import Graph, Node
from containers.graph.values import Value
from containers.ops.convolution import Convolve, FilterGradient
from containers.ops.elementwise import Add, AddProduct, AddThree, Multiply, Relu, ReluGradient, ScaleSum
from containers.ops.finishing import ADDEND, GATE, Finishing
from containers.ops.normalize import Normalize
from containers.ops.rows import Scatter
from containers.ops.updates import GRADIENT, IDS, Update

# Given a node and the producer of one of its inputs: the producer, changed to do the work of both.
Rule = Callable[[Node, Node], Node | None]


def _fold_into_producers(graph: Graph, rule: Rule) -> Graph:
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.operands)])
    producers: dict[Value, Node] = {}
    nodes: dict[Node, None] = {}
    for node in graph.nodes:
        for value in node.operands:
            producer = producers.get(value)
            if producer and uses[value] == 1 and producer.site == node.site and (fused := rule(node, producer)):
                del nodes[producer]
                node = replace(fused, outputs=node.outputs)
                break
        if node.has_effect:  # fusing moves the producer down, which must not take it past an update or an exchange
            producers.clear()
        nodes[node] = None
        producers.update(dict.fromkeys(node.outputs, node))
    return graph.with_nodes(nodes)


def _with_input(node: Node, position: int, value: Value | None) -> Node:
    inputs = list(node.inputs)
    inputs[position] = value
    return replace(node, inputs=tuple(inputs))


def fuse_rectifiers(graph: Graph) -> Graph:
    """A batch norm takes in the ReLU after it. This comes before differentiation, so that its gradient does too."""

    def rule(node: Node, producer: Node) -> Node | None:
        if isinstance(node.op, Relu) and isinstance(producer.op, Normalize):
            return replace(producer, op=replace(producer.op, relu=True))
        return None

    return _fold_into_producers(graph, rule)


def fuse_finishes(graph: Graph) -> Graph:
    """Sums, ReLUs and their gradients become the finish of the kernel that feeds them."""

    def rule(node: Node, producer: Node) -> Node | None:
        op = producer.op
        if not isinstance(op, Finishing) or op.relu or producer.inputs[GATE]:
            return None
        others = [value for value in node.operands if value is not producer.outputs[0]]
        if isinstance(node.op, Add) and not producer.inputs[ADDEND]:
            return _with_input(producer, ADDEND, others[0])
        if isinstance(node.op, Relu) and not op.only_adds:
            return replace(producer, op=replace(op, relu=True))
        if isinstance(node.op, ReluGradient) and not op.only_adds and others == node.operands[1:]:
            return _with_input(producer, GATE, others[0])
        return None

    return _fold_into_producers(graph, rule)


def fuse_arithmetic(graph: Graph) -> Graph:
    """Two sums or products in a row become one pass."""
    fused: dict[tuple[type, type], type] = {
        (Add, Add): AddThree,
        (Add, Multiply): ScaleSum,
        (Multiply, Add): AddProduct,
    }

    def rule(node: Node, producer: Node) -> Node | None:
        if kind := fused.get((type(producer.op), type(node.op))):
            others = [value for value in node.operands if value is not producer.outputs[0]]
            return replace(node, op=kind(), inputs=(*producer.inputs, *others))
        return None

    return _fold_into_producers(graph, rule)


def normalize_on_reading(graph: Graph) -> Graph:
    """Where only convolutions read a batch norm's result, they normalise as they gather, and it is never stored."""
    if not graph.has(Normalize):
        return graph
    readers, outputs = graph.readers(), set(graph.outputs)
    changed: dict[Node, Node] = {}
    for node in graph.nodes:
        if not isinstance(node.op, Normalize) or (y := node.outputs[0]) in outputs:
            continue
        if all(
            isinstance(r.op, Convolve | FilterGradient) and r.inputs[:2] == (y, None) and y not in r.inputs[1:]
            for r in readers[y]
        ):
            for reader in readers[y]:
                assert isinstance(reader.op, Convolve | FilterGradient)
                op = replace(reader.op, rectified=node.op.relu)
                changed[reader] = replace(reader, op=op, inputs=(*node.inputs[:2], *reader.inputs[2:]))
    return graph.with_nodes(changed.get(node, node) for node in graph.nodes)


def update_from_rows(graph: Graph) -> Graph:
    """An update reads a table's gradient as the rows that it was made from, so the dense one is never written."""
    if not graph.has(Scatter):
        return graph
    producers, nodes = graph.producers(), []
    for node in graph.nodes:
        gradient = node.inputs[GRADIENT] if isinstance(node.op, Update) else None
        if (
            isinstance(node.op, Update)
            and gradient in producers
            and isinstance((source := producers[gradient]).op, Scatter)
        ):
            inputs = (*node.inputs[:GRADIENT], *reversed(source.inputs), *node.inputs[IDS + 1 :])
            node = replace(node, op=replace(node.op, every_row=True), inputs=inputs)
        nodes.append(node)
    return graph.with_nodes(nodes)
