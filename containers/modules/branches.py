"""Containers whose children run side by side."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from containers.graph.errors import ShapeError
from containers.graph.graph import Branch
from containers.modules.container import Container
from containers.modules.merges import Labelled, Merge
from containers.modules.module import Module
from containers.modules.tracing import Child, Route


def fan_out(branches: Iterable[tuple[str, Module, Any]], merge: Merge | None, is_repeated: bool = False) -> Route:
    """Apply each named module to its input, and merge the outputs in that order. With no merge, they are a tuple."""
    outputs = Labelled()
    for index, (name, module, x) in enumerate(branches):
        label = f"{name}[{index}]" if is_repeated else name
        outputs[f"child {label} ({type(module).__name__})"] = yield Child(name, module, x, Branch("", label))
    return tuple(outputs.values()) if merge is None else (yield Child("", merge, outputs))


class _Merging(Container):
    def __init__(self, *children: Module | Mapping[str, Module], merge: Merge | None = None) -> None:
        super().__init__(*children)
        if merge is not None and not isinstance(merge, Merge):
            raise TypeError(f"merge must be a merge such as Add() or Concatenate(), not {merge!r}")
        self.merge = merge


class Branches(_Merging):
    """Give one input to every child, and merge their outputs. Without a merge, the result is a tuple."""

    def route(self, x: Any) -> Route:
        return (yield from fan_out(self._paired(itertools.repeat(x)), self.merge))


class Towers(_Merging):
    """Give each child its own input, from a tuple in their order or a dict by their names, and merge the outputs.

    Without a merge, the result is a tuple.
    """

    def route(self, x: Any) -> Route:
        if isinstance(x, Mapping):
            if missing := [name for name in self.children if name not in x]:
                raise ShapeError(f"has no input for {missing}; the keys are {list(x)}")
            x = [x[name] for name in self.children]
        if len(self) and (not isinstance(x, tuple | list) or len(x) != len(self)):
            found = len(x) if isinstance(x, tuple | list) else "one array"
            raise ShapeError(f"expects {len(self)} inputs, one per child, but got {found}")
        return (yield from fan_out(self._paired(x), self.merge))


class Map(_Merging):
    """Apply one child, with one set of weights, to each of the inputs, and merge the outputs.

    Without a merge, the result is a tuple, or a dict if the input is one.
    """

    def __init__(self, child: Module | Mapping[str, Module], merge: Merge | None = None) -> None:
        super().__init__(child, merge=merge)

    def route(self, x: Any) -> Route:
        if len(self) != 1:
            raise ShapeError(f"takes one child, but has {len(self)}")
        if not isinstance(x, tuple | list | Mapping):
            raise ShapeError("expects a tuple, list or dict of inputs, but got one array")
        ((name, child),), inputs = self.children.items(), x.values() if isinstance(x, Mapping) else x
        result = yield from fan_out([(name, child, one) for one in inputs], self.merge, is_repeated=True)
        return dict(zip(x, result, strict=True)) if isinstance(x, Mapping) and self.merge is None else result
