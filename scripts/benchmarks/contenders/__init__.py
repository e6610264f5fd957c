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
    "serial": Contender("branchwise", "train", {"serial": True}),
    "loop": Contender("branchwise", "train_by_hand"),
    "loop-no-dx": Contender("branchwise", "train_by_hand", {"input_grad": False}),
    **PEERS,
}
INFERENCE = {OURS: Contender("branchwise", "infer"), "onnxruntime": Contender("onnx", "infer")}
PRODUCTS = {
    OURS: Contender("branchwise", "infer"),
    "numpy": Contender("blas", "multiply"),
    "pytorch": Contender("pytorch", "infer"),
}
