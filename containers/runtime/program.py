"""A graph compiled for one process: everything about it that does not change from call to call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from containers.graph.graph import Call, Graph, Node, Origin
from containers.graph.stored import aligned_empty
from containers.graph.values import Array, DType, Shape, Value
from containers.graph.views import Region, View
from containers.kernels.crew import ARGUMENTS, POSITION, RELOCATION_WORDS
from containers.kernels.grid import round_up
from containers.kernels.machine import CACHE_LINE
from containers.kernels.pointers import Pointer
from containers.ops.updates import GRADIENT, Update
from containers.passes.optimize import optimize_site
from containers.runtime.cache import VALUE_BYTES
from containers.runtime.layout import Layouts
from containers.runtime.memory import BYTE, plan_offsets
from containers.runtime.schedule import Act, Schedule, regions_of
from containers.runtime.stopwatch import Sheet, Stopwatch
from containers.runtime.team import Job, Tasks
from parallel import Fingerprint, Shipped

ARENA, KEPT, EXTERNAL = range(3)  # the arrays that a pass brings; EXTERNAL + i is input or output i
# Which of those arrays, or a bound one, or the region of an object; then an offset, shape, dtype and strides in bytes.
type Place = tuple[int | Array | Region, int, Shape, DType, Shape]


class Tables:
    """A program's words for one pass to fill addresses into, and what its prelude has made. Passes reuse them."""

    def __init__(self, program: Program) -> None:
        self.words, self.arrays = program.words.copy(), np.zeros(EXTERNAL + len(program.external), np.int64)
        scratch = program.scratch_start, program.scratch_bytes
        self.sheet = Sheet(program.origins)
        self.jobs = [
            Job(tasks, self.words, self.sheet.times[row:], self.arrays, scratch) if tasks else None
            for (tasks, _), row in zip(program.acts, program.first_rows, strict=True)
        ]
        self.kept = aligned_empty((program.kept_bytes,), BYTE)
        self.arrays[KEPT] = id(self.kept)
        self.prepared_for: int | None = None


