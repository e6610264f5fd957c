"""Random numbers that do not depend on who draws them, and dropout."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from containers.graph.cuts import Cut, RowAxes, Shard, first_axis
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op
from containers.graph.values import Array, Shape, Spec, Value
from containers.graph.views import Layout, View, dense_strides
from containers.kernels.elementwise import dropout, random_bits
from containers.ops.walk import Walk


def salt_of(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


class Numbering(NamedTuple):
    """The positions that an array's elements have in the whole batch's array, in C order."""

    first: int
    steps: Shape

    @classmethod
    def within(cls, whole: Shape, axis: int, shard: Shard) -> Numbering:
        steps = dense_strides(whole)
        return cls(shard.offset(whole[axis]) * steps[axis], steps)


def uniform(key: Array, salt: int, shape: Shape, numbering: Numbering | None = None) -> Array:
    """Numbers in [0, 1) that depend only on the pass's key, the module's salt and their position in the batch."""
    first, steps = numbering or (0, dense_strides(shape))
    positions = sum((index * step for index, step in zip(np.indices(shape, sparse=True), steps, strict=True)), first)
    bits: Array = random_bits((key.reshape(1) ^ salt).astype(np.uint64), np.ravel(positions).astype(np.uint64))
    return bits.reshape(shape) / 2.0**53


@dataclass(frozen=True)
class Dropout(Op):
    """The mask is never stored: the gradient is the same operation, which draws it again."""

    probability: float
    salt: int
    numbering: Numbering | None = None

    reads = (Layout.ALIKE, Layout.ANY)
    writes = (Layout.ALIKE,)

    @property
    def scale(self) -> float:
        return 1 / (1 - self.probability) if self.probability < 1 else 0.0

    def infer(self, x: Value, key: Value) -> list[Spec]:
        return [x.spec]

    def compute(self, x: Array, key: Array) -> list[Array]:
        is_kept = uniform(key, self.salt, x.shape, self.numbering) >= self.probability
        return [(x * np.where(is_kept, self.scale, 0)).astype(x.dtype)]

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut(axes, [first_axis(axes)])

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return replace(self, numbering=Numbering.within(node.outputs[0].shape, cut.outputs[0], shard))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self, dy, node.inputs[1])]

    def flops(self, node: Node) -> int:
        return 100 * node.outputs[0].size

    def emit(self, code: Emitter, x: View, key: View, y: View) -> None:
        first, steps = self.numbering or (0, dense_strides(x.shape))
        walk = Walk.over([y, x], steps)
        if walk is None:
            return code.interpret()
        (to, source), numbering = walk.operands, (first, *walk.steps[-1])
        threshold = math.ceil(self.probability * 2**53)
        call = dropout(to, source, walk.rows, walk.columns, numbering, key.pointer, self.salt, threshold, self.scale)
        return code.call(call, walk.items)
