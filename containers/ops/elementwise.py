"""Operations on each element by itself. Their operands have one shape and dtype; broadcasting is a view."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from containers.graph.graph import Emitter, Gradients, Graph, Node
from containers.graph.sizes import most_known
from containers.graph.values import Array, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels import formulas
from containers.kernels.elementwise import Formula
from containers.ops.broadcast import filled_like
from containers.ops.copy import Pointwise
from containers.ops.walk import emit_formula

_CHAIN = 8


class Elementwise(Pointwise):
    """Up to three inputs, a kernel formula, and the same in NumPy."""

    reads = writes = (Layout.ALIKE,)
    reuses: ClassVar[tuple[int, ...]] = (0,)
    formula: ClassVar[Formula]
    definition: ClassVar[Callable[..., Any]]
    flops_per_element: ClassVar[int] = 0

    def infer(self, *inputs: Value) -> list[Spec]:
        return [Spec(tuple(map(most_known, *(x.shape for x in inputs), strict=True)), inputs[0].dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return [type(self).definition(*inputs)]

    def flops(self, node: Node) -> int:
        return self.flops_per_element * node.outputs[0].size

    def emit(self, code: Emitter, *views: View) -> None:
        emit_formula(code, type(self).formula, views[-1], *views[:-1])

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))


# ---- arithmetic ----


class Add(Elementwise):
    formula, definition, reuses = formulas.add, operator.add, (0, 1)

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [dy, dy]


class Subtract(Elementwise):
    formula, definition = formulas.subtract, np.subtract

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [dy, graph.add(Multiply(), dy, filled_like(graph, dy, -1))]


class Multiply(Elementwise):
    formula, definition = formulas.multiply, np.multiply

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self, dy, other) for other in reversed(node.operands)]


class Divide(Elementwise):
    formula, definition = formulas.divide, np.divide

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        da = graph.add(self, dy, node.operands[1])
        return [da, graph.add(DivisorGradient(), da, node.outputs[0])]


class DivisorGradient(Elementwise):
    formula = formulas.divisor_gradient
    definition = staticmethod(lambda da, y: -da * y)


class AddThree(Elementwise):
    formula, reuses = formulas.add_three, (0, 1, 2)
    definition = staticmethod(lambda a, b, c: a + b + c)


class ScaleSum(Elementwise):
    formula = formulas.scale_sum
    definition = staticmethod(lambda a, b, factor: (a + b) * factor)


class AddProduct(Elementwise):
    formula, reuses = formulas.add_product, (2, 0)
    definition = staticmethod(lambda a, b, addend: a * b + addend)


class Blend(Elementwise):
    formula = formulas.blend
    definition = staticmethod(lambda a, b, part: a + (b - a) * part)


class Portion(Elementwise):
    """The first's part of the sum of both, or 0 of nothing."""

    formula = formulas.portion
    definition = staticmethod(lambda a, b: np.where(a + b > 0, a / (a + b), 0))


class ClipFactor(Elementwise):
    """What scales a vector of that squared norm down to a limit."""

    formula = formulas.clip_factor
    definition = staticmethod(lambda square, limit: np.minimum(limit / (np.sqrt(square) + formulas.CLIP_EPSILON), 1))


class _Extremum(Elementwise):
    """Of any number of inputs. Those that tie share the gradient evenly."""

    reuses = ()

    def compute(self, *inputs: Array) -> list[Array]:
        return [functools.reduce(type(self).definition, inputs)]

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        y, ties = node.outputs[0], filled_like(graph, dy, 0)
        for x in node.operands:
            ties = graph.add(CountTie(), ties, x, y)
        share = graph.add(Divide(), dy, ties)
        return [graph.add(IfTied(), share, x, y) for x in node.operands]

    def emit(self, code: Emitter, *views: View) -> None:
        first, *others, y = views
        for index, other in enumerate(others or [first]):
            emit_formula(code, type(self).formula, y, y if index else first, other)


class Maximum(_Extremum):
    formula, definition = formulas.maximum, np.maximum


class Minimum(_Extremum):
    formula, definition = formulas.minimum, np.minimum


