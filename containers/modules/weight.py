"""State that belongs to no layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from containers.graph.stored import Buffer, Parameter, Stored
from containers.graph.values import Spec, Value
from containers.modules.linear import FLOAT32
from containers.modules.module import Module
from containers.modules.randomness import constant_fill
from containers.modules.settings import whole
from containers.modules.symbols import Symbol
from containers.modules.tracing import Tracer
from containers.ops.aliasing import unchanged


class Weight(Module):
    """A free-standing array in a `Model`, such as a class token. It is trained, unless it is given as a `Buffer`."""

    keeps_axes = False

    def __init__(self, value: Any) -> None:
        self.value: Stored = value if isinstance(value, Stored) else Parameter(np.asarray(value))

    def own_state(self) -> dict[str, Stored]:
        """With no name of its own, it has the module's path as its name in the state."""
        return {"": self.value}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name or "value", value)  # loading sets state by its name

    def symbol(self, name: str | None = None) -> Symbol:
        """The array, for other modules to be called on. `name` is its name in the model's state."""
        result: Symbol = Symbol.record(self, (), name)
        return result

    def settings(self) -> dict[str, Any]:
        return {"shape": self.value.shape, "is_buffer": isinstance(self.value, Buffer)}

    def _restore(self, settings: Mapping[str, Any], children: Mapping[str, Module]) -> None:
        shape: Sequence[int] = settings["shape"]
        spec = Spec(tuple(whole("a size", size, 0) for size in shape), FLOAT32)
        self.value = (Buffer if settings["is_buffer"] else Parameter).planned(spec, constant_fill(0))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        return unchanged(tracer.graph, tracer.read(self.value))
