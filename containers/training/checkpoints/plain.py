"""Nested data as JSON, with its arrays set aside. Nothing else is let in, so reading it back runs no code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from containers.graph.values import Array

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, dict)}


def take_apart(value: Any, arrays: list[tuple[str, Array]], path: str = "") -> Any:
    """Each array is added to `arrays`, with a name that says where it was."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays.append((f"{len(arrays)}{path}", np.asarray(value)))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[take_apart(x, arrays, f"{path}/{key}") for x in (key, own)] for key, own in value.items()]}
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {name: [take_apart(own, arrays, path) for own in value]}
    raise TypeError(
        f"a checkpoint holds numbers, text, arrays, lists and dicts, but {path} is a {type(value).__name__}"
    )


def put_together(data: Any, arrays: Sequence[Array]) -> Any:
    if isinstance(data, list):
        return [put_together(own, arrays) for own in data]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](put_together(content, arrays))
    return arrays[content] if kind == "array" else arrays[content][()]
