"""Losses. Each gives a weighted sum over a total and, as a second output, its gradient. A total of 0 gives 0."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from containers.graph.cuts import SUMMED, Cut, RowAxes, Shard, first_axis
from containers.graph.errors import LabelError
from containers.graph.graph import Emitter, Node, Op
from containers.graph.values import FLOAT64, TOKEN, Array, DType, Spec, Value
from containers.graph.views import Layout, View, pointer_of
from containers.kernels import losses as kernels
from containers.kernels.grid import blocks_of, cut
from containers.kernels.pointers import Matrix
from containers.ops.sums import sum_shares

_ELEMENTS_PER_SHARE = 4096


def inverse(total: Array) -> float:
    return 1 / float(total) if total else 0.0


@dataclass(frozen=True, eq=False)
class Classes:
    count: int
    weights: Array | None
    ignored: int

    def each_weight(self) -> Array:
        return np.ones(self.count) if self.weights is None else self.weights

    def describe(self, code: Emitter, labels: View, weights: View | None, dtype: DType) -> kernels.Labels:
        own = None if self.weights is None else code.constant(self.weights.astype(dtype))
        return kernels.Labels(
            labels.pointer, pointer_of(weights, FLOAT64), pointer_of(own, dtype), self.count, self.ignored
        )


@dataclass(frozen=True)
class WeighLabels(Op):
    """The total for a cross-entropy, of labels and their weights. It checks the labels, so that the loss need not."""

    classes: Classes
    first_row: int = 0

    reads = (Layout.DENSE,)
    can_fail = True

    def infer(self, labels: Value, weights: Value | None) -> list[Spec]:
        return [Spec((), FLOAT64)]

    def compute(self, labels: Array, weights: Array | None) -> list[Array]:
        classes, counted = self.classes.count, labels != self.classes.ignored
        for position in np.argwhere(counted & ((labels < 0) | (labels >= classes)))[:1]:
            raise LabelError(
                f"label {labels[tuple(position)]} in row {self.first_row + position[0]} is out of range for"
                f" {classes} classes (0 to {classes - 1})"
            )
        return [(self.classes.each_weight()[labels[counted]] * (1 if weights is None else weights[counted])).sum()]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return Cut([0, 0], [SUMMED]) if axes[0] == 0 else None

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        return replace(self, first_row=shard.offset(node.operands[0].shape[0]))

    def emit(self, code: Emitter, labels: View, weights: View | None, total: View) -> None:
        described = self.classes.describe(code, labels, weights, FLOAT64)
        code.call(kernels.weigh_labels(described, labels.size, total.pointer))


@dataclass(frozen=True)
class CrossEntropy(Op):
    classes: Classes
    smoothing: float

    reads = (Layout.CHANNELS, Layout.DENSE)
    writes = (Layout.DENSE, Layout.CHANNELS)

    def infer(self, logits: Value, labels: Value, weights: Value | None, total: Value) -> list[Spec]:
        return [Spec((), FLOAT64), logits.spec]

    def compute(self, logits: Array, labels: Array, weights: Array | None, total: Array) -> list[Array]:
        classes, counted = self.classes.count, (labels != self.classes.ignored)[..., None]
        shifted = np.moveaxis(logits - logits.max(1, keepdims=True, initial=-np.inf), 1, -1).astype(np.float64)
        log_odds = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        targets = (labels[..., None] == np.arange(classes)) * (1 - self.smoothing) + self.smoothing / max(classes, 1)
        targets *= (
            counted * self.classes.each_weight() * (1 if weights is None else weights[..., None]) * inverse(total)
        )
        slopes = np.where(counted, np.exp(log_odds) * targets.sum(-1, keepdims=True) - targets, 0)
        return [0 - (targets * np.where(targets, log_odds, 0)).sum(), np.moveaxis(slopes, -1, 1)]

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        return Cut([0, 0, 0, None], [SUMMED, 0]) if axes[0] == 0 else None

    def flops(self, node: Node) -> int:
        logits, labels = node.operands[:2]
        return 60 * logits.size + 6000 * labels.size

    def emit(
        self, code: Emitter, logits: View, labels: View, weights: View | None, total: View, loss: View, slopes: View
    ) -> None:
        rows, described = cut(labels.size, code.shares), self.classes.describe(code, labels, weights, logits.dtype)
        shares, settings = (
            code.temporary((rows.blocks,), FLOAT64),
            (self.smoothing, float(self.classes.each_weight().sum())),
        )
        binding = kernels.cross_entropy(
            logits.matrix, described, *settings, total.pointer, rows, shares.pointer, slopes.matrix
        )
        code.call(binding, rows.blocks)
        sum_shares(code, shares, Matrix(loss.pointer, 0))


@dataclass(frozen=True)
class Penalty(Op):
    """Of each element by itself. Inputs: the output, the target, perhaps a setting and a weight for each, the total."""

    setting: float = 1.0  # where no array gives it

    reads = writes = (Layout.DENSE,)
    formula: ClassVar[kernels.Penalty]

    @abstractmethod
    def of(self, output: Array, target: Array, setting: Array | float) -> tuple[Array, Array]:
        """Each element's loss and slope."""

    def infer(self, output: Value, *others: Value | None) -> list[Spec]:
        return [Spec((), FLOAT64), output.spec]

    def compute(
        self, output: Array, target: Array, settings: Array | None, weights: Array | None, total: Array
    ) -> list[Array]:
        with np.errstate(all="ignore"):
            losses, slopes = self.of(output.astype(np.float64), target, self.setting if settings is None else settings)
            factor = (1 if weights is None else weights.astype(np.float64)) * inverse(total)
            return [np.asarray(np.sum(losses * factor)), slopes * factor]

    def cut(self, node: Node, axes: RowAxes) -> Cut:
        return Cut([*[axis := first_axis(axes)] * 4, None], [SUMMED, axis])

    def emit(self, code: Emitter, *views: View) -> None:
        *operands, total, loss, slopes = views
        elements, pointers = (
            blocks_of(slopes.size, _ELEMENTS_PER_SHARE),
            [pointer_of(x, slopes.dtype) for x in operands],
        )
        shares = code.temporary((elements.blocks,), FLOAT64)
        binding = kernels.penalize(
            type(self).formula, tuple(pointers), self.setting, total.pointer, elements, shares.pointer, slopes.pointer
        )
        code.call(binding, elements.blocks)
        sum_shares(code, shares, Matrix(loss.pointer, 0))


