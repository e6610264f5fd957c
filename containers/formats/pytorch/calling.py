"""Calling a PyTorch module on a model's data."""

import contextlib
import inspect
import threading
from annotationlib import Format
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from containers.graph.structures import Structure, flatten

BATCH_NORM = torch.nn.modules.batchnorm._NormBase


def forward_parameters(module: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(module.forward, annotation_format=Format.FORWARDREF).parameters.values())


def arguments_for(module: Any, x: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple gives positional arguments and a dict gives keywords, unless `forward` takes just one thing."""
    taken = forward_parameters(module)
    only = taken[0].name if [own.kind for own in taken] == [inspect.Parameter.POSITIONAL_OR_KEYWORD] else None
    if isinstance(x, Mapping) and (only is None or list(x) == [only]):
        return (), dict(x)
    return (tuple(x), {}) if isinstance(x, tuple | list) and (only is None or len(x) == 1) else ((x,), {})


def in_training_mode(module: Any) -> Any:
    """If it is in that already, the parts that the user has put in eval mode stay so. Its own `train` may add more."""
    resting = [part for part in module.modules() if module.training and not part.training]
    module.train()
    for part in resting:
        part.training = False
    return module


def tensors_of(result: Any) -> tuple[list[Any], Structure]:
    leaves, structure = flatten(result)
    if wrong := [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]:
        raise TypeError(f"the module must return only tensors, but its result has a {type(wrong[0]).__name__}")
    return leaves, structure


def as_tensor(data: Any) -> Any:
    """An array's own memory, also if it is read-only, which PyTorch cannot express. A tensor stays as it is."""
    if isinstance(data, torch.Tensor):
        return data.detach()
    array = np.asarray(data)
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)))


class _ThreadCount:
    """Each thread has its own count, but a new one starts from the last that any thread set. So while a limit is in
    force, only the main thread's count can be believed."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual = threading.Lock(), 0, 0

    @contextlib.contextmanager
    def limited(self, threads: int) -> Iterator[None]:
        with self._lock:
            own = torch.get_num_threads()
            self._usual = self._usual if self._users else own
            before = own if threading.current_thread() is threading.main_thread() else self._usual
            self._users += 1
            torch.set_num_threads(threads)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                torch.set_num_threads(before)


on_threads = _ThreadCount().limited
