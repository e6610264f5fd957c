"""What share of training goes to snapshots and to the journal, on the benchmark's models."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

import containers as nn
import parallel
from containers.training.journal import Journal
from containers.training.residence import Residence
from scripts.benchmarks.models import MODELS

_FIRST_SNAPSHOTS = 3  # which take the memory that later ones reuse
_LEAST_SECONDS, _LEAST_SNAPSHOTS = 8, 2


def _row(name: str, engine: parallel.Engine) -> str:
    case, draw, spent = MODELS[name], np.random.default_rng(0), defaultdict(list)
    batches = [(case.batch(draw), case.labels(draw)) for _ in range(8)]

    def timed(owner: type, method: str) -> Any:
        plain = getattr(owner, method)

        def wrapper(*arguments: Any) -> None:
            began = time.perf_counter()
            plain(*arguments)
            spent[method].append(time.perf_counter() - began)

        return mock.patch.object(owner, method, wrapper)

    def train(trainer: nn.Trainer, snapshots: int, seconds: float) -> tuple[float, list[float], float]:
        """Until just after a snapshot. Returns the seconds in all, in each snapshot, and in the journal."""
        began, count = time.perf_counter(), 0
        spent.clear()
        while count < snapshots or time.perf_counter() - began < seconds:
            while len(spent["snapshot"]) == count:
                trainer.step(*batches[trainer.steps % len(batches)])
            count += 1
        return time.perf_counter() - began, spent["snapshot"], sum(spent["add"])

    optimizer = getattr(nn, case.optimizer)(lr=case.lr)
    with nn.Trainer(case.model.build(nn), nn.CrossEntropyLoss(), optimizer, engine=engine) as trainer:
        trainer.step(*batches[0])
        with timed(Residence, "snapshot"), timed(Journal, "add"):
            start, first_snapshots, first_journal = train(trainer, _FIRST_SNAPSHOTS, 0)
            seconds, snapshots, journal = train(trainer, _LEAST_SNAPSHOTS, _LEAST_SECONDS)
    shares = " | ".join(f"{100 * own / seconds:.1f}%" for own in (sum(snapshots), journal))
    early = f"{100 * (sum(first_snapshots) + first_journal) / start:.1f}% of {start:.0f} s"
    return f"| {name} | {1e3 * np.mean(snapshots):.0f} | {seconds / len(snapshots):.1f} | {shares} | {early} |"


def report(names: Sequence[str]) -> str:
    lines = [
        "| Model | A snapshot, ms | Every, s | Snapshots | Journal | Both, at first |",
        "|---|---|---|---|---|---|",
    ]
    with parallel.Processes(2) as engine:
        return "\n".join(lines + [_row(name, engine) for name in names])
