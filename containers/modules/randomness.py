"""Seeds: for initial weights, and for the passes that are made outside a Trainer."""

import functools
import itertools
from typing import Any

import numpy as np

from containers.graph.stored import Fill
from containers.graph.values import Array, Shape
from containers.ops.dropout import salt_of


class Seed:
    def __init__(self, number: int | None = None) -> None:
        self.number: Any = np.random.SeedSequence(number).entropy
        self.draws = itertools.count()


_current = Seed()


def manual_seed(number: int) -> None:
    """Make the modules that are built from now on, and the dropout masks of hand-written loops, repeatable."""
    global _current
    _current = Seed(number)


def current_seed() -> Seed:
    return _current


def pass_key(seed: int, step: int) -> Array:
    return np.array(salt_of(f"{seed}.{step}"), np.int64)


def uniform_fill(bound: float) -> Fill:
    """The key is drawn now, so the numbers do not depend on when, or where, they are first needed."""
    return functools.partial(_uniform, (_current.number, next(_current.draws)), bound)


def constant_fill(value: float) -> Fill:
    return functools.partial(np.broadcast_to, value)


def normal_fill(zero_row: int | None) -> Fill:
    return functools.partial(_normal, (_current.number, next(_current.draws)), zero_row)


def _normal(key: tuple[int, int], zero_row: int | None, shape: Shape) -> Array:
    numbers = np.random.default_rng(key).standard_normal(shape, np.float32)
    if zero_row is not None:
        numbers[zero_row] = 0
    return numbers


def _uniform(key: tuple[int, int], bound: float, shape: Shape) -> Array:
    numbers = np.random.default_rng(key).random(shape, np.float32)
    numbers -= 0.5
    numbers *= 2 * bound
    return numbers
