"""Workers as the planner sees them: measured, or described by the user."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from containers.kernels import cache
from containers.modules.settings import real, whole
from containers.runtime.gauges import pace
from containers.runtime.resident import Facts
from parallel import Arguments

_DRIFT = 1.5  # a link's stored figures stand until they are off by this factor, so that reruns get the same plan


class Link(NamedTuple):
    """From a host to others."""

    latency: float  # nanoseconds
    bandwidth: float  # bytes per nanosecond


@dataclass(frozen=True)
class Machine:
    """One worker. Those with one `host` share its cores, memory and link. The driver is on host 0."""

    pace: float
    threads: int
    memory: float  # the most that its own process may take
    host: int
    host_cores: int
    host_memory: float
    link: Link

    @property
    def room(self) -> float:
        return min(self.memory, self.host_memory)


Call = Callable[[str, Arguments], list[Any]]


def measure(call: Call, workers: int) -> list[Machine]:
    facts: list[Facts] = call("describe", [(workers,)] * workers)
    firsts = {min(own.neighbours) + 1: index for index, own in reversed(list(enumerate(facts)))}  # by host
    links = dict.fromkeys(firsts, Link(Cluster.latency * 1e6, 1.25))
    for host, worker in firsts.items() if len(firsts) > 1 else ():
        peer = min(other for other in firsts.values() if other != worker)
        name = f"link {' '.join(sorted(facts[own].name for own in (worker, peer)))}"
        if peer < worker:
            links[host] = _steadied(name, Link(*call("ping", _pair(worker, peer, workers))[peer]))
    if len(firsts) > 1:
        links[min(facts[0].neighbours) + 1] = max((links[h] for h, w in firsts.items() if w), key=lambda x: x.bandwidth)
    fastest = min(own.pace for own in facts)
    return [
        Machine(
            fastest * 1.1 ** round(math.log(own.pace / fastest, 1.1)),  # like processors get like shares
            own.threads,
            own.memory,
            host := min(own.neighbours) + 1,
            own.cores,
            own.host_memory,
            links[host],
        )
        for own in facts
    ]


def _pair(first: int, second: int, workers: int) -> Arguments:
    return [(first + second - worker,) if worker in (first, second) else None for worker in range(workers)]


def _steadied(name: str, measured: Link) -> Link:
    stored = cache.recall(name)
    if stored and all(1 / _DRIFT < old / new < _DRIFT for old, new in zip(stored, measured, strict=True)):
        return Link(*stored)
    cache.remember(name, measured)
    return measured


@dataclass(frozen=True)
class Cluster:
    """Hardware to ask `Trainer.explain` about: `nodes` hosts, each with one worker, and the driver on the first.

    `gbits` is each node's link, `latency` a Ray message's in milliseconds, and `memory` each node's in gigabytes.
    `speed` is a core's beside those of this machine.
    """

    nodes: int
    cores: int = 16
    gbits: float = 10
    latency: float = 0.5
    memory: float = 64
    speed: float = 1

    def __post_init__(self) -> None:
        if whole("nodes", self.nodes) > 256:
            raise ValueError(f"predictions go up to 256 nodes, not {self.nodes}")
        whole("cores", self.cores), real("latency", self.latency)
        for name in "gbits", "memory", "speed":
            if not real(name, getattr(self, name)):
                raise ValueError(f"{name} must be above 0")

    def machines(self) -> Sequence[Machine]:
        memory, link = self.memory * 1e9, Link(self.latency * 1e6, self.gbits / 8)
        first = Machine(pace() / self.speed, self.cores, memory, 0, self.cores, memory, link)
        return [replace(first, host=host) for host in range(self.nodes)]
