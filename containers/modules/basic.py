"""Layers that pass their input on, whole or in part."""

from typing import Any

import numpy as np

from containers.graph.structures import flatten
from containers.graph.values import Value
from containers.modules.axes import named
from containers.modules.module import Module
from containers.modules.settings import real
from containers.modules.tracing import Tracer, one_array
from containers.ops import aliasing, dropout
from containers.ops.aliasing import unchanged
from containers.ops.copy import cast


def as_floats(tracer: Tracer, x: Any) -> Value:
    """Integers become the narrowest kernel dtype that holds them."""
    if (value := one_array(x)).is_float:
        return value
    return named(cast(tracer.graph, value, np.result_type(value.dtype, np.float32)), value.axes)


class Identity(Module):
    """The input, unchanged."""

    def lower(self, tracer: Tracer, x: Any) -> Any:
        leaves, structure = flatten(x)
        return structure.build([named(unchanged(tracer.graph, leaf), leaf.axes) for leaf in leaves])


class Detach(Module):
    """The input, but no gradient flows back through it."""

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return tracer.graph.add(aliasing.Detach(), one_array(x))


def dropped_out(tracer: Tracer, x: Value, probability: float) -> Value:
    if not tracer.training or probability == 0:
        return unchanged(tracer.graph, x)
    return tracer.graph.add(dropout.Dropout(probability, tracer.new_salt()), as_floats(tracer, x), tracer.random_key)


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale the others up by 1 / (1 - p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = real("p", p, 1)

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return dropped_out(tracer, one_array(x), self.p)
