"""Long runs, in which nothing may grow."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import psutil

import containers as nn
import parallel
from scripts.hosts import hosts

_SIZES = 300  # of batches


class Usage(NamedTuple):
    """Of the driver and its workers."""

    megabytes: float
    descriptors: int
    threads: int
    stored_megabytes: float  # in Ray's object store


def _usage(workers: list[psutil.Process]) -> Usage:
    gc.collect()
    processes = [psutil.Process(), *workers]
    return Usage(
        sum(process.memory_info().rss for process in processes) / 1e6,
        sum(process.num_fds() for process in processes),
        sum(process.num_threads() for process in processes),
        _stored_bytes() / 1e6,
    )


def _workers_of(trainer: nn.Trainer) -> list[psutil.Process]:
    if hosts():  # each numbers its processes in its own way
        return [own for own in psutil.process_iter() if own.name().startswith("ray::RayWorker")]
    return [psutil.Process(own.pid) for own in trainer.explain().workers if trainer.engine.is_remote]


def _stored_bytes() -> int:
    import ray
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    if not ray.is_initialized():
        return 0
    state = get_state_from_address(ray.get_runtime_context().gcs_address)
    return int(get_memory_info_reply(state).store_stats.object_store_bytes_used)


def _trainer(engine: parallel.Engine) -> nn.Trainer:
    towers = (nn.Sequential(nn.Linear(256, 16), nn.ReLU()) for _ in range(2))
    model = nn.Sequential(nn.Concat(*towers), nn.Linear(32, 3))
    return nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam(), engine=engine, strategy="branch")


def many_steps(engine: parallel.Engine, steps: int, sizes: int = _SIZES) -> list[Usage]:
    """After each fifth of them. Each has a batch of a random size."""
    draw, usages = np.random.default_rng(0), []
    x, y = draw.normal(size=(sizes, 256)).astype("float32"), draw.integers(3, size=sizes)
    with _trainer(engine) as trainer:
        for _ in range(5):
            for rows in draw.integers(1, sizes, steps // 5, endpoint=True):
                trainer.step(x[:rows], y[:rows])
            usages.append(_usage(_workers_of(trainer)))
    return usages


def many_engines(new_engine: Callable[[], parallel.Engine], count: int) -> list[Usage]:
    """After each fifth of them has been opened, trained on and closed."""
    usages = []
    for _ in range(5):
        for _ in range(count // 5):
            with new_engine() as engine, _trainer(engine) as trainer:
                trainer.step(np.ones((200, 256), "float32"), np.zeros(200, int))
        usages.append(_usage([]))
    return usages


def _runs(steps: int, engines: int, names: Sequence[str]) -> Iterator[tuple[str, list[Usage]]]:
    for name in names:
        kind = getattr(parallel, name)
        with kind(workers=2) as engine:  # it also keeps a private cluster up for the others, as a real one would stay
            yield f"{steps:,} steps on {name}", many_steps(engine, steps)
            if engines:
                yield f"{engines} engines of {name}", many_engines(functools.partial(kind, workers=2), engines)


def report(steps: int, engines: int, names: Sequence[str]) -> str:
    lines = ["| Run | Memory, MB | Descriptors | Threads | Object store, MB |", "|---|---|---|---|---|"]
    for name, usages in _runs(steps, engines, names):
        cells = (", ".join(f"{figure:.0f}" for figure in column) for column in zip(*usages, strict=True))
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)
