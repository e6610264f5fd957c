"""What the element-wise kernel can compute. Each takes three operands, and ignores those that it does not need."""

import math

from containers.kernels.blocks import Block, magnitude, sqrt, where
from containers.kernels.finish import gated, relu
from containers.kernels.functions import exp, exp_parts, normal_tail
from containers.kernels.staging import helper


@helper
def add(a: Block, b: Block, _: Block) -> Block:
    return a + b


@helper
def subtract(a: Block, b: Block, _: Block) -> Block:
    return a - b


@helper
def multiply(a: Block, b: Block, _: Block) -> Block:
    return a * b


@helper
def divide(a: Block, b: Block, _: Block) -> Block:
    return a / b


@helper
def divisor_gradient(da: Block, y: Block, _: Block) -> Block:
    return 0 - da * y


@helper
def maximum(a: Block, b: Block, _: Block) -> Block:
    return where((a > b) | (a != a), a, b)


@helper
def minimum(a: Block, b: Block, _: Block) -> Block:
    return where((a < b) | (a != a), a, b)


@helper
def count_tie(ties: Block, x: Block, y: Block) -> Block:
    return where((x == y) | (x != x), ties + 1, ties)


@helper
def if_tied(share: Block, x: Block, y: Block) -> Block:
    return where((x == y) | (x != x), share, 0)


@helper
def rectify(x: Block, _: Block, __: Block) -> Block:
    return relu(x)


@helper
def rectify_gradient(dy: Block, y: Block, _: Block) -> Block:
    return gated(dy, y)


@helper
def leak(value: Block, x: Block, slope: Block) -> Block:
    return where(x > 0, value, value * slope)


@helper
def tanh(x: Block, _: Block, __: Block) -> Block:
    power, fraction = exp_parts(magnitude(x) * -2)
    shortfall = (1 - power) - power * fraction  # 1 - exp(-2|x|), with no cancellation near zero
    size = shortfall / (2 - shortfall)
    return where(x < 0, 0 - size, size)


@helper
def tanh_gradient(dy: Block, y: Block, _: Block) -> Block:
    return dy * (1 - y * y)


@helper
def sigmoid(x: Block, _: Block, __: Block) -> Block:
    small = exp(0 - magnitude(x))
    return where(x < 0, small, 1) / (1 + small)


@helper
def sigmoid_gradient(dy: Block, y: Block, _: Block) -> Block:
    return dy * y * (1 - y)


@helper
def silu(x: Block, _: Block, __: Block) -> Block:
    return x * sigmoid(x, x, x)


@helper
def silu_gradient(dy: Block, x: Block, _: Block) -> Block:
    gate = sigmoid(x, x, x)
    return dy * gate * (1 + x * (1 - gate))


@helper
def gelu(x: Block, _: Block, __: Block) -> Block:
    tail = normal_tail(magnitude(x))[0]
    return x * where(x < 0, tail, 1 - tail)


@helper
def gelu_gradient(dy: Block, x: Block, _: Block) -> Block:
    tail, bell = normal_tail(magnitude(x))
    return dy * (where(x < 0, tail, 1 - tail) + x * bell * (1 / math.sqrt(2 * math.pi)))


GELU_LINEAR = 2 * math.sqrt(2 / math.pi)  # of the sigmoid's argument in the approximation by tanh
GELU_CUBIC = 0.044715 * GELU_LINEAR


@helper
def tanh_gelu(x: Block, _: Block, __: Block) -> Block:
    return x * sigmoid(x * (x * x * GELU_CUBIC + GELU_LINEAR), x, x)


@helper
def tanh_gelu_gradient(dy: Block, x: Block, _: Block) -> Block:
    gate = sigmoid(x * (x * x * GELU_CUBIC + GELU_LINEAR), x, x)
    return dy * gate * (1 + x * (1 - gate) * (x * x * (3 * GELU_CUBIC) + GELU_LINEAR))


@helper
def add_three(a: Block, b: Block, c: Block) -> Block:
    return a + b + c


@helper
def scale_sum(a: Block, b: Block, factor: Block) -> Block:
    return (a + b) * factor


@helper
def add_product(a: Block, b: Block, addend: Block) -> Block:
    return a * b + addend


@helper
def blend(a: Block, b: Block, part: Block) -> Block:
    return a + (b - a) * part


@helper
def portion(a: Block, b: Block, _: Block) -> Block:
    return where(a + b > 0, a / (a + b), 0)


CLIP_EPSILON = 1e-6  # PyTorch's


@helper
def clip_factor(square: Block, limit: Block, _: Block) -> Block:
    factor = limit / (sqrt(square) + CLIP_EPSILON)
    return where(factor < 1, factor, 1)
