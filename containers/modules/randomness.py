"""Seeds: for initial weights, and for the passes that are made outside a Trainer."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from containers.graph.stored import Fill
from containers.graph.values import Array
from containers.ops.dropout import salt_of

_CHUNK = 1 << 18  # numbers drawn at a time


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
    return functools.partial(_constant, value)


def normal_fill(zeros: range) -> Fill:
    return functools.partial(_normal, (_current.number, next(_current.draws)), zeros)


def _constant(value: float, vector: Array, start: int) -> None:
    vector[...] = value


def _normal(key: tuple[int, int], zeros: range, vector: Array, start: int) -> None:
    generator = np.random.default_rng(key)
    _draw(lambda count: generator.standard_normal(count, np.float32), vector, start)
    vector[max(zeros.start - start, 0) : max(zeros.stop - start, 0)] = 0


def _uniform(key: tuple[int, int], bound: float, vector: Array, start: int) -> None:
    generator = np.random.default_rng(key)
    _draw(lambda count: (generator.random(count, np.float32) - 0.5) * (2 * bound), vector, start)


def _draw(draw: Callable[[int], Array], vector: Array, start: int) -> None:
    for skipped in range(0, start, _CHUNK):
        draw(min(_CHUNK, start - skipped))
    for position in range(0, len(vector), _CHUNK):
        vector[position : position + _CHUNK] = draw(min(_CHUNK, len(vector) - position))
