"""When each node runs.

A program is a series of acts. An act is some phases of kernel calls, which threads work through with no Python in
between, then the nodes that need the interpreter, side by side. Those wait until no kernel can go ahead, so that as
many as possible meet in one act.

Like branches thus share their phases, whatever their widths: a phase of a thousand small products is one batched
operation, at a few nanoseconds per call.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from containers.graph.graph import Call, Node
from containers.graph.values import Array, DType, Shape, Spec
from containers.graph.views import Region, View
from containers.kernels.compiler import Binding
from containers.kernels.pointers import Pointer
from containers.runtime.layout import Layouts

_SHARE = 6_000  # nanoseconds of work that justify a thread of their own
_HEAVY = 100_000  # a node that gives each thread this much needs no company in its phase

Moment = tuple[int, int]  # an act, and a phase within it


@dataclass
class Act:
    phases: list[list[tuple[Node, Call]]] = field(default_factory=list)
    interpreted: list[Node] = field(default_factory=list)


def regions_of(call: Call) -> Iterator[Region]:
    return (word.buffer for word in call.binding.words if isinstance(word, Pointer) and isinstance(word.buffer, Region))


class Schedule:
    """`prelude` has the work that depends on fixed values alone, and `acts` the rest."""

    def __init__(self, layouts: Layouts, threads: int) -> None:
        self.threads, self.constants = threads, dict(layouts.constants)
        self.fixed = {layouts.views[value].region for value in layouts.fixed}
        prelude, main = _Timeline(layouts, threads), _Timeline(layouts, threads)
        for node in layouts.nodes:
            code = _NodeCode(node, self)
            if node.op.has_kernel(node):
                node.op.emit(code, *[value and layouts.views[value] for value in (*node.inputs, *node.outputs)])
            else:
                code.interpret()
            if code.is_interpreted:
                code.calls.clear()
            if node.outputs and node.outputs[0] in layouts.fixed:
                prelude.add(node, code.calls, code.is_interpreted)
                continue
            if early := code.take_fixed_calls():
                prelude.add(node, early, False)
            main.add(node, code.calls, code.is_interpreted)
        self.prelude, self.acts = prelude.acts(), main.acts()


class _NodeCode:
    """The `Emitter` for one node."""

    def __init__(self, node: Node, schedule: Schedule) -> None:
        self.threads, self._cost, self._schedule = schedule.threads, node.op.cost(node), schedule
        self.calls: list[Call] = []
        self.is_interpreted = False
        self._temporaries: set[Region] = set()

    @property
    def shares(self) -> int:
        return max(1, min(self.threads, math.floor(self._cost / _SHARE)))

    def call(self, binding: Binding, items: int = 1, *, cost: float | None = None, scratch: int = 0) -> None:
        self.calls.append(Call(binding, items, self._cost if cost is None else cost, scratch))

    def is_fixed(self, view: View) -> bool:
        return view.region in self._schedule.fixed

    def interpret(self) -> None:
        self.is_interpreted = True

    def temporary(self, shape: Shape, dtype: DType) -> View:
        view = View.fresh(Spec(shape, dtype))
        self._temporaries.add(view.region)
        return view

    def constant(self, array: Array) -> View:
        view = self.temporary(array.shape, array.dtype)
        self._schedule.constants[view.region] = np.ascontiguousarray(array)
        return view

    def take_fixed_calls(self) -> list[Call]:
        """Remove the first calls, for as long as they only turn fixed values into temporaries."""
        fixed, taken = self._schedule.fixed, []
        while fixed and self.calls and all(r in fixed or r in self._temporaries for r in regions_of(self.calls[0])):
            taken.append(self.calls.pop(0))
        return taken


class _Timeline:
    """Light nodes run as early as they can, so small branches go side by side. Heavy ones are split over all threads
    and run in the graph's order, which keeps few values alive and those in cache."""

    def __init__(self, layouts: Layouts, threads: int) -> None:
        self._layouts, self._heavy, self._is_shared = layouts, _HEAVY * threads, threads > 1
        self._acts: defaultdict[int, Act] = defaultdict(Act)
        self._ready: dict[object, Moment] = {}  # for values, and for the regions of state
        self._unread: dict[object, Moment] = {}  # when their readers so far have ended
        self._heavy_until: dict[int, int] = {}  # per act: the phase after the last heavy node
        self._ranks: dict[object, int] = {}  # for modules in order, their nodes, and the regions that they read first
        self._barrier = self._latest = (0, 0)

    def acts(self) -> list[Act]:
        """Threads take a phase's calls from left to right. In the order of their modules, a branch's forward pass,
        backward pass and update all fall to one thread, whose cache has its data."""
        for act in self._acts.values():
            for phase in act.phases:
                phase.sort(key=lambda entry: self._ranks[entry[0]])
        return [self._acts[index] for index in sorted(self._acts)]

    def add(self, node: Node, calls: list[Call], is_interpreted: bool) -> None:
        views, barrier = self._layouts.views, self._barrier
        read = [key for value in node.operands for key in (value, views[value].region)]
        changed = [views[value].region for position in node.op.mutates if (value := node.inputs[position])]
        waits = [barrier, *(self._ready.get(key, barrier) for key in read)]
        waits += [self._unread.get(key, barrier) for key in (*changed, self._layouts.overwrites.get(node))]
        act, phase = self._latest if node.op.is_barrier else max(waits)

        rank = self._ranks.setdefault(changed[0] if changed else node.origin.path, len(self._ranks))
        self._ranks[node] = rank
        self._ranks.update(
            {views[value].region: rank for value in node.operands if views[value].region not in self._ranks}
        )

        if is_interpreted:
            self._acts[act].interpreted.append(node)
            end = (act + 1, 0)
        else:
            if calls and not changed:  # an update runs at once, while its gradient is in cache
                is_heavy = sum(call.cost for call in calls) >= self._heavy
                # A node that is only held back to keep the order may start as soon as a thread is free.
                if (later := self._heavy_until.get(act, 0) - (not is_heavy)) > phase:
                    phase, calls[0] = later, calls[0]._replace(may_overlap=self._is_shared)
                if is_heavy:
                    self._heavy_until[act] = phase + len(calls)
            end = (act, phase + len(calls))
            for index, call in enumerate(calls, phase):
                phases = self._acts[act].phases
                phases += [[] for _ in range(index + 1 - len(phases))]
                phases[index].append((node, call))

        self._ready.update(dict.fromkeys((*node.outputs, *changed), end))
        self._unread.update((key, max(end, self._unread.get(key, end))) for key in read)
        self._latest = max(self._latest, end)
        self._barrier = end if node.op.is_barrier else barrier
