"""What lives on each worker while a Trainer holds a model."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from containers.graph.graph import Graph
from containers.graph.pieces import Piece
from containers.graph.values import Array
from containers.kernels.machine import CPU
from containers.ops.devices import download, has_device
from containers.passes.offload import offload
from containers.runtime.frame import Host, run
from containers.runtime.gauges import pace, ping
from containers.runtime.mailboxes import Connection, Mailboxes
from containers.runtime.program import Program
from containers.runtime.stopwatch import Reading
from parallel import Shipped, Site, host_memory, process_memory


class Facts(NamedTuple):
    name: str  # of its host
    neighbours: list[int]  # the workers there, itself included, and the driver as -1
    processor: str
    pace: float
    threads: int
    cores: int
    memory: float
    host_memory: float


class Resident:
    """One worker's share of the weights and optimizer state, and its part of each program."""

    def __init__(self, site: Site) -> None:
        self._site, self._host = site, Host(site.pool, site=site)
        self._state: dict[Piece, Array] = {}
        self._programs: dict[int, tuple[Program, Connection, bool]] = {}
        self._mailboxes = Mailboxes(site)
        self._changes = 0

    def load(self, sources: Mapping[Piece, Callable[[], Array]]) -> None:
        self._changes += 1
        for piece, source in sources.items():
            array = source()
            if self._state.setdefault(piece, array) is not array:
                self._state[piece][...] = array  # in place, because programs are bound to it

    def fetch(self, parts: Sequence[tuple[Piece, Any]]) -> list[Array]:
        arrays = [(self._state[piece], index) for piece, index in parts]
        return [download(array.item()[index]) if array.dtype == object else array[index] for array, index in arrays]

    def install(self, number: int, part: Graph | Shipped, forgotten: Sequence[int]) -> int:
        """Returns the bytes that the program holds."""
        for old in forgotten:
            self._programs.pop(old, None)
        graph = part.unpickle() if isinstance(part, Shipped) else part
        boxes = {value: box for piece, value in graph.state.items() if (box := self._state[piece]).dtype == object}
        graph = offload(graph, {value: str(box.item().device) for value, box in boxes.items()}) if boxes else graph
        changes_state, connection = any(node.op.mutates for node in graph.nodes), self._mailboxes.connect(graph)
        program = Program(connection.graph, self._state, self._host.pool.threads)
        self._programs[number] = program, connection, changes_state
        return program.nbytes

    def run(self, number: int, inputs: Sequence[Array]) -> list[Array]:
        program, connection, changes_state = self._programs[number]
        program.weights_stamp = self._changes
        self._changes += changes_state
        try:
            return run(program, self._host, [*inputs, *connection.inputs()])
        except BaseException:
            connection.give_up()
            raise

    def locate(self) -> tuple[str, int]:
        return socket.gethostname(), os.getpid()

    def describe(self, workers: int) -> Facts:
        neighbours = [peer for peer in range(-1, workers) if self._site.is_near(peer)]
        limits = self._site.cores, process_memory(), host_memory()
        return Facts(socket.gethostname(), neighbours, CPU, pace(), self._site.pool.threads, *limits)

    def has_device(self, device: str) -> bool:
        return has_device(device)

    def ping(self, peer: int) -> tuple[float, float]:
        return ping(self._site, peer)

    def timings(self, reset: bool) -> Reading:
        return self._host.stopwatch.read(reset)
