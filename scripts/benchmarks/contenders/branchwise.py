"""Branchwise, through its public API and with its defaults."""

from typing import Any

import containers
from parallel import Serial

from ..job import Job, Step


def _model(job: Job) -> containers.Module:
    model = job.case.model.build(containers)
    model.load_state_dict(job.weights())
    return model


def _optimizer(job: Job) -> containers.Optimizer:
    return getattr(containers, job.case.optimizer)(lr=job.case.lr)


def train(job: Job, serial: bool = False) -> Step:
    batch, engine = job.batches(), Serial() if serial else None
    trainer = containers.Trainer(_model(job), containers.CrossEntropyLoss(), _optimizer(job), engine=engine)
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


def infer(job: Job) -> Step:
    batch, model = job.batches(), _model(job)
    return lambda number: model(batch(number)[0])
