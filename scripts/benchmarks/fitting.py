"""What `fit`, `evaluate` and `predict` add to the bare calls that they are made of, beside plain PyTorch loops.

The differences sought are smaller than those between two processes, so all of ours take turns in this one.
"""

import contextlib
import functools
import math
import multiprocessing
import os
import pty
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import median
from typing import Any, TextIO
from unittest import mock

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import containers
from parallel import Ray

from . import twin
from .contenders import OURS, branchwise, pytorch
from .description import Case
from .job import Job
from .models import MODELS
from .race import CHECKED_STEPS, Pace, check_losses, check_output, take_turns
from .runner import BenchmarkError
from .table import Row, Table

Pass = Callable[[], Any]  # once through the data
Turn = Callable[[], float]  # a pass that returns its milliseconds per batch

CASES = {name: MODELS[name] for name in ("inception", "ensemble")}
BARE, EAGER, ADDED = "bare", "eager", "% over bare"
_INFERENCE_ROWS = 256  # the Trainer's default
_STRETCH = 2  # a turn is one epoch, this much longer than other suites' turns


class Data:
    """Random rows for so many batches, in each form that is timed."""

    def __init__(self, job: Job, batches: int) -> None:
        whole, random = replace(job.case, rows=job.case.rows * batches), np.random.default_rng(0)
        self.x, self.y, self.rows = whole.batch(random), whole.labels(random), job.case.rows
        self.ready = list(zip(np.split(self.x, batches), np.split(self.y, batches), strict=True))
        self.loader = DataLoader(TensorDataset(*map(torch.from_numpy, (self.x, self.y))), self.rows, shuffle=True)
        self.path = job.folder / f"{os.getpid()}-{self.rows}-{batches}"

    def mapped(self) -> np.ndarray:
        np.save(path := self.path.with_suffix(".npy"), self.x)
        return np.load(path, mmap_mode="r")

    def columns(self) -> tuple[dict[str, np.ndarray], str | list[str]]:
        """A table and its inputs: a column for each feature, or one of whole images."""
        if self.x.ndim > 2:
            return {"image": self.x, "label": self.y}, "image"
        features = {f"x{number}": column for number, column in enumerate(self.x.T.copy())}
        return features | {"label": self.y}, list(features)


