"""The method: check each contender's answers, warm it up, then let them take turns."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from statistics import median

import numpy as np

from .contenders import Contender
from .job import Job
from .runner import BenchmarkError, Runner

CHECKED_STEPS = 3


@dataclass(frozen=True)
class Pace:
    rounds: int
    seconds: float  # of one contender's turn


def check_losses(name: str, losses: Sequence[float], expected: Sequence[float]) -> None:
    """The first loss checks the forward pass; how far the others move from it checks the gradients and the update.

    That has more slack, because Adam begins with a full step along each gradient's sign, even one that is rounding.
    """
    slack = 1e-4 * expected[0] + 0.03 * np.abs(np.subtract(expected, expected[0]))
    if not np.all(np.abs(np.subtract(losses, expected)) <= slack):
        raise BenchmarkError(f"{name} disagrees: its first losses are {losses}, but PyTorch's are {expected}")


def check_output(name: str, output: np.ndarray, expected: np.ndarray) -> None:
    if (output.shape, output.dtype) != (expected.shape, expected.dtype):
        raise BenchmarkError(f"{name} gives {output.dtype} {output.shape}, not {expected.dtype} {expected.shape}")
    if not (error := np.abs(output - expected).max() / np.abs(expected).max()) <= 1e-4:
        raise BenchmarkError(f"{name} disagrees: its output is off by {error:.1e} of PyTorch's largest value")


def race(
    job: Job, contenders: Mapping[str, Contender], check: Callable[[Runner], None], pace: Pace
) -> dict[str, float]:
    """Each contender's milliseconds per step: the median, over the rounds, of its turns' medians."""
    with ExitStack() as stack:
        turns = {}
        for name, contender in contenders.items():
            runner = stack.enter_context(Runner(name, contender, job))
            check(runner)
            turns[name] = functools.partial(_turn, runner, max(3, math.ceil(pace.seconds / _turn(runner, 3))))
            turns[name]()
        return {name: 1000 * median(seconds) for name, seconds in take_turns(turns, pace.rounds).items()}


def take_turns[Name](turns: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, list[float]]:
    """Each round is shuffled, so that none always follows the same other."""
    random, times = Random(0), {name: [] for name in turns}
    for _ in range(rounds):
        for name in random.sample(list(turns), len(turns)):
            times[name].append(turns[name]())
    return times


def _turn(runner: Runner, steps: int) -> float:
    """The slowest rank's median. One more step goes first, to wake the threads and fill the caches."""
    seconds = max(median(own[1:]) for own in runner.ask("seconds", steps + 1))
    runner.wait_until_idle()
    return seconds