class SquaredError(Penalty):
    formula = kernels.squared

    def of(self, output: Array, target: Array, setting: Array | float) -> tuple[Array, Array]:
        return (output - target) ** 2, 2 * (output - target)


class AbsoluteError(Penalty):
    formula = kernels.absolute

    def of(self, output: Array, target: Array, setting: Array | float) -> tuple[Array, Array]:
        return np.abs(output - target), np.sign(output - target)


class HuberError(Penalty):
    formula = kernels.huber

    def of(self, output: Array, target: Array, setting: Array | float) -> tuple[Array, Array]:
        slope = np.clip(output - target, -setting, setting)
        return slope * (output - target - slope / 2), slope


class LogisticError(Penalty):
    """Its setting is the weight of positive targets."""

    formula = kernels.logistic

    def of(self, output: Array, target: Array, setting: Array | float) -> tuple[Array, Array]:
        present, absent = setting * target, 1 - target
        if_present, if_absent = np.logaddexp(0, -output), np.logaddexp(0, output)
        return present * if_present + absent * if_absent, absent * np.exp(-if_present) - present * np.exp(-if_absent)


@dataclass(frozen=True)
class RequireFinite(Op):
    subject: str

    can_fail = True

    def infer(self, number: Value) -> list[Spec]:
        return [TOKEN]

    def compute(self, number: Array) -> list[Array]:
        if not np.isfinite(number):
            raise FloatingPointError(
                f"{self.subject} is {number.item()}, so the step was not taken; the loss and its gradients must be"
                " finite. Look for NaN, infinity or huge numbers in the data, or lower the learning rate"
            )
        return [np.empty(*TOKEN)]

    def emit(self, code: Emitter, number: View, token: View) -> None:
        code.call(kernels.require_finite(number.pointer))
