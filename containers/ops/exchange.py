"""Operations that involve another process."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.graph import Emitter, Graph, Node, Op
from containers.graph.values import HOST, INT64, Array, Spec, Value
from containers.graph.views import View, dense_strides
from containers.kernels.signals import announce, wait_for
from containers.ops.aliasing import Window
from parallel import Aborted


class _Elsewhere(Op):
    """The runtime carries it out."""

    can_fail = True

    def compute(self, *inputs: Any) -> list[Array]:
        raise TypeError(f"{type(self).__name__} needs an engine")

    def has_kernel(self, node: Node) -> bool:
        return False


@dataclass(frozen=True)
class Send(_Elsewhere):
    """All that one worker has for another in one round, as one message. It does not wait."""

    peer: int
    round: int
    halved: tuple[bool, ...]  # which inputs travel as bfloat16

    is_barrier = True

    def infer(self, *inputs: Value) -> list[Spec]:
        return []

    def encode(self, arrays: list[Array]) -> list[Array]:
        return [_to_bfloat16(x) if is_halved else x for x, is_halved in zip(arrays, self.halved, strict=True)]


def _to_bfloat16(x: Array) -> Array:
    """The upper half of each float32, rounded to the nearest even."""
    bits = x.view(np.uint32)
    return np.where(np.isnan(x), 0x7FC0, (bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(np.uint16)


@dataclass(frozen=True)
class Receive(_Elsewhere):
    peer: int
    round: int
    specs: tuple[Spec, ...]

    is_barrier = True

    def infer(self) -> tuple[Spec, ...]:
        return self.specs

    def decode(self, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arrays, self.specs, strict=True)
        return [x if x.dtype == dtype else (x.astype(np.uint32) << 16).view(dtype) for x, (_, dtype) in pairs]


@dataclass(frozen=True)
class Slots(Window):
    """Arrays within the bytes of a mailbox. What has four axes is nearly always an image, and lies channels-last."""

    starts: tuple[int, ...]
    specs: tuple[Spec, ...]

    def infer(self, mailbox: Value, *_: Value) -> tuple[Spec, ...]:
        return self.specs

    def compute(self, *inputs: Array) -> list[Array]:
        raise Aborted  # this is asked only why a wait has failed

    def look(self, x: View) -> list[View]:
        return [
            View(x.region, shape, dtype, dense_strides(shape, len(shape) == 4), start // dtype.itemsize)
            for start, (shape, dtype) in zip(self.starts, self.specs, strict=True)
        ]


@dataclass(frozen=True)
class Collect(Slots):
    """Wait for a message in a mailbox, and read it where it lies. The second input is the call's number."""

    message: int

    is_barrier = True

    def emit(self, code: Emitter, *views: View) -> None:
        code.call(wait_for(views[0]._replace(dtype=INT64).pointer, views[1].pointer, self.message))


@dataclass(frozen=True)
class Announce(_Elsewhere):
    message: int

    is_barrier = True

    def infer(self, mailbox: Value, call: Value) -> list[Spec]:
        return []

    def has_kernel(self, node: Node) -> bool:
        return True

    def cost(self, node: Node) -> float:
        return 0

    def emit(self, code: Emitter, mailbox: View, call: View) -> None:
        code.call(announce(mailbox._replace(dtype=INT64).pointer, call.pointer, self.message))


@dataclass(frozen=True, eq=False)
class Delegate(_Elsewhere):
    """A graph without state, which runs as one task of the engine."""

    graph: Graph

    def infer(self, *inputs: Value) -> list[Spec]:
        return [value.spec for value in self.graph.outputs]

    @functools.cached_property
    def needs_gpu(self) -> bool:
        return any(node.op.device != HOST for node in self.graph.nodes)
