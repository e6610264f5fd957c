"""Figures that cover a whole data set."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np


class Metric(Protocol):
    """It is reported under its `name`, or else its class's name in lower case."""

    def update(self, output: Any, target: Any) -> None: ...

    def merge(self, other: Self) -> None: ...

    def result(self) -> float: ...


class Accuracy:
    """The share of labels whose class has the highest score along axis 1. Negative labels are left out."""

    def __init__(self) -> None:
        self.correct = self.counted = 0

    def update(self, output: Any, target: Any) -> None:
        predicted, labels = np.argmax(output, 1), np.asarray(target)
        if predicted.shape != labels.shape:
            raise ValueError(f"Accuracy needs labels of shape {predicted.shape}, but got {labels.shape}")
        self.correct += int(np.count_nonzero(predicted == labels))
        self.counted += int(np.count_nonzero(labels >= 0))

    def merge(self, other: Self) -> None:
        self.correct, self.counted = self.correct + other.correct, self.counted + other.counted

    def result(self) -> float:
        return self.correct / self.counted if self.counted else float("nan")


class Tally:
    """The loss and fresh copies of some metrics, over one pass through the data."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = {
            getattr(metric, "name", type(metric).__name__.lower()): copy.deepcopy(metric) for metric in metrics
        }
        self._total = self._weight = 0.0

    def add(self, loss: float, weight: float, output: Any, target: Any) -> None:
        self._total, self._weight = self._total + loss * weight, self._weight + weight
        for metric in self._metrics.values():
            metric.update(output, target)

    @property
    def loss(self) -> float:
        return self._total / self._weight if self._weight else 0.0

    def results(self) -> dict[str, float]:
        return {"loss": self.loss} | {name: float(metric.result()) for name, metric in self._metrics.items()}
