"""Streaming a Ray Dataset."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Array
from containers.training.data.arrays import ArraySource
from containers.training.data.columns import Columns, Selection, names_of
from containers.training.data.execution import Execution, require_ray, require_room
from containers.training.data.numbers import is_a
from containers.training.data.source import Pass, ShuffleKey, Source
from parallel import Engine

_SHUFFLED_BATCHES, _PLAIN_BATCHES = 64, 4  # per window


class DatasetSource(Source):
    """Blocks are cut again into windows of whole batches, so nothing depends on where they begin and end."""

    def __init__(self, columns: Columns, name: str, size: int, engine: Engine, labelled: bool) -> None:
        require_ray(name)
        require_room(columns.table, name, engine.room_for_ray_tasks())
        self._columns, self._name, self._size, self._engine, self._is_labelled = columns, name, size, engine, labelled
        self._selection: Selection | None = None
        self._execution: Execution | None = None
        self._dataset = columns.table
        self.rows = self._dataset._meta_count()
        if self.rows == 0:
            raise ValueError(f"{name} has no rows")
        self.batches = None if self.rows is None else -(-self.rows // size)
        # After a function of the user's, the columns are known only from the first block.
        if (schema := self._dataset.schema(fetch_if_missing=False)) is not None:
            self._selection = Selection(columns, schema.names, name, labelled)
            if is_a(schema.base_schema, "pyarrow", "Schema"):
                import pyarrow as pa

                # Not `empty_table`, which fails on tensor columns.
                self._selection.read(pa.table({column.name: pa.nulls(0, column.type) for column in schema.base_schema}))
            if len(self._selection.needed) < len(schema.names):
                self._dataset = self._dataset.select_columns(self._selection.needed)

    def read(self, key: ShuffleKey, private: bool) -> Pass:
        require_ray(self._name)
        self._execution = Execution(self._dataset, self._engine.room_for_ray_tasks())
        rows = self._size * (_PLAIN_BATCHES if key is None else _SHUFFLED_BATCHES)
        with contextlib.closing(self._execution):
            for number, window in enumerate(self._windows(self._execution.blocks(), rows)):
                source = ArraySource(window, self._name, self._size)
                yield from source.read(None if key is None else (*key, number), private)

    def _windows(self, blocks: Iterator[Any], rows: int) -> Iterator[Any]:
        pieces: list[dict[Any, Array]] = []
        shapes: dict[Any, tuple[int, ...]] = {}
        seen = 0
        for block in filter(len, blocks):
            if self._selection is None:
                self._selection = Selection(self._columns, names_of(block), self._name, self._is_labelled)
            arrays, start = self._selection.read(block, seen), 0
            for column, array in arrays.items():
                if shapes.setdefault(column, array.shape[1:]) != array.shape[1:]:
                    raise ShapeError(
                        f"the rows of column {column!r} of {self._name} differ in shape: {shapes[column]} in row 0,"
                        f" but {array.shape[1:]} in row {seen}; pad them to one shape"
                    )
            while count := min(rows - seen % rows, len(block) - start):
                pieces.append({column: array[start : start + count] for column, array in arrays.items()})
                start, seen = start + count, seen + count
                if seen % rows == 0:
                    yield self._selection.arrange(_drain(pieces))
        if self._selection is None or not seen:
            raise ValueError(f"{self._name} has no rows")
        if pieces:
            yield self._selection.arrange(_drain(pieces))

    def interrupt(self) -> None:
        if self._execution is not None:
            self._execution.close()


def _drain(pieces: list[dict[Any, Array]]) -> dict[Any, Array]:
    joined = {column: np.concatenate([piece[column] for piece in pieces]) for column in pieces[0]}
    pieces.clear()
    return joined