class Program:
    """It is bound to the arrays of its state, so those must stay where they are. A `Frame` runs it.

    If the graph has fixed weights, the first `prelude` acts run only when its owner has changed `weights_stamp`.
    """

    def __init__(
        self, graph: Graph, state: Mapping[Any, Array], threads: int, strides: Mapping[int, Shape] | None = None
    ) -> None:
        graph = optimize_site(graph)
        layouts = Layouts(graph, strides or {})
        schedule = Schedule(layouts, threads)
        self.views, self.threads, self.weights_stamp = layouts.views, threads, 0
        self.external = {view.region: position for position, view in enumerate(layouts.external)}
        self.input_count, self.output_specs = len(graph.inputs), [value.spec for value in graph.outputs]
        self.bound = schedule.constants | {self.views[value].region: state[key] for key, value in graph.state.items()}
        self.idle_tables: list[Tables] = []
        self.shipped: dict[Node, tuple[Fingerprint, list[Shipped]]] = {}  # the branches of each act

        self.nodes_by_arguments: dict[int, Node] = {}
        self._words: list[int | Pointer] = []
        self._lifetimes: dict[Region, tuple[int, int]] = {}
        self._time = self.scratch_bytes = 0
        self.origins: list[Origin] = []  # of the rows of a sheet of times
        self.first_rows: list[int] = []  # for each act's tasks
        self.row_of: dict[Node, int] = {}  # for interpreted nodes
        self.acts = [self._add_act(act) for act in schedule.prelude]
        self.prelude, prelude_end = len(self.acts), self._time
        self.acts += [self._add_act(act) for act in schedule.acts]

        kept = {region: (0, 0) for region, (first, last) in self._lifetimes.items() if first <= prelude_end < last}
        kept_offsets, self.kept_bytes = plan_offsets(kept)
        self.offsets, self.scratch_start = plan_offsets(
            {r: life for r, life in self._lifetimes.items() if r not in kept}
        )
        self.arena_bytes = self.scratch_start + threads * self.scratch_bytes
        # For each region that is not bound: which of a pass's arrays has it, and where.
        self._homes: dict[object, tuple[int, int]] = {region: (ARENA, start) for region, start in self.offsets.items()}
        self._homes.update((region, (KEPT, start)) for region, start in kept_offsets.items())
        self._homes.update((region, (EXTERNAL + position, 0)) for region, position in self.external.items())
        self._places: dict[Value, Place] = {}
        self._link()

    @property
    def nbytes(self) -> int:
        return len(self.views) * VALUE_BYTES + self.kept_bytes

    def peak_bytes(self) -> tuple[int, int]:
        """The most that activations take at once, and the most that the parameters' gradients do."""
        updates = [node for node in self.nodes_by_arguments.values() if isinstance(node.op, Update)]
        gradients = {self.views[value].region for node in updates if (value := node.inputs[GRADIENT])}
        values, changes = {view.region for view in self.views.values()}, np.zeros((self._time + 2, 3), np.int64)
        for region in self.offsets:
            (first, last), kind = self._lifetimes[region], 1 if region in gradients else 0 if region in values else 2
            changes[first, kind] += region.nbytes
            changes[last + 1, kind] -= region.nbytes
        activations, gradient_bytes, _ = changes.cumsum(0).max(0).tolist()
        return min(activations, self.arena_bytes - gradient_bytes), gradient_bytes

    def place_of(self, value: Value) -> Place:
        return self._places.get(value) or self._places.setdefault(value, self._place(self.views[value]))

    def _place(self, view: View) -> Place:
        source: int | Array | Region
        start = view.offset * view.dtype.itemsize
        if view.dtype.hasobject:
            source = view.region
        elif not view.size:
            source, start = np.empty(0, BYTE), 0
        elif view.region in self._homes:
            source, start = self._homes[view.region][0], self._homes[view.region][1] + start
        else:
            source = self.bound[view.region]
        return source, start, view.shape, view.dtype, tuple(stride * view.dtype.itemsize for stride in view.strides)

    def lease_tables(self, arena: Array, stopwatch: Stopwatch) -> Tables:
        try:
            tables = self.idle_tables.pop()
        except IndexError:
            stopwatch.track((tables := Tables(self)).sheet)
        tables.arrays[ARENA] = id(arena)
        return tables

    def _add_act(self, act: Act) -> tuple[Tasks | None, list[Node]]:
        phases = [self._add_phase(calls) for calls in act.phases]
        self._time += 1
        for node in act.interpreted:
            for value in (*node.operands, *node.outputs):
                if value.dtype != object:
                    self._touch(self.views[value].region, self._time)
        tasks = Tasks(phases, self.threads) if phases else None
        self.first_rows.append(len(self.origins))
        self.origins += (
            [self.nodes_by_arguments[at].origin for at in tasks.table[:, ARGUMENTS].tolist()] if tasks else []
        )
        self.row_of.update((node, row) for row, node in enumerate(act.interpreted, len(self.origins)))
        self.origins += [node.origin for node in act.interpreted]
        return tasks, act.interpreted

    def _add_phase(self, calls: list[tuple[Node, Call]]) -> list[tuple[Call, int]]:
        self._time += 1
        placed = []
        for node, call in calls:
            placed.append((call, len(self._words)))
            self.nodes_by_arguments[len(self._words)] = node
            self._words += call.binding.words
            self.scratch_bytes = max(self.scratch_bytes, round_up(call.scratch, CACHE_LINE))
            for region in regions_of(call):
                self._touch(region, self._time - call.may_overlap)
        return placed

    def _touch(self, region: Region, since: int) -> None:
        if region not in self.bound and region not in self.external:
            self._lifetimes[region] = min(self._lifetimes.get(region, (since,))[0], since), self._time

    def _link(self) -> None:
        addresses: dict[object, int] = {region: array.ctypes.data for region, array in self.bound.items()}
        words, late = [], []
        for position, word in enumerate(self._words):
            if isinstance(word, Pointer):
                region, offset = word.buffer, word.offset * word.dtype.itemsize
                if home := self._homes.get(region):
                    late.append((position, home[0], home[1] + offset))
                word = addresses[region] + offset if region in addresses else 0
            words.append(word)
        relocations = np.array(late, np.int64).reshape(-1, RELOCATION_WORDS)
        native = [tasks for tasks, _ in self.acts if tasks]
        starts = np.searchsorted(relocations[:, POSITION], [tasks.table[:, ARGUMENTS].min() for tasks in native[1:]])
        for tasks, own in zip(native, np.split(relocations, starts), strict=False):
            tasks.relocations = own
        self.words = np.array(words, np.int64)
        del self._words
