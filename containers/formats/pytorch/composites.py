"""ATen's functions that no one module computes. Each rule takes the wiring, then the arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.formats.pytorch.naming import TorchWiring
from containers.formats.pytorch.values import Rule, clamp, dtype_of_tensor, norm, promoted, reduced, where
from containers.formats.wiring import shapes
from containers.formats.wiring.arithmetic import cast, pointwise
from containers.formats.wiring.operands import Unsupported, rank_of, within
from containers.graph.sizes import Size
from containers.graph.values import INT64
from containers.modules import elementary
from containers.modules.basic import Detach
from containers.modules.elementary import Compare
from containers.modules.merges import Add, Divide, Subtract
from containers.modules.selecting import ReduceMax
from containers.modules.shaping import ReduceSum


def _log_sum_exp(w: TorchWiring, x: Any, axes: Sequence[int], keepdim: bool) -> Any:
    (x,), largest = promoted(w, x), float(np.finfo(dtype_of_tensor(w.result)).max)
    peak = clamp(w, reduced(w, ReduceMax, w.call(Detach(), x), axes, True), -largest, largest)
    total = reduced(w, ReduceSum, pointwise(w, elementary.Exp(), pointwise(w, Subtract(), x, peak)), axes, True)
    y = pointwise(w, Add(), pointwise(w, elementary.Log(), total), peak)
    return y if keepdim else shapes.squeeze(w, y, axes)


def _distance(w: TorchWiring, a: Any, b: Any, order: float, eps: float, keepdim: bool) -> Any:
    return norm(w, pointwise(w, Add(), pointwise(w, Subtract(), *promoted(w, a, b)), eps), order, -1, keepdim)


def _log1p(w: TorchWiring, x: Any) -> Any:
    """Near 0, the sum with 1 rounds most of x away. What it lost is put back, to the first order."""
    (x,) = promoted(w, x)
    near = clamp(w, w.call(Detach(), x), -0.5, 1)
    rounded = pointwise(w, Add(), near, 1)
    lost = pointwise(w, Subtract(), near, pointwise(w, Subtract(), rounded, 1))
    rough = pointwise(w, elementary.Log(), pointwise(w, Add(), x, 1))
    return pointwise(w, Add(), rough, pointwise(w, Divide(), lost, rounded))


def _running_sum(w: TorchWiring, x: Any, axis: int) -> Any:
    """Each round doubles how many elements every place has summed."""
    (x,), axis = promoted(w, x), within(axis, rank_of(x))
    if isinstance(size := x.shape[axis], Size):
        raise Unsupported("it cannot run along the batch")
    for shift in (1 << n for n in range(max(size - 1, 0).bit_length())):
        widths = [(shift, -shift) if own == axis else (0, 0) for own in range(rank_of(x))]
        x = pointwise(w, Add(), x, shapes.pad(w, x, widths))
    return x


def _whether(is_all: bool) -> Rule:
    """`all` finds no zero, and `any` finds something else."""

    def rule(w: TorchWiring, x: Any, axes: Any = None, keepdim: bool = False) -> Any:
        test = "equal" if is_all else "not_equal"
        count = reduced(w, ReduceSum, cast(w, pointwise(w, Compare(test), x, False), INT64), axes, keepdim)
        return pointwise(w, Compare(test), count, 0)

    return rule


def _is_nan(w: TorchWiring, x: Any) -> Any:
    return pointwise(w, Compare("not_equal"), x, x)


def _finite(w: TorchWiring, x: Any, nan: float | None, above: float | None, below: float | None) -> Any:
    limits, y = np.finfo(x.dtype), where(w, _is_nan(w, x), nan or 0.0, x)
    for infinity, given, limit in (math.inf, above, limits.max), (-math.inf, below, limits.min):
        y = where(w, pointwise(w, Compare("equal"), x, infinity), float(limit) if given is None else given, y)
    return y


RULES: dict[str, Rule] = {
    "all": _whether(is_all=True),
    "any": _whether(is_all=False),
    "cumsum": _running_sum,
    "isnan": _is_nan,
    "log1p": _log1p,
    "logsumexp": _log_sum_exp,
    "nan_to_num": _finite,
    "pairwise_distance": _distance,
}
