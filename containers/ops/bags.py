"""Pooling the rows of a table by bags of ids."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op, traffic_cost
from containers.graph.values import INT64, Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels.bags import MAX, MEAN, Bags, pool_bags, spread_bags
from containers.ops.rows import NANOSECONDS_PER_ROW, Lookup


@dataclass(frozen=True)
class EvenOffsets(Op):
    """Those of bags of one length. It has no inputs, so it is computed while planning."""

    count: int
    length: int

    def infer(self) -> list[Spec]:
        return [Spec((self.count,), INT64)]

    def compute(self) -> list[Array]:
        return [np.arange(self.count) * self.length]


@dataclass(frozen=True)
class Positions(Op):
    """Ids for a table of the rows that other ids gave: each one's position, or for padding the one after the last."""

    padding: int | None

    def infer(self, ids: Value) -> list[Spec]:
        return [ids.spec]

    def compute(self, ids: Array) -> list[Array]:
        return [np.where(ids != self.padding, np.arange(len(ids)), len(ids))]


@dataclass(frozen=True)
class PoolBags(Op):
    """Inputs: the table, the ids, and where each bag starts. The second output has the winners, for maxima."""

    lookup: Lookup
    mode: int

    reads = (Layout.DENSE,)
    writes = (Layout.CHANNELS,)
    can_fail = reads_table = True

    def infer(self, table: Value, ids: Value, offsets: Value) -> list[Spec]:
        return [Spec((offsets.size, table.shape[1]), table.dtype)] * 2

    def members(self, ids: Array, offsets: Array) -> Iterator[tuple[int, int, Array]]:
        """Each bag that is not empty, with its offset and the positions of its ids."""
        bounds = np.append(offsets, len(ids))
        if bounds[0] != 0 or (np.diff(bounds) < 0).any():
            raise ShapeError(f"offsets must start at 0 and rise to at most the {len(ids)} ids, but are {offsets}")
        for bag, first in enumerate(offsets):
            if len(positions := first + np.flatnonzero(ids[first : bounds[bag + 1]] != self.lookup.padding)):
                yield bag, first, positions

    def compute(self, table: Array, ids: Array, offsets: Array) -> list[Array]:
        (rows,), (y, winners) = (
            self.lookup.compute(table, ids),
            np.zeros((2, len(offsets), table.shape[1]), table.dtype),
        )
        for bag, first, positions in self.members(ids, offsets):
            own = rows[positions]
            y[bag] = own.max(0) if self.mode == MAX else own.mean(0) if self.mode == MEAN else own.sum(0)
            winners[bag] = positions[own.argmax(0)] - first
        return [y, winners]

    def gradient(self, graph: Graph, node: Node, dy: Value, _: None) -> Gradients:
        table, ids, offsets = node.operands
        values = graph.add(SpreadBags(self), dy, node.outputs[1], ids, offsets)
        return [self.lookup.table_gradient(graph, table, ids, values)]

    def cost(self, node: Node) -> float:
        table, ids, _ = node.operands
        return ids.size * (traffic_cost(table.nbytes // table.shape[0]) + NANOSECONDS_PER_ROW)

    def bags(self, ids: View, offsets: View) -> Bags:
        padding = -1 if self.lookup.padding is None else self.lookup.padding
        return Bags(ids.pointer, ids.size, offsets.pointer, offsets.size, padding, self.mode)

    def emit(self, code: Emitter, table: View, ids: View, offsets: View, y: View, winners: View) -> None:
        rows, width = table.shape
        code.call(pool_bags(table.matrix, rows, width, self.bags(ids, offsets), y.matrix, winners.matrix), offsets.size)


@dataclass(frozen=True)
class SpreadBags(Op):
    forward: PoolBags

    reads = writes = (Layout.CHANNELS,)

    def infer(self, dy: Value, winners: Value, ids: Value, offsets: Value) -> list[Spec]:
        return [Spec((ids.size, dy.shape[1]), dy.dtype)]

    def compute(self, dy: Array, winners: Array, ids: Array, offsets: Array) -> list[Array]:
        values, mode = np.zeros((len(ids), dy.shape[1]), dy.dtype), self.forward.mode
        for bag, first, positions in self.forward.members(ids, offsets):
            share = (
                winners[bag] == (positions - first)[:, None]
                if mode == MAX
                else 1 / len(positions)
                if mode == MEAN
                else 1
            )
            values[positions] = dy[bag] * share
        return [values]

    def emit(self, code: Emitter, dy: View, winners: View, ids: View, offsets: View, values: View) -> None:
        code.call(
            spread_bags(dy.matrix, winners.matrix, dy.shape[1], self.forward.bags(ids, offsets), values.matrix),
            offsets.size,
        )
