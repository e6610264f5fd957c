"""Clipped and exponential activations, and the elementary functions that have a kernel."""

import math

import numpy as np

from containers.graph.graph import Gradients, Graph, Node
from containers.graph.values import Value
from containers.kernels import curves
from containers.ops.elementwise import Activation, Elementwise, Multiply, Sigmoid


class IfBelow(Elementwise):
    formula = curves.if_below
    definition = staticmethod(lambda share, x, y: np.where(x < y, share, 0))


class Clip(Elementwise):
    """Between fixed bounds. An input that lies on one has no gradient."""

    formula = curves.clip
    definition = staticmethod(lambda x, low, high: np.minimum(np.maximum(x, low), high))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        x, low, high = node.operands
        return [graph.add(IfBelow(), graph.add(IfBelow(), dy, low, x), x, high)]


class ClipPositiveGradient(Elementwise):
    formula = curves.clip_positive_gradient
    definition = staticmethod(lambda dy, y, high: np.where((y <= 0) | (y >= high), 0, dy))


class ClipPositive(Elementwise):
    """Between 0 and a fixed bound. Its gradient takes one pass, and needs only the output."""

    formula = curves.clip_positive
    definition = staticmethod(lambda x, high: np.clip(x, 0, high))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(ClipPositiveGradient(), dy, node.outputs[0], node.operands[1])]


class HardswishGradient(Elementwise):
    formula = curves.hardswish_gradient
    definition = staticmethod(lambda dy, x: np.where(x <= -3, 0, np.where(x < 3, dy * (x / 3 + 0.5), dy)))


class Hardswish(Activation):
    formula, slope, slope_reads_output = curves.hardswish, HardswishGradient, False
    definition = staticmethod(lambda x: x * np.clip(x / 6 + 0.5, 0, 1))


class EluGradient(Elementwise):
    formula, flops_per_element = curves.elu_gradient, 50
    definition = staticmethod(lambda dy, x, alpha: np.where(x > 0, dy, dy * alpha * np.exp(x)))


class Elu(Elementwise):
    formula, flops_per_element = curves.elu, 50
    definition = staticmethod(lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)))

    def gradient(self, graph: Graph, node: Node, dy: Value) -> Gradients:
        return [graph.add(EluGradient(), dy, *node.inputs)]


class SoftplusGradient(Elementwise):
    formula, flops_per_element = curves.softplus_gradient, 60
    definition = staticmethod(lambda dy, x: dy * Sigmoid.definition(x))


class Softplus(Activation):
    formula, slope, slope_reads_output, flops_per_element = curves.softplus, SoftplusGradient, False, 90
    definition = staticmethod(lambda x: np.logaddexp(x, 0))


class Exp(Activation):
    formula, definition, slope, flops_per_element = curves.exponential, np.exp, Multiply, 60


class SqrtGradient(Elementwise):
    formula = curves.root_gradient
    definition = staticmethod(lambda dy, y: dy / (y + y))


class Sqrt(Activation):
    formula, definition, slope, flops_per_element = curves.root, np.sqrt, SqrtGradient, 20


class AbsGradient(Elementwise):
    formula = curves.absolute_gradient
    definition = staticmethod(lambda dy, x: np.where(x > 0, dy, np.where(x < 0, -dy, 0)))


class Abs(Activation):
    formula, definition, slope, slope_reads_output = curves.absolute, np.abs, AbsGradient, False


class ErfGradient(Elementwise):
    formula, flops_per_element = curves.erf_gradient, 50
    definition = staticmethod(lambda dy, x: dy * np.exp(-x * x) * (2 / math.sqrt(math.pi)))


class Erf(Activation):
    formula, slope, slope_reads_output, flops_per_element = curves.erf, ErfGradient, False, 100
    definition = staticmethod(lambda x: np.vectorize(math.erf, [np.float64])(x))
