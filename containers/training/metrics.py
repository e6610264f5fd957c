"""Figures that cover a whole data set."""

import math
import numbers
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from containers.graph.errors import LabelError, ShapeError
from containers.modules.settings import whole

_RANKED_AT_ONCE = 1 << 16


class Metric(Protocol):
    """It is reported under its `name`, or else its class's name in lower case."""

    def update(self, output: Any, target: Any) -> None: ...

    def merge(self, other: Self) -> None: ...

    def result(self) -> float: ...


class _Mean:
    """A total and a count, which add up over batches where means would not."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._total = self._count = 0.0

    def _add(self, total: Any, count: Any) -> None:
        self._total += float(total)
        self._count += float(count)

    def merge(self, other: Self) -> None:
        self._add(other._total, other._count)

    def result(self) -> float:
        return self._total / self._count if self._count else math.nan


class Accuracy(_Mean):
    """The share of labels whose class has the highest score along axis 1. Negative labels are left out.

    With one score per label, the labels are 0 or 1, and a score above `threshold` predicts 1.
    """

    def __init__(self, *, threshold: float = 0.0, name: str = "accuracy") -> None:
        super().__init__(name)
        if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
            raise ValueError(f"threshold must be a number, not {threshold!r}")
        self.threshold: float = float(threshold)

    def update(self, output: Any, target: Any) -> None:
        scores, labels = _arrays(self, output, target)
        if _squeezed(scores).shape == _squeezed(labels).shape:
            scores = _squeezed(scores)
            zeros, ones = _zeros_and_ones(self, _squeezed(labels))
            correct = (zeros & (scores <= self.threshold)) | (ones & (scores > self.threshold))
        else:
            _check_class_scores(self, scores, labels)
            correct = _without_nan(scores.argmax(1) == labels, scores)
        self._add(np.count_nonzero(correct), np.count_nonzero(labels >= 0))


class TopKAccuracy(_Mean):
    """The share of labels whose class is among the `k` highest scores along axis 1. Negative labels are left out.

    Of equal scores the first ranks highest, as in `Accuracy`.
    """

    def __init__(self, k: int = 5, *, name: str | None = None) -> None:
        self.k = whole("k", k)
        super().__init__(name or f"top{self.k}_accuracy")

    def update(self, output: Any, target: Any) -> None:
        scores, labels = _arrays(self, output, target)
        _check_class_scores(self, scores, labels)
        classes = np.arange(scores.shape[1]).reshape(-1, *[1] * (scores.ndim - 2))
        is_own = classes == labels[:, None]
        own = np.take_along_axis(scores, is_own.argmax(1, keepdims=True), 1)
        ahead = (scores > own) | ((scores == own) & (classes < labels[:, None]))
        correct = _without_nan(is_own.any(1) & (ahead.sum(1) < self.k), scores)
        self._add(np.count_nonzero(correct), np.count_nonzero(labels >= 0))


class MeanAbsoluteError(_Mean):
    """The mean of `abs(output - target)` over all elements."""

    def __init__(self, *, name: str = "mae") -> None:
        super().__init__(name)

    def update(self, output: Any, target: Any) -> None:
        values, wanted = _arrays(self, output, target)
        if values.shape != wanted.shape:
            raise ShapeError(f"{type(self).__name__} needs targets of shape {values.shape}, but got {wanted.shape}")
        self._add(np.abs(np.subtract(values, wanted, dtype=np.float64)).sum(), values.size)


MAE = MeanAbsoluteError


class AUC:
    """The exact area under the ROC curve, for labels 0 and 1. Negative labels are left out.

    Scores have shape `(N,)` or `(N, 1)`, or `(N, 2)` with one per class. The result is NaN if one of them is, or if
    only one class was seen.
    """

    def __init__(self, *, name: str = "auc") -> None:
        self.name = name
        self._negatives, self._positives = _Scores(), _Scores()  # kept apart, so that no label is stored

    def update(self, output: Any, target: Any) -> None:
        scores, labels = _arrays(self, output, target)
        rows = scores.shape[:1]
        if not rows or scores.shape[1:] not in ((), (1,), (2,)) or _squeezed(labels).shape != rows:
            raise ShapeError(
                "AUC needs scores of shape (N,), (N, 1) or (N, 2) and one label per row, but got"
                f" {scores.shape} and {labels.shape}"
            )
        zeros, ones = _zeros_and_ones(self, _squeezed(labels))
        scores = _squeezed(scores)
        if scores.ndim == 2:  # the margin ranks rows as softmax does; in float32 it would round some into ties
            scores = np.subtract(scores[:, 1], scores[:, 0], dtype=np.float64)
        self._negatives.extend(scores[zeros])
        self._positives.extend(scores[ones])

    def merge(self, other: Self) -> None:
        self._negatives.extend(other._negatives.view())
        self._positives.extend(other._positives.view())

    def state_dict(self) -> dict[str, NDArray[Any]]:
        return {"negatives": self._negatives.view().copy(), "positives": self._positives.view().copy()}

    def load_state_dict(self, state: dict[str, NDArray[Any]]) -> None:
        self._negatives, self._positives = _Scores(), _Scores()
        self._negatives.extend(state["negatives"])
        self._positives.extend(state["positives"])

    def result(self) -> float:
        negatives, positives = self._negatives.view(), self._positives.view()
        negatives.sort()
        positives.sort()
        if not negatives.size or not positives.size or np.isnan(negatives[-1]) or np.isnan(positives[-1]):
            return math.nan
        # A positive earns two points for each negative below it, and one for each that equals it.
        points = 0
        for some in np.array_split(positives, positives.size // _RANKED_AT_ONCE + 1):
            points += int(negatives.searchsorted(some, "left").sum()) + int(negatives.searchsorted(some, "right").sum())
        return points / (2 * negatives.size * positives.size)


class _Scores:
    """A growing array in the dtype of what it was given. A list of small batches would be mostly array headers."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._dtype: np.dtype[Any] = np.dtype(bool)

    def view(self) -> NDArray[Any]:
        return np.frombuffer(self._bytes, self._dtype)

    def extend(self, scores: NDArray[Any]) -> None:
        if (wider := np.promote_types(self._dtype, scores.dtype)) != self._dtype:
            self._bytes, self._dtype = bytearray(self.view().astype(wider).tobytes()), wider
        self._bytes += scores.astype(wider, copy=False).tobytes()


