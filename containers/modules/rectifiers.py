"""The relatives of ReLU that clip, bend or learn their slope."""

import math
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.sizes import differ
from containers.graph.stored import Parameter
from containers.graph.values import DType, Value
from containers.modules.activations import OfFloats
from containers.modules.basic import as_floats
from containers.modules.module import Module
from containers.modules.settings import real, whole
from containers.modules.tracing import Tracer, one_array
from containers.ops import curves
from containers.ops.aliasing import reshaped
from containers.ops.broadcast import expanded, filled_like
from containers.ops.copy import cast
from containers.ops.elementwise import Add, Multiply, Relu, Subtract, scaled


class Clip(Module):
    """Hold x between `min` and `max`, as `torch.clamp` does. None is no bound."""

    def __init__(self, min: float | None = None, max: float | None = None) -> None:
        self.min, self.max = (bound if isinstance(bound, int | None) else float(bound) for bound in (min, max))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        given = self.min, self.max
        x = as_floats(tracer, x) if any(isinstance(bound, float) for bound in given) else one_array(x)
        low, high = _range_of(x.dtype)
        bounds = [end if own is None else min(max(own, low), high) for own, end in zip(given, (low, high), strict=True)]
        return tracer.graph.add(curves.Clip(), x, *(filled_like(tracer.graph, x, bound) for bound in bounds))


def _range_of(dtype: DType) -> tuple[float, float]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)


class ReLU6(Module):
    """min(max(x, 0), 6)."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(curves.ClipPositive(), x, filled_like(tracer.graph, one_array(x), 6))


class Hardsigmoid(Module):
    """`slope` * x + `offset`, held between 0 and 1."""

    def __init__(self, inplace: bool = False, *, slope: float = 1 / 6, offset: float = 0.5) -> None:
        self.slope, self.offset = float(slope), float(offset)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, x = tracer.graph, as_floats(tracer, x)
        line = graph.add(Add(), scaled(graph, x, self.slope), filled_like(graph, x, self.offset))
        return graph.add(curves.ClipPositive(), line, filled_like(graph, x, 1))


class Hardswish(OfFloats):
    """x * Hardsigmoid(x)."""

    operation = curves.Hardswish()

    def __init__(self, inplace: bool = False) -> None:
        pass


class ELU(Module):
    """x where it is positive, and `alpha` * (exp(x) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = float(alpha)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        x = as_floats(tracer, x)
        return tracer.graph.add(curves.Elu(), x, filled_like(tracer.graph, x, self.alpha))


class Softplus(Module):
    """log(1 + exp(`beta` * x)) / `beta`. It cannot overflow, and so needs no threshold."""

    def __init__(self, beta: float = 1.0) -> None:
        if not real("beta", beta):
            raise ValueError("beta must be above 0")
        self.beta = float(beta)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph = tracer.graph
        return scaled(
            graph, graph.add(curves.Softplus(), scaled(graph, as_floats(tracer, x), self.beta)), 1 / self.beta
        )


class PReLU(Module):
    """A leaky ReLU that learns its slope: one for all, or one for each channel."""

    takes_channels_first = True

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters, self.init = whole("num_parameters", num_parameters), float(init)
        self.weight = Parameter(np.full(num_parameters, init, np.float32))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, weight, count = tracer.graph, tracer.read(self.weight), self.num_parameters
        x = cast(graph, one_array(x), weight.dtype)
        if count > 1 and differ(x.shape[1:2], (count,)):
            raise ShapeError(f"expects (N, {count}, ...), but got {x.shape}")
        slope = expanded(graph, reshaped(graph, weight, (1, count, *[1] * x.rank)[: x.rank]), x.shape)
        above = graph.add(Relu(), x)
        return graph.add(Add(), above, graph.add(Multiply(), graph.add(Subtract(), x, above), slope))
