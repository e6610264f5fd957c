"""Workers as the planner sees them: measured, or described by the user."""

import math
import statistics
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from containers.kernels import cache
from containers.modules.settings import real, whole
from containers.runtime.gauges import pace
from containers.runtime.resident import Facts
from parallel import Arguments

_DRIFT = 1.5  # stored figures stand until they are off by this factor, so that reruns get the same plan
_BUSY_SIBLING = 2  # the most that a core slows for a while, when its other hardware thread is busy
_REQUESTS = 31  # that a request's time is the median of
_USUAL_REQUEST = 60_000
_RAYS_OWN = 0.07  # of a core, on each host of a cluster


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
    host_cores: float
    host_memory: float
    link: Link
    request: float = _USUAL_REQUEST  # nanoseconds for the driver to wake a worker on its own host, and hear back

    @property
    def room(self) -> float:
        return min(self.memory, self.host_memory)


Call = Callable[[str, Arguments], list[Any]]


def measure(call: Call, workers: int, is_remote: bool) -> list[Machine]:
    facts: list[Facts] = call("describe", [(workers,)] * workers)
    hosts = [min(own.neighbours) + 1 for own in facts]
    links = {}
    for host in dict.fromkeys(host for host in hosts if host != hosts[0]):  # each against the first worker's host
        peer = hosts.index(host)
        arguments = [{0: (peer,), peer: (0,)}.get(worker) for worker in range(workers)]
        name = f"link {' '.join(sorted((facts[0].name, facts[peer].name)))}"
        links[host] = Link(*_steadied(name, call("ping", arguments)[0]))
    links[hosts[0]] = max(links.values(), key=lambda link: link.bandwidth, default=Cluster(1).link)
    request = _request(call, hosts.index(0), workers) if is_remote and 0 in hosts else _USUAL_REQUEST
    paces = _paces(facts, hosts)
    taken = _RAYS_OWN * (len(links) > 1)
    return [
        Machine(paces[host], own.threads, own.memory, host, own.cores - taken, own.host_memory, links[host], request)
        for own, host in zip(facts, hosts, strict=True)
    ]


def _is_within(factor: float, first: float, second: float) -> bool:
    return 1 / factor < first / second < factor


def _paces(facts: Sequence[Facts], hosts: Sequence[int]) -> dict[int, float]:
    """By host. Measurements differ by the luck of the moment, but like processors should get like shares."""
    paces = {}
    for host, own in zip(hosts, facts, strict=True):
        alike = [
            other.pace
            for other, place in zip(facts, hosts, strict=True)
            if place == host or (other.processor == own.processor and _is_within(_BUSY_SIBLING, other.pace, own.pace))
        ]
        paces[host] = statistics.fmean(alike)
    fastest = min(paces.values())
    return {host: fastest * 1.1 ** round(math.log(pace / fastest, 1.1)) for host, pace in paces.items()}


def _request(call: Call, worker: int, workers: int) -> float:
    arguments = [() if other == worker else None for other in range(workers)]
    seconds = timeit.repeat(lambda: call("locate", arguments), repeat=_REQUESTS, number=1)
    return _steadied("request", [1e9 * statistics.median(seconds)])[0]


def _steadied(name: str, measured: Sequence[float]) -> Sequence[float]:
    stored: list[float] | None = cache.recall(name)
    if stored and all(_is_within(_DRIFT, *pair) for pair in zip(stored, measured, strict=True)):
        return stored
    cache.remember(name, measured)
    return measured


@dataclass(frozen=True)
class Cluster:
    """Hardware to ask `Trainer.explain` about: `nodes` hosts, each with one worker, and the driver on the first.

    `gbits` is each node's link, `latency` a short Ray message's in milliseconds, and `memory` each node's in gigabytes.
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

    @property
    def link(self) -> Link:
        return Link(self.latency * 1e6, self.gbits / 8)

    def machines(self) -> Sequence[Machine]:
        memory = self.memory * 1e9
        first = Machine(pace() / self.speed, self.cores, memory, 0, self.cores, memory, self.link)
        return [replace(first, host=host) for host in range(self.nodes)]
