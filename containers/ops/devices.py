"""Arrays that stay on a GPU. To a program each is one opaque object, a PyTorch tensor, and so takes no host memory."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.graph import Node, Op
from containers.graph.values import OPAQUE, Array, Spec, Value
from containers.graph.views import Layout


def has_device(device: str) -> bool:
    torch = importlib.import_module("torch")
    return bool((wanted := torch.device(device)).type != "cuda" or (wanted.index or 0) < torch.cuda.device_count())


def upload(array: Array, device: str) -> Any:
    """What is broadcast travels once."""
    once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return importlib.import_module("torch").tensor(once, device=device).expand(array.shape)


def download(tensor: Any) -> Array:
    return np.asarray(tensor.cpu().numpy())


def boxed(tensor: Any) -> Array:
    box = np.empty(*OPAQUE)
    box[()] = tensor
    return box


def made_on(device: str, source: Callable[[], Array]) -> Array:
    return boxed(upload(source(), device).contiguous())


class _Interpreted(Op):
    def has_kernel(self, node: Node) -> bool:
        return False


@dataclass(frozen=True)
class Download(_Interpreted):
    spec: Spec

    def infer(self, box: Value) -> list[Spec]:
        return [self.spec]

    def compute(self, box: Array) -> list[Array]:
        return [download(box.item())]


@dataclass(frozen=True, eq=False)
class OnDevice(_Interpreted):
    """A node whose definition is given tensors. Its other inputs stay arrays, except those at `uploads`."""

    original: Node
    on: str
    uploads: tuple[int, ...]
    staying: range  # the outputs that are tensors

    def __post_init__(self) -> None:
        vars(self).update(mutates=self.original.op.mutates, can_fail=self.original.op.can_fail)

    def infer(self, *inputs: Value | None) -> list[Spec]:
        return [OPAQUE if position in self.staying else y.spec for position, y in enumerate(self.original.outputs)]

    def compute(self, *inputs: Any) -> list[Any]:
        given = [
            self._brought(position, x) if old and old.dtype != object else x
            for position, (x, old) in enumerate(zip(inputs, self.original.inputs, strict=True))
        ]
        results = self.original.op.compute(*given)
        return [boxed(y) if position in self.staying else y for position, y in enumerate(results)]

    def _brought(self, position: int, x: Array) -> Any:
        return x.item() if x.dtype == object else upload(x, self.on) if position in self.uploads else x

    def layout_for(self, node: Node, position: int) -> Layout:
        return Layout.ANY if position in self.uploads else self.original.op.layout_for(self.original, position)
