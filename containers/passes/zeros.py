"""Finding the products whose left operand has been through a ReLU, or its gradient, and so is about half zeros."""

from dataclasses import replace

from containers.graph.graph import Graph, Node
from containers.graph.values import Value
from containers.kernels.machine import VECTOR_BYTES
from containers.ops.aliasing import Join, Window
from containers.ops.copy import Copy
from containers.ops.dropout import Dropout
from containers.ops.elementwise import Relu, ReluGradient
from containers.ops.finishing import GATE, Finishing
from containers.ops.normalize import Normalize
from containers.ops.product import Product

# With AVX-512 it is slower than the tile, since fewer rows of a panel fit the first cache. Narrower is untimed.
PAYS = VECTOR_BYTES == 32


def _leaves_zeros(node: Node, sparse: set[Value]) -> bool:
    match node.op:
        case Relu() | ReluGradient() | Normalize(relu=True) | Finishing(relu=True):
            return True
        case Finishing():
            return node.inputs[GATE] is not None
        case Window() | Copy() | Dropout():
            return node.inputs[0] in sparse
        case Join():
            return sparse.issuperset(node.operands)
    return False


def skip_zeros(graph: Graph) -> Graph:
    if not PAYS:
        return graph
    sparse, nodes = set[Value](), []
    for node in graph.nodes:
        if isinstance(node.op, Product) and node.inputs[0] in sparse and Product.could_skip(node):
            node = replace(node, op=replace(node.op, skips_zeros=True))
        if _leaves_zeros(node, sparse):
            sparse.update(node.outputs)
        nodes.append(node)
    return graph.with_nodes(nodes)
