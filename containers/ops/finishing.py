"""Operations that can absorb their neighbours: a bias, a sum, a ReLU or a ReLU's gradient."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from containers.graph.graph import Op
from containers.graph.values import Array, DType
from containers.graph.views import View, matrix_of, pointer_of
from containers.kernels.finish import Finish

BIAS, ADDEND, GATE = -3, -2, -1
UNFINISHED = (None, None, None)


def per_channel(vector: Array, rank: int) -> Array:
    """`vector` along axis 1 of an array of that rank."""
    return vector.reshape(-1, *[1] * (rank - 2))


def finish_of(
    dtype: DType, bias: View | None = None, addend: View | None = None, gate: View | None = None, relu: bool = False
) -> Finish:
    return Finish(pointer_of(bias, dtype), matrix_of(addend, dtype), matrix_of(gate, dtype), int(relu))


@dataclass(frozen=True)
class Finishing(Op):
    """The last three inputs are an optional bias, addend and gate, applied as `Finish` says."""

    relu: bool = field(default=False, kw_only=True)

    reuses: ClassVar[tuple[int, ...]] = (ADDEND,)

    @property
    def only_adds(self) -> bool:
        """Whether the kernel can take an addend, but not the rest."""
        return False

    def finished(self, y: Array, bias: Array | None, addend: Array | None, gate: Array | None) -> list[Array]:
        if bias is not None:
            y = y + per_channel(bias, y.ndim)
        if addend is not None:
            y = y + addend
        if self.relu:
            y = np.maximum(y, 0)
        return [y if gate is None else np.where(gate <= 0, 0, y)]

    def finish(self, dtype: DType, bias: View | None, addend: View | None, gate: View | None) -> Finish:
        return finish_of(dtype, bias, addend, gate, self.relu)
