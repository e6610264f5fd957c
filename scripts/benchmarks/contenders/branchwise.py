"""Branchwise, through its public API and with its defaults."""

from typing import Any

import containers
import parallel

from ..job import Job, Step
from . import WORKERS


def _model(job: Job, imported: bool = False) -> containers.Module:
    if imported:
        from .pytorch import model_of

        return containers.from_torch(model_of(job), job.sample())
    model = job.case.model.build(containers)
    model.load_state_dict(job.weights())
    return model


def _optimizer(job: Job) -> containers.Optimizer:
    return getattr(containers, job.case.optimizer)(lr=job.case.lr)


def _engine(name: str | None) -> parallel.Engine | None:
    if name in ("Processes", "Ray"):
        return getattr(parallel, name)(workers=WORKERS, threads=1)
    return getattr(parallel, name)() if name else None


def train(job: Job, engine: str | None = None, imported: bool = False, **options: Any) -> Step:
    batch, loss = job.batches(), containers.CrossEntropyLoss()
    trainer = containers.Trainer(_model(job, imported), loss, _optimizer(job), engine=_engine(engine), **options)
    return lambda number: trainer.step(*batch(number))


def train_by_hand(job: Job, **options: Any) -> Step:
    batch, model, loss, optimizer = job.batches(), _model(job), containers.CrossEntropyLoss(), _optimizer(job)

    def step(number: int) -> float:
        x, labels = batch(number)
        y, backward = model.forward(x, **options)
        value, grad = loss.forward(y, labels)
        backward(grad())
        optimizer.step(model)
        model.zero_grad()
        return value

    return step


def infer(job: Job, imported: bool = False) -> Step:
    batch, model = job.batches(), _model(job, imported)
    return lambda number: model(batch(number)[0])


class Copy(containers.Layer):
    def compute(self, x: Any, context: Any) -> tuple[Any, Any]:
        return x.copy(), lambda dy: dy


def fan_out(job: Job) -> Step:
    x, model, engine = job.sample(), containers.Concat(*(Copy() for _ in range(WORKERS))), _engine("Processes")
    return lambda number: model(x, engine=engine)
