"""The program that suffers a scenario's faults. It prints its result, and how long each fault held it up."""

import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

import containers as nn
import parallel
from containers.training.checkpoints.places import Place
from parallel.crew import CrewResidents
from scripts.hosts import hosts

from . import tripwires
from .scenarios import IN_RECOVERY, STEPS_PER_EPOCH, Scenario

_BATCH = 24


def train(scenario: Scenario, engine: parallel.Engine, callbacks: list[Any], folder: Path | None = None) -> list[float]:
    """Returns all weights and statistics."""
    nn.manual_seed(0)
    draw, rows = np.random.default_rng(0), _BATCH * STEPS_PER_EPOCH - 5
    x, y = (draw.integers(50, size=rows), *draw.normal(size=(3, rows, 10))), draw.integers(3, size=rows)
    towers = [
        nn.Sequential(nn.Linear(10, 16, bias=False), nn.BatchNorm1d(16), tripwires.Tripwire(), nn.Tanh(), nn.Dropout())
        for _ in range(3)
    ]
    table = nn.Embedding(50, 4, sparse=True)
    model = nn.Sequential(nn.Towers(table, *towers, merge=nn.Concatenate()), nn.Linear(52, 3)).astype("float64")
    optimizers = [nn.Adam(lr=nn.StepLR(0.01, steps=9), params="0.*"), tripwires.TrippingSGD(lr=0.05, params="1.*")]
    settings = {"engine": engine, "strategy": scenario.strategy, "seed": scenario.seed}
    with nn.Trainer(model, nn.CrossEntropyLoss(), optimizers, **settings) as trainer:
        if scenario.fits:
            options = {"callbacks": callbacks, "checkpoint_dir": folder, "progress": False}
            trainer.fit((x, y), epochs=scenario.epochs, batch_size=_BATCH, **options)
        while trainer.steps < scenario.epochs * STEPS_PER_EPOCH:
            batch = slice(start := trainer.steps % STEPS_PER_EPOCH * _BATCH, start + _BATCH)
            trainer.step(tuple(own[batch] for own in x), y[batch])
            for callback in callbacks:
                callback.on_step_end(trainer, {})
    return np.concatenate([array.ravel() for array in model.state_dict().values()]).tolist()


class Saboteur:
    """A callback. A fault is made only once the one before has gone off."""

    def __init__(self, scenario: Scenario) -> None:
        self._waiting, self._draw = list(scenario.faults), random.Random(scenario.seed)
        self._made: list[tuple[str, str]] = []
        self._victims = hosts()[1:]
        self.delays: list[tuple[str, str, float]] = []

    def on_step_end(self, trainer: nn.Trainer, logs: Any) -> None:
        for kind, moment in list(zip(self._made, tripwires.gone_off(), strict=False))[len(self.delays) :]:
            self.delays.append((*kind, time.monotonic() - moment))
        if self._waiting and trainer.steps >= self._waiting[0][0] and len(self.delays) == len(self._made):
            _, what, phase = self._waiting.pop(0)
            pids = [worker.pid for worker in trainer.explain().workers]
            self._make(trainer, what, phase, self._draw.sample(pids, len(pids)))

    def _make(self, trainer: nn.Trainer, what: str, phase: str, pids: list[int]) -> None:
        if phase in IN_RECOVERY:
            self._make(trainer, "SIGKILL", "forward", pids)
            self._made[-1] = "SIGKILL", "before another"
        path = Path(os.environ[tripwires.FOLDER], f"{len(self._made):04}")
        if phase == "any":
            self._lose_a_host(trainer, what, path)
        elif phase == "reload":
            self._hit_on_loading(path, signal.Signals[what], len(pids))
        else:
            tripwires.arm(len(self._made), "update" if phase == "replay" else phase, signal.Signals[what], pids)
        self._made.append((what, phase))
        if phase == "snapshot":
            trainer.model.state_dict()

    def _lose_a_host(self, trainer: nn.Trainer, what: str, path: Path) -> None:
        """Some time during the next step. Asking for timings notices it even if the plan has no use for the host."""
        host = self._victims.pop(self._draw.randrange(len(self._victims)))
        timer = threading.Timer(self._draw.uniform(0, 0.004), host.kill if what == "host killed" else host.cut_link)
        step, began = type(trainer._deployment).step, time.monotonic()

        def disturbed(*arguments: Any) -> Any:
            type(trainer._deployment).step = step
            timer.start()
            outcome = step(*arguments)
            timer.join(), time.sleep(1)  # a host takes a moment to die
            trainer.timings()
            path.with_suffix(".done").write_text(str(began))
            return outcome

        type(trainer._deployment).step = disturbed

    def _hit_on_loading(self, path: Path, number: int, workers: int) -> None:
        call = CrewResidents.call

        def disturbed(residents: CrewResidents, method: str, *arguments: Any) -> Any:
            if method == "load":
                CrewResidents.call = call
                tripwires.go_off(path, self._draw.choice(call(residents, "locate", [()] * workers))[1], number)
            return call(residents, method, *arguments)

        CrewResidents.call = disturbed


def die_in_a_checkpoint(draw: random.Random) -> None:
    """While a file is half written, just after it is whole, or between the deletions of an old one."""
    write, delete, countdown = Place.write, Place.delete, iter(range(draw.randint(0, 5), -1, -1))

    def disturbed(place: Place, *content: bytes) -> None:
        is_last = not next(countdown)
        if is_last and content and draw.random() < 0.5:
            Path(f"{place.path}.draft").write_bytes(content[0][: len(content[0]) // 2])
        else:
            write(place, *content) if content else delete(place)
        if is_last:
            os.kill(os.getpid(), signal.SIGKILL)

    Place.write = Place.delete = disturbed


def main(scenario: Scenario, turn: int) -> None:
    """A driver is run once for each of its faults, and once more."""
    is_driver = scenario.setting == "driver"
    if is_driver and turn < len(scenario.faults):
        die_in_a_checkpoint(random.Random(scenario.seed + turn))
    saboteur, folder = Saboteur(scenario), Path(os.environ[tripwires.FOLDER], "run") if is_driver else None
    engines = {"ray": lambda: parallel.Ray("local", workers=2), "hosts": parallel.Ray}
    with engines.get(scenario.setting, lambda: parallel.Processes(2))() as engine:
        workers, expected = engine.workers, None if is_driver else train(scenario, engine, [])
        found = train(scenario, engine, [] if is_driver else [saboteur], folder)
        expected = expected or train(scenario, engine, [])
    result = {"found": found, "expected": expected, "delays": saboteur.delays, "lost": workers - engine.workers}
    print(json.dumps(result))


if __name__ == "__main__":
    main(Scenario(**json.loads(sys.argv[1])), int(sys.argv[2]))
