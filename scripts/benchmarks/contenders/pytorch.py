"""PyTorch. Tuned means channels-last with the fused optimizer; the compiled and distributed ones are tuned too."""

import os
from typing import Any

import numpy as np
import torch
import torch._dynamo  # the first optimizer would import it, and that is not memory spent on training
from torch import Tensor, nn

from scripts.hosts import hosts

from ..job import Job, Step
from .torch_layers import PLAIN, TUNED


def model_of(job: Job, tuned: bool = False) -> nn.Module:
    model = job.case.model.build(TUNED if tuned else PLAIN)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in job.weights().items()})
    return model.to(memory_format=torch.channels_last) if tuned else model


def optimizer_of(job: Job, model: nn.Module, tuned: bool = False) -> torch.optim.Optimizer:
    sparse, parameters = job.case.sparse_weights(), dict(model.named_parameters())
    groups = [{"params": [p for name, p in parameters.items() if name not in sparse], "fused": tuned or None}]
    if sparse:  # the fused update refuses sparse gradients
        groups.append({"params": [parameters[name] for name in sorted(sparse)]})
    torch.sparse.check_sparse_tensor_invariants.disable()
    return getattr(torch.optim, job.case.optimizer)(groups, lr=job.case.lr)


def _channels_last(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(memory_format=torch.channels_last if array.ndim == 4 else torch.preserve_format)


def _join_ranks(job: Job) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0" if hosts() else "lo"
    rendezvous = f"tcp://{hosts()[0].address}:29500" if hosts() else (job.folder / "rendezvous").as_uri()
    torch.distributed.init_process_group("gloo", init_method=rendezvous, rank=job.rank, world_size=job.ranks)


def _replicated(job: Job, model: nn.Module) -> nn.Module:
    if not torch.distributed.is_initialized():  # Ray Train does that itself
        _join_ranks(job)
    return nn.parallel.DistributedDataParallel(model, forward_sync_buffers=False, gradient_as_bucket_view=True)


def train(job: Job, tuned: bool = False, compiled: bool = False) -> Step:
    torch.set_flush_denormal(True)  # an optimizer's decaying averages would otherwise slow a long run down
    torch.set_num_threads(max(1, job.cores // job.ranks))
    batch, model = job.batches(_channels_last if tuned else torch.from_numpy), model_of(job, tuned)
    optimizer = optimizer_of(job, model, tuned)
    if job.ranks > 1:
        model = _replicated(job, model)

    def loss_of(x: Any, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(x), labels)

    forward = torch.compile(loss_of) if compiled else loss_of

    def step(number: int) -> float:
        loss = forward(*batch(number))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def infer(job: Job) -> Step:
    torch.set_num_threads(job.cores)
    batch, model = job.batches(torch.from_numpy), model_of(job).eval().requires_grad_(False)
    return lambda number: model(batch(number)[0]).numpy()
