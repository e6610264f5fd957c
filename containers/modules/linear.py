"""The fully connected layer."""

import math
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.sizes import differ
from containers.graph.stored import Parameter
from containers.graph.values import Shape, Spec, Value
from containers.modules.module import Module
from containers.modules.randomness import uniform_fill
from containers.modules.settings import whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.aliasing import reshaped
from containers.ops.copy import cast
from containers.ops.product import Product

FLOAT32 = np.dtype(np.float32)


class Weighted(Module):
    """A layer with a weight and perhaps a bias, both uniform within 1 / sqrt(inputs per output) at first."""

    def __init__(self, shape: Shape, bias: bool) -> None:
        inputs = math.prod(shape[1:])
        bound = 1 / math.sqrt(inputs) if inputs else 0.0
        self.weight = Parameter.planned(Spec(shape, FLOAT32), uniform_fill(bound))
        self.bias = Parameter.planned(Spec(shape[:1], FLOAT32), uniform_fill(bound)) if bias else None

    def _operands(self, tracer: Tracer, x: Any) -> tuple[Value, Value, Value | None]:
        """The input, the weight and the bias, all in the weight's dtype."""
        weight, bias = tracer.read(self.weight), tracer.read_optional(self.bias)
        if bias and bias.shape != weight.shape[:1]:
            raise ShapeError(f"a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}")
        return cast(tracer.graph, one_array(x), weight.dtype), weight, bias and cast(tracer.graph, bias, weight.dtype)


class Linear(Weighted):
    """x @ weight.T + bias, over the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = (
            whole("in_features", in_features, 0),
            whole("out_features", out_features, 0),
        )
        super().__init__((self.out_features, self.in_features), bias)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        x, weight, bias = self._operands(tracer, x)
        if differ(x.shape[-1:], weight.shape[1:]):
            raise ShapeError(f"expects {weight.shape[1]} features in the last axis, but got {x.shape}")
        return affine(tracer.graph, x, weight, bias)


def affine(graph: Graph, x: Value, weight: Any, bias: Value | None) -> Value:
    rows = reshaped(graph, cast(graph, x, weight.dtype), (math.prod(x.shape[:-1]), weight.shape[1]))
    y = graph.add(Product(transpose_b=True), rows, weight, bias, None, None)
    return reshaped(graph, y, (*x.shape[:-1], weight.shape[0]))
