"""A model's layers and their connections, as the summary and the picture see them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from containers.graph.graph import Origin
from containers.graph.values import Shape, Value


class Visit(NamedTuple):
    """One use of a layer while a model is traced."""

    origin: Origin
    kind: str  # the layer's, which is not the origin's if it is a container's merge
    parameters: int
    inputs: list[Value]
    outputs: list[Value]
    is_plumbing: bool
    identity: int  # the same for each use of a shared layer


class Row(NamedTuple):
    name: str
    kind: str
    shapes: list[Shape]
    parameters: int
    sources: list[int]  # the numbers of earlier rows
    is_repeat: bool  # whether an earlier row is the same layer, with the same parameters
    origin: Origin | None = None


class Trace(NamedTuple):
    """The inputs' rows come first."""

    rows: list[Row]
    outputs: list[int]
    trainable: int
    frozen: int

    @classmethod
    def of(
        cls, inputs: Mapping[str, Value], visits: Sequence[Visit], outputs: Sequence[Value], trainable: int, frozen: int
    ) -> Trace:
        rows = [Row(name, "Input", [value.shape], 0, [], False) for name, value in inputs.items()]
        producers, seen = {value: number for number, value in enumerate(inputs.values())}, set()
        uses = Counter[str]()
        for origin, kind, parameters, read, written, is_plumbing, identity in visits:
            if is_plumbing:
                producers.update((y, producers[x]) for x, y in zip(read, written, strict=True))
                continue
            is_repeat, sources = identity in seen and parameters > 0, [producers[x] for x in read]
            uses[name := origin.path or "output"] += 1
            name = name if uses[name] == 1 else f"{name} (use {uses[name]})"
            kind = origin.kind if kind.startswith(origin.kind) else f"{origin.kind}: {kind}"
            rows.append(Row(name, kind, [y.shape for y in written], parameters, sources, is_repeat, origin))
            producers.update(dict.fromkeys(written, len(rows) - 1))
            seen.update([identity] * (parameters > 0))
        return cls(rows, [producers[y] for y in outputs], trainable, frozen)
