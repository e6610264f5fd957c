"""Modules that hold other modules."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self

from containers.graph.errors import ShapeError
from containers.modules.module import Module
from containers.modules.tracing import Child, Route


class Container(Module):
    """Children are named "0", "1", ..., or by the keys of one dict that is passed in their place.

    A container computes nothing. Its `route` says which child gets which data.
    """

    def __init__(self, *children: Module | Mapping[str, Module]) -> None:
        self._children: dict[str, Module] = {}
        named = children[0] if len(children) == 1 and isinstance(children[0], Mapping) else dict(enumerate(children))
        for name, child in named.items():
            self._adopt(str(name), child)

    def _adopt(self, name: str, child: object) -> None:
        if not isinstance(child, Module):
            hint = (
                "; unpack it with *"
                if isinstance(child, list | tuple)
                else "; call it"
                if isinstance(child, type)
                else ""
            )
            raise TypeError(
                f"child {name} of {type(self).__name__} must be a module, not a {type(child).__name__}{hint}"
            )
        if not name or "." in name or name in self._children:
            raise ValueError(f"{name!r} cannot name a child: a name must be new, not empty, and without dots")
        self._children[name] = child
        self._redesigned()

    def add(self, child: Module, name: str | None = None) -> Self:
        """Append a child, and return this container."""
        if isinstance(child, Module) and any(module is self for _, module in child.named_modules()):
            raise ValueError(f"a {type(self).__name__} cannot contain itself")
        self._adopt(str(len(self)) if name is None else name, child)
        return self

    @property
    def children(self) -> Mapping[str, Module]:
        return MappingProxyType(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._children.values())

    def __getitem__(self, key: int | str) -> Module:
        return self._children[key] if isinstance(key, str) else list(self)[key]

    def _set_child(self, name: str, child: Module) -> None:
        self._children[name] = child
        self._redesigned()

    def _restore(self, settings: Mapping[str, Any], children: Mapping[str, Module]) -> None:
        super()._restore({"children": (children,), **settings}, {})

    def _paired(self, inputs: Iterable[Any]) -> list[tuple[str, Module, Any]]:
        """Each child's name, the child, and its input."""
        if not self._children:
            raise ShapeError("is empty; give it at least one child")
        return [(name, child, x) for (name, child), x in zip(self._children.items(), inputs, strict=False)]


class Sequential(Container):
    """Each child's output is the next one's input."""

    def route(self, x: Any) -> Route:
        for name, child, _ in self._paired(itertools.repeat(None)):
            x = yield Child(name, child, x)
        return x
