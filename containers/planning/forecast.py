"""The cost model: how long a step takes, what it sends, and what each worker holds.

Fan-outs and the trunk run one after the other, so their costs add up. Times are in nanoseconds.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from containers.graph.cuts import apportion
from containers.passes.partition import BUCKET_BYTES, BUCKETS, SMALL_BYTES
from containers.planning.hardware import Link, Machine
from containers.planning.profile import Load, Part
from parallel import INLINE_BYTES

_STEP, _PER_INPUT = 30_000, 5_000  # the interpreter's share of any step
# In empty requests: a step's round trip, each worker on the driver's host, and packing or unpacking an array.
_ROUND_TRIP, _PER_WORKER, _PER_ARRAY = 1.8, 0.3, 0.12
_NEAR_LATENCY = 12_000  # through shared memory; it is mostly one worker's lag
_IN_LOCKSTEP = 1.4  # an exchange amid computing, beside a ping: the caches are cold, and all wait for the slowest
_LONG = 1.5  # a call, as the driver makes or a long letter takes, beside a ping
_COPYING, _HANDLING = 0.11, 0.8  # a byte through shared memory, and through Ray, for a processor whose pace is 1
_THREAD_GAIN = 0.82  # what each further busy core of a host adds
_BACKWARD = 2 / 3  # of the computing


@dataclass
class Forecast:
    computing: float = 0
    messages: float = 0  # waiting for them, whatever their size
    bytes_on_links: float = 0  # the part of that time which computing does not hide
    feeding: float = 0  # the driver's sending of the batch
    nbytes: float = 0  # between workers
    memory: Counter[int] = field(default_factory=Counter)

    @property
    def time(self) -> float:
        return self.computing + self.messages + self.bytes_on_links + self.feeding

    def __iadd__(self, other: Forecast) -> Forecast:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        return self


class Forecaster:
    """For some of the machines, of which the first leads. With `halves`, values cross hosts as bfloat16."""

    def __init__(
        self, machines: Sequence[Machine], workers: Sequence[int], rows: int, sync_batch_norm: bool, halves: bool
    ) -> None:
        self._halves = halves
        self.machines, self.workers, self._rows, self._syncs = machines, workers, max(rows, 1), sync_batch_norm
        busy, self._crowds = Counter[int](), Counter(machines[worker].host for worker in workers)
        for worker in workers:
            busy[machines[worker].host] += machines[worker].threads
        self.speeds = {worker: _speed(machines[worker], busy[machines[worker].host]) for worker in workers}
        self.lead, links = workers[0], [machines[worker].link for worker in workers]
        self._far = Link(max(link.latency for link in links), min(link.bandwidth for link in links))
        self._copying, self._handling = (cost * machines[self.lead].pace for cost in (_COPYING, _HANDLING))
        spans = apportion(self._rows, list(self.speeds.values()))
        self.shares = {
            worker: (stop - start) / self._rows for worker, (start, stop) in zip(workers, spans, strict=True)
        }

    def on_lead(self, load: Load) -> Forecast:
        speed = _speed(machine := self.machines[self.lead], machine.threads)
        return Forecast(load.time / speed, memory=Counter({self.lead: round(load.memory)}))

    def split(self, load: Load, norms: int, tables: int) -> Forecast:
        """Each worker takes its share of the rows. The gradients' exchange is in `gradients`."""
        count = len(self.workers)
        keepers = min(max(tables, 1), count)
        shared = load.fixed + load.update / count + load.table_time / keepers
        computing = max((load.per_rows * share + shared) / self.speeds[own] for own, share in self.shares.items())
        rounds = 2 * norms * self._syncs + 3 * bool(load.table_rows) + 4 * bool(load.unsplit)
        forecast = self._all_to_all(rounds, 2 * load.table_rows / keepers)
        forecast.nbytes *= keepers / count
        forecast.computing += computing + load.unsplit / self.speeds[self.lead]
        held = load.weights + load.gradients + load.slots / count
        forecast.memory.update({own: round(held + load.activations * share) for own, share in self.shares.items()})
        return forecast

    def gradients(self, load: Load, computing: float, has_norms: bool = False) -> Forecast:
        """For all that is split: to the owners and back, in buckets, behind the backward pass. That does not run on
        if it waits for a batch norm's message, which is behind the buckets on the link."""
        buckets = min(max(math.floor(load.gradients * (1 - 1 / len(self.workers)) / BUCKET_BYTES), 1), BUCKETS)
        is_lockstep = has_norms and self._syncs
        forecast = self._all_to_all(1 + is_lockstep + (buckets + 1) / 2, 2 * load.gradients, weights=0.5)
        hidden = 0 if is_lockstep else max(1 - 2 / buckets, 0)
        forecast.bytes_on_links -= min(forecast.bytes_on_links, computing * _BACKWARD + forecast.computing) * hidden
        return forecast

    def _all_to_all(self, rounds: float, nbytes: float, weights: float = 0) -> Forecast:
        """Each worker has `nbytes` to deal out among all, and that share of them is `weights`."""
        count, crowd = len(self.workers), max(self._crowds.values())
        near, far = nbytes * (crowd - 1) / count, self._on_link(nbytes / count, weights) * (count - crowd)
        each = nbytes / count / (rounds or 1)
        latency = _IN_LOCKSTEP * self._latency(2 * (count - crowd) + 1, each) if count > crowd else _NEAR_LATENCY
        copying = near * self._copying + far * self._handling
        return Forecast(copying, rounds * latency, crowd * far / self._far.bandwidth, nbytes=(near + far) * count)

    def _on_link(self, nbytes: float, weights: float = 0) -> float:
        """Of what goes to one peer and comes back. Weights are never halved."""
        return nbytes * (1 + weights) / 2 if self._halves and nbytes > 2 * SMALL_BYTES else nbytes

    def _latency(self, messages: int, nbytes: float = math.inf) -> float:
        """A third of a message's time is spent at each end, on one message after the other."""
        return self._far.latency * (1 + (messages - 1) / 3) * (_LONG if nbytes > INLINE_BYTES else 1)

    def spread(self, loads: Mapping[int, Load], tail: Load, shared_inputs: float, is_lead_only: bool) -> Forecast:
        """Each worker runs its branches, and if that saves bytes also their part of the Linear after the join."""
        away, joined = [own for own in loads if own != self.lead], sum(load.outputs for load in loads.values())
        is_partial = bool(tail.outputs) and len(away) * tail.outputs < sum(loads[own].outputs for own in away)
        whole = {own: load.outputs / joined if is_partial else float(own == self.lead) for own, load in loads.items()}
        forecast = Forecast(
            max((load.time + tail.time * whole[own] * is_partial) / self.speeds[own] for own, load in loads.items()),
            memory=Counter({own: round(x.memory + tail.memory * whole[own] * is_partial) for own, x in loads.items()}),
        )
        if not is_partial:
            forecast += self.on_lead(tail)
        joins = {own: (tail if is_partial else load).outputs for own, load in loads.items()}
        traffic = {own: 2 * (min(load.inputs, shared_inputs) + joins[own]) for own, load in loads.items()}
        rounds = 4 if shared_inputs else 2
        if not is_lead_only:  # every branch gathers its input from the shards, and the busiest link counts
            exchange = self._all_to_all(rounds, max(traffic.values()))
            exchange.nbytes *= sum(traffic.values()) / (max(traffic.values()) * len(self.workers) or 1)
            forecast += exchange
            return forecast
        far = [own for own in away if self.machines[own].host != self.machines[self.lead].host]
        traffic |= {own: self._on_link(traffic[own]) for own in far}
        for own in away:
            forecast.nbytes += traffic[own]
            forecast.computing += traffic[own] * (self._handling if own in far else self._copying)
            forecast.bytes_on_links += traffic[own] / self._far.bandwidth * (own in far)
        latency = self._latency(len(far), max(traffic[own] for own in far) / rounds) if far else _NEAR_LATENCY
        forecast.messages += rounds * latency * bool(away)
        return forecast

    def lending(self, nbytes: float) -> Forecast:
        """Weights from where they live, and their gradients back."""
        count = len(self.workers)
        forecast = self._all_to_all(2, 2 * nbytes * count / (count - 1), weights=0.5) if nbytes else Forecast()
        forecast.nbytes /= count
        return forecast

    def regrouping(self, nbytes: float) -> Forecast:
        """Activations from the lead to all shards, or back, and their gradients."""
        return self._all_to_all(2, 2 * nbytes) if nbytes else Forecast()

    def start(self, feeds: Mapping[int, tuple[int, float]], is_remote: bool) -> Forecast:
        """Given the number of arrays and their bytes for each worker that takes part."""
        most, far = max(arrays for arrays, _ in feeds.values()), [own for own in feeds if self.machines[own].host]
        forecast = Forecast(feeding=(_STEP + most * _PER_INPUT) * self.machines[self.lead].pace)
        if not is_remote:
            return forecast
        requests = _ROUND_TRIP + most * _PER_ARRAY
        for own, (arrays, nbytes) in feeds.items():
            requests += arrays * _PER_ARRAY + _PER_WORKER * (own not in far)
            forecast.feeding += nbytes / self._far.bandwidth if own in far else nbytes * self._copying
        forecast.feeding += requests * self.machines[self.lead].request
        forecast.feeding += self._latency(len(far)) + self._latency(1) if far else 0
        return forecast


def _speed(machine: Machine, busy_threads: int) -> float:
    cores = 1 + _THREAD_GAIN * (min(busy_threads, machine.host_cores) - 1)
    return cores * machine.threads / busy_threads / machine.pace


def total(parts: Iterable[Part]) -> Load:
    return sum((part.load for part in parts), Load())
