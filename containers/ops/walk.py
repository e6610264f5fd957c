"""Arrays of one shape and any strides, as the element-wise kernels walk them."""

from dataclasses import dataclass

from containers.graph.graph import Emitter
from containers.graph.values import Shape
from containers.graph.views import View, coalesce
from containers.kernels.elementwise import Formula, Planes, elementwise
from containers.kernels.grid import Grid, blocks_of

_ITEM = 2048  # elements


@dataclass
class Walk:
    """Planes of rows, in the memory order of the first array."""

    planes: int
    rows: Grid
    columns: Grid
    steps: list[Shape]  # for each array: between planes, rows and columns
    operands: list[Planes]

    @classmethod
    def over(cls, views: list[View], *more_strides: Shape) -> Walk | None:
        """None if that takes more than three axes."""
        strides = zip(*(view.strides for view in views), *more_strides, strict=True)
        axes = coalesce(sorted(zip(views[0].shape, strides, strict=True), key=lambda axis: -axis[1][0]))
        single = (1, (1,) * (len(views) + len(more_strides)))
        if not axes or not set(axes[-1][1][: len(views)]) <= {0, 1}:
            axes.append(single)
        if len(axes) > 3:
            return None
        (planes, rows, columns), by_axis = zip(*[single] * (3 - len(axes)), *axes, strict=True)
        steps = list(zip(*by_axis, strict=True))
        operands = [Planes(view.pointer, *own) for view, own in zip(views, steps, strict=False)]
        return cls(planes, blocks_of(rows, _ITEM // columns), blocks_of(columns, _ITEM), steps, operands)

    @property
    def items(self) -> int:
        return self.planes * self.rows.blocks * self.columns.blocks


def emit_formula(code: Emitter, formula: Formula, y: View, *inputs: View) -> None:
    if walk := Walk.over([y, *inputs]):
        to, a, b, c = [*walk.operands, walk.operands[1], walk.operands[1]][:4]
        code.call(elementwise(formula, to, a, b, c, walk.rows, walk.columns), walk.items)
    else:
        code.interpret()
