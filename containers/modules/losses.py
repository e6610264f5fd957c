"""The built-in losses. Each is a mean, weighted by the rows' weights if there are any."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.values import INT64, Array, Value
from containers.modules.axes import Axis, axis_within, chosen_axis
from containers.modules.basic import as_floats
from containers.modules.loss import Loss, Term, over_rows, row_total
from containers.modules.settings import real
from containers.modules.tracing import Tracer, one_array
from containers.ops import losses
from containers.ops.aliasing import Join, Split, reshaped
from containers.ops.broadcast import expanded
from containers.ops.constant import Constant
from containers.ops.copy import cast
from containers.ops.elementwise import Multiply, summed


def _fixed_weights(name: str, weights: ArrayLike | None) -> Array | None:
    """A read-only copy, since programs would not notice a change in place."""
    if weights is None:
        return None
    array = np.asarray(weights, np.float64).copy()
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise ValueError(f"{name} must hold finite numbers of at least 0, not {array}")
    array.flags.writeable = False
    return array


class CrossEntropyLoss(Loss):
    """The cross-entropy of scores (N, classes, ...) against integer labels (N, ...), except `ignore_index`.

    With a `weight` for each class, the mean is weighted by those of the labels.
    """

    samplewise = True

    def __init__(
        self, weight: ArrayLike | None = None, *, ignore_index: int = -100, label_smoothing: float = 0.0
    ) -> None:
        if not isinstance(ignore_index, int | np.integer):
            raise ValueError(f"ignore_index must be a whole number, not {ignore_index!r}")
        self.weight, self.ignore_index = _fixed_weights("weight", weight), ignore_index
        self.label_smoothing = real("label_smoothing", label_smoothing, 1)

    def lower(self, tracer: Tracer, output: Any, target: Any, weights: Value | None) -> Term:
        if one_array(target).is_float:
            raise TypeError(f"labels must be integers, but have dtype {target.dtype} and shape {target.shape}")
        graph, scores, labels = tracer.graph, as_floats(tracer, output), cast(tracer.graph, target, INT64)
        if scores.rank < 2:
            raise ShapeError(f"expects scores of shape (N, classes, ...), but got {scores.shape}")
        if labels.shape != (expected := scores.shape[:1] + scores.shape[2:]):
            raise ShapeError(f"scores of shape {scores.shape} need labels of shape {expected}, but got {labels.shape}")
        classes = losses.Classes(scores.shape[1], _fixed_weights("weight", self.weight), int(self.ignore_index))
        if (found := classes.each_weight().shape) != scores.shape[1:2]:
            raise ShapeError(f"weight has shape {found}, but there are {classes.count} classes")
        weights = weights and over_rows(graph, weights, labels.shape)
        total = graph.add(losses.WeighLabels(classes), labels, weights)
        op = losses.CrossEntropy(classes, float(self.label_smoothing))
        value, slopes = graph.apply(op, scores, labels, weights, total)
        return Term(value, total, [slopes])


class _ElementwiseLoss(Loss):
    samplewise = True

    def _penalty(self) -> tuple[losses.Penalty, ArrayLike | None, ArrayLike | None]:
        """The operation, and any arrays of settings and of weights for it."""
        raise NotImplementedError

    def lower(self, tracer: Tracer, output: Any, target: Any, weights: Value | None) -> Term:
        graph, output, (op, *arrays) = tracer.graph, as_floats(tracer, output), self._penalty()
        if output.shape != one_array(target).shape:
            raise ShapeError(f"the output has shape {output.shape} but the target {target.shape}; they must be equal")
        total = row_total(graph, output, weights, math.prod(output.shape[1:]))
        dtype = np.promote_types(output.dtype, np.float32)  # weights may be beyond the range of float16
        settings, factors = (None if own is None else _spread(graph, np.asarray(own, dtype), output) for own in arrays)
        if weights:
            weights = over_rows(graph, cast(graph, weights, dtype), output.shape)
            factors = graph.add(Multiply(), factors, weights) if factors else weights
        value, slopes = graph.apply(op, output, cast(graph, target, output.dtype), settings, factors, total)
        return Term(value, total, [slopes])


def _spread(graph: Graph, array: Array, like: Value) -> Value:
    shape = (1,) * (like.rank - array.ndim) + array.shape
    if len(shape) > like.rank or any(size not in (1, wanted) for size, wanted in zip(shape, like.shape, strict=True)):
        raise ShapeError(f"weights of shape {array.shape} do not fit an output of shape {like.shape}")
    return expanded(graph, graph.add(Constant(array.reshape(shape).copy())), like.shape)


class MSELoss(_ElementwiseLoss):
    """The mean squared difference between an output and a target of the same shape."""

    def _penalty(self) -> tuple[losses.Penalty, None, None]:
        return losses.SquaredError(), None, None


class L1Loss(_ElementwiseLoss):
    """The mean absolute difference between an output and a target of the same shape."""

    def _penalty(self) -> tuple[losses.Penalty, None, None]:
        return losses.AbsoluteError(), None, None


class HuberLoss(_ElementwiseLoss):
    """Half the squared difference where that is within `delta`, and a straight line beyond."""

    def __init__(self, *, delta: float = 1.0) -> None:
        self.delta = real("delta", delta)
        if not delta:
            raise ValueError("delta must be above 0")

    def _penalty(self) -> tuple[losses.Penalty, None, None]:
        return losses.HuberError(float(self.delta)), None, None


class BCEWithLogitsLoss(_ElementwiseLoss):
    """The binary cross-entropy of logits against targets from 0 to 1, of the same shape.

    `weight` scales each element's loss, and `pos_weight` that of its positive part. Both broadcast.
    """

    def __init__(self, weight: ArrayLike | None = None, *, pos_weight: ArrayLike | None = None) -> None:
        self.weight, self.pos_weight = _fixed_weights("weight", weight), _fixed_weights("pos_weight", pos_weight)

    def _penalty(self) -> tuple[losses.Penalty, Array | None, Array | None]:
        return losses.LogisticError(), self.pos_weight, self.weight


class PerMember(Loss):
    """The sum of `loss` over the members along `axis` of a `Stack`, so that each trains as it would alone.

    All have the same target. Metrics see the mean of their outputs.
    """

    def __init__(self, loss: Loss, axis: Axis = 1, *, dim: Axis | None = None) -> None:
        if not isinstance(loss, Loss):
            raise TypeError(f"expected an instance of Loss, but got {loss!r}")
        self.loss, self.axis = loss, chosen_axis(axis, dim)

    @property
    def children(self) -> Mapping[str, Loss]:
        return {"loss": self.loss}

    def lower(self, tracer: Tracer, output: Any, target: Any, weights: Value | None) -> Term:
        graph, stack = tracer.graph, as_floats(tracer, output)
        vars(self)["_position"] = axis = axis_within(self.axis, stack)
        members, shape = graph.apply(Split(axis, (1,) * stack.shape[axis]), stack), list(stack.shape)
        if not shape.pop(axis):
            raise ShapeError(f"the output {stack.shape} has no members along axis {axis}")
        terms = [self.loss.lower(tracer, reshaped(graph, y, tuple(shape)), target, weights) for y in members]
        slopes = graph.add(Join(axis), *(reshaped(graph, term.slopes[0], members[0].shape) for term in terms))
        return Term(summed(graph, [term.value for term in terms]), terms[0].total, [slopes])

    def prediction(self, output: Any) -> Any:
        return self.loss.prediction(output.mean(vars(self)["_position"]))

    def __repr__(self) -> str:
        return f"PerMember({self.loss!r}, axis={self.axis!r})"
