"""Losses. Each gives its mean and, as a second output, that mean's gradient."""

from dataclasses import dataclass

import numpy as np

from containers.graph.errors import LabelError, ShapeError
from containers.graph.graph import Emitter, Node, Op
from containers.graph.values import INT64, TOKEN, Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels import losses as kernels
from containers.kernels.grid import blocks_of, cut
from containers.kernels.pointers import Matrix
from containers.ops.sums import sum_shares

_ELEMENTS_PER_SHARE = 4096


@dataclass(frozen=True)
class CrossEntropy(Op):
    ignored: int

    reads = (Layout.CHANNELS, Layout.DENSE)
    writes = (Layout.DENSE, Layout.CHANNELS)
    can_fail = True

    def infer(self, logits: Value, labels: Value) -> list[Spec]:
        if logits.rank < 2:
            raise ShapeError(f"expects scores of shape (N, classes, ...), but got {logits.shape}")
        if labels.shape != (expected := logits.shape[:1] + logits.shape[2:]):
            raise ShapeError(f"scores of shape {logits.shape} need labels of shape {expected}, but got {labels.shape}")
        return [Spec((), logits.dtype), logits.spec]

    def compute(self, logits: Array, labels: Array) -> list[Array]:
        classes, counted = logits.shape[1], labels != self.ignored
        for position in np.argwhere(counted & ((labels < 0) | (labels >= classes)))[:1]:
            raise LabelError(
                f"label {labels[tuple(position)]} in row {position[0]} is out of range for {classes} classes"
                f" (0 to {classes - 1})"
            )
        shifted = np.moveaxis(logits - logits.max(1, keepdims=True), 1, -1)
        log_odds = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        chosen, count = (labels[..., None] == np.arange(classes)) & counted[..., None], max(int(counted.sum()), 1)
        slopes = np.where(counted[..., None], np.exp(log_odds) - chosen, 0) / count
        return [0 - log_odds[chosen].sum() / count, np.moveaxis(slopes, -1, 1)]

    def flops(self, node: Node) -> int:
        logits, labels = node.operands
        return 60 * logits.size + 6000 * labels.size

    def emit(self, code: Emitter, logits: View, labels: View, loss: View, slopes: View) -> None:
        rows, classes = cut(labels.size, code.shares), logits.shape[1]
        counted, shares = code.temporary((), INT64).pointer, code.temporary((rows.blocks,), loss.dtype)
        code.call(kernels.count_labels(labels.pointer, rows.size, classes, self.ignored, counted), cost=rows.size)
        binding = kernels.cross_entropy(
            logits.matrix, labels.pointer, counted, rows, classes, self.ignored, shares.pointer, slopes.matrix
        )
        code.call(binding, rows.blocks)
        sum_shares(code, shares, Matrix(loss.pointer, 0))


@dataclass(frozen=True)
class SquaredError(Op):
    reads = writes = (Layout.DENSE,)

    def infer(self, output: Value, target: Value) -> list[Spec]:
        if output.shape != target.shape:
            raise ShapeError(f"the output has shape {output.shape} but the target {target.shape}; they must be equal")
        return [Spec((), output.dtype), output.spec]

    def compute(self, output: Array, target: Array) -> list[Array]:
        error, count = output - target, max(output.size, 1)
        return [(error * error).sum() / count, error * (2 / count)]

    def emit(self, code: Emitter, output: View, target: View, loss: View, slopes: View) -> None:
        elements = blocks_of(output.size, _ELEMENTS_PER_SHARE)
        shares = code.temporary((elements.blocks,), loss.dtype)
        code.call(
            kernels.squared_error(output.pointer, target.pointer, elements, shares.pointer, slopes.pointer),
            elements.blocks,
        )
        sum_shares(code, shares, Matrix(loss.pointer, 0))


@dataclass(frozen=True)
class RequireFinite(Op):
    can_fail = True

    def infer(self, loss: Value) -> list[Spec]:
        return [TOKEN]

    def compute(self, loss: Array) -> list[Array]:
        if not np.isfinite(loss):
            raise FloatingPointError(
                f"the loss is {loss}, so the step was not taken; look for NaN in the data, or lower the learning rate"
            )
        return [np.empty(*TOKEN)]

    def emit(self, code: Emitter, loss: View, token: View) -> None:
        code.call(kernels.require_finite(loss.pointer))
