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
    fragment: tuple[int, int] | None = None  # its first row, and the whole table's count. Other ids give zeros

    reads = (Layout.DENSE,)
    writes = (Layout.CHANNELS,)
    can_fail = True
    row_input = 1
    reads_table = True

    def infer(self, table: Value, ids: Value) -> list[Spec]:
        return [Spec((ids.size, table.shape[1]), table.dtype)]

    def compute(self, table: Array, ids: Array) -> list[Array]:
        first, rows = self.fragment or (0, len(table))
        for wrong in ids[(ids < 0) | (ids >= rows)][:1]:
            given = np.uint64(wrong) if self.unsigned else wrong
            raise LabelError(f"id {given} is out of range for a table of {rows} rows (0 to {rows - 1})")
        is_here = (first <= ids) & (ids < first + len(table))
        return [np.where(is_here[:, None], table[(ids - first) * is_here], 0)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        table, ids = node.operands
        return [self.table_gradient(graph, table, ids, dy)]

    def table_gradient(self, graph: Graph, table: Value, ids: Value, values: Value) -> Value | Rows:
        if self.fragment or self.padding is not None:
            ids = graph.add(Reached(self.fragment[0] if self.fragment else 0, table.shape[0], self.padding), ids)
        rows = Rows(ids, values)
        return rows if self.sparse else graph.add(Scatter(table.shape), *rows)

    def cost(self, node: Node) -> float:
        return traffic_cost(2 * node.outputs[0].nbytes) + node.operands[1].size * NANOSECONDS_PER_ROW

    def emit(self, code: Emitter, table: View, ids: View, y: View) -> None:
        (held, width), (first, rows) = table.shape, self.fragment or (0, table.shape[0])
        code.call(kernels.look_up(table.pointer, first, held, rows, width, ids.pointer, y.matrix), ids.size)


@dataclass(frozen=True)
class Reached(Op):
    """The row that each id's gradient goes to among `count` from `first` on, or -1."""

    first: int
    count: int
    padding: int | None

    def infer(self, ids: Value) -> list[Spec]:
        return [ids.spec]

    def compute(self, ids: Array) -> list[Array]:
        return [
            np.where(
                (ids != self.padding) & (self.first <= ids) & (ids < self.first + self.count), ids - self.first, -1
            )
        ]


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
