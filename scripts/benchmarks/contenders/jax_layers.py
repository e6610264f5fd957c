"""The layers as JAX functions. Arrays are channels-last, and weights are (..., inputs, outputs), as XLA prefers."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..description import Layer, nn


@dataclass(frozen=True)
class Scope:
    """One layer's view of the state, and of what a pass writes: running statistics, and the ids of sparse lookups."""

    state: dict[str, Array]
    written: dict[str, Array]
    prefix: str = ""

    def __getitem__(self, name: str) -> Array:
        return self.state[self.prefix + name]

    def __setitem__(self, name: str, value: Array) -> None:
        self.written[self.prefix + name] = value

    def child(self, index: int) -> Scope:
        return replace(self, prefix=f"{self.prefix}{index}.")


def apply(layer: Layer, scope: Scope, x: Any) -> Array:
    return _LAYERS[layer.kind](scope, x, *layer.arguments, **layer.options)


def _sequential(scope: Scope, x: Any, *children: Layer) -> Array:
    for index, child in enumerate(children):
        x = apply(child, scope.child(index), x)
    return x


def _towers(scope: Scope, inputs: Any, *children: Layer, merge: Layer) -> Array:
    return apply(merge, scope, [apply(child, scope.child(n), inputs[n]) for n, child in enumerate(children)])


def _conv(
    scope: Scope, x: Array, *_: Any, stride: int = 1, padding: Any = 0, groups: int = 1, bias: bool = True
) -> Array:
    weight, axes = scope["weight"], "HW"[: x.ndim - 2]
    sides = [(side, side) for side in ((padding,) * len(axes) if isinstance(padding, int) else padding)]
    layouts = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    y = lax.conv_general_dilated(
        x, weight, (stride,) * len(axes), sides, dimension_numbers=layouts, feature_group_count=groups
    )
    return y + scope["bias"] if bias else y


def _batch_norm(scope: Scope, x: Array, width: int) -> Array:
    rows = x.reshape(-1, width)
    mean, variance = rows.mean(0), rows.var(0)
    scope["running_mean"] = 0.9 * scope["running_mean"] + 0.1 * mean
    scope["running_var"] = 0.9 * scope["running_var"] + 0.1 * variance * len(rows) / (len(rows) - 1)
    return (x - mean) * (scope["weight"] * lax.rsqrt(variance + 1e-5)) + scope["bias"]


def _max_pool(scope: Scope, x: Array, size: int, stride: int | None = None, padding: int = 0) -> Array:
    stride, sides = stride or size, (padding, padding)
    return lax.reduce_window(
        x, -jnp.inf, lax.max, (1, size, size, 1), (1, stride, stride, 1), ((0, 0), sides, sides, (0, 0))
    )


def _adaptive_average(scope: Scope, x: Array, size: int) -> Array:
    rows, height, width, channels = x.shape
    return x.reshape(rows, size, height // size, size, width // size, channels).mean((2, 4))


def _embedding(scope: Scope, ids: Array, *_: int, sparse: bool = False) -> Array:
    rows = scope["weight"][ids]
    if sparse:  # the gradient is taken with respect to zeros added to the rows, not to the whole table
        scope["weight.ids"] = ids
        rows += scope["weight.zeros"]
    return _stored(rows)


def _stored(x: Array) -> Array:
    return jnp.moveaxis(x, 1, -1)


def _logical(x: Array) -> Array:
    return jnp.moveaxis(x, -1, 1)


_LAYERS = {
    "Sequential": _sequential,
    "Towers": _towers,
    "Concat": lambda scope, x, *children: _towers(scope, [x] * len(children), *children, merge=nn.Concatenate()),
    "Concatenate": lambda scope, parts: jnp.concatenate(parts, -1),
    "Linear": lambda scope, x, inputs, outputs: x @ scope["weight"] + scope["bias"],
    "Conv1d": _conv,
    "Conv2d": _conv,
    "BatchNorm2d": _batch_norm,
    "Embedding": _embedding,
    "MaxPool2d": _max_pool,
    "AdaptiveAvgPool2d": _adaptive_average,
    "AdaptiveMaxPool1d": lambda scope, x, size: x.reshape(len(x), size, -1, x.shape[-1]).max(2),
    "ReLU": lambda scope, x: jax.nn.relu(x),
    "Identity": lambda scope, x: x,
    "Flatten": lambda scope, x: _logical(x).reshape(len(x), -1),
    "Permute": lambda scope, x, *dims: _stored(_logical(x).transpose(dims)),
}
