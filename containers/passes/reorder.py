"""Exchanging neighbours where that leaves less to do."""

from containers.graph.graph import Graph, Node
from containers.graph.values import Value
from containers.ops.aliasing import Join, Split
from containers.ops.convolution import Convolve
from containers.ops.elementwise import Relu, ReluGradient
from containers.ops.finishing import BIAS
from containers.ops.normalize import Fold, Moments, Normalize
from containers.ops.pooling import MaxPool
from containers.ops.product import Product
from containers.passes.rewriting import Rewriter


def rectify_after_pooling(graph: Graph) -> Graph:
    """A ReLU commutes with a maximum, and has less to do after it."""
    rewriter, moved = Rewriter(graph), dict[Node, Node]()
    for node in graph.nodes:
        reader = rewriter.only_reader(node) if isinstance(node.op, Relu) else None
        if reader and isinstance(reader.op, MaxPool) and 2 * reader.outputs[0].size <= node.outputs[0].size:
            moved[reader] = node
        elif node in moved:
            pooled = rewriter.graph.beside(node).add(node.op, *moved[node].inputs)
            rewriter.rename((rewriter.graph.beside(moved[node]).add(Relu(), pooled),), node.outputs[:1])
        else:
            rewriter.keep(node)
    return rewriter.graph


def share_moments(graph: Graph) -> Graph:
    """The moments of channels that are joined are the join of their moments, and each is taken once.

    In a chain of Concats, every batch norm then reads only the channels that are new.
    """
    rewriter, producers = Rewriter(graph), graph.producers()
    known: dict[tuple[Value, int], tuple[Value, ...]] = {}
    for node in graph.nodes:
        if not isinstance(node.op, Moments):
            rewriter.keep(node)
            continue
        new, (x,), join = rewriter.graph.beside(node), node.operands, producers.get(node.operands[0])
        parts = join.operands if join and join.op == Join(1) and (x, node.site) not in known else [x]
        if not any((part, node.site) in known for part in parts):
            rewriter.keep(node)
        else:
            moments = [known.get((part, node.site)) or new.apply(node.op, part) for part in parts]
            for pieces, output in zip(zip(*moments, strict=True), node.outputs, strict=True):
                rewriter.rename(new.apply(Join(0), *pieces), [output])
        known[x, node.site] = node.outputs
    return rewriter.graph


def fold_norms(graph: Graph) -> Graph:
    """For inference: a batch norm with running statistics goes into the weights and bias of the layer before it."""
    rewriter, folded = Rewriter(graph), dict[Node, Node]()
    for node in graph.nodes:
        is_layer = isinstance(node.op, Convolve) or node.op == Product(transpose_b=True)
        if is_layer and (reader := rewriter.only_reader(node)) and reader.op == Normalize(own_statistics=False):
            folded[reader] = node
        elif node in folded:
            new, inputs = rewriter.graph.beside(folded[node]), list(folded[node].inputs)
            inputs[BIAS - 1], inputs[BIAS] = new.apply(Fold(), inputs[BIAS - 1], inputs[BIAS], node.inputs[1])
            rewriter.replace(node, new.add(folded[node].op, *inputs))
        else:
            rewriter.keep(node)
    return rewriter.graph


def gate_beside_producers(graph: Graph) -> Graph:
    """Move ReLU gradients across splits and joins, to where the kernel that makes their input can absorb them."""
    rewriter, producers = Rewriter(graph), graph.producers()
    joins = {(node.op, node.inputs, node.site): node.outputs[0] for node in graph.nodes if isinstance(node.op, Join)}
    absorbed: set[Node] = set()
    for node in graph.nodes:
        new, source = rewriter.graph.beside(node), producers.get(node.operands[0]) if node.operands else None
        if isinstance(node.op, Split):
            gates = [
                gate
                for part in node.outputs
                if (gate := rewriter.only_reader(node, part))
                and isinstance(gate.op, ReluGradient)
                and gate.inputs[0] is part
            ]
            joined = joins.get((Join(node.op.axis), tuple(gate.inputs[1] for gate in gates), node.site))
            if joined and len(gates) == len(node.outputs):
                whole = new.add(ReluGradient(), node.inputs[0], joined)
                rewriter.rename(new.apply(node.op, whole), [gate.outputs[0] for gate in gates])
                absorbed.update(gates)
                continue
        elif (
            isinstance(node.op, ReluGradient)
            and source
            and isinstance(source.op, Join)
            and rewriter.only_reader(source) is node
        ):
            parts, axis = source.operands, source.op.axis
            outputs = new.apply(Split(axis, tuple(part.shape[axis] for part in parts)), node.inputs[1])
            gated = [new.add(node.op, part, y) for part, y in zip(parts, outputs, strict=True)]
            rewriter.replace(node, new.add(source.op, *gated))
            continue
        if node not in absorbed:
            rewriter.keep(node)
    return rewriter.graph
