"""What a worker measures of itself, for the planner."""

import statistics
import time

import numpy as np

from containers.graph.graph import Graph
from containers.graph.values import Spec
from containers.kernels import cache
from containers.ops.finishing import UNFINISHED
from containers.ops.product import Product
from containers.runtime.frame import Host, run
from containers.runtime.program import Program
from parallel import Pool, Site

_PRODUCTS = 100  # that the pace is the median of
_TRIALS, _PROBE_BYTES = 41, 1 << 20


def pace() -> float:
    """Nanoseconds on one core for each that an operation's cost says. It is measured once for each kind of processor,
    and on the thread's own clock, which does not count the time that other programs take."""
    if (stored := cache.recall("pace")) is None:
        graph, float32 = Graph(), np.dtype(np.float32)
        factors = [graph.input(Spec(shape, float32)) for shape in ((256, 512), (1024, 512))]
        graph.outputs.append(graph.add(Product(transpose_b=True), *factors, *UNFINISHED))
        program, host, times = Program(graph, {}, 1), Host(Pool(1)), []
        arrays = [np.ones(*factor.spec) for factor in factors]
        for _ in range(_PRODUCTS):
            began = time.thread_time_ns()
            run(program, host, arrays)
            times.append(time.thread_time_ns() - began)
        cache.remember("pace", stored := statistics.median(times) / graph.nodes[0].op.cost(graph.nodes[0]))
    return float(stored)


def ping(site: Site, peer: int) -> tuple[float, float]:
    """The nanoseconds that a message takes to a peer that does the same, and the bytes per nanosecond."""
    times: list[list[int]] = [[], []]
    for tag in range(_TRIALS + 3):
        is_large, began = tag >= _TRIALS, time.perf_counter_ns()
        message = [np.zeros(_PROBE_BYTES * is_large, np.uint8)]
        if site.index > peer:
            site.receive(peer, tag)
        site.send(peer, tag, message)
        if site.index < peer:
            site.receive(peer, tag)
        times[is_large].append(time.perf_counter_ns() - began)
    latency = statistics.median(times[0]) / 2
    return latency, _PROBE_BYTES / max(min(times[1][1:]) / 2 - latency, 1)
