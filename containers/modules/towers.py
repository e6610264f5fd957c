"""Branches that each have an input of their own."""

from collections.abc import Mapping
from typing import Any

from containers.graph.errors import ShapeError
from containers.modules.container import Container
from containers.modules.merges import Merge
from containers.modules.module import Module
from containers.modules.tracing import Lowering, Tracer


class Towers(Container):
    """Give each child its own input, from a tuple in their order or a dict by their names, and merge the outputs.

    Without a merge, the result is a tuple.
    """

    def __init__(self, *children: Module | Mapping[str, Module], merge: Merge | None = None) -> None:
        super().__init__(*children)
        if merge is not None and not isinstance(merge, Merge):
            raise TypeError(f"merge must be a merge such as Concatenate(), not {merge!r}")
        self.merge = merge

    def lower(self, tracer: Tracer, x: Any) -> Lowering:
        names = self._names()
        if isinstance(x, Mapping):
            if missing := [name for name in names if name not in x]:
                raise ShapeError(f"has no input for {missing}; the keys are {list(x)}")
            x = [x[name] for name in names]
        if not isinstance(x, tuple | list) or len(x) != len(names):
            found = len(x) if isinstance(x, tuple | list) else "one array"
            raise ShapeError(f"expects {len(names)} inputs, one per child, but got {found}")
        parts = yield from self._fan_out(x)
        return tuple(parts.values()) if self.merge is None else self.merge.merge(tracer, parts)
