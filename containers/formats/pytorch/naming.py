"""Wiring that gives the model exactly the module's state names."""

import copy
from typing import Any

import torch

from containers.formats.pytorch.capture import Capture
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Held, Operand, Source
from containers.graph.stored import Stored
from containers.modules.component import joined
from containers.modules.model import Model
from containers.modules.module import Module
from containers.modules.weight import Weight

_ROOT = "(root)"  # for a layer whose path is empty, until the model is made


class TorchWiring(Wiring):
    """Weights become a layer's only if their names are those that the layer would give them. Others stay free."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.source)
        self.momenta = capture.momenta
        self.path = self.operation = ""  # of the PyTorch module, and the name of the node, that is being translated
        self.result: Any = None  # the node's, as a tensor without numbers
        self.joins: dict[tuple[int, ...], list[Any]] = {}  # by axis and parts' ids: the result, and those parts
        first: dict[Any, Held] = {}
        for name, tensor in capture.state.items():
            is_buffer = not isinstance(tensor, torch.nn.Parameter)
            first.setdefault(tensor, Held.of(name, tensor.detach().cpu().numpy(), tensor.requires_grad, is_buffer))
        self.state = {name: first[tensor] for name, tensor in capture.state.items()}
        self._owners: dict[Source, list[str]] = {}
        for name, held in self.state.items():
            self._owners.setdefault(held.source, []).append(name.rpartition(".")[0])
        self._by_path: dict[str, Module] = {}
        self._taken = {*self.state, *(path for paths in self._owners.values() for path in paths)}

    def call(self, module: Module, *operands: Operand | float, name: str | None = None) -> Any:
        """A module without state is named after PyTorch's, or after the operation."""
        if name is None:
            is_layer = self.path and self.path not in self._taken
            wanted = name = self.path if is_layer else joined(self.path, self.operation)
            while name in self._taken:
                name = f"{wanted}_{len(self._taken)}"
            self._taken.add(name)
        return super().call(module, *operands, name=name)

    def owner_of(self, x: Any) -> str | None:
        """The path of the module that holds `x`, if that is state."""
        paths = self._owners[x.source] if isinstance(x, Held) else []
        return self.path if self.path in paths else next(iter(paths), None)

    def layer(self, module: Module, x: Any, name: str | None = None, **state: Operand | Stored | None) -> Any:
        given = {key: own for key, own in state.items() if own is not None}
        held = {key: own for key, own in given.items() if isinstance(own, Held)}
        if len(held) < len(given) or (path := self.owner_of(next(iter(held.values())))) is None:
            return None
        if any(self.state.get(joined(path, key)) != own for key, own in held.items()):
            return None
        for key in module.own_state():
            setattr(module, key, self._store(held[key]) if key in held else None)
        known = self._by_path.setdefault(path, module)
        if type(known) is not type(module) or known.settings() != module.settings():
            return None
        return self.call(known, *(x if isinstance(x, tuple) else (x,)), name=path or _ROOT)

    def model(self, inputs: Any, outputs: Any) -> Model:
        """State that the graph does not read, and the other names of tied weights, are children that nothing calls."""
        wired = super().model(inputs, outputs)
        children = {_unrooted(name): child for name, child in wired.children.items()}
        named = {joined(name, key) for name, child in children.items() for key in child.named_state()}
        children |= {name: Weight(self._store(held)) for name, held in self.state.items() if name not in named}
        calls = tuple((_unrooted(name), wires) for name, wires in wired.calls)
        (model := copy.copy(wired))._restore(wired.settings() | {"calls": calls}, children)
        return model


def _unrooted(name: str) -> str:
    return "" if name == _ROOT else name
