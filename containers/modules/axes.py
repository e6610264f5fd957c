"""Axes by number and by name, and bringing arrays into line with each other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.sizes import differ, most_known
from containers.graph.values import Axes, Shape, Value
from containers.ops.aliasing import Permute, reshaped
from containers.ops.broadcast import expanded

Axis = int | str
_USUAL_NAMES = {2: "NC", 3: "NCL", 4: "NCHW", 5: "NCDHW"}


def chosen_axis(axis: Any, dim: Any = None) -> Axis:
    """Of the two spellings, the one that was used."""
    chosen = axis if dim is None else dim
    if isinstance(chosen, bool) or not isinstance(chosen, int | np.integer | str):
        raise TypeError(f"axis must be a whole number or a name, not {chosen!r}")
    return chosen if isinstance(chosen, str) else int(chosen)


def axis_within(axis: Axis, x: Value) -> int:
    """`axis` counted from the front. An array whose axes have no names is taken to have the usual ones."""
    if isinstance(axis, str):
        if axis not in (names := list(x.axes or _USUAL_NAMES.get(x.rank, ""))):
            raise ShapeError(f"there is no axis '{axis}' in shape {x.shape}, whose axes are {names}")
        return names.index(axis)
    if not -x.rank <= axis < x.rank:
        raise ShapeError(f"axis {axis} is out of range for shape {x.shape}, which has {x.rank} axes")
    return axis % x.rank


def named(x: Value, axes: Sequence[str | None] | None) -> Value:
    x.axes = tuple(axes) if axes and any(axes) else None
    return x


def permuted(graph: Graph, x: Value, order: Sequence[int]) -> Value:
    if list(order) == list(range(x.rank)):
        return x
    return named(graph.add(Permute(tuple(order)), x), x.axes and [x.axes[axis] for axis in order])


def channels_first(x: Value) -> Shape | None:
    """The order that puts axes named N and C in front, if they are not there."""
    if not x.axes or "C" not in x.axes or x.rank < 2:
        return None
    batch = x.axes.index("N") if "N" in x.axes else int(x.axes[0] == "C")
    front = batch, x.axes.index("C")
    return None if front == (0, 1) else (*front, *(axis for axis in range(x.rank) if axis not in front))


def _full_names(x: Value) -> set[str | None] | None:
    return set(x.axes) if x.axes and all(x.axes) else None


def aligned(graph: Graph, parts: Mapping[str, Value], may_lack_axes: bool) -> tuple[list[Value], Axes | None]:
    """The parts with the axis order of the first that has all their names, and those names.

    Parts that are not fully named go by position. With `may_lack_axes`, a name that a part lacks gets size 1.
    """
    names = {label: own for label, part in parts.items() if (own := _full_names(part))}
    everything = set().union(*names.values())
    leader = next((label for label, own in names.items() if own == everything), next(iter(names), None))
    if leader is None:
        return list(parts.values()), next((part.axes for part in parts.values() if part.axes), None)
    order, results = parts[leader].axes or (), []
    for label, part in parts.items():
        if label in names and part.axes:
            if names[label] != set(order) and not (may_lack_axes and names[label] < set(order)):
                raise ShapeError(f"{label} has axes {list(part.axes)} but {leader} has {list(order)}")
            sizes = dict(zip(part.axes, part.shape, strict=True))
            part = permuted(graph, part, [part.axes.index(name) for name in order if name in sizes])
            part = reshaped(graph, part, tuple(sizes.get(name, 1) for name in order))
        results.append(part)
    return results, order


def broadcast(graph: Graph, parts: Sequence[Value], labels: Sequence[str]) -> list[Value]:
    """Stretch scalars and axes of size 1. Ranks must match, because libraries disagree on which end to pad."""
    arrays = [(part, label) for part, label in zip(parts, labels, strict=True) if part.rank]
    first, first_label = arrays[0] if arrays else (parts[0], labels[0])
    shape, sources = list(first.shape), [(first, first_label)] * first.rank
    for part, label in arrays:
        if part.rank != first.rank:
            raise ShapeError(
                f"{label} gives {part.shape} but {first_label} gives {first.shape}; the ranks must match,"
                " so add axes of size 1, or name the axes"
            )
        for axis, size in enumerate(part.shape):
            if shape[axis] == 1:
                shape[axis], sources[axis] = size, (part, label)
            elif size != 1 and differ(size, shape[axis]):
                other, other_label = sources[axis]
                raise ShapeError(
                    f"{label} gives {part.shape} but {other_label} gives {other.shape}; sizes must be equal or 1"
                )
            elif size != 1:
                shape[axis] = most_known(shape[axis], size)
    return [expanded(graph, part, tuple(shape)) for part in parts]