def _arrays(metric: object, output: Any, target: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    for given in (output, target):
        if isinstance(given, tuple | dict):
            raise ShapeError(f"{type(metric).__name__} takes one output and one target, not a {type(given).__name__}")
    return np.asarray(output), np.asarray(target)


def _squeezed(array: NDArray[Any]) -> NDArray[Any]:
    """Without axis 1, if that has length 1."""
    return array[:, 0] if array.shape[1:2] == (1,) else array


def _zeros_and_ones(metric: object, labels: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    zeros, ones = labels == 0, labels == 1
    if np.count_nonzero(zeros | ones) < labels.size and (others := labels[~(zeros | ones | (labels < 0))]).size:
        raise LabelError(f"{type(metric).__name__} needs labels 0 and 1 for these scores, but got {others[0]}")
    return zeros, ones


def _check_class_scores(metric: object, scores: NDArray[Any], labels: NDArray[Any]) -> None:
    if scores.ndim < 2:
        raise ShapeError(
            f"{type(metric).__name__} cannot match scores of shape {scores.shape}, which have no axis of classes,"
            f" with labels of shape {labels.shape}"
        )
    if labels.shape != (needed := scores.shape[:1] + scores.shape[2:]):
        raise ShapeError(f"{type(metric).__name__} needs labels of shape {needed}, but got {labels.shape}")


def _without_nan(correct: NDArray[np.bool_], scores: NDArray[Any]) -> NDArray[np.bool_]:
    """Where any class's score is NaN, there is no ranking to be right about."""
    missing = np.isnan(scores)
    return correct & ~missing.any(1) if np.count_nonzero(missing) else correct
