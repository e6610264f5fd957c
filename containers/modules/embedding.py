"""The lookup table."""

from typing import Any

from containers.graph.stored import Parameter
from containers.graph.values import INT64, Spec, Value
from containers.modules.linear import FLOAT32
from containers.modules.module import Module
from containers.modules.randomness import normal_fill
from containers.modules.settings import whole
from containers.modules.tracing import Tracer, one_array
from containers.ops.aliasing import reshaped
from containers.ops.copy import cast
from containers.ops.rows import Lookup


class Embedding(Module):
    """A row of `weight` for each integer id. The row `padding_idx` starts at zero, and gets no gradient.

    With `sparse`, the gradient holds only the rows that were read, and optimizers update only those.
    """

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
        self.weight = Parameter.planned(
            Spec((self.num_embeddings, self.embedding_dim), FLOAT32), normal_fill(self.padding_idx)
        )

    def lower(self, tracer: Tracer, x: Any) -> Value:
        if one_array(x).dtype.kind not in "iu":
            raise TypeError(f"ids must be integers, but have dtype {x.dtype}, in which large ones are not exact")
        graph, table = tracer.graph, tracer.read(self.weight)
        rows = graph.add(
            Lookup(self.sparse, self.padding_idx, x.dtype.kind == "u"),
            table,
            reshaped(graph, cast(graph, x, INT64), (x.size,)),
        )
        return reshaped(graph, rows, (*x.shape, table.shape[1]))