class CountTie(Elementwise):
    formula = formulas.count_tie
    definition = staticmethod(lambda ties, x, y: ties + ((x == y) | (x != x)))


class IfTied(Elementwise):
    formula = formulas.if_tied
    definition = staticmethod(lambda share, x, y: np.where((x == y) | (x != x), share, 0))


# ---- activations ----


class Activation(Elementwise):
    slope: ClassVar[type[Elementwise]]  # gives the gradient from that of the output, and from the output or input
    slope_reads_output: ClassVar[bool] = True

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self.slope(), dy, *(node.outputs if self.slope_reads_output else node.inputs))]


class ReluGradient(Elementwise):
    formula = formulas.rectify_gradient
    definition = staticmethod(lambda dy, y: np.where(y <= 0, 0, dy))


class Relu(Activation):
    formula, slope = formulas.rectify, ReluGradient
    definition = staticmethod(lambda x: np.maximum(x, x.dtype.type(0)))


class Leak(Elementwise):
    """Its first input, times a slope where the second is not positive: a leaky ReLU, and its gradient too."""

    formula = formulas.leak
    definition = staticmethod(lambda value, x, slope: np.where(x > 0, value, value * slope))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(self, dy, *node.inputs[1:])]


class TanhGradient(Elementwise):
    formula = formulas.tanh_gradient
    definition = staticmethod(lambda dy, y: dy * (1 - y * y))


class Tanh(Activation):
    formula, definition, slope, flops_per_element = formulas.tanh, np.tanh, TanhGradient, 60


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


class SigmoidGradient(Elementwise):
    formula = formulas.sigmoid_gradient
    definition = staticmethod(lambda dy, y: dy * y * (1 - y))


class Sigmoid(Activation):
    formula, definition, slope, flops_per_element = formulas.sigmoid, _sigmoid, SigmoidGradient, 60


class SiluGradient(Elementwise):
    formula, flops_per_element = formulas.silu_gradient, 60
    definition = staticmethod(lambda dy, x: dy * _sigmoid(x) * (1 + x * _sigmoid(-x)))


class Silu(Activation):
    formula, slope, slope_reads_output, flops_per_element = formulas.silu, SiluGradient, False, 60
    definition = staticmethod(lambda x: x * _sigmoid(x))


def _normal_share(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erfc, [np.float64])(x / -math.sqrt(2)) / 2)


class GeluGradient(Elementwise):
    formula, flops_per_element = formulas.gelu_gradient, 90
    definition = staticmethod(lambda dy, x: dy * (_normal_share(x) + x * np.exp(x * x / -2) / math.sqrt(2 * math.pi)))


class Gelu(Activation):
    formula, slope, slope_reads_output, flops_per_element = formulas.gelu, GeluGradient, False, 90
    definition = staticmethod(lambda x: x * _normal_share(x))


def _gelu_gate(x: Array) -> Array:
    return _sigmoid(formulas.GELU_LINEAR * x + formulas.GELU_CUBIC * x**3)


class TanhGeluGradient(Elementwise):
    formula, flops_per_element = formulas.tanh_gelu_gradient, 70

    @staticmethod
    def definition(dy: Array, x: Array) -> Array:
        steepness = formulas.GELU_LINEAR + 3 * formulas.GELU_CUBIC * x * x
        return np.asarray(dy * _gelu_gate(x) * (1 + x * _gelu_gate(-x) * steepness))


class TanhGelu(Activation):
    formula, slope, slope_reads_output, flops_per_element = formulas.tanh_gelu, TanhGeluGradient, False, 70
    definition = staticmethod(lambda x: x * _gelu_gate(x))


def scaled(graph: Graph, x: Value, factor: float) -> Value:
    return x if factor == 1 else graph.add(Multiply(), x, filled_like(graph, x, factor))


def summed(graph: Graph, terms: Sequence[Value]) -> Value:
    """In their order. A long sum becomes a tree, so that threads can share it."""
    while len(terms) > _CHAIN:
        terms = [summed(graph, terms[start : start + _CHAIN]) for start in range(0, len(terms), _CHAIN)]
    return functools.reduce(functools.partial(graph.add, Add()), terms)
