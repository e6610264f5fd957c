"""A tree of modules as a flat list, for comparing, copying and saving it at any depth."""

import copy
from typing import Any, NamedTuple

import numpy as np

from containers.graph.stored import Parameter, Stored


class Description(NamedTuple):
    """Each module once, after its children, and each parameter and buffer once. Sharing shows as a shared number."""

    modules: list[Any]
    children: list[dict[str, int]]
    own_state: list[dict[str, int]]
    state: list[Stored]


def describe(root: Any) -> Description:
    numbers: dict[int, int] = {}
    modules, stack = list[Any](), [(root, False)]
    while stack:
        module, is_ready = stack.pop()
        if id(module) in numbers:
            continue
        if is_ready:
            numbers[id(module)] = len(modules)
            modules.append(module)
        else:
            stack += [(module, True), *((child, False) for child in reversed(list(module.children.values())))]
    state: dict[Stored, int] = {}
    own = [{name: state.setdefault(stored, len(state)) for name, stored in m.own_state().items()} for m in modules]
    children = [{name: numbers[id(child)] for name, child in module.children.items()} for module in modules]
    return Description(modules, children, own, list(state))


def clone(root: Any) -> Any:
    memo: dict[int, Any] = {}
    return [copy.deepcopy(module, memo) for module in describe(root).modules][-1]  # children first, so none recurses


def _skeleton(description: Description) -> list[Any]:
    parts = zip(description.modules, description.children, description.own_state, strict=True)
    return [(type(module), *children.items(), *sorted(own.items())) for module, children, own in parts]


def structure_hash(root: Any) -> int:
    description = describe(root)
    plain = [
        sorted(
            (name, value)
            for name, value in module.settings().items()
            if isinstance(value, int | float | str) and value == value
        )
        for module in description.modules
    ]
    return hash((*_skeleton(description), *map(tuple, plain), *(stored.shape for stored in description.state)))


def are_equal(first: Any, second: Any) -> bool:
    a, b = describe(first), describe(second)
    return (
        _skeleton(a) == _skeleton(b)
        and all(_same(x.settings(), y.settings()) for x, y in zip(a.modules, b.modules, strict=True))
        and all(map(_same_state, a.state, b.state, strict=True))
    )


def _same_state(a: Stored, b: Stored) -> bool:
    trains = [isinstance(stored, Parameter) and stored.requires_grad for stored in (a, b)]
    return (type(a), a.spec, trains[0]) == (type(b), b.spec, trains[1]) and _same(a.latest(), b.latest())


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b, strict=True))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and a.dtype == b.dtype and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
    return bool(a is b or a == b or (a != a and b != b))
