"""The types that kernels have beside numba's own."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_constant
from numba.extending import models, register_model, typeof_impl

from containers.kernels.pointers import lanes_of
from containers.kernels.staging import NumbaType, Static


class StaticType(types.Dummy):  # type: ignore[misc]
    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"static{value!r}")


register_model(StaticType)(models.OpaqueModel)
typeof_impl.register(Static)(lambda static, _: StaticType(static.value))
lower_constant(StaticType)(lambda context, *_: context.get_dummy_value())


class PointerType(types.CPointer):  # type: ignore[misc]
    """numba's pointer, with arithmetic and a truth value."""

    def __init__(self, dtype: NumbaType) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


register_model(PointerType)(models.PointerModel)


class BlockType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: NumbaType, rows: int = 1, vectors: int = 1, is_mask: bool = False) -> None:
        self.dtype, self.rows, self.vectors = dtype, rows, vectors
        self.lanes = lanes_of(dtype)
        scalar = ir.IntType(1) if is_mask else ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.register = ir.VectorType(scalar, self.lanes)
        super().__init__(f"{'mask' if is_mask else 'block'}({dtype}, {rows}, {vectors})")


register_model(BlockType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.ArrayType(kind.register, kind.rows * kind.vectors))
)
