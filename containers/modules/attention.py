"""Multi-head attention."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.sizes import Size, differ
from containers.graph.stored import Parameter
from containers.graph.values import Spec, Value
from containers.modules.activations import along
from containers.modules.axes import broadcast, permuted
from containers.modules.basic import dropped_out
from containers.modules.linear import FLOAT32, Linear, affine
from containers.modules.merges import labelled
from containers.modules.module import Module
from containers.modules.randomness import constant_fill, uniform_fill
from containers.modules.settings import real, whole
from containers.modules.tracing import Tracer
from containers.ops.aliasing import Split, reshaped
from containers.ops.broadcast import filled_like
from containers.ops.constant import Constant
from containers.ops.copy import cast
from containers.ops.elementwise import Add, IfTied, Multiply
from containers.ops.product import BatchedProduct
from containers.ops.rowwise import MaskedSoftmax


class MultiheadAttention(Module):
    """Attention of one array to itself, or of `(query, key, value)`, which a key padding mask may follow.

    Arrays are (L, N, E), or (N, L, E) with `batch_first`. The mask is (N, S): true for keys to ignore, or floats to
    add to their scores. A query with no key left attends to nothing.

    Unlike PyTorch's, it returns only the output, and takes `is_causal` here.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        is_causal: bool = False,
    ) -> None:
        self.embed_dim, self.num_heads = whole("embed_dim", embed_dim), whole("num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.dropout, self.bias, self.batch_first, self.is_causal = (
            real("dropout", dropout, 1),
            bias,
            batch_first,
            is_causal,
        )
        self.in_proj_weight = Parameter.planned(
            Spec((3 * embed_dim, embed_dim), FLOAT32), uniform_fill(math.sqrt(1.5 / embed_dim))
        )
        self.in_proj_bias = Parameter.planned(Spec((3 * embed_dim,), FLOAT32), constant_fill(0)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False)
        self.out_proj.bias = Parameter.planned(Spec((embed_dim,), FLOAT32), constant_fill(0)) if bias else None

    @property
    def children(self) -> Mapping[str, Module]:
        return {"out_proj": self.out_proj}

    def _set_child(self, name: str, child: Module) -> None:
        if not isinstance(child, Linear):
            raise TypeError(f"out_proj must be a Linear, not a {type(child).__name__}")
        self.out_proj = child

    def lower(self, tracer: Tracer, x: Any) -> Value:
        graph, parts = tracer.graph, [x] * 3 if isinstance(x, Value) else list(labelled(x).values())
        if len(parts) not in (3, 4):
            raise ShapeError(f"takes one array, or query, key, value and perhaps a mask, but got {len(parts)} inputs")
        to_heads = (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)
        query, key, value = (
            permuted(
                graph, reshaped(graph, y, (*y.shape[:2], self.num_heads, self.embed_dim // self.num_heads)), to_heads
            )
            for y in self._projected(tracer, *parts[:3])
        )
        query = graph.add(Multiply(), query, filled_like(graph, query, 1 / math.sqrt(query.shape[3])))
        scores = graph.add(BatchedProduct(transpose_b=True), query, key)
        for mask in self._masks(tracer, scores, parts[3:]):
            scores = graph.add(Add(), *broadcast(graph, [scores, mask], ["the scores", "the mask"]))
        weights = dropped_out(tracer, along(graph, MaskedSoftmax(), scores, 3), self.dropout)
        heads = permuted(graph, graph.add(BatchedProduct(), weights, value), [*map(to_heads.index, range(4))])
        return self.out_proj.lower(tracer, reshaped(graph, heads, (*heads.shape[:2], self.embed_dim)))

    def _projected(self, tracer: Tracer, query: Value, key: Value, value: Value) -> tuple[Value, ...]:
        batch, width = int(not self.batch_first), self.embed_dim
        fits = all(
            x.rank == 3 and not differ((x.shape[batch], x.shape[2]), (query.shape[batch], width))
            for x in (query, key, value)
        )
        if not fits or differ(key.shape, value.shape):
            layout = f"(N, L, {width})" if self.batch_first else f"(L, N, {width})"
            raise ShapeError(f"expects {layout}, but got query {query.shape}, key {key.shape} and value {value.shape}")
        graph, weight, bias = tracer.graph, tracer.read(self.in_proj_weight), tracer.read_optional(self.in_proj_bias)
        if query is key is value:
            return graph.apply(Split(2, (width,) * 3), affine(graph, query, weight, bias))
        weights, biases = (graph.apply(Split(0, (width,) * 3), own) if own else (None,) * 3 for own in (weight, bias))
        return tuple(map(affine, [graph] * 3, (query, key, value), weights, biases, strict=True))

    def _masks(self, tracer: Tracer, scores: Value, given: list[Value]) -> list[Value]:
        """To add to the scores."""
        graph, (batch, _, queries, keys), masks = tracer.graph, scores.shape, []
        for mask in given:
            if differ(mask.shape, (batch, keys)):
                raise ShapeError(f"the key padding mask must have shape {(batch, keys)}, but has {mask.shape}")
            flags = mask if mask.is_float else cast(graph, mask, np.dtype(bool))
            floats = reshaped(graph, cast(graph, flags, scores.dtype), (batch, 1, 1, keys))
            never, true = filled_like(graph, floats, -math.inf), filled_like(graph, floats, 1)
            masks.append(floats if mask.is_float else graph.add(IfTied(), never, floats, true))
        if self.is_causal and not isinstance(queries * keys, Size):
            masks.append(graph.add(Constant(np.triu(np.full((1, 1, queries, keys), -math.inf, scores.dtype), 1))))
        return masks
