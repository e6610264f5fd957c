"""The plain PyTorch twin of a model: the source of its weights, and of the answers that contenders must give."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

from parallel.cores import available_cores

from .contenders import pytorch
from .contenders.torch_layers import PLAIN
from .description import Case
from .job import Job


@contextmanager
def job_for(case: Case) -> Iterator[Job]:
    with tempfile.TemporaryDirectory(prefix="branchwise-benchmark-") as folder, torch.random.fork_rng():
        torch.manual_seed(0)
        job, model = Job(case, Path(folder), available_cores()), case.model.build(PLAIN)
        with torch.no_grad():  # so that the running statistics are not the trivial ones
            model(job.batches(torch.from_numpy)(0)[0])
        job.save_weights({name: tensor.numpy() for name, tensor in model.state_dict().items()})
        yield job


def first_losses(job: Job, ranks: int, steps: int) -> list[float]:
    """Of steps on batch 0, split into `ranks` parts that batch norm sees one at a time, as replicas do."""
    model, losses = pytorch.model_of(job), []
    optimizer = pytorch.optimizer_of(job, model)
    parts = [replace(job, rank=rank, ranks=ranks).batches(torch.from_numpy)(0) for rank in range(ranks)]
    for _ in range(steps):
        loss = sum(cross_entropy(model(x), labels) for x, labels in parts) / ranks
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def first_output(job: Job) -> np.ndarray:
    return pytorch.infer(job)(0)


def gflop_per_step(job: Job) -> float:
    """In the products and direct convolutions of both passes, without a gradient for the input."""
    model, (x, labels) = pytorch.model_of(job), job.batches(torch.from_numpy)(0)
    with FlopCounterMode(display=False) as counter:
        cross_entropy(model(x), labels).backward()
    return counter.get_total_flops() / 1e9


def export(job: Job) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that it lacks
    x, _ = job.batches(torch.from_numpy)(0)
    torch.onnx.export(pytorch.model_of(job).eval(), (x,), job.folder / "model.onnx", verbose=False)
