"""Modules that hold other modules."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self

from containers.graph.errors import ShapeError
from containers.modules.module import Module
from containers.modules.tracing import Child, Lowering, Tracer


class Container(Module):
    """Children are named "0", "1", ..., or by the keys of one dict that is passed in their place."""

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

    def _names(self) -> list[str]:
        if not self._children:
            raise ShapeError("is empty; give it at least one child")
        return list(self._children)

    def _fan_out(self, inputs: Iterable[Any]) -> Generator[Child, Any, dict[str, Any]]:
        """Lower the children as branches. Returns their outputs, under names for error messages."""
        outputs = {}
        for name, x in zip(self._names(), inputs, strict=False):
            outputs[f"child {name} ({type(self[name]).__name__})"] = yield Child(name, x, is_branch=True)
        return outputs


class Sequential(Container):
    """Each child's output is the next one's input."""

    def lower(self, tracer: Tracer, x: Any) -> Lowering:
        for name in self._names():
            x = yield Child(name, x)
        return x
