"""Looking up rows of a table, and the gradient of that."""

from dataclasses import dataclass

import numpy as np

from containers.graph.errors import LabelError
from containers.graph.graph import Emitter, Gradients, Graph, Node, Op, Rows, traffic_cost
from containers.graph.values import Array, Shape, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels import rows as kernels

NANOSECONDS_PER_ROW = 15  # that is fetched from anywhere in a table


@dataclass(frozen=True)
class Lookup(Op):
    sparse: bool
    padding: int | None  # the row that gets no gradient
    unsigned: bool = False  # whether the ids were, before they became int64

    reads = (Layout.DENSE,)
    writes = (Layout.CHANNELS,)
    can_fail = True
    row_input = 1
    reads_table = True

    def infer(self, table: Value, ids: Value) -> list[Spec]:
        return [Spec((ids.size, table.shape[1]), table.dtype)]

    def compute(self, table: Array, ids: Array) -> list[Array]:
        for wrong in ids[(ids < 0) | (ids >= len(table))][:1]:
            given = np.uint64(wrong) if self.unsigned else wrong
            raise LabelError(f"id {given} is out of range for a table of {len(table)} rows (0 to {len(table) - 1})")
        return [table[ids]]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        table, ids = node.operands
        return [self.table_gradient(graph, table, ids, dy)]

    def table_gradient(self, graph: Graph, table: Value, ids: Value, values: Value) -> Value | Rows:
        rows = Rows(ids if self.padding is None else graph.add(Without(self.padding), ids), values)
        return rows if self.sparse else graph.add(Scatter(table.shape), *rows)

    def cost(self, node: Node) -> float:
        return traffic_cost(2 * node.outputs[0].nbytes) + node.operands[1].size * NANOSECONDS_PER_ROW

    def emit(self, code: Emitter, table: View, ids: View, y: View) -> None:
        code.call(kernels.look_up(table.pointer, table.shape[0], table.shape[1], ids.pointer, y.matrix), ids.size)


@dataclass(frozen=True)
class Without(Op):
    """Ids, with one of them made to stand for no row."""

    id: int

    def infer(self, ids: Value) -> list[Spec]:
        return [ids.spec]

    def compute(self, ids: Array) -> list[Array]:
        return [np.where(ids == self.id, -1, ids)]


@dataclass(frozen=True)
class Scatter(Op):
    """A sparse gradient made dense."""

    shape: Shape

    reads = (Layout.CHANNELS,)
    writes = (Layout.DENSE,)

    def infer(self, ids: Value, values: Value) -> list[Spec]:
        return [Spec(self.shape, values.dtype)]

    def compute(self, ids: Array, values: Array) -> list[Array]:
        np.add.at(table := np.zeros(self.shape, values.dtype), ids[ids >= 0], values[ids >= 0])
        return [table]

    def emit(self, code: Emitter, ids: View, values: View, table: View) -> None:
        code.call(kernels.scatter(ids.pointer, ids.size, values.matrix, self.shape[1], table.pointer), self.shape[0])
