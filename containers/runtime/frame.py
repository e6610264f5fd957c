"""One run of a program, which may pause between its forward and backward halves."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from containers.graph.graph import Graph, Node
from containers.graph.values import OPAQUE, Array, DType, Shape, Value
from containers.graph.views import Region
from containers.ops.control import Pause
from containers.ops.custom import user_layers
from containers.ops.exchange import Delegate, Receive, Send
from containers.runtime.memory import BYTE, Arenas, Results
from containers.runtime.program import EXTERNAL, Program
from containers.runtime.stopwatch import Stopwatch
from containers.runtime.team import Team
from parallel import Engine, Fingerprint, Pool, Shipped, Site, Task

_WORTH_A_THREAD = 20_000  # nanoseconds


@dataclass
class Host:
    """What a process offers the programs that run in it."""

    pool: Pool
    arenas: Arenas = field(default_factory=Arenas)
    engine: Engine | None = None  # to delegate to
    site: Site | None = None  # to exchange through
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    results: Results = field(default_factory=Results)

    @functools.cached_property
    def team(self) -> Team:
        return Team.of(self.pool)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        """Memory that the workers of `engine` can write into, if any can."""
        return self.engine.empty(shape, dtype) if self.engine else self.results.empty(shape, dtype)


def run(program: Program, host: Host, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
    """Run a program that has no pause."""
    outputs = [host.empty(*spec) for spec in program.output_specs] if outputs is None else list(outputs)
    frame = Frame(program, host)
    try:
        frame.advance(inputs, outputs)
    finally:
        frame.close()
    return outputs


class Frame:
    """A program with the memory for one pass: an arena on lease, and tables that point into it."""

    def __init__(self, program: Program, host: Host) -> None:
        self._program, self.host = program, host
        self._is_leased = not (host.engine and program.arena_bytes)
        size = program.arena_bytes
        self._arena = host.arenas.lease(size) if self._is_leased else host.empty((size,), BYTE)
        self._tables = program.lease_tables(self._arena, host.stopwatch)
        self._arrays: list[Any] = [self._arena, self._tables.kept, *[None] * len(program.external)]
        self._may_be_in_use = False
        self._objects: dict[Region, Array] = {}
        self._next_input, self._next_output, self._stamp = 0, program.input_count, program.weights_stamp
        self._next_act = program.prelude if self._tables.prepared_for == self._stamp else 0

    def advance(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Take the program's next inputs and outputs, and run to the pause or the end."""
        for start, arrays in ((self._next_input, inputs), (self._next_output, outputs)):
            for position, array in enumerate(arrays, EXTERNAL + start):
                self._arrays[position], self._tables.arrays[position] = array, id(array)
        self._next_input += len(inputs)
        self._next_output += len(outputs)

        pool, acts = self.host.pool, self._program.acts
        team = self.host.team
        while (act := self._next_act) < len(acts):
            self._next_act += 1
            self._tables.prepared_for = self._stamp if act >= self._program.prelude else None
            if job := self._tables.jobs[act]:
                team.run(job, pool)
                if (arguments := job.failed_arguments()) is not None:
                    self._explain(self._program.nodes_by_arguments[arguments])
            if (nodes := acts[act][1]) and self._interpret(nodes, team):
                return

    def close(self) -> None:
        self._program.idle_tables.append(self._tables)
        if self._is_leased and not self._may_be_in_use:
            self.host.arenas.give_back(self._arena)
        del self._tables, self._arena, self._arrays, self._objects

    def _explain(self, node: Node) -> None:
        """A kernel can only say that it failed. The NumPy definition says why."""
        self._compute(node)
        raise AssertionError(f"a kernel of {node.origin} refused what its definition accepts")

    def _interpret(self, nodes: list[Node], team: Team) -> bool:
        """Run the nodes that have no kernel, and return whether one of them is the pause."""
        if nodes[0].op.is_barrier:  # which is alone in its act
            if not isinstance(nodes[0].op, Pause):
                self._timed(nodes, self._exchange, nodes[0])
            return isinstance(nodes[0].op, Pause)
        delegated = {node: node.op for node in nodes if isinstance(node.op, Delegate)}
        local = []
        for node in nodes:
            if not node.op.can_fail and node.op.cost(node) < _WORTH_A_THREAD:  # all of users' own code can fail
                self._timed([node], self._compute, node)
            elif node not in delegated:
                local.append(functools.partial(self._timed, [node], self._compute, node))
        if delegated or len(local) > 1:
            team.dismiss()
        self._may_be_in_use = len(local) > 1  # by other threads, should Ctrl-C end the wait for them
        self.host.pool.run(local)
        self._may_be_in_use = False
        if delegated and self.host.engine:
            self._timed(list(delegated), self.host.engine.run, self._tasks(delegated))
        return False

    def _timed(self, nodes: list[Node], function: Callable[[Any], None], argument: Any) -> None:
        """Several nodes at once, as tasks elsewhere are, share the time evenly."""
        began = time.monotonic_ns()
        function(argument)
        share, lane = (time.monotonic_ns() - began) // len(nodes), self.host.pool.current_lane()
        for index, node in enumerate(nodes):
            self._tables.sheet.note(
                self._program.row_of[node], began + index * share, began + (index + 1) * share, lane
            )

    def _compute(self, node: Node) -> None:
        inputs = [value and self._array(value, index in node.op.mutates) for index, value in enumerate(node.inputs)]
        try:
            results = node.op.compute(*inputs)
        except Exception as error:
            node.origin.claim(error)
            raise
        for value, result in zip(node.outputs, results, strict=True):
            self._array(value, True)[...] = result

    def _exchange(self, node: Node) -> None:
        site, op = self.host.site, node.op
        assert site
        if isinstance(op, Send):
            site.send(op.peer, op.round, op.encode([self._array(value) for value in node.operands]))
        elif isinstance(op, Receive):
            for value, array in zip(node.outputs, op.decode(site.receive(op.peer, op.round)), strict=True):
                self._array(value, True)[...] = array

    def _tasks(self, delegates: dict[Node, Delegate]) -> list[Task]:
        sent = self._program.shipped.get(first := next(iter(delegates)))
        if not sent or sent[0].is_outdated():
            fingerprint = Fingerprint([layer for op in delegates.values() for layer in user_layers(op.graph)])
            functions = [Shipped(Branch(op.graph), str(node.origin)) for node, op in delegates.items()]
            sent = self._program.shipped[first] = fingerprint, functions
        inputs = {x: self._array(x) for node in delegates for x in node.operands}
        return [
            Task(
                function, [inputs[x] for x in node.operands], [self._array(y, True) for y in node.outputs], op.needs_gpu
            )
            for function, (node, op) in zip(sent[1], delegates.items(), strict=True)
        ]

    def _array(self, value: Value, writable: bool = False) -> Array:
        source, start, shape, dtype, strides = self._program.place_of(value)
        if isinstance(source, Region):
            objects = self._program.bound if source in self._program.bound else self._objects
            return objects.setdefault(source, np.empty(*OPAQUE))
        memory = self._arrays[source] if isinstance(source, int) else source
        if (shape, strides, dtype) == (memory.shape, memory.strides, memory.dtype):
            array = memory.view()
        else:
            array = np.ndarray(shape, dtype, memory if memory.flags.c_contiguous else _span(memory), start, strides)
        array.setflags(write=writable)
        return array


def _span(array: Array) -> Array:
    """All the memory from the first element of `array` to its last."""
    length = (
        1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)) // array.itemsize
    )
    return as_strided(array, (length,), (array.itemsize,))


_BRANCH_ARENAS = Arenas()


class Branch:
    """A delegated graph on a worker. It is planned for the strides that it is given, and so writes into a slice."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._programs: dict[tuple[Pool, tuple[Shape, ...]], tuple[Program, Host]] = {}

    def __call__(self, pool: Pool, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        arrays = *inputs, *outputs
        if (key := (pool, tuple([array.strides for array in arrays]))) not in self._programs:
            strides = {n: tuple(stride // array.itemsize for stride in array.strides) for n, array in enumerate(arrays)}
            self._programs[key] = Program(self._graph, {}, pool.threads, strides), Host(pool, _BRANCH_ARENAS)
        run(*self._programs[key], inputs, outputs)
