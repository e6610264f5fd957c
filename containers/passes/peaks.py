"""Using the sparsity of the gradient behind a global maximum."""

from containers.graph.graph import Graph, Node
from containers.ops.aliasing import Permute
from containers.ops.convolution import FilterGradient, ImageGradient
from containers.ops.finishing import UNFINISHED
from containers.ops.peaks import PeakFilterGradient, PeakImageGradient
from containers.ops.pooling import PoolGradient
from containers.ops.sums import ChannelSum
from containers.passes.rewriting import Rewriter

_FEWEST_POSITIONS = 8  # below this, the dense products are as fast


def follow_peaks(graph: Graph) -> Graph:
    """The gradient of a global max pool has one element per image and channel. A convolution's gradients read that
    directly, and the dense array is dropped."""
    if not graph.has(PoolGradient):
        return graph
    producers, rewriter = graph.producers(), Rewriter(graph)
    for node in graph.nodes:
        upstream = node.inputs[2 if isinstance(node.op, FilterGradient) else 0] if node.inputs else None
        source = producers.get(upstream) if upstream else None
        if not (source and isinstance(pool := source.op, PoolGradient) and _is_global_maximum(source, pool)):
            rewriter.keep(node)
            continue
        (dy, winners), op, new = source.operands, node.op, rewriter.graph.beside(node)
        if isinstance(op, ChannelSum):
            rewriter.replace(node, new.add(op, dy))
        elif isinstance(op, FilterGradient) and op.geometry.groups == 1:
            gradient = new.add(PeakFilterGradient(pool, op), node.inputs[0], dy, winners)
            rewriter.replace(node, new.add(Permute((0, dy.rank - 1, *range(1, dy.rank - 1))), gradient))
        elif isinstance(op, ImageGradient) and op.geometry.groups == 1:
            rewriter.replace(node, new.add(PeakImageGradient(pool, op), dy, winners, node.inputs[1], *UNFINISHED))
        else:
            rewriter.keep(node)
    return rewriter.graph


def _is_global_maximum(node: Node, pool: PoolGradient) -> bool:
    is_global = all(axis.ranges == [range(axis.inputs)] for axis in pool.axes)
    return is_global and len(node.operands) == 2 and node.outputs[0].size >= _FEWEST_POSITIONS * node.operands[0].size
