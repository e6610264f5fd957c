"""Checks of constructor arguments, so that a mistake is named where it is made."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from containers.graph.values import Shape

Sizes = int | Sequence[int]


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def per_axis(name: str, value: Any, axes: int, least: int = 1) -> Shape:
    values = value if isinstance(value, tuple | list) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{name} must be one number or {axes}, not {value!r}")
    return tuple(whole(name, one, least) for one in values)


def real(name: str, value: Any, most: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= most or math.isinf(value):
        wanted = f"number from 0 to {most:g}" if most < math.inf else "finite number of at least 0"
        raise ValueError(f"{name} must be a {wanted}, not {value!r}")
    return float(value)
