"""Who is timed. A library is imported only in the process of the contender that uses it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..job import Job, Step


@dataclass(frozen=True)
class Contender:
    module: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    ranks: int = 1  # processes, which share each batch equally
    inner_replicas: int = 1  # the parts that one process splits a batch into, each with its own batch statistics

    @property
    def replicas(self) -> int:
        return self.ranks * self.inner_replicas

    def load(self) -> Callable[[Job], Step]:
        function = getattr(importlib.import_module(f".{self.module}", __name__), self.function)
        return lambda job: function(job, **self.options)


OURS = "branchwise"
PYTORCH = {
    "eager": Contender("pytorch", "train"),
    "tuned": Contender("pytorch", "train", {"tuned": True}),
    "compile": Contender("pytorch", "train", {"tuned": True, "compiled": True}),
    "ddp": Contender("pytorch", "train", {"tuned": True}, ranks=2),
}
PEERS = {**PYTORCH, "jax": Contender("jitted", "train")}
TRAINING = {
    OURS: Contender("branchwise", "train"),
    "serial": Contender("branchwise", "train", {"engine": "Serial"}),
    "loop": Contender("branchwise", "train_by_hand"),
    "loop-no-dx": Contender("branchwise", "train_by_hand", {"input_grad": False}),
    **PEERS,
}
INFERENCE = {OURS: Contender("branchwise", "infer"), "onnxruntime": Contender("onnx", "infer")}
_IMPORTED = {OURS: Contender("branchwise", "train", {"imported": True})}
BESIDE_NATIVE = _IMPORTED | {"native": TRAINING[OURS]}
BESIDE_PYTORCH = _IMPORTED | {name: PYTORCH[name] for name in ("eager", "tuned")}
BESIDE_ONNXRUNTIME = INFERENCE | {OURS: Contender("branchwise", "infer", {"imported": True})}
PRODUCTS = {
    OURS: Contender("branchwise", "infer"),
    "numpy": Contender("blas", "multiply"),
    "pytorch": Contender("pytorch", "infer"),
}

WORKERS = 2  # of one thread each, for the contenders below


def _ours_on(engine: str) -> dict[str, Contender]:
    data = {"engine": engine, "strategy": "data"}
    return {
        OURS: Contender("branchwise", "train", {"engine": engine}),
        "data": Contender("branchwise", "train", data),
        "data-local-norm": Contender("branchwise", "train", data | {"sync_batch_norm": False}, inner_replicas=WORKERS),
    }


ON_PROCESSES = {**_ours_on("Processes"), "ddp": PYTORCH["ddp"]}
ON_RAY = {
    **_ours_on("Ray"),
    "ddp": PYTORCH["ddp"],
    "ray-train": Contender("ray_train", "Remote", inner_replicas=WORKERS),
    "ray-actors": Contender("ray_actors", "train"),
}
FAN_OUT = {OURS: Contender("branchwise", "fan_out"), "ray-tasks": Contender("ray_tasks", "fan_out")}
