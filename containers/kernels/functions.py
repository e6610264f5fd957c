"""exp, log1p and erfc on vectors, to the last bit or two of either precision."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from containers.kernels.blocks import Block, lanewise, nearest_integer, power_of_two, where
from containers.kernels.pointers import is_single
from containers.kernels.staging import Builder, Instruction, Operand, Static, helper, primitive


@primitive(lambda series, x: x)
def _polynomial(builder: Builder, series: Operand, x: Operand) -> Instruction:
    """`series` has the coefficients for float32 and for float64, lowest first."""
    *lower, highest = series.type.value[x.type.dtype.bitwidth == 64]

    def horner(vector: Instruction) -> Instruction:
        total = vector.type([highest] * vector.type.count)
        for coefficient in reversed(lower):
            product = builder.fmul(total, vector, flags=["contract"])
            total = builder.fadd(product, vector.type([coefficient] * vector.type.count), flags=["contract"])
        return total

    return lanewise(builder, horner, x)


_EXP_SERIES = Static(tuple(tuple(1 / math.factorial(n + 1) for n in range(terms)) for terms in (7, 13)))
_LN2_HIGH = 0.693359375  # so few bits that a whole multiple of it is exact
_LN2_LOW = -2.1219444005469058e-4


@helper
def exp_parts(x: Block) -> tuple[Block, Block]:
    """A power of two `p` and a small `f` with exp(x) = p + p * f, for x <= 0. Below the normal range both are 0."""
    is_tiny = x < (-87.0 if is_single(x) else -708.0)
    exponent = nearest_integer(x * (1 / math.log(2)))
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    return where(is_tiny, 0, power_of_two(exponent)), where(is_tiny, 0, _polynomial(_EXP_SERIES, rest) * rest)


@helper
def exp(x: Block) -> Block:
    """For x <= 0."""
    power, fraction = exp_parts(x)
    return power + power * fraction


_ATANH_SERIES = Static(tuple(tuple(2 / (2 * n + 1) for n in range(terms)) for terms in (8, 17)))


@helper
def log1p(x: Block) -> Block:
    """For 0 <= x <= 1, as twice the inverse hyperbolic tangent of x / (2 + x)."""
    ratio = x / (2 + x)
    return _polynomial(_ATANH_SERIES, ratio * ratio) * ratio


_TAIL_END = 8.5  # standard deviations; beyond this the tail is below the precision of float64


def _tail_series(degree: int) -> tuple[float, ...]:
    """The normal distribution's tail over exp(-x**2 / 2) is smooth in u = (3 - x) / (3 + x)."""

    def ratio(u: float) -> float:
        x = 3 * (1 - u) / (1 + u)
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2)

    fit = Chebyshev.interpolate(np.vectorize(ratio), degree, [(3 - _TAIL_END) / (3 + _TAIL_END), 1])
    return tuple(map(float, fit.convert(kind=Polynomial).coef.real))


_TAIL_SERIES = Static((_tail_series(8), _tail_series(19)))


@helper
def normal_tail(x: Block) -> tuple[Block, Block]:
    """For x >= 0: the chance that a standard normal exceeds it, and exp(-x**2 / 2)."""
    bell, limited = exp(x * x * -0.5), where(x > _TAIL_END, _TAIL_END, x)
    return bell * _polynomial(_TAIL_SERIES, (3 - limited) / (3 + limited)), bell
