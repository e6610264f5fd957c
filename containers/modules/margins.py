"""The padding of a convolution or a pool: even, uneven, or whatever keeps the size."""

from collections.abc import Sequence
from typing import Any

from containers.graph.sizes import Size
from containers.graph.values import Shape
from containers.modules.settings import Sizes, per_axis

Padding = Sizes | Sequence[Sequence[int]] | str
Margins = tuple[tuple[int, int], ...]  # for each axis, before and after
SAME = ("same_upper", "same_lower")  # the output is the input over the stride, rounded up; the odd one last, or first


def is_even(padding: Any) -> bool:
    """Whether it is given in PyTorch's way, as one number for both sides."""
    return not isinstance(padding, Sequence) or not any(isinstance(own, Sequence) for own in padding)


def margins(padding: Padding, sizes: Shape, extents: Shape, strides: Shape) -> Margins:
    """`extents` are the windows' lengths, with their dilation."""
    if padding in SAME:
        # With an unknown size only the shape is wanted, and the most padding that any size needs gives that.
        totals = [
            max(extent - 1 - (0 if isinstance(size, Size) else (size - 1) % stride), 0)
            for size, extent, stride in zip(sizes, extents, strides, strict=True)
        ]
        befores = [(total + (padding == "same_lower")) // 2 for total in totals]
        return tuple((before, total - before) for before, total in zip(befores, totals, strict=True))
    if is_even(padding) or not isinstance(padding, tuple | list) or len(padding) != len(sizes):
        return tuple((side, side) for side in per_axis("padding", padding, len(sizes), 0))
    return tuple((before, after) for before, after in (per_axis("padding", pair, 2, 0) for pair in padding))
