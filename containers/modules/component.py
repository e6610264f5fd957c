"""What modules and losses have in common: settings, state, children, and a record of when those last changed."""

from collections.abc import Iterator, Mapping
from typing import Any

from containers.graph.stored import DESIGN, Stored
from containers.graph.structures import as_numbers
from containers.graph.values import Array


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


class Component:
    _designed_at = 0

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._redesigned()

    def _redesigned(self) -> None:
        vars(self)["_designed_at"] = DESIGN.tick()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_plans", "_designed_at")}

    @property
    def children(self) -> Mapping[str, Any]:
        return {}

    def as_arrays(self, leaves: list[Any]) -> list[Array]:
        """The data of a call, as programs can read it."""
        return [as_numbers(leaf, "the input") for leaf in leaves]

    def own_state(self) -> dict[str, Stored]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Stored)}

    def named_modules(self) -> Iterator[tuple[str, Any]]:
        """This and all below it, parents first. A shared module appears under each of its paths."""
        stack: list[tuple[str, Component]] = [("", self)]
        while stack:
            path, module = stack.pop()
            yield path, module
            stack += reversed([(joined(path, name), child) for name, child in module.children.items()])

    def named_state(self) -> dict[str, Stored]:
        return {
            joined(path, name): stored for path, m in self.named_modules() for name, stored in m.own_state().items()
        }


class DesignWatch:
    """Tells whether programs made for some components are out of date. If nothing changed anywhere, that is instant."""

    def __init__(self) -> None:
        self._checked_at = self._stamp = -1

    def has_changed(self, *components: Component) -> bool:
        if (now := DESIGN.now) == self._checked_at:
            return False
        modules = [module for component in components for _, module in component.named_modules()]
        modules += [value for module in modules for value in vars(module).values() if isinstance(value, Component)]
        stamps = [stored.designed_at for module in modules for stored in module.own_state().values()]
        stamp: int = max(stamps + [module._designed_at for module in modules])
        changed, self._stamp, self._checked_at = stamp != self._stamp, stamp, now
        return changed
