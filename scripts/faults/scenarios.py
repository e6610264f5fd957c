"""Which faults a campaign makes."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

STRATEGIES = "auto", "branch", "data", "mixed"
IN_A_STEP = "forward", "exchange", "backward", "update", "snapshot"
IN_RECOVERY = "reload", "replay"  # each follows a kill that starts the recovery
STEPS_PER_EPOCH = 5

Fault = tuple[int, str, str]  # after which step, what, and in which phase


@dataclass(frozen=True)
class Scenario:
    """One program run, with its faults."""

    setting: str  # "processes", "ray", "hosts", or "driver"
    strategy: str
    fits: bool  # or loops over `step`
    faults: list[Fault]
    seed: int

    @property
    def epochs(self) -> int:
        return max(step for step, _, _ in self.faults) // STEPS_PER_EPOCH + 2


def _in_turn(draw: random.Random, kinds: list[tuple[str, str]]) -> list[Fault]:
    draw.shuffle(kinds)
    steps = itertools.accumulate(draw.randint(3, 6) for _ in kinds)
    return [(step, *kind) for step, kind in zip(steps, kinds, strict=True)]


def full(seed: int) -> Iterator[Scenario]:
    draw = random.Random(seed)
    for number, strategy in enumerate(STRATEGIES):
        # A plan for one worker has no exchange.
        phases = [own for own in (*IN_A_STEP, *IN_RECOVERY) if (strategy, own) != ("auto", "exchange")]
        kills, stops = ([(signal, phase) for phase in phases] for signal in ("SIGKILL", "SIGSTOP"))
        draw.shuffle(stops)
        kinds = {
            "processes": [2 * kills + stops[:2], 2 * kills + stops[2:]],
            "ray": [kills + [stops[(number + turn) % len(stops)] for turn in range(3)]],
            "hosts": [[("host killed", "any"), ("link cut", "any")]],
            "driver": [[("driver killed", "checkpoint")] * 5],
        }
        for setting, runs in kinds.items():
            for turn, own in enumerate(runs, number):
                fits = setting == "driver" or turn % 2 == 0
                yield Scenario(setting, strategy, fits, _in_turn(draw, own), draw.getrandbits(32))


def short(seed: int) -> Iterator[Scenario]:
    draw = random.Random(seed)
    kills = [("SIGKILL", phase) for phase in (*IN_A_STEP, *IN_RECOVERY)]
    yield Scenario("processes", "data", True, _in_turn(draw, kills[::2]), seed)
    yield Scenario("processes", "branch", False, _in_turn(draw, kills[1::2]), seed)
    yield Scenario("driver", "mixed", True, _in_turn(draw, [("driver killed", "checkpoint")] * 2), seed)
