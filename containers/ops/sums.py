"""Sums over everything but the channels."""

from dataclasses import dataclass

from containers.graph.graph import Emitter, Op
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels.grid import blocks_of, cut
from containers.kernels.machine import BYTES_PER_NANOSECOND
from containers.kernels.pointers import Matrix
from containers.kernels.sums import column_sums

COLUMNS_PER_ITEM = 1024  # per item


def other_axes(x: Array) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def sum_shares(code: Emitter, shares: View, total: Matrix) -> None:
    """Add up what each share of a reduction left in its row, in a fixed order, so that reruns agree to the bit."""
    count, columns = shares.shape[0], blocks_of(shares.size // shares.shape[0], COLUMNS_PER_ITEM)
    binding = column_sums(Matrix(shares.pointer, columns.size), total, cut(count, 1), columns)
    code.call(binding, columns.blocks, cost=shares.size * shares.dtype.itemsize / BYTES_PER_NANOSECOND)


@dataclass(frozen=True)
class ChannelSum(Op):
    reads = (Layout.CHANNELS,)
    writes = (Layout.DENSE,)

    def infer(self, x: Value) -> list[Spec]:
        return [Spec(x.shape[1:2], x.dtype)]

    def compute(self, x: Array) -> list[Array]:
        return [x.sum(other_axes(x))]

    def emit(self, code: Emitter, x: View, total: View) -> None:
        sum_rows(code, x.matrix, x.rows, total.size, total)


def sum_rows(code: Emitter, x: Matrix, height: int, width: int, total: View, cost: float | None = None) -> None:
    rows, columns = cut(height, code.shares), blocks_of(width, COLUMNS_PER_ITEM)
    shares = total if rows.blocks == 1 else code.temporary((rows.blocks, width), total.dtype)
    code.call(column_sums(x, Matrix(shares.pointer, width), rows, columns), rows.blocks * columns.blocks, cost=cost)
    if shares is not total:
        sum_shares(code, shares, Matrix(total.pointer, 0))
