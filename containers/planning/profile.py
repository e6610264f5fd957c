"""A model's step reduced to a few figures for each branch, so that a placement takes microseconds to judge."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from containers.graph.graph import Branch, Free, Graph, Node, Origin, traffic_cost
from containers.graph.stored import Parameter
from containers.graph.values import Value
from containers.kernels.compiler import only_pricing
from containers.kernels.machine import VECTOR_BYTES
from containers.modules.optimizer import Optimizer
from containers.ops.custom import Custom, CustomLoss
from containers.ops.normalize import Moments
from containers.ops.product import Product
from containers.passes.differentiate import differentiate
from containers.passes.fragment import find_tails
from containers.passes.optimize import optimize_forward, optimize_site
from containers.passes.place import Placement
from containers.runtime.layout import Layouts
from containers.runtime.schedule import Schedule

PINNED = "."  # it begins the name of a fan-out that stands for the parts of the trunk on one worker; no path does
# What operations take of their cost: for arithmetic, and for traffic in a tiny step and in one that outgrows the cache.
_ARITHMETIC, _WARM, _COLD = 1.17, 0.4, 1.6
_PRODUCT = 1.05  # in place of the first, since the pace is a product's
_CACHE_BYTES = 16e6
_IN_CACHE = 0.45  # of an update's traffic, since it runs while its gradient and weights are still there
_CALL, _USER_CALL = 620, 40_000  # nanoseconds for a kernel to start, and at least for a user's Python


@dataclass
class Load:
    """Times are in the nanoseconds of operations' costs, and sizes in bytes."""

    per_rows: float = 0  # the time that shrinks with the batch
    fixed: float = 0
    unsplit: float = 0  # of what must see the whole batch
    update: float = 0
    weights: float = 0  # tables aside
    gradients: float = 0
    slots: float = 0
    activations: float = 0
    inputs: float = 0  # activations that enter, and whose gradients leave
    outputs: float = 0
    table_time: float = 0
    table_rows: float = 0  # what is looked up

    def __add__(self, other: Load) -> Load:
        return Load(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def time(self) -> float:
        return self.per_rows + self.fixed + self.unsplit + self.update + self.table_time

    @property
    def memory(self) -> float:
        return self.weights + self.gradients + self.slots + self.activations


class Table(NamedTuple):
    key: int
    path: str
    rows: int
    nbytes: int  # with its optimizer's slots


class Place(NamedTuple):
    """What sets a part of the model apart. The trunk has neither a fan-out nor a branch."""

    fan_out: str | None = None
    branch: Branch | None = None  # None within a fan-out: the Linear after its join, and what lies between
    pin: int | None = None


@dataclass
class Part:
    load: Load = field(default_factory=Load)
    tables: list[Table] = field(default_factory=list)
    feeds: set[Value] = field(default_factory=set)  # the batch's arrays that it reads
    borrowed: dict[Value, tuple[Place, int]] = field(default_factory=dict)  # others' state: whose, and what travels
    norms: int = 0  # batch norms that follow each other

    @property
    def memory(self) -> float:
        return self.load.memory + sum(table.nbytes for table in self.tables)


@dataclass
class Profile:
    rows: int
    parts: dict[Place, Part]
    shared_inputs: Counter[str | None]  # by fan-out: the bytes that enter, counted once


class Sketch(NamedTuple):
    """A traced forward pass with its losses."""

    graph: Graph
    outputs: Sequence[Value]  # of the model
    rows: int
    optimizers: Mapping[Parameter, Optimizer]  # of all that is trained


def profile_of(sketch: Sketch, pins: Mapping[str, int]) -> Profile:
    profiler = _Profiler(sketch, Placement(pins=pins))
    profiler.add_sizes()
    profiler.add_times(_step_of(sketch))
    return Profile(sketch.rows, dict(profiler.parts), profiler.shared_inputs)


def _step_of(sketch: Sketch) -> Graph:
    """All on one worker, with each update given to the module of its parameter."""
    graph = replace(sketch.graph.with_nodes(sketch.graph.nodes), has_fixed_weights=False)
    graph.outputs = [*sketch.outputs, *graph.outputs]
    readers, graph = graph.readers(), optimize_forward(graph)
    seeds = [(y, graph.input(y.spec)) for y in graph.outputs[: len(sketch.outputs)] if y.is_float]
    weights = [graph.state[parameter.key] for parameter in sketch.optimizers]
    for w, optimizer, gradient in zip(
        weights, sketch.optimizers.values(), differentiate(graph, seeds, weights), strict=True
    ):
        if gradient:
            clock = optimizer.add_clock(graph, 1)
            slots = [None if start is None else graph.input(w.spec) for start in optimizer.slot_starts()]
            graph.origin = readers[w][0].origin._replace(stage="update")
            optimizer.add_update(graph, 0, [w, *slots], gradient, clock)
    return optimize_site(graph)


class _Profiler:
    def __init__(self, sketch: Sketch, pinned: Placement) -> None:
        self._sketch, self._pinned, graph = sketch, pinned, sketch.graph
        self.parts: defaultdict[Place, Part] = defaultdict(Part, {Place(): Part()})
        self.shared_inputs = Counter[str | None]()
        self._origins = {node.origin.path: node.origin for node in graph.nodes}
        self._table_paths = {node.origin.path for node in graph.nodes if node.op.reads_table}
        self._tails, producers = dict[str, str](), graph.producers()
        for tail in find_tails(graph):
            sources = {producers[x].origin.branch for x in tail.join.operands if x in producers}
            names = {branch and branch.fan_out for branch in sources}
            if len(names) == 1 and (name := names.pop()) is not None and not tail.product.origin.branch:
                self._tails.update((node.origin.path, name) for node in (*tail.between, tail.product))

    def _place(self, origin: Origin) -> Place:
        pin = self._pinned.pin_of(origin.path)
        if origin.branch:
            return Place(origin.branch.fan_out, origin.branch, pin)
        if pin is not None:
            return Place(f"{PINNED}{pin}", Branch("", ""), pin)
        return Place(self._tails.get(origin.path))

    def add_sizes(self) -> None:
        graph, optimizers = self._sketch.graph, {p.key: own for p, own in self._sketch.optimizers.items()}
        unsettled, batch = {value: key for key, value in graph.state.items()}, {x for x in graph.inputs if x.rank}
        homes, lenders = dict[Value, Place](), dict[Value, Place]()
        depths, crossed = Counter[Value](), set[tuple[object, Value]]()
        for node in graph.nodes:
            part, depth = self.parts[place := self._place(node.origin)], 0
            for x in node.operands:
                if x in unsettled:
                    self._add_state(part, node, key := unsettled.pop(x), x, optimizers.get(key))
                    lenders[x] = place
                elif lenders.get(x, place) != place:
                    part.borrowed[x] = lenders[x], (node.outputs[0] if node.op.reads_table else x).nbytes
                elif x in batch:
                    part.feeds.add(x)
                elif homes.get(x) == place:
                    depth = max(depth, depths[x])
                elif x in homes and (place, x) not in crossed:
                    part.load.inputs += x.nbytes
                    self.parts[homes[x]].load.outputs += x.nbytes * ((None, x) not in crossed)
                    is_new = place.branch is not None and (place.fan_out, x) not in crossed
                    self.shared_inputs[place.fan_out] += x.nbytes * is_new
                    crossed |= {(place, x), (place.fan_out, x), (None, x)}
            depth += isinstance(node.op, Moments)
            part.norms = part.norms + isinstance(node.op, Moments) if place == Place() else max(part.norms, depth)
            homes.update(dict.fromkeys(node.outputs, place))
            depths.update(dict.fromkeys(node.outputs, depth))
            part.load.activations += _nbytes(node.outputs) * (node.op.flops(node) > 0)
            part.load.table_rows += node.outputs[0].nbytes if node.op.reads_table else 0

    def _add_state(self, part: Part, reader: Node, key: int, value: Value, optimizer: Optimizer | None) -> None:
        slots = optimizer.slot_count if optimizer else 0
        if reader.op.reads_table:
            part.tables.append(Table(key, reader.origin.path, value.shape[0], value.nbytes * (1 + slots)))
        else:
            part.load += Load(
                weights=value.nbytes, gradients=value.nbytes * bool(optimizer), slots=value.nbytes * slots
            )

    def add_times(self, step: Graph) -> None:
        layouts = Layouts(step, {})
        like_weights = _like_weights(layouts.nodes, step.state.values())
        footprint = sum(part.memory + part.load.activations for part in self.parts.values())  # for their gradients
        for node, whole in _times(layouts, _WARM + (_COLD - _WARM) * min(footprint / _CACHE_BYTES, 1)).items():
            for _, path, share in node.origin.shared or [("", node.origin.path, 1)]:
                origin = self._origins.get(path, node.origin) if node.origin.shared else node.origin
                load, time = self.parts[self._place(origin)].load, whole * share
                if path in self._table_paths:
                    load.table_time += time * (_IN_CACHE if getattr(node.op, "every_row", False) else 1)
                elif node.origin.stage == "update":
                    load.update += time * _IN_CACHE
                elif _needs_whole_batch(node):
                    load.unsplit += time
                else:
                    own = [value for value in (*node.operands, *node.outputs) if value in like_weights]
                    load.fixed += (fixed := min(time, (2 * traffic_cost(_nbytes(own)) + _CALL) * share))
                    load.per_rows += time - fixed


def _times(layouts: Layouts, coldness: float) -> dict[Node, float]:
    times = defaultdict[Node, float](float)
    with only_pricing():
        acts = Schedule(layouts, 1).acts
    costs = defaultdict[Node, float](float)
    for node, call in (entry for act in acts for phase in act.phases for entry in phase):
        costs[node] += call.cost
        times[node] += _CALL
    for node, cost in costs.items():
        values = (*node.operands, *node.outputs)
        traffic = min(cost, traffic_cost(_nbytes(values)))
        times[node] += (_PRODUCT if isinstance(node.op, Product) else _ARITHMETIC) * (cost - traffic)
        times[node] += coldness * (traffic + traffic_cost(sum(map(_ragged, values))))
    for node in (node for act in acts for node in act.interpreted):
        times[node] += 3 * node.op.cost(node) + _USER_CALL / (1 if node.op.can_fail else 4)
    return times


def _ragged(value: Value) -> int:
    """An image whose channels are no whole vectors takes as long as if each pixel had one more."""
    is_ragged = value.rank > 2 and value.shape[1] * value.dtype.itemsize % VECTOR_BYTES
    return value.size // value.shape[1] * VECTOR_BYTES if is_ragged else 0


def _nbytes(values: Iterable[Value]) -> int:
    return sum(value.nbytes for value in values)


def _needs_whole_batch(node: Node) -> bool:
    op = getattr(node.op, "forward", node.op)
    return isinstance(op, Custom | CustomLoss) and not op.code.layer.samplewise


def _like_weights(nodes: Sequence[Node], state: Iterable[Value]) -> set[Value]:
    """Weights, their gradients, and views of those: all that is as large for one row as for many."""
    found = set(state)
    for node in nodes:
        if node.operands and found.issuperset(node.operands):
            found.update(node.outputs)
    for node in reversed(nodes):
        if node.origin.stage == "update" or (isinstance(node.op, Free) and found.issuperset(node.outputs)):
            found.update(node.operands)
    return found