def _flip(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x[..., ::-1].copy(), y


# ---- Branchwise ----


def _trainer(job: Job, **options: Any) -> containers.Trainer:
    model, optimizer = branchwise._model(job), branchwise._optimizer(job)
    return containers.Trainer(model, containers.CrossEntropyLoss(), optimizer, **options)


@contextlib.contextmanager
def _terminal() -> Iterator[TextIO]:
    """A pseudo-terminal, whose screen is thrown away."""
    screen, device = pty.openpty()

    def drain() -> None:
        with open(screen, "rb", buffering=0) as shown, contextlib.suppress(OSError):  # how it learns of the end
            while shown.read(4096):
                pass

    threading.Thread(target=drain, daemon=True).start()
    with open(device, "w") as stream, mock.patch.dict(os.environ, TERM="xterm"):
        yield stream


def _fit(trainer: containers.Trainer, data: Data, source: Any, stderr: TextIO, **options: Any) -> Pass:
    def epoch() -> None:
        before = trainer.steps
        with contextlib.redirect_stderr(stderr):
            trainer.fit(source, epochs=1, **options)
        if (steps := trainer.steps - before) != len(data.ready):
            raise BenchmarkError(f"fit took {steps} steps, not {len(data.ready)}")

    return epoch


def _steps(trainer: containers.Trainer, data: Data) -> Pass:
    return lambda: [trainer.step(x, y) for x, y in data.ready]


@contextlib.contextmanager
def _our_training(job: Job, data: Data) -> Iterator[dict[str, Pass]]:
    with (
        _trainer(job) as trainer,
        _trainer(job, metrics=[containers.Accuracy()]) as scoring,
        _terminal() as terminal,
        open(job.folder / "progress.log", "w", buffering=1) as log,
    ):
        fit, arrays, rows = functools.partial(_fit, trainer, data), (data.x, data.y), data.rows
        yield {
            BARE: _steps(trainer, data),
            "fit": fit(arrays, log, batch_size=rows),
            "fit, on a terminal": fit(arrays, terminal, batch_size=rows),
            "fit, Accuracy": _fit(scoring, data, arrays, log, batch_size=rows),
            "fit, memory map": fit((data.mapped(), data.y), log, batch_size=rows),
            "fit, Columns": fit(containers.Columns(*data.columns()), log, batch_size=rows),
            "fit, list of batches": fit(data.ready, log),
            "fit, DataLoader": fit(data.loader, log),
            "fit, transform": fit(arrays, log, batch_size=rows, transform=_flip),
        }


@contextlib.contextmanager
def _our_streaming(job: Job, data: Data) -> Iterator[dict[str, Pass]]:
    """Apart from the others, since even an idle Ray takes some time. It only reads: the engine is the default one."""
    import pyarrow.parquet
    import ray.data.extensions

    (table, inputs), path = data.columns(), str(data.path.with_suffix(".parquet"))
    tensors = ray.data.extensions.ArrowTensorArray.from_numpy
    pyarrow.parquet.write_table(pyarrow.table({k: tensors(v) if v.ndim > 1 else v for k, v in table.items()}), path)
    with Ray("local", workers=1), _trainer(job) as trainer, open(job.folder / "progress.log", "w") as log:
        dataset = containers.Columns(ray.data.read_parquet(path), inputs)
        yield {BARE: _steps(trainer, data), "fit, Ray Dataset": _fit(trainer, data, dataset, log, batch_size=data.rows)}


@contextlib.contextmanager
def _our_inference(job: Job, data: Data) -> Iterator[dict[str, Pass]]:
    model = branchwise._model(job)  # one that no Trainer holds
    with _trainer(job) as trainer:
        yield {
            BARE: lambda: [model(x) for x, _ in data.ready],
            "evaluate": lambda: np.float32([trainer.evaluate((data.x, data.y))["loss"]]),
            "predict": lambda: trainer.predict(data.x),
        }


# ---- PyTorch, in a process of its own ----

_theirs: dict[str, Turn] = {}


def _their_training(job: Job, data: Data) -> dict[str, Pass]:
    model, mapped = pytorch.model_of(job), data.mapped()
    optimizer = pytorch.optimizer_of(job, model)

    def shuffled(x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        order = np.random.default_rng(0).permutation(len(x))
        return ((x[rows], data.y[rows]) for rows in order.reshape(-1, data.rows))

    def epoch(batches: Iterable[Any], scores: bool = False) -> tuple[float, int]:
        total, correct = 0.0, 0
        for batch in batches:
            x, y = map(torch.as_tensor, batch)
            (loss := cross_entropy(output := model(x), y)).backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.item()
            correct += (output.argmax(1) == y).sum().item() if scores else 0
        return total, correct

    return {
        "fit": lambda: epoch(shuffled(data.x)),
        "fit, Accuracy": lambda: epoch(shuffled(data.x), scores=True),
        "fit, memory map": lambda: epoch(shuffled(mapped)),
        "fit, list of batches": lambda: epoch(data.ready),
        "fit, DataLoader": lambda: epoch(data.loader),
        "fit, transform": lambda: epoch(_flip(*batch) for batch in shuffled(data.x)),
    }


def _their_inference(job: Job, data: Data) -> dict[str, Pass]:
    model, batches = pytorch.model_of(job).eval(), [tuple(map(torch.from_numpy, batch)) for batch in data.ready]
    passes = {
        "evaluate": lambda: np.float32([np.mean([cross_entropy(model(x), y).item() for x, y in batches])]),
        "predict": lambda: torch.cat([model(x) for x, _ in batches]).numpy(),
    }
    return {name: torch.inference_mode()(own) for name, own in passes.items()}


def _prepare_theirs(make: Callable[[Job, Data], dict[str, Pass]], job: Job, pace: Pace) -> list[str]:
    torch.set_flush_denormal(True)
    torch.set_num_threads(job.cores)
    data = _data_for(job, next(iter(make(job, Data(job, CHECKED_STEPS)).values())), pace)
    _theirs.clear()
    _theirs.update(_turns(make(job, data), data))
    return list(_theirs)


def _their_turn(name: str) -> float:
    return _theirs[name]()


# ---- the race ----


def _turn(run: Pass, batches: int) -> float:
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    time.sleep(0.05)  # until the threads have stopped spinning
    return 1000 * seconds / batches


def _turns(passes: Mapping[str, Pass], data: Data) -> dict[str, Turn]:
    return {name: functools.partial(_turn, own, len(data.ready)) for name, own in passes.items()}


def _data_for(job: Job, short: Pass, pace: Pace) -> Data:
    """Enough for an epoch, going by a pass of `CHECKED_STEPS` batches."""
    milliseconds = min(_turn(short, CHECKED_STEPS) for _ in range(3))
    return Data(job, max(CHECKED_STEPS, math.ceil(1000 * _STRETCH * pace.seconds / milliseconds)))


def _our_data(job: Job, ours: Any, pace: Pace) -> Data:
    with ours(job, Data(job, CHECKED_STEPS)) as passes:
        return _data_for(job, passes[BARE], pace)


def _check_answers(training: Job, inference: Job) -> None:
    with _trainer(training) as trainer:
        losses = trainer.fit([training.batches()(0)], epochs=CHECKED_STEPS, progress=False)["loss"]
    check_losses("fit", losses, twin.first_losses(training, 1, CHECKED_STEPS))
    with _our_inference(inference, data := Data(inference, CHECKED_STEPS)) as ours:
        for name, theirs in _their_inference(inference, data).items():
            check_output(name, ours[name](), theirs())


def _race(job: Job, data: Data, ours: Any, theirs: Any, peer: ProcessPoolExecutor, pace: Pace) -> dict[str, Row]:
    names = peer.submit(_prepare_theirs, theirs, job, pace).result() if theirs else []
    with ours(job, data) as passes:
        turns = {(OURS, name): own for name, own in _turns(passes, data).items()}
        turns |= {(EAGER, name): lambda name=name: peer.submit(_their_turn, name).result() for name in names}
        times = take_turns(turns, 1 + pace.rounds)  # the first warms up
    ms, rows = {key: median(own[1:]) for key, own in times.items()}, {}
    for name in [name for name in passes if name != BARE]:
        own, bare = ms[OURS, name], ms[OURS, BARE]
        rows[name] = {"batches": str(len(data.ready)), BARE: bare, OURS: own, ADDED: 100 * (own / bare - 1)}
        rows[name] |= {EAGER: ms[EAGER, name], "ratio": ms[EAGER, name] / own} if name in names else {}
    return rows


def measure(cases: Mapping[str, Case], pace: Pace) -> Table:
    table = Table("Whole passes, ms per batch", ["batches", BARE, OURS, ADDED, EAGER, "ratio"])
    table.note = (
        "Bare is Trainer.step, or model(x), on ready batches. Each fit is one epoch of that many batches, with its"
        " progress written to a file unless it says otherwise. PyTorch's epochs are sized to last as long."
    )
    for model, case in cases.items():
        with twin.job_for(case) as job, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
            _check_answers(job, inference := replace(job, case=replace(case, rows=_INFERENCE_ROWS)))
            epoch, held_out = _our_data(job, _our_training, pace), _our_data(inference, _our_inference, pace)
            for race in (
                (job, epoch, _our_training, _their_training),
                (job, epoch, _our_streaming, None),
                (inference, held_out, _our_inference, _their_inference),
            ):
                table.rows |= {f"{model}: {name}": row for name, row in _race(*race, peer, pace).items()}
    return table
