"""Keras 3 spells a batch norm out, as x * scale + (beta - mean * scale), with scale = rsqrt(variance + eps) * gamma."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from containers.formats.tensorflow_import.table import OPERATIONS
from containers.formats.wiring import layers, shapes
from containers.formats.wiring.arithmetic import add
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Held, Operand, rank_of
from containers.formats.wiring.translation import FileNode
from containers.modules.symbols import Symbol


def with_norms_marked(nodes: Sequence[FileNode]) -> list[FileNode]:
    """The last sum of each such formula also gets the formula's terms as inputs."""
    producers = {node.label: node for node in nodes}

    def inputs(name: str, operation: str, count: int) -> Sequence[str]:
        node = producers.get(name)
        return node.inputs if node and (node.operation, len(node.inputs)) == (operation, count) else [""] * count

    def terms(name: str) -> list[str]:
        product, shift = inputs(name, "AddV2", 2)
        (x, scale), (beta, taken) = inputs(product, "Mul", 2), inputs(shift, "Sub", 2)
        (mean, same_scale), (root, gamma) = inputs(taken or shift, "Mul", 2), inputs(scale, "Mul", 2)
        if not beta:  # then the shift is -mean * scale
            (mean,) = inputs(mean, "Neg", 1)
        variance, eps = inputs(inputs(root or scale, "Rsqrt", 1)[0], "AddV2", 2)
        return [x, eps, beta, mean, variance, gamma] if variance and mean and same_scale == scale else []

    return [node._replace(inputs=(*node.inputs, *terms(node.label))) for node in nodes]


@OPERATIONS.of("AddV2")
def _add(w: Wiring, a: Operand, b: Operand, *terms: Any) -> Any:
    return (terms and _batch_norm(w, *terms)) or add(w, a, b)


def _batch_norm(w: Wiring, x: Any, eps: Any, beta: Any, mean: Any, variance: Any, gamma: Any) -> Any:
    """None unless they are weights for the last axis. A layer norm has the same formula, but computes its own."""
    if not isinstance(x, Symbol) or rank_of(x) < 2 or not isinstance(eps, np.ndarray) or eps.ndim or eps < 0:
        return None
    channels, vectors = x.shape[-1], [own for own in (gamma, beta, mean, variance) if own is not None]
    if not all(
        isinstance(own, Held) and own.shape == (*[1] * (rank_of(x) - 1), channels)[-rank_of(own) :] for own in vectors
    ):
        return None

    def vector(own: Any, neutral: int = 0) -> Any:
        if own is None:
            return Held.of("", np.full(channels, neutral, x.dtype), requires_grad=False)
        return shapes.reshape(w, own, (channels,))

    state = vector(gamma, 1), vector(beta), vector(mean), vector(variance), float(eps)
    name = w.label.partition("/batchnorm")[0]
    return layers.with_channels_last(w, x, lambda images: layers.batch_norm(w, images, *state, name=name))
