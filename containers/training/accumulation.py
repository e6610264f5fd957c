"""What the driver keeps of the steps since the last update. Dense gradients stay on the workers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from containers.graph.pieces import Piece
from containers.graph.values import Array, Spec
from containers.training.updating import Pending


class Accumulation:
    def __init__(self) -> None:
        self.steps, self.count = 0, 0.0
        self._rows: defaultdict[Piece, list[tuple[Array, Array, float]]] = defaultdict(list)

    def add(self, count: float, pieces: Sequence[Piece], arrays: Sequence[Array]) -> None:
        """`arrays` has the ids and the values of each piece's sparse gradient."""
        self.steps, self.count = self.steps + 1, self.count + count
        for piece, ids, values in zip(pieces, arrays[::2], arrays[1::2], strict=True):
            self._rows[piece].append((ids, values, count))

    @property
    def pending(self) -> Pending:
        specs = {
            piece: Spec((sum(len(ids) for ids, _, _ in own), own[0][1].shape[1]), own[0][1].dtype)
            for piece, own in self._rows.items()
        }
        return tuple(specs.items())

    def sparse_means(self) -> list[Array]:
        arrays: list[Array] = []
        for own in self._rows.values():
            parts = [(ids, values * (count / (self.count or 1))) for ids, values, count in own]
            arrays += map(np.concatenate, zip(*parts, strict=True))
        return arrays
