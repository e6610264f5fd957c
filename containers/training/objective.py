"""A model's losses and metrics, matched to its outputs and targets."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.structures import flatten
from containers.graph.values import Value
from containers.modules.loss import Loss, Term
from containers.modules.settings import real
from containers.modules.tracing import Tracer
from containers.training.checkpoints.plain import take_apart
from containers.training.metrics import Metric

Path = tuple[Any, ...]  # the keys that lead to a part of the outputs
Metrics = Sequence[Metric] | Mapping[Any, Any]


class Head(NamedTuple):
    path: Path
    loss: Loss
    weight: float

    @property
    def name(self) -> str:
        return "_".join(map(str, self.path))


def _leaves(data: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(data, Mapping | tuple | list):
        for key, part in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _leaves(part, (*path, key))
    else:
        yield path, data


def _part(data: Any, path: Path, name: str) -> Any:
    for key in path:
        keys = list(data) if isinstance(data, Mapping) else range(len(data)) if isinstance(data, tuple | list) else ()
        if key not in keys:
            raise ShapeError(f"{name} must mirror the losses, but has no entry {key!r} among {list(keys)}")
        data = data[key]
    return data


class Objective:
    """One loss, or a tuple or dict of them that mirrors the outputs, with None for an output that has none."""

    def __init__(self, loss: Any, weights: Any) -> None:
        self._structure, given = flatten(loss)[1], [(path, own) for path, own in _leaves(loss) if own is not None]
        for _, own in given or [((), loss)]:
            if not isinstance(own, Loss):
                raise TypeError(f"expected an instance of Loss, but got {own!r}")
        self._paths = {path for path, _ in _leaves(loss)}
        if spare := {path for path, _ in _leaves(weights)} - {(), *self._paths}:
            raise ValueError(f"loss_weights must mirror the losses, but no loss is at {list(spare.pop())}")
        self.heads = [
            Head(path, own, 1.0 if weights is None else real("a loss's weight", _part(weights, path, "loss_weights")))
            for path, own in given
        ]
        self.is_single = isinstance(loss, Loss)

    def targets(self, y: Any) -> Any:
        """One for each head, unless there is just the one loss. A bare array is for all."""
        if self.is_single:
            return y
        if flatten(y)[1].kind is None:
            return (y,) * len(self.heads)
        targets = tuple(_part(y, head.path, "the target") for head in self.heads)
        for path, part in _leaves(y):
            if part is not None and self._paths.isdisjoint(path[: end + 1] for end in range(len(path))):
                raise ShapeError(f"the target must mirror the losses, but no loss is at {list(path)}")
        return targets

    def trace(self, tracer: Tracer, output: Any, targets: Any, weights: Value | None) -> list[tuple[Any, Term]]:
        """Each head's output, with its loss."""
        self._structure.leaves_of(output, "to match the losses, the model's output")
        outputs = [_part(output, head.path, "the output") for head in self.heads]
        return [
            (y, head.loss.trace(tracer, y, target, weights, head.name))
            for head, y, target in zip(self.heads, outputs, [targets] if self.is_single else targets, strict=True)
        ]

    def logs(self, losses: Sequence[float]) -> dict[str, float]:
        """The weighted sum as "loss", and each of several losses under its output's name."""
        if self.is_single:
            return {"loss": losses[0] * self.heads[0].weight}
        own = {f"{head.name}_loss": loss for head, loss in zip(self.heads, losses, strict=True)}
        return {"loss": sum(head.weight * loss for head, loss in zip(self.heads, losses, strict=True)), **own}

    def watch(self, metrics: Metrics) -> dict[str, tuple[int | None, Metric]]:
        """Each metric by its name in the logs, with the number of its head, or None if it sees all outputs."""
        numbers, watched = {head.path: number for number, head in enumerate(self.heads)}, {}
        for path, metric in _leaves(metrics):
            if isinstance(metric, type):
                raise TypeError(f"a metric must be an instance: write {metric.__name__}()")
            if not all(hasattr(metric, method) for method in ("update", "result")):
                raise TypeError(f"a metric has update and result, as Accuracy() does, but got {metric!r}")
            number = numbers.get(path, numbers.get(path[:-1])) if isinstance(metrics, Mapping) else numbers.get(())
            if isinstance(metrics, Mapping) and (number is None or self.is_single):
                raise ValueError(f"a dict of metrics is keyed by the outputs that have a loss, and {path[0]!r} is none")
            name = getattr(metric, "name", type(metric).__name__.lower())
            name = name if number is None or self.is_single else f"{self.heads[number].name}_{name}"
            if name in watched or name in self.logs([0.0] * len(self.heads)):
                raise ValueError(f"two figures would be reported as '{name}'; give the metric another name")
            watched[name] = number, metric
        return watched


class Outcome(NamedTuple):
    """What a batch gave."""

    losses: Sequence[float]  # for each head
    totals: Sequence[float]  # what each of those is a mean over
    output: Any


class Tally:
    """The losses and fresh copies of some metrics, over one pass through the data."""

    def __init__(self, objective: Objective, metrics: Metrics) -> None:
        self._objective, self._metrics = objective, copy.deepcopy(objective.watch(metrics))
        self._sums, self._totals = [0.0] * len(objective.heads), [0.0] * len(objective.heads)

    @property
    def needs_outputs(self) -> bool:
        return bool(self._metrics)

    def add(self, outcome: Outcome, y: Any) -> None:
        for index, total in enumerate(outcome.totals):
            self._sums[index] += outcome.losses[index] * total
            self._totals[index] += total
        for number, metric in self._metrics.values():
            if number is None:
                metric.update(outcome.output, y)
            else:
                head, targets = self._objective.heads[number], self._objective.targets(y)
                output = head.loss.prediction(_part(outcome.output, head.path, "the output"))
                metric.update(output, y if self._objective.is_single else targets[number])

    def capture(self) -> dict[str, Any]:
        metrics = {name: _state_of(metric) for name, (_, metric) in self._metrics.items() if any(self._totals)}
        return {"sums": list(self._sums), "totals": list(self._totals), "metrics": metrics}

    def restore(self, saved: Mapping[str, Any]) -> None:
        if len(saved["sums"]) == len(self._sums):
            self._sums, self._totals = saved["sums"], saved["totals"]
        for name, (_, metric) in self._metrics.items():
            if (state := saved["metrics"].get(name)) is not None:
                metric.load_state_dict(state) if hasattr(metric, "load_state_dict") else vars(metric).update(state)

    def losses(self) -> dict[str, float]:
        return self._objective.logs([own / (total or 1) for own, total in zip(self._sums, self._totals, strict=True)])

    @property
    def loss(self) -> float:
        return self.losses()["loss"]

    def results(self) -> dict[str, float]:
        results = {name: metric.result() for name, (_, metric) in self._metrics.items()}
        for name, result in results.items():
            if np.ndim(result):
                raise TypeError(f"the metric '{name}' must give one number, but gave shape {np.shape(result)}")
        return self.losses() | {name: float(result) for name, result in results.items()}


def _state_of(metric: Any) -> Any:
    """Its `state_dict`, or else its attributes. If those are not plain data it has none, and starts afresh."""
    if hasattr(metric, "state_dict"):
        return metric.state_dict()
    try:
        take_apart(state := {name: value for name, value in vars(metric).items() if not callable(value)}, [])
    except TypeError:
        return None
    return state
