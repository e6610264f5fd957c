"""Lookup tables."""

from typing import Any

from containers.graph.errors import ShapeError
from containers.graph.stored import Parameter
from containers.graph.structures import flatten
from containers.graph.values import INT64, Spec, Value
from containers.kernels import bags
from containers.modules.axes import named
from containers.modules.linear import FLOAT32
from containers.modules.module import Module
from containers.modules.randomness import normal_fill
from containers.modules.settings import whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.aliasing import reshaped
from containers.ops.bags import EvenOffsets, PoolBags
from containers.ops.copy import cast
from containers.ops.rows import Lookup

_MODES = {"sum": bags.SUM, "mean": bags.MEAN, "max": bags.MAX}


class Embedding(Module):
    """A row of `weight` for each integer id. The row `padding_idx` starts at zero, and gets no gradient.

    With `sparse`, the gradient holds only the rows that were read, and optimizers update only those.
    """

    keeps_axes = False

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, sparse: bool = False
    ) -> None:
        self.num_embeddings, self.embedding_dim = (
            whole("num_embeddings", num_embeddings),
            whole("embedding_dim", embedding_dim, 0),
        )
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx={padding_idx} is no row of a table of {num_embeddings}")
        self.padding_idx, self.sparse = None if padding_idx is None else padding_idx % num_embeddings, sparse
        width, row = self.embedding_dim, self.padding_idx
        zeros = range(0) if row is None else range(row * width, (row + 1) * width)
        self.weight = Parameter.planned(Spec((self.num_embeddings, width), FLOAT32), normal_fill(zeros))

    def _lookup(self, tracer: Tracer, ids: Any) -> tuple[Lookup, Value, Value]:
        """The operation, the table, and the ids in one axis."""
        lookup = Lookup(self.sparse, self.padding_idx, one_array(ids).dtype.kind == "u")
        return lookup, tracer.read(self.weight), _flat_integers(tracer, ids, "ids")

    def lower(self, tracer: Tracer, x: Any) -> Value:
        rows = tracer.graph.add(*self._lookup(tracer, x))
        return named(reshaped(tracer.graph, rows, (*x.shape, rows.shape[1])), x.axes and (*x.axes, None))


def _flat_integers(tracer: Tracer, x: Value, name: str) -> Value:
    if x.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, but have dtype {x.dtype}, in which large ones are not exact")
    return reshaped(tracer.graph, cast(tracer.graph, x, INT64), (x.size,))


class EmbeddingBag(Embedding):
    """The "sum", "mean" or "max" of the rows of each bag of ids. `padding_idx` is left out of its bag.

    The input is (N, L) ids, or a pair: all ids in one axis, and the offset at which each bag starts.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        sparse: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, sparse=sparse)
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {list(_MODES)}, not {mode!r}")
        self.mode = mode

    def lower(self, tracer: Tracer, x: Any) -> Value:
        parts = flatten(x)[0]
        if [part.rank for part in parts] not in ([2], [1, 1]):
            raise ShapeError(f"expects (N, L) ids, or flat ids and offsets, but got {[part.shape for part in parts]}")
        lookup, table, ids = self._lookup(tracer, parts[0])
        offsets = (
            _flat_integers(tracer, parts[1], "offsets") if parts[1:] else tracer.graph.add(EvenOffsets(*parts[0].shape))
        )
        return tracer.graph.add(PoolBags(lookup, _MODES[self.mode]), table, ids, offsets)
