"""ATen's views, joins, indexing and new tensors. Each rule takes the wiring, then the operation's arguments."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from containers.formats.pytorch.naming import TorchWiring
from containers.formats.pytorch.values import Rule, dtype_of_tensor, operand, promoted, scaled, where
from containers.formats.wiring import shapes
from containers.formats.wiring.arithmetic import add, cast, pointwise
from containers.formats.wiring.operands import Unsupported, rank_of, within
from containers.graph.sizes import Size
from containers.graph.values import INT64, resized
from containers.modules.elementary import Compare
from containers.modules.measuring import Arange
from containers.modules.merges import Stack
from containers.modules.selecting import Gather

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _flatten(w: TorchWiring, x: Any, first: int = 0, last: int = -1) -> Any:
    start, stop = within(first, rank_of(x) or 1), within(last, rank_of(x) or 1) + 1
    return shapes.reshape(w, x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def _unflatten(w: TorchWiring, x: Any, axis: int, sizes: Sequence[Any]) -> Any:
    axis = within(axis, rank_of(x))
    return shapes.reshape(w, x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def _squeeze(w: TorchWiring, x: Any, axes: Any = None) -> Any:
    """The batch stays, also when it has one row."""
    chosen = range(rank_of(x)) if axes is None else [axes] if isinstance(axes, int) else axes
    return shapes.squeeze(w, x, [axis for axis in chosen if x.shape[axis] == 1])


def transpose(w: TorchWiring, x: Any, first: int = -2, second: int = -1) -> Any:
    order = list(range(rank_of(x)))
    order[first], order[second] = order[second], order[first]
    return shapes.permute(w, x, order)


def _move(w: TorchWiring, x: Any, source: Any, destination: Any) -> Any:
    return shapes.permute(w, x, np.moveaxis(np.empty(range(rank_of(x))), source, destination).shape)


def _reversed(w: TorchWiring, x: Any) -> Any:
    return shapes.permute(w, x, range(rank_of(x))[::-1])


def _expand(w: TorchWiring, x: Any, shape: Sequence[Any]) -> Any:
    return shapes.expand(w, x, [1 if size == -1 else size for size in shape])


def _repeat(w: TorchWiring, x: Any, counts: Sequence[Any]) -> Any:
    x, counts = shapes.at_rank(w, x, len(counts)), [1] * (rank_of(x) - len(counts)) + list(counts)
    for axis, count in enumerate(counts):
        x = _repeated(w, x, count, axis, 0)
    return x


def _repeated(w: TorchWiring, x: Any, count: Any, axis: int, each: int) -> Any:
    """Along one axis: all of it, or with `each=1` each element in turn."""
    if count == 1:
        return x
    spread = shapes.unsqueeze(w, x, [axis + each])
    return _flatten(w, shapes.expand(w, spread, resized(spread.shape, axis + each, count)), axis, axis + 1)


def _interleave(w: TorchWiring, x: Any, count: Any, axis: int | None = None, output_size: Any = None) -> Any:
    if not isinstance(count, int | Size):
        raise Unsupported("the count must be one number")
    return _repeated(w, _flatten(w, x) if axis is None else x, count, within(axis or 0, rank_of(x)), 1)


def _concatenate(w: TorchWiring, parts: Sequence[Any], axis: int = 0) -> Any:
    """A DenseNet joins all its features anew for each layer. As a chain of joins, they share one buffer."""
    parts = promoted(w, *(part for part in parts if part.shape != (0,)))
    key = within(axis, rank_of(parts[0])), *map(id, parts)
    length = next((n for n in range(len(parts), 1, -1) if key[: n + 1] in w.joins), 0)
    earlier = w.joins[key[: length + 1]][:1] if length else []
    w.joins[key] = [shapes.concatenate(w, [*earlier, *parts[length:]], axis), *parts]
    return w.joins[key][0]


def _split(w: TorchWiring, x: Any, sizes: Any, axis: int = 0) -> Any:
    if isinstance(sizes, Size) or isinstance(x.shape[axis], Size):
        raise Unsupported("the batch cannot be split")
    return shapes.split(w, x, [int(part.shape[axis]) for part in w.result], axis)


def _select(w: TorchWiring, x: Any, axis: int, index: Any) -> Any:
    return shapes.gather(w, x, np.array(index, object if isinstance(index, Size) else INT64), axis)


def _take(w: TorchWiring, x: Any, axis: int, indices: Any) -> Any:
    return w.call(Gather(within(axis, rank_of(x))), x, indices)


def _index(w: TorchWiring, x: Any, indices: Sequence[Any]) -> Any:
    """By integer tensors for neighbouring axes, which become one index into those axes merged."""
    axes = [axis for axis, own in enumerate(indices) if own is not None]
    if axes != list(range(axes[0], axes[-1] + 1)) or any(indices[axis].dtype == bool for axis in axes):
        raise Unsupported("only integer indices for neighbouring axes are supported")
    total = indices[axes[0]]
    for axis in axes[1:]:
        own = _take(w, positions(w, x.shape[axis]), 0, indices[axis])  # counts from the front, and checks the range
        total = add(w, scaled(w, total, operand(x.shape[axis])), own)
    return _take(w, _flatten(w, x, axes[0], axes[-1]), axes[0], total)


def _gather(w: TorchWiring, x: Any, axis: int, indices: Any, sparse_grad: bool = False) -> Any:
    rank = rank_of(x)
    grid = [shapes.reshape(w, positions(w, n), resized((1,) * rank, own, n)) for own, n in enumerate(indices.shape)]
    grid[axis] = indices
    return _index(w, x, grid)


def _pad(w: TorchWiring, x: Any, widths: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    return shapes.pad(w, x, [(0, 0)] * (rank_of(x) - len(pairs)) + pairs, _PAD_MODES[mode], value or 0)


def _roll(w: TorchWiring, x: Any, shifts: Sequence[int], axes: Sequence[int]) -> Any:
    for shift, axis in zip(shifts, axes, strict=True):
        if cut := -shift % x.shape[axis]:
            x = shapes.concatenate(w, shapes.split(w, x, [cut, x.shape[axis] - cut], axis)[::-1], axis)
    return x


def _shuffle_pixels(w: TorchWiring, x: Any, factor: int) -> Any:
    rows, channels, height, width = x.shape
    parts = shapes.reshape(w, x, (rows, channels // factor**2, factor, factor, height, width))
    return shapes.reshape(w, shapes.permute(w, parts, (0, 1, 4, 2, 5, 3)), (rows, -1, height * factor, width * factor))


def _shuffle_channels(w: TorchWiring, x: Any, groups: int) -> Any:
    return shapes.reshape(w, transpose(w, _unflatten(w, x, 1, (groups, -1)), 1, 2), x.shape)


def positions(w: TorchWiring, count: Any) -> Any:
    return w.measured(Arange, None, [count]) if isinstance(count, Size) else np.arange(count)


def _arange(w: TorchWiring, *bounds: Any) -> Any:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not isinstance(stop - start, Size):
        return add(w, np.arange(0, stop - start, step), operand(start))
    return add(w, scaled(w, positions(w, (stop - start + step - 1) // step), step), operand(start))


def full(w: TorchWiring, shape: Sequence[Any], value: Any) -> Any:
    value = np.array(value, dtype_of_tensor(w.result)) if isinstance(value, int | float) else operand(value)
    return shapes.expand(w, cast(w, value, dtype_of_tensor(w.result)), shape)


def is_below_diagonal(w: TorchWiring, x: Any, offset: int = 0) -> Any:
    rows, columns = x.shape[-2:]
    limits = shapes.unsqueeze(w, add(w, positions(w, rows), offset), [1])
    return pointwise(w, Compare("less_equal"), positions(w, columns), limits)


def _triangle(indices: Callable[..., Any]) -> Rule:
    def rule(w: TorchWiring, rows: Any, columns: Any, offset: int) -> Any:
        if isinstance(rows, Size) or isinstance(columns, Size):
            raise Unsupported("its sizes must not depend on the batch")
        return np.stack(indices(rows, offset, columns))

    return rule


def _one_hot(w: TorchWiring, ids: Any, classes: int) -> Any:
    """The ids look themselves up, which refuses one that is too large."""
    if classes < 0:
        raise Unsupported("num_classes must be given")
    checked = shapes.unsqueeze(w, _take(w, np.arange(classes), 0, ids), [-1])
    return pointwise(w, Compare("equal"), checked, np.arange(classes))


def _fillers(word: str, *value: int) -> dict[str, Rule]:
    return {
        word: lambda w, shape, *given: full(w, shape, *value, *given),
        f"new_{word}": lambda w, _, shape, *given: full(w, shape, *value, *given),
        f"{word}_like": lambda w, x, *given: full(w, x.shape, *value, *given),
    }


RULES: dict[str, Rule] = {
    **dict.fromkeys(("view", "reshape", "_unsafe_view"), shapes.reshape),
    **dict.fromkeys(("view_as", "reshape_as"), lambda w, x, other: shapes.reshape(w, x, other.shape)),
    **dict.fromkeys(("transpose", "swapaxes", "swapdims", "mT"), transpose),
    **dict.fromkeys(("t", "numpy_T"), _reversed),
    **dict.fromkeys(("movedim", "moveaxis"), _move),
    **dict.fromkeys(("expand", "broadcast_to"), _expand),
    **dict.fromkeys(("repeat", "tile"), _repeat),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    **dict.fromkeys(("split", "split_with_sizes", "chunk"), _split),
    **dict(itertools.chain.from_iterable(_fillers(*own).items() for own in [("zeros", 0), ("empty", 0), ("ones", 1)])),
    **_fillers("full"),
    "arange": _arange,
    "channel_shuffle": _shuffle_channels,
    "constant_pad_nd": lambda w, x, widths, value: _pad(w, x, widths, value=value),
    "expand_as": lambda w, x, other: shapes.expand(w, x, other.shape),
    "fill": lambda w, x, value: full(w, x.shape, value),
    "flatten": _flatten,
    "flip": lambda w, x, axes: shapes.sliced(w, x, dict.fromkeys(axes, slice(None, None, -1))),
    "gather": _gather,
    "index": _index,
    "index_select": _take,
    "narrow": lambda w, x, axis, start, n: shapes.sliced(w, x, {axis: slice(start, start + n or None)}),
    "one_hot": _one_hot,
    "pad": _pad,
    "permute": shapes.permute,
    "pixel_shuffle": _shuffle_pixels,
    "repeat_interleave": _interleave,
    "roll": _roll,
    "scalar_tensor": lambda w, value: full(w, (), value),
    "select": _select,
    "slice": lambda w, x, axis, start, stop, step: shapes.sliced(w, x, {axis: slice(start, stop, step)}),
    "squeeze": _squeeze,
    "stack": lambda w, parts, axis: (
        w.call(Stack(axis), *promoted(w, *parts)) if parts[1:] else shapes.stack(w, parts, axis)
    ),
    "sym_numel": lambda w, x: math.prod(x.shape),
    "sym_size": lambda w, x, axis: x.shape[axis],
    "tril": lambda w, x, offset: where(w, is_below_diagonal(w, x, offset), x, False),
    "tril_indices": _triangle(np.tril_indices),
    "triu": lambda w, x, offset: where(w, is_below_diagonal(w, x, offset - 1), False, x),
    "triu_indices": _triangle(np.triu_indices),
    "unbind": lambda w, x, axis: [shapes.squeeze(w, part, [axis]) for part in shapes.split(w, x, x.shape[axis], axis)],
    "unflatten": _unflatten,
    "unsqueeze": lambda w, x, axis: shapes.unsqueeze(w, x, [axis]),
}
