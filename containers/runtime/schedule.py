"""When each node runs.

A program is a series of acts. An act is some phases of kernel calls, which threads work through with a barrier after
each and no Python in between, then the nodes that need the interpreter, side by side. Those wait until no kernel can
go ahead, so that as many as possible meet in one act.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from containers.graph.graph import Call, Node
from containers.graph.values import Array, DType, Shape, Spec
from containers.graph.views import Region, View
from containers.kernels.compiler import Binding
from containers.runtime.layout import Layouts

_SHARE = 10_000  # nanoseconds of work that justify a thread of their own
_HEAVY = 100_000  # a node that gives each thread this much needs no company in its phase

Moment = tuple[int, int]  # an act, and a phase within it


@dataclass
class Act:
    phases: list[list[tuple[Node, Call]]] = field(default_factory=list)
    interpreted: list[Node] = field(default_factory=list)


class _NodeCode:
    """The `Emitter` for one node."""

    def __init__(self, node: Node, threads: int, constants: dict[Region, Array]) -> None:
        self.threads, self.cost = threads, node.op.cost(node)
        self.calls: list[Call] = []
        self.is_interpreted = False
        self._constants = constants

    @property
    def shares(self) -> int:
        return max(1, min(self.threads, math.floor(self.cost / _SHARE)))

    def call(self, binding: Binding, items: int = 1, *, cost: float | None = None, scratch: int = 0) -> None:
        self.calls.append(Call(binding, items, self.cost if cost is None else cost, scratch))

    def interpret(self) -> None:
        self.is_interpreted = True

    def temporary(self, shape: Shape, dtype: DType) -> View:
        return View.fresh(Spec(shape, dtype))

    def constant(self, array: Array) -> View:
        view = self.temporary(array.shape, array.dtype)
        self._constants[view.region] = np.ascontiguousarray(array)
        return view


def schedule(layouts: Layouts, threads: int, constants: dict[Region, Array]) -> list[Act]:
    """Light nodes run as early as they can, so small branches go side by side. Heavy ones are split over all threads
    and run in the graph's order, which keeps few values alive and those in cache."""
    acts: defaultdict[int, Act] = defaultdict(Act)
    ready: dict[object, Moment] = {}  # for values, and for the regions of state
    unread: dict[object, Moment] = {}  # when their readers so far have ended
    heavy_phase: dict[int, int] = {}  # per act: where the last heavy node ends
    barrier = latest = (0, 0)
    for node in layouts.nodes:
        views = [value and layouts.views[value] for value in (*node.inputs, *node.outputs)]
        code = _NodeCode(node, threads, constants)
        if node.op.has_kernel(node):
            node.op.emit(code, *views)
        else:
            code.interpret()

        read = [key for value in node.operands for key in (value, layouts.views[value].region)]
        changed = [view.region for position in node.op.mutates if (view := views[position])]
        waits = [barrier, *(ready.get(key, barrier) for key in read)]
        waits += [unread.get(key, barrier) for key in (*changed, layouts.overwrites.get(node))]
        act, phase = latest if node.op.is_barrier else max(waits)

        if code.is_interpreted:
            acts[act].interpreted.append(node)
            end = (act + 1, 0)
        else:
            is_heavy = code.cost >= _HEAVY * threads
            if code.calls and not changed:  # an update runs at once, while its gradient is in cache
                phase = max(phase, heavy_phase.get(act, 0) - (not is_heavy))
                if is_heavy:
                    heavy_phase[act] = phase + len(code.calls)
            phases, end = acts[act].phases, (act, phase + len(code.calls))
            phases += [[] for _ in range(end[1] - len(phases))]
            for offset, call in enumerate(code.calls):
                phases[phase + offset].append((node, call))

        ready.update(dict.fromkeys((*node.outputs, *changed), end))
        unread.update((key, max(end, unread.get(key, end))) for key in read)
        latest = max(latest, end)
        barrier = end if node.op.is_barrier else barrier
    return [acts[index] for index in sorted(acts)]
