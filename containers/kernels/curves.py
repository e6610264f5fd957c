"""More formulas for the element-wise kernel: clipped and exponential activations, and elementary functions."""

import math

from containers.kernels.blocks import Block, magnitude, sqrt, where
from containers.kernels.formulas import sigmoid
from containers.kernels.functions import exp, exp_parts, log1p, normal_tail
from containers.kernels.staging import helper


@helper
def clip(x: Block, low: Block, high: Block) -> Block:
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


@helper
def if_below(share: Block, x: Block, y: Block) -> Block:
    return where(x < y, share, 0)


@helper
def clip_positive(x: Block, high: Block, _: Block) -> Block:
    return where(x < 0, 0, where(x > high, high, x))


@helper
def clip_positive_gradient(dy: Block, y: Block, high: Block) -> Block:
    return where((y <= 0) | (high <= y), 0, dy)


@helper
def hardswish(x: Block, _: Block, __: Block) -> Block:
    return x * where(x < -3, 0, where(x > 3, 1, (x + 3) * (1 / 6)))


@helper
def hardswish_gradient(dy: Block, x: Block, _: Block) -> Block:
    return where(x <= -3, 0, where(x < 3, dy * (x * (1 / 3) + 0.5), dy))


@helper
def elu(x: Block, alpha: Block, _: Block) -> Block:
    power, fraction = exp_parts(0 - magnitude(x))
    return where(x > 0, x, alpha * ((power - 1) + power * fraction))


@helper
def elu_gradient(dy: Block, x: Block, alpha: Block) -> Block:
    return where(x > 0, dy, dy * alpha * exp(0 - magnitude(x)))


@helper
def softplus(x: Block, _: Block, __: Block) -> Block:
    return where(x < 0, 0, x) + log1p(exp(0 - magnitude(x)))


@helper
def softplus_gradient(dy: Block, x: Block, _: Block) -> Block:
    return dy * sigmoid(x, x, x)


@helper
def exponential(x: Block, _: Block, __: Block) -> Block:
    """As a square, which reaches both ends of the range."""
    half = exp(magnitude(x) * -0.5)
    root = where(x > 0, 1 / half, half)
    return root * root


@helper
def root(x: Block, _: Block, __: Block) -> Block:
    return sqrt(x)


@helper
def root_gradient(dy: Block, y: Block, _: Block) -> Block:
    return dy / (y + y)


@helper
def absolute(x: Block, _: Block, __: Block) -> Block:
    return magnitude(x)


@helper
def absolute_gradient(dy: Block, x: Block, _: Block) -> Block:
    return where(x > 0, dy, where(x < 0, 0 - dy, 0))


@helper
def erf(x: Block, _: Block, __: Block) -> Block:
    """By its series near zero, where one less the tails would cancel."""
    size, square = 1 - 2 * normal_tail(magnitude(x) * math.sqrt(2))[0], x * x
    series = 1 + square * (-1 / 3 + square * (1 / 10 + square * (-1 / 42 + square * (1 / 216 - square * (1 / 1320)))))
    return where(square < 0.01, x * series * (2 / math.sqrt(math.pi)), where(x < 0, 0 - size, size))


@helper
def erf_gradient(dy: Block, x: Block, _: Block) -> Block:
    return dy * exp(0 - x * x) * (2 / math.sqrt(math.pi))
