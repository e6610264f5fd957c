"""Normalisation layers."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.sizes import differ
from containers.graph.stored import Buffer, Parameter
from containers.graph.values import Shape, Spec, Value
from containers.modules.basic import as_floats
from containers.modules.elementary import powered
from containers.modules.linear import FLOAT32
from containers.modules.module import Module
from containers.modules.randomness import constant_fill
from containers.modules.selecting import zero_padded
from containers.modules.settings import Sizes, real, whole
from containers.modules.tracing import Tracer, one_array
from containers.ops import sample_norms
from containers.ops.aliasing import reshaped
from containers.ops.broadcast import filled_like
from containers.ops.copy import cast
from containers.ops.elementwise import Add, Multiply, scaled, summed
from containers.ops.normalize import Moments, Normalize, Tabulate, Track
from containers.ops.slices import narrowed


def _affine(shape: Shape) -> tuple[Parameter, Parameter]:
    return Parameter.planned(Spec(shape, FLOAT32), constant_fill(1)), Parameter.planned(
        Spec(shape, FLOAT32), constant_fill(0)
    )


class _BatchNorm(Module):
    takes_channels_first = True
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
        shape = (self.num_features,)
        self.weight, self.bias = _affine(shape) if affine else (None, None)
        self.running_mean, self.running_var, self.num_batches_tracked = (
            (*(Buffer.planned(Spec(shape, FLOAT32), constant_fill(start)) for start in (0, 1)), Buffer(np.int64(0)))
            if track_running_stats
            else (None, None, None)
        )

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"frozen_statistics": self.frozen_statistics}

    def _restore(self, settings: Mapping[str, Any], children: Mapping[str, Module]) -> None:
        super()._restore({name: value for name, value in settings.items() if name != "frozen_statistics"}, children)
        self.frozen_statistics = settings["frozen_statistics"]

    def _freeze_statistics(self, frozen: bool) -> None:
        self.frozen_statistics = frozen

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, shape = tracer.graph, one_array(x).shape
        if len(shape) not in self.shapes or differ(shape[1], self.num_features):
            raise ShapeError(
                f"expects {' or '.join(self.shapes.values())} with C = {self.num_features}, but got {shape}"
            )
        weight, bias, mean, variance = vectors = [
            tracer.read_optional(stored) for stored in (self.weight, self.bias, self.running_mean, self.running_var)
        ]
        if len(specs := {vector.spec for vector in vectors if vector}) > 1 or any(
            differ(s.shape, shape[1:2]) for s in specs
        ):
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


class _SampleNorm(Module):
    weight: Parameter | None
    bias: Parameter | None
    eps: float

    def _normalized(self, tracer: Tracer, x: Value, groups: int) -> Value:
        graph, (weight, bias) = tracer.graph, map(tracer.read_optional, (self.weight, self.bias))
        x = cast(graph, x, weight.dtype) if weight else as_floats(tracer, x)
        affine = [own and reshaped(graph, cast(graph, own, x.dtype), x.shape[1:2]) for own in (weight, bias)]
        return graph.add(sample_norms.GroupNorm(groups, float(self.eps)), x, *affine)


class LayerNorm(_SampleNorm):
    """Normalise each sample over its last axes, which have `normalized_shape`."""

    def __init__(
        self, normalized_shape: Sizes, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        sizes = normalized_shape if isinstance(normalized_shape, tuple | list) else (normalized_shape,)
        self.normalized_shape = tuple(whole("normalized_shape", size) for size in sizes)
        self.eps, self.elementwise_affine = real("eps", eps), elementwise_affine
        self.weight, self.bias = _affine(self.normalized_shape) if elementwise_affine else (None, None)
        self.bias = self.bias if bias else None

    def lower(self, tracer: Tracer, x: Any) -> Value:
        start = one_array(x).rank - len(self.normalized_shape)
        if start < 0 or differ(x.shape[start:], self.normalized_shape):
            raise ShapeError(f"expects a shape that ends in {self.normalized_shape}, but got {x.shape}")
        rows = reshaped(tracer.graph, x, (math.prod(x.shape[:start]), math.prod(self.normalized_shape)))
        return reshaped(tracer.graph, self._normalized(tracer, rows, 1), x.shape)


class GroupNorm(_SampleNorm):
    """Normalise each sample of (N, C, ...) within each group of channels."""

    takes_channels_first = True

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        self.num_groups, self.num_channels = whole("num_groups", num_groups), whole("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.eps, self.affine = real("eps", eps), affine
        self.weight, self.bias = _affine((self.num_channels,)) if affine else (None, None)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if differ(one_array(x).shape[1:2], (self.num_channels,)):
            raise ShapeError(f"expects (N, {self.num_channels}, ...), but got {x.shape}")
        return self._normalized(tracer, x, self.num_groups)


class LocalResponseNorm(Module):
    """x / (k + alpha * the mean square over `size` neighbouring channels) ** beta.

    An even `size` reaches further back than ahead, as in PyTorch, unless `ahead` is true.
    """

    takes_channels_first = True

    def __init__(
        self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, *, ahead: bool = False
    ) -> None:
        self.size, self.ahead = whole("size", size), ahead
        self.alpha, self.beta, self.k = real("alpha", alpha), real("beta", beta), real("k", k)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, x, back = tracer.graph, as_floats(tracer, x), (self.size - self.ahead) // 2
        if x.rank < 3:
            raise ShapeError(f"expects (N, C, ...) with three axes or more, but got {x.shape}")
        sides = min(back, x.shape[1]), min(self.size - 1 - back, x.shape[1])
        squares = zero_padded(graph, powered(graph, x, 2), [(0, 0), sides, *[(0, 0)] * (x.rank - 2)])
        total = summed(graph, [narrowed(graph, squares, 1, start, x.shape[1]) for start in range(sum(sides) + 1)])
        base = graph.add(Add(), scaled(graph, total, self.alpha / self.size), filled_like(graph, x, self.k))
        return graph.add(Multiply(), x, powered(graph, base, -self.beta))
