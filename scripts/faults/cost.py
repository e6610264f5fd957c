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

_LEAST_SECONDS, _LEAST_SNAPSHOTS = 10, 2


def _row(name: str, engine: parallel.Engine) -> str:
    """From the second step until just after a snapshot, which is the worst moment to stop."""
    case, draw, spent = MODELS[name], np.random.default_rng(0), defaultdict(list)
    batches = [(case.batch(draw), case.labels(draw)) for _ in range(8)]

    def timed(owner: type, method: str) -> Any:
        plain = getattr(owner, method)

        def wrapper(*arguments: Any) -> None:
            began = time.perf_counter()
            plain(*arguments)
            spent[method].append(time.perf_counter() - began)

        return mock.patch.object(owner, method, wrapper)

    optimizer = getattr(nn, case.optimizer)(lr=case.lr)
    with nn.Trainer(case.model.build(nn), nn.CrossEntropyLoss(), optimizer, engine=engine) as trainer:
        trainer.step(*batches[0])
        began, count = time.perf_counter(), 0
        with timed(Residence, "snapshot"), timed(Journal, "add"):
            while count < _LEAST_SNAPSHOTS or time.perf_counter() - began < _LEAST_SECONDS:
                while len(spent["snapshot"]) == count:
                    trainer.step(*batches[trainer.steps % len(batches)])
                count += 1
        seconds = time.perf_counter() - began
    snapshots, journal = (sum(spent[method]) for method in ("snapshot", "add"))
    shares = " | ".join(f"{100 * own / seconds:.1f}%" for own in (snapshots, journal, snapshots + journal))
    return f"| {name} | {1e3 * snapshots / count:.0f} | {seconds / count:.1f} | {shares} |"


def report(names: Sequence[str]) -> str:
    lines = ["| Model | A snapshot, ms | Every, s | Snapshots | Journal | Both |", "|---|---|---|---|---|---|"]
    with parallel.Processes(2) as engine:
        return "\n".join(lines + [_row(name, engine) for name in names])
