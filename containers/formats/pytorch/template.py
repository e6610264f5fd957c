"""A PyTorch module without its weights, from which each use makes a private copy."""

import io
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from parallel import QuickPickler


def state_of(module: Any) -> dict[str, Any]:
    """The module's own tensors, under every name in its `state_dict`."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {module!r}")
    state = module.state_dict(keep_vars=True)
    for name, tensor in state.items():
        if not isinstance(tensor, torch.Tensor) or torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise TypeError(f"'{name}' is not a tensor with numbers in it; a lazy module must be called once first")
        if tensor.is_complex() or (tensor.is_floating_point() and tensor.dtype not in _FLOATS):
            raise TypeError(f"'{name}' is {tensor.dtype}, which a model cannot hold; try module.float()")
    return dict(state)


_FLOATS = torch.float16, torch.float32, torch.float64


class PickledModule:
    """Pickling, unlike `deepcopy`, also redirects the closures that refer to the module or to its weights.

    Classes and plain functions stay outside the pickle, where shipping finds them and a copy need not rebuild them.
    """

    def __init__(self, content: Any, state: Sequence[Any]) -> None:
        """`content` is a module, or holds one. Each copy is given other tensors in the place of `state`, which get
        the hooks on their gradients."""
        pickler = _Pickler(state)
        try:
            self._pickled = pickler.dumps((content, [list((own._backward_hooks or {}).values()) for own in state]))
        except Exception as error:
            error.add_note("Branchwise runs copies of a PyTorch module, so all that it holds must be picklable")
            raise
        self._code, self._constants = pickler.code, pickler.constants

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PickledModule)
            and (self._pickled, self._code) == (other._pickled, other._code)
            and all(map(torch.equal, self._constants, other._constants, strict=True))
        )

    def copy(self, state: Sequence[Any], device: str = "cpu") -> Any:
        constants = [tensor.to(device, copy=True) for tensor in self._constants]
        parts = {"state": state, "code": self._code, "constant": constants}
        content, hooks = _Unpickler(self._pickled, lambda place: parts[place[0]][place[1]]).load()
        for tensor, own in zip(state, hooks, strict=True):
            for hook in own if tensor.requires_grad else ():
                tensor.register_hook(hook)
        return content


class _Pickler(QuickPickler):
    def __init__(self, state: Sequence[Any]) -> None:
        super().__init__()
        self._places = {id(tensor): ("state", index) for index, tensor in enumerate(state)}
        self._seen: list[Any] = []  # kept alive, so that no id is used twice
        self.code: list[Any] = []
        self.constants: list[Any] = []  # tensors outside the state, such as buffers that are not persistent

    def persistent_id(self, item: Any) -> tuple[str, int] | None:
        if id(item) not in self._places:
            if isinstance(item, torch.Tensor):
                self._places[id(item)] = "constant", len(self.constants)
                self.constants.append(item.detach().to("cpu", copy=True))
                self._seen.append(item)
            elif isinstance(item, type) or (isinstance(item, types.FunctionType) and not item.__closure__):
                self._places[id(item)] = "code", len(self.code)
                self.code.append(item)
        return self._places.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(item):
            return _blank, (type(item),), vars(item)  # it refuses pickling only because its class has no name
        return super().reducer_override(item)


def _blank(kind: type) -> Any:
    return object.__new__(kind)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, find: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._find = find

    def persistent_load(self, place: Any) -> Any:
        return self._find(place)
