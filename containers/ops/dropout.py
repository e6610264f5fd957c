"""Random numbers that do not depend on who draws them, and dropout."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Shape, Spec, Value
from containers.graph.views import Layout, View, dense_strides
from containers.kernels.elementwise import dropout, random_bits
from containers.ops.walk import Walk


def salt_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


def uniform(key: Array, salt: int, shape: Shape) -> Array:
    """Numbers in [0, 1) that depend only on the pass's key, the module's salt and their position in the batch."""
    positions = np.arange(np.prod(shape, dtype=int), dtype=np.uint64)
    bits: Array = random_bits((key.reshape(1) ^ salt).astype(np.uint64), positions)
    return bits.reshape(shape) / 2.0**53


@dataclass(frozen=True)
class Dropout(Op):
    """The mask is never stored: the gradient is the same operation, which draws it again."""

    probability: float
    salt: int

    reads = (Layout.ALIKE, Layout.ANY)
    writes = (Layout.ALIKE,)

    @property
    def scale(self) -> float:
        return 1 / (1 - self.probability) if self.probability < 1 else 0.0

    def infer(self, x: Value, key: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array, key: Array) -> list[Array]:
        return [(x * np.where(uniform(key, self.salt, x.shape) >= self.probability, self.scale, 0)).astype(x.dtype)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self, dy, node.inputs[1])]

    def flops(self, node: Node) -> int:
        return 100 * node.outputs[0].size

    def emit(self, code: Emitter, x: View, key: View, y: View) -> None:
        walk = Walk.over([y, x], dense_strides(x.shape))
        if walk is None:
            return code.interpret()
        (to, source), (planes, rows, columns) = walk.operands, walk.steps[-1]
        threshold = math.ceil(self.probability * 2**53)
        call = dropout(
            to, source, walk.rows, walk.columns, (planes, rows, columns), key.pointer, self.salt, threshold, self.scale
        )
        return code.call(call, walk.items)
