"""What the driver keeps of the steps since the last update. Dense gradients stay on the workers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from containers.graph.pieces import Piece
from containers.graph.values import Array, Spec
from containers.training.updating import Pending


class Accumulation:
    """Sparse gradients are kept by their table's key and its own row numbers, so they outlast a placement."""

    def __init__(self, steps: int = 0, count: float = 0.0) -> None:
        self.steps, self.count = steps, count
        self.rows: defaultdict[int, list[tuple[Array, Array, float]]] = defaultdict(list)

    def add(self, count: float, pieces: Sequence[Piece], arrays: Sequence[Array]) -> None:
        """`arrays` has the ids and the values of each piece's sparse gradient."""
        self.steps, self.count = self.steps + 1, self.count + count
        tables = defaultdict(list)
        for piece, ids, values in zip(pieces, arrays[::2], arrays[1::2], strict=True):
            tables[piece.key].append((np.where(ids < 0, -1, ids + piece.span.start) if piece.span else ids, values))
        for key, fragments in tables.items():
            self.rows[key].append((*_as_one(fragments), count))

    @property
    def pending(self) -> Pending:
        return tuple(
            (key, Spec((sum(len(ids) for ids, _, _ in own), own[0][1].shape[1]), own[0][1].dtype))
            for key, own in self.rows.items()
        )

    def sparse_means(self) -> list[Array]:
        arrays: list[Array] = []
        for own in self.rows.values():
            parts = [(ids, values * (count / (self.count or 1))) for ids, values, count in own]
            arrays += map(np.concatenate, zip(*parts, strict=True))
        return arrays


def _as_one(fragments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Each fragment of a table has a row for every id, with -1 for the ids that it does not hold."""
    if len(fragments) == 1:
        return fragments[0]
    ids, values = map(np.concatenate, zip(*fragments, strict=True))
    held = np.argsort(ids < 0, stable=True)[: len(fragments[0][0])]
    return ids[held], values[held]
