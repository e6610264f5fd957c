"""Splitting a batch over the workers.

Each node that is placed everywhere becomes one node per shard, if its operation says that it can be cut along the
rows. What depends on weights alone is repeated on every worker, and the rest runs on the first, on the whole batch.
A value thus lies on one site, in shards, in terms of a sum, or on all sites, and is joined, narrowed or added up
where a reader needs it otherwise. All that is differentiable, so the backward pass needs no rules of its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from containers.graph.cuts import SUMMED, Cut, Shard
from containers.graph.graph import Graph, Node, in_running_order
from containers.graph.pieces import Piece
from containers.graph.values import Value
from containers.ops.aliasing import Join, Split
from containers.ops.broadcast import Expand, expanded
from containers.ops.elementwise import summed
from containers.ops.normalize import MergeMoments, Moments, Normalize, NormalizeGradient, WholeBatch
from containers.ops.slices import narrowed
from containers.passes.place import EVERYWHERE, Placement

_SUMS = 3  # among the inputs of a batch norm's gradient
_FEW_BYTES = 16 << 10


class Feed(NamedTuple):
    """An input of the sharded graph is these rows of one of the original's."""

    whole: Value
    rows: slice


class Sharding:
    """`graph` is the result. Its state is keyed by pieces, and it has more inputs, which `feeds` describes."""

    def __init__(self, original: Graph, placement: Placement, rows: int, sync_batch_norm: bool) -> None:
        self.graph = replace(original.with_nodes([]), state={}, outputs=[])
        self.feeds: dict[Value, Feed] = {}
        self._workers, self._rows, self._is_synchronised = placement.workers, rows, sync_batch_norm
        self._shards = [(site, Shard(own.start, own.stop, rows)) for site, own in placement.shards(rows)]
        self._inputs, self._producers = set(original.inputs), original.producers()
        self._copies: defaultdict[Value, dict[int, Value]] = defaultdict(dict)  # whole, by site
        self._pinned: dict[Value, int] = {}  # those that only one site computes
        self._parts: dict[tuple[Value, int], list[Value]] = {}  # by the axis that they were cut along, or SUMMED
        self._born_as: dict[Value, int] = {}  # that axis, for those that are computed in parts
        self._own: dict[Value, list[Value]] = {}  # each shard's statistics, and what follows from them
        is_split = len(self._shards) > 1 and any(node.site == EVERYWHERE for node in original.nodes)
        self._axes = {x: 0 for x in original.inputs if is_split and x.shape[:1] == (rows,)}  # where their rows lie

        for key, value in original.state.items():
            for piece in (pieces := [key] if isinstance(key, Piece) else placement.homes[key]):
                copy = self._copies[value][piece.site] = Value(*value.spec) if self._copies[value] else value
                self.graph.state[piece] = copy
            if len(pieces) < len(self._workers):
                self._pinned[value] = pieces[0].site
        self._is_alone = len(placement.sites) == 1
        if self._is_alone:
            self.graph.nodes += original.nodes
            return
        for node in original.nodes:
            self.graph.origin = node.origin
            self._place(node)

    # ---- where a value is needed ----

    def whole(self, value: Value, site: int) -> Value:
        """All of it, for a node at `site`."""
        if self._is_alone or value in self._inputs or value in self._pinned:
            return value
        if site not in (copies := self._copies[value]):
            parts, graph = self._parts[value, axis := self._born_as[value]], self.graph.at(site)
            copies[site] = summed(graph, parts) if axis == SUMMED else graph.add(Join(axis), *parts)
        return copies[site]

    def terms(self, value: Value) -> list[tuple[int, Value]]:
        """Values that add up to it, with their sites, at the cost of no message."""
        if self._born_as.get(value) == SUMMED:
            return [(site, part) for (site, _), part in zip(self._shards, self._parts[value, SUMMED], strict=True)]
        return [(site := self._pinned.get(value, self._workers[0]), self.whole(value, site))]

    def seeds(self, output: Value, slope: Value) -> list[tuple[Value, Value]]:
        """The output and its gradient, in pairs that lie where the gradient does."""
        if (axis := self._born_as.get(slope, SUMMED)) != SUMMED:
            return list(zip(self._cut(output, axis), self._cut(slope, axis), strict=True))
        return [(self.whole(output, site := self._pinned.get(slope, self._workers[0])), self.whole(slope, site))]

    def _cut(self, value: Value, axis: int) -> list[Value]:
        if (value, axis) not in self._parts:
            self._parts[value, axis] = self._narrowed(value, axis)
        return self._parts[value, axis]

    def _narrowed(self, value: Value, axis: int) -> list[Value]:
        size, source, parts = value.shape[axis], self._producers.get(value), []
        is_repeated = source and isinstance(source.op, Expand) and source.operands[0].shape[axis : axis + 1] != (size,)
        if value in self._pinned and not is_repeated:
            lengths = tuple(shard.length(size) for _, shard in self._shards)
            return list(self.graph.at(self._pinned[value]).apply(Split(axis, lengths), value))
        for site, shard in self._shards:
            start, length, shape = shard.offset(size), shard.length(size), shard.shape(value.shape, axis)
            if value in self._inputs and axis == 0:
                parts.append(self.graph.input(value.spec._replace(shape=shape)))
                self.feeds[parts[-1]] = Feed(value, slice(start, start + length))
            elif source and is_repeated:
                repeated = self.whole(source.operands[0], site)
                parts.append(expanded(self.graph.at(site), repeated, shape))
            else:
                whole = self.whole(value, site)
                parts.append(narrowed(self.graph.at(site), whole, axis, start, length))
        return parts

    # ---- where a node runs ----

    def _place(self, node: Node) -> None:
        if node.op.mutates:
            for site, copy in self._copies[node.operands[0]].items():
                self._run_whole(node, site, copy is node.operands[0])
            return
        cut = self._find_cut(node)
        is_common = node.site == EVERYWHERE and self._pinned.keys().isdisjoint(node.operands)
        is_common = is_common and all(self._born_as.get(x, SUMMED) == SUMMED or self._copies[x] for x in node.operands)
        is_tally = is_common and cut is not None and _is_tally(node, cut)
        # Ids are cheap to pick out anywhere, which saves their tables from asking every shard for them.
        is_repeated = self._axes.keys().isdisjoint(node.operands) or not any(y.is_float for y in node.outputs)
        if is_tally or (is_common and is_repeated and not node.op.can_fail):
            for site in self._workers:
                self._run_whole(node, site)
            self._follow_own_statistics(node)
        elif node.site != EVERYWHERE or not cut:
            self._run_whole(node, site := self._workers[0] if node.site == EVERYWHERE else node.site, True)
            self._pinned.update(dict.fromkeys(node.outputs, site))
        if node.site == EVERYWHERE and cut and not is_tally:
            self._run_in_shards(node, cut)

    def _find_cut(self, node: Node) -> Cut | None:
        """It also notes where the rows lie in the outputs. A wrong guess at that would cost time and nothing else."""
        axes = [self._axes.get(value) if value else None for value in node.inputs]
        if all(axis is None for axis in axes):
            return None
        cut = node.op.cut(node, axes) if all(value.size for value in (*node.operands, *node.outputs)) else None
        pairs = zip((*node.inputs, *node.outputs), (*cut.inputs, *cut.outputs), strict=True) if cut else ()
        if not cut or any(x.shape[axis] % self._rows for x, axis in pairs if x and axis not in (None, SUMMED)):
            self._axes.update((y, y.shape.index(self._rows)) for y in node.outputs if self._rows in y.shape)
            return None
        self._axes.update((y, axis) for y, axis in zip(node.outputs, cut.outputs, strict=True) if axis != SUMMED)
        return cut

    def _run_whole(self, node: Node, site: int, keeps_values: bool = False) -> None:
        inputs = tuple(value and self.whole(value, site) for value in node.inputs)
        outputs = node.outputs if keeps_values else tuple(Value(*value.spec) for value in node.outputs)
        self.graph.nodes.append(Node(node.op, inputs, outputs, node.origin, site))
        for value, copy in zip(node.outputs, outputs, strict=True):
            self._copies[value][site] = copy

    def _run_in_shards(self, node: Node, cut: Cut) -> None:
        op, results = node.op, []
        if isinstance(op, Normalize) and op.own_statistics and node.operands[1] not in self._own:
            op = replace(op, shard_of=WholeBatch(node.outputs[0].size // node.outputs[0].shape[1]))
        for index, (site, shard) in enumerate(self._shards):
            inputs = [
                x and (self._for_shard(x, index) if axis is None else self._cut(x, axis)[index])
                for x, axis in zip(node.inputs, cut.inputs, strict=True)
            ]
            results.append(self.graph.at(site).apply(op.piece(node, cut, shard), *inputs))
        if isinstance(op, Moments):
            return self._merge_moments(node, results)
        for value, axis, parts in zip(node.outputs, cut.outputs, zip(*results, strict=True), strict=True):
            self._parts[value, axis], self._born_as[value] = list(parts), axis
        return None

    # ---- batch norm ----

    def _merge_moments(self, node: Node, moments: Sequence[tuple[Value, ...]]) -> None:
        (x,), op = node.operands, MergeMoments(tuple(shard.length(self._rows) for _, shard in self._shards))
        for site in self._workers:
            joined = self.graph.at(site).add(Join(0), *(value for pair in moments for value in pair))
            for value, merged in zip(node.outputs, self.graph.apply(op, joined), strict=True):
                self._copies[value][site] = merged
        if not self._is_synchronised and x.size // (self._rows * x.shape[1]) * min(op.rows) > 1:
            self._own.update(zip(node.outputs, map(list, zip(*moments, strict=True)), strict=True))

    def _for_shard(self, value: Value, index: int) -> Value:
        return self._own[value][index] if value in self._own else self.whole(value, self._shards[index][0])

    def _follow_own_statistics(self, node: Node) -> None:
        if not self._own.keys().isdisjoint(node.operands):
            results = []
            for index, (site, _) in enumerate(self._shards):
                inputs = [value and self._for_shard(value, index) for value in node.inputs]
                results.append(self.graph.at(site).apply(node.op, *inputs))
            self._own.update(zip(node.outputs, map(list, zip(*results, strict=True)), strict=True))


def _is_tally(node: Node, cut: Cut) -> bool:
    """Whether it makes one number of a few labels or weights. Sending those to all is cheaper than a round of sums."""
    is_number = list(cut.outputs) == [SUMMED] and node.outputs[0].size == 1
    return is_number and sum(x.nbytes for x in node.operands) <= _FEW_BYTES


def synchronize_gradients(graph: Graph) -> None:
    """After differentiation: have each shard of a batch norm correct its gradient by the sums of all."""
    shards: defaultdict[WholeBatch, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, NormalizeGradient) and node.op.shard_of:
            shards[node.op.shard_of].append(node)
    changed = {}
    for nodes in shards.values():
        sums = [node.operands[_SUMS] for node in reversed(nodes)]
        for node in nodes:
            changed[node] = node.reading({node.operands[_SUMS]: summed(graph.beside(node), sums)})
    if changed:
        graph.nodes = in_running_order([changed.get(node, node) for node in graph.nodes])
