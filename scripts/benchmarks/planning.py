"""The planner against the clock, and its predictions for clusters that are not here."""

import json
import operator
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from statistics import fmean, median
from typing import Any

import numpy as np

import containers
from containers.kernels import cache
from parallel import Engine, Processes, Ray
from scripts.hosts import unavailable
from scripts.hosts.handle import pinned

from .description import Case
from .models import MODELS, UNTUNED, mlps
from .race import Pace
from .runner import BenchmarkError
from .table import Row, Table

STRATEGIES: dict[str, dict[str, Any]] = {
    "auto": {},
    "one worker": {"placement": {"": 0}, "strategy": "branch"},
    **{name: {"strategy": name} for name in ("branch", "data", "mixed")},
}
_FULL_ROUNDS = 3  # after which only "auto" is predicted, and strategies that are outclassed drop out
_OUTCLASSED = 1.5
SETTINGS = {"processes": "one host", "link": "two hosts"}
# Each with its rows per node; the towers keep their batch, and spread their weights instead.
SCALED = {
    "inception": (MODELS["inception"], 1024),
    "googlenet": (UNTUNED["googlenet"], 64),
    "recommender": (MODELS["recommender"], 8192),
    "256 towers": (mlps(256, 512, [(4096, 1024)] * 256), 0),
}


def _trainer(case: Case, engine: Engine | None, **settings: Any) -> containers.Trainer:
    optimizer = getattr(containers, case.optimizer)(lr=case.lr)
    return containers.Trainer(
        case.model.build(containers), containers.CrossEntropyLoss(), optimizer, engine=engine, **settings
    )


def _forecast(case: Case, engine: Engine, batch: Any, settings: dict[str, Any]) -> float:
    with _trainer(case, engine, **settings) as trainer:
        return trainer.explain(batch=batch).step_time


def _plan_of(trainer: containers.Trainer) -> object:
    """What runs where."""
    report = trainer.explain()
    if len(used := [index for index, worker in enumerate(report.workers) if worker.memory_bytes]) == 1:
        return used
    ways = {name: next(iter(own)) for name, own in report.fan_outs.items()}
    return report.trunk, ways, report.cut_weights, [(worker.modules, worker.rows) for worker in report.workers]


def _turn(trainer: containers.Trainer, batches: Sequence[Any], seconds: float) -> float:
    trainer.step(*batches[0])
    moments = [time.perf_counter()]
    while moments[-1] < moments[0] + seconds:
        trainer.step(*batches[len(moments) % len(batches)])
        moments.append(time.perf_counter())
    return median(np.diff(moments))


def _forget_calibration() -> None:
    for subject in "pace", "request":
        cache.remember(subject, None)


def _race(case: Case, engine: Engine, pace: Pace) -> Row:
    """A shared machine's speed drifts within seconds, so the processor is calibrated again for each round, and every
    ratio is taken within a round. A strategy with the very plan of "auto" is no rival, but more turns of that plan."""
    random = np.random.default_rng(0)
    batches = [(case.batch(random), case.labels(random)) for _ in range(8)]
    with ExitStack() as stack:
        trainers = {name: stack.enter_context(_trainer(case, engine, **own)) for name, own in STRATEGIES.items()}
        turns, ratios = ({name: list[float]() for name in trainers} for _ in range(2))
        _forget_calibration()
        for trainer in trainers.values():
            _turn(trainer, batches, pace.seconds)
        plans = {name: _plan_of(trainer) for name, trainer in trainers.items()}
        alike = [name for name, plan in plans.items() if plan == plans["auto"]]
        for index in range(pace.rounds):
            if index == _FULL_ROUNDS:
                limit = _OUTCLASSED * median(turns["auto"])
                trainers = {name: own for name, own in trainers.items() if name in alike or median(turns[name]) < limit}
            _forget_calibration()
            foreseen = trainers if index < _FULL_ROUNDS else ["auto"]
            predicted = {name: _forecast(case, engine, batches[0], STRATEGIES[name]) for name in foreseen}
            for name in random.permutation(list(trainers)).tolist():
                turns[name].append(_turn(trainers[name], batches, pace.seconds))
            for name, seconds in predicted.items():
                ratios[name].append(seconds / turns[name][-1])
    errors = {name: median(own) for name, own in ratios.items()}
    chosen = [fmean(own) for own in zip(*(turns[name] for name in alike), strict=True)]
    leads = [
        median(map(operator.truediv, chosen, own, strict=False)) for name, own in turns.items() if name not in alike
    ]
    return {name: 1000 * median(own) for name, own in turns.items()} | {
        "auto's plan": ", ".join(alike[1:]) or "its own",
        "auto over the best other": max(leads),
        "predicted over measured": errors["auto"],
        "the same, worst strategy": max(errors.values(), key=lambda error: abs(error - 1)),
    }


def choices(models: Mapping[str, Case], settings: Mapping[str, str], pace: Pace) -> Table:
    table = Table("The planner on two workers with one core each, ms per step", [])
    for setting, label in settings.items():
        if setting == "link" and (reason := unavailable()):
            raise BenchmarkError(f"{label}: {reason}")
        bed = [sys.executable, "-m", "scripts.hosts", "--"]
        launcher = bed if setting == "link" else pinned(sorted(os.sched_getaffinity(0))[:2])
        command = [*launcher, sys.executable, "-m", __name__, setting, str(pace.rounds), str(pace.seconds), *models]
        rows = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        table.rows |= {f"{name}, {label}": row for name, row in rows.items()}
        table.columns = list(next(iter(table.rows.values())))
    return table


def predictions() -> Table:
    table = Table("Predictions for nodes of 16 cores", ["batch", "workers used", "ms", "speed-up", "limit"])
    for name, (case, rows_per_node) in SCALED.items():
        random = np.random.default_rng(0)
        with _trainer(case, None) as trainer:
            batch, alone = (case.batch(random), case.labels(random)), containers.Cluster(1, memory=1000)
            single = trainer.explain(alone, batch=batch, batch_size=rows_per_node or case.rows)
            for gbits, nodes in ((gbits, nodes) for gbits in (10, 100) for nodes in (8, 32, 256)):
                rows = rows_per_node * nodes or case.rows
                report = trainer.explain(containers.Cluster(nodes, gbits=gbits), batch=batch, batch_size=rows)
                gain = rows / report.step_time / (single.batch_size / single.step_time)
                figures = str(rows), str(report.workers_used), 1000 * report.step_time, gain, report.limit
                table.rows[f"{name}, {nodes} nodes, {gbits} Gbit/s"] = dict(zip(table.columns, figures, strict=True))
    table.note = "The speed-up is in rows per second, over one node."
    return table


if __name__ == "__main__":
    setting, rounds, seconds, *names = sys.argv[1:]
    with Ray() if setting == "link" else Processes(2, 1) as workers:
        cases, own_pace = MODELS | UNTUNED, Pace(int(rounds), float(seconds))
        print(json.dumps({name: _race(cases[name], workers, own_pace) for name in names}))
