"""Batch normalisation layers."""

import math
from typing import Any, ClassVar

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.stored import Buffer, Parameter
from containers.graph.values import Value
from containers.modules.basic import as_floats
from containers.modules.module import Module
from containers.modules.settings import real, whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.copy import cast
from containers.ops.normalize import Moments, Normalize, Tabulate, Track


class _BatchNorm(Module):
    shapes: ClassVar[dict[int, str]]  # how to write the shape of each rank that it takes
    weight: Parameter | None
    bias: Parameter | None
    running_mean: Buffer | None
    running_var: Buffer | None
    num_batches_tracked: Buffer | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self.num_features, self.eps = whole("num_features", num_features, 0), real("eps", eps)
        self.momentum = None if momentum is None else real("momentum", momentum, 1)
        self.affine, self.track_running_stats, self.frozen_statistics = affine, track_running_stats, False
        ones, zeros = np.ones(num_features, np.float32), np.zeros(num_features, np.float32)
        self.weight, self.bias = (Parameter(ones), Parameter(zeros)) if affine else (None, None)
        self.running_mean, self.running_var, self.num_batches_tracked = (
            (Buffer(zeros), Buffer(ones), Buffer(np.int64(0))) if track_running_stats else (None, None, None)
        )

    def _freeze_statistics(self, frozen: bool) -> None:
        self.frozen_statistics = frozen

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, shape = tracer.graph, one_array(x).shape
        if len(shape) not in self.shapes or shape[1] != self.num_features:
            raise ShapeError(
                f"expects {' or '.join(self.shapes.values())} with C = {self.num_features}, but got {shape}"
            )
        weight, bias, mean, variance = vectors = [
            tracer.read_optional(stored) for stored in (self.weight, self.bias, self.running_mean, self.running_var)
        ]
        if len(specs := {vector.spec for vector in vectors if vector}) > 1 or any(s.shape != shape[1:2] for s in specs):
            raise ShapeError(f"its weight, bias and statistics must all have shape {shape[1:2]}, and one dtype")
        x = cast(graph, x, specs.pop().dtype) if specs else as_floats(tracer, x)
        own_statistics = not mean or (tracer.training and not self.frozen_statistics)
        if own_statistics:
            if (count := shape[0] * math.prod(shape[2:])) == 1:
                raise ShapeError(
                    f"needs more than one value per channel to train, but got {shape}; change the batch size"
                )
            running, (mean, variance) = (mean, variance), graph.apply(Moments(), x)
            if self.num_batches_tracked and count:
                graph.apply(
                    Track(self.momentum, count), *running, tracer.read(self.num_batches_tracked), mean, variance, None
                )
        table = graph.add(Tabulate(float(self.eps)), mean, variance, weight, bias)
        return graph.add(Normalize(own_statistics), x, table, weight, bias)


class BatchNorm1d(_BatchNorm):
    """Normalise each channel of (N, C) or (N, C, L) over the batch."""

    shapes: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    """Normalise each channel of (N, C, H, W) over the batch."""

    shapes: ClassVar = {4: "(N, C, H, W)"}
