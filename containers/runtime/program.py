"""A graph compiled for one process: everything about it that does not change from call to call."""

from collections.abc import Mapping

import numpy as np

from containers.graph.graph import Call, Graph, Node
from containers.graph.values import Array, Shape
from containers.graph.views import Region
from containers.kernels.grid import round_up
from containers.kernels.machine import CACHE_LINE
from containers.kernels.pointers import Pointer
from containers.passes.optimize import optimize_site
from containers.runtime.layout import Layouts
from containers.runtime.memory import plan_offsets
from containers.runtime.schedule import schedule
from containers.runtime.team import Job, Tasks
from parallel import Shipped


class Tables:
    """A program's words with real addresses in them. They are kept between passes, so a steady call changes few."""

    def __init__(self, program: "Program") -> None:
        self.words = program.words.copy()
        self.jobs = [Job(tasks, self.words) if tasks else None for tasks, _ in program.acts]
        self.addresses = np.zeros(len(program.external), np.int64)  # of the inputs and outputs
        self.arena_address = 0
        self._outside = program.outside

    def point_outside(self) -> None:
        positions, arrays, offsets = self._outside
        self.words[positions] = self.addresses[arrays] + offsets


def _columns(rows: list[tuple[int, ...]], width: int) -> list[Array]:
    return list(np.array(rows, np.int64).reshape(-1, width).T.copy())


class Program:
    """It is bound to the arrays of its state, so those must stay where they are. A `Frame` runs it."""

    def __init__(
        self, graph: Graph, state: Mapping[int, Array], threads: int, strides: Mapping[int, Shape] | None = None
    ) -> None:
        graph = optimize_site(graph)
        layouts = Layouts(graph, strides or {})
        self.views, self.threads = layouts.views, threads
        self.external = {view.region: position for position, view in enumerate(layouts.external)}
        self.input_count, self.output_specs = len(graph.inputs), [value.spec for value in graph.outputs]
        self.fixed = {self.views[value].region: state[key] for key, value in graph.state.items()}
        self.changes_state = any(node.op.mutates for node in graph.nodes)
        self.idle_tables: list[Tables] = []
        self.shipped: dict[Node, Shipped] = {}

        self.nodes_by_arguments: dict[int, Node] = {}
        self._words: list[int | Pointer] = []
        self._lifetimes: dict[Region, tuple[int, int]] = {}
        self._time = self.scratch_bytes = 0
        self.acts: list[tuple[Tasks | None, list[Node]]] = []
        for act in schedule(layouts, threads, self.fixed):
            phases = [self._add_phase(calls) for calls in act.phases if calls]
            self.acts.append((Tasks(phases, threads) if phases else None, act.interpreted))
            self._time += 1
            for node in act.interpreted:
                for value in (*node.operands, *node.outputs):
                    if value.dtype != object:
                        self._touch(self.views[value].region)
        self.offsets, self.scratch_start = plan_offsets(self._lifetimes)
        self.arena_bytes = self.scratch_start + threads * self.scratch_bytes
        self._link()

    def lease_tables(self, arena: Array) -> Tables:
        try:
            tables = self.idle_tables.pop()
        except IndexError:
            tables = Tables(self)
        if (address := arena.ctypes.data) != tables.arena_address:
            positions, offsets = self._in_arena
            tables.words[positions], tables.arena_address = address + offsets, address
            for job in filter(None, tables.jobs):
                job.use_scratch(address + self.scratch_start, self.scratch_bytes)
        return tables

    def _add_phase(self, calls: list[tuple[Node, Call]]) -> list[tuple[Call, int]]:
        self._time += 1
        placed = []
        for node, call in calls:
            placed.append((call, len(self._words)))
            self.nodes_by_arguments[len(self._words)] = node
            self._words += call.binding.words
            self.scratch_bytes = max(self.scratch_bytes, round_up(call.scratch, CACHE_LINE))
            for word in call.binding.words:
                if isinstance(word, Pointer) and isinstance(word.buffer, Region):
                    self._touch(word.buffer)
        return placed

    def _touch(self, region: Region) -> None:
        if region not in self.fixed and region not in self.external:
            self._lifetimes[region] = (self._lifetimes.get(region, (self._time,))[0], self._time)

    def _link(self) -> None:
        addresses: dict[object, int] = {region: array.ctypes.data for region, array in self.fixed.items()}
        words: list[int] = []
        in_arena: list[tuple[int, ...]] = []
        outside: list[tuple[int, ...]] = []
        for position, word in enumerate(self._words):
            if isinstance(word, Pointer):
                region, offset = word.buffer, word.offset * word.dtype.itemsize
                if region in self.external:
                    outside.append((position, self.external[region], offset))
                elif region in self.offsets:
                    in_arena.append((position, self.offsets[region] + offset))
                word = addresses[region] + offset if region in addresses else 0
            words.append(word)
        self.words, self._in_arena, self.outside = (
            np.array(words, np.int64),
            _columns(in_arena, 2),
            _columns(outside, 3),
        )
        del self._words, self._lifetimes
