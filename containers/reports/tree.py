"""A model drawn as a tree."""

from collections.abc import Mapping
from typing import Protocol


class Drawable(Protocol):
    @property
    def children(self) -> Mapping[str, Drawable]: ...

    def label(self) -> str: ...


def draw_tree(root: Drawable) -> str:
    lines = []
    stack: list[tuple[Drawable, str, str]] = [(root, "", "")]
    while stack:
        module, lead, indent = stack.pop()
        lines.append(lead + module.label())
        for position, (name, child) in enumerate(reversed(list(module.children.items()))):
            fork, trunk = ("├─ ", "│  ") if position else ("└─ ", "   ")
            stack.append((child, f"{indent}{fork}{name}: ", indent + trunk))
    return "\n".join(lines)
