"""From each worker's gradients to new weights on all of them.

Each part of a parameter has one owner, which adds up the workers' gradients of that part, keeps the optimizer's state
for it, updates it, and hands the result to every worker that has a copy.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from containers.graph.graph import Graph, Origin, Rows
from containers.graph.pieces import Piece
from containers.graph.stored import Buffer, Parameter, Stored
from containers.graph.values import INT64, Spec, Value
from containers.modules.optimizer import Optimizer
from containers.ops.aliasing import Changed, Join, reshaped
from containers.ops.broadcast import Sum, expanded, filled_like
from containers.ops.copy import Assign, cast
from containers.ops.elementwise import Blend, ClipFactor, Portion, summed
from containers.ops.losses import RequireFinite
from containers.ops.rows import Reached
from containers.ops.slices import narrowed
from containers.ops.updates import Squares
from containers.passes.differentiate import as_dense
from containers.passes.place import Placement
from containers.passes.shard import Sharding

Pending = tuple[tuple[int, Spec], ...]  # the rows of sparse gradient that earlier steps left, by their table's key


class Updater:
    def __init__(
        self,
        sharding: Sharding,
        placement: Placement,
        stored: dict[int, Stored],
        gradients: Mapping[Parameter, Mapping[Piece, Value | Rows]],
    ) -> None:
        self._sharding, self._graph, self._placement, self._stored = sharding, sharding.graph, placement, stored
        placement.choose_owners({parameter.key: math.prod(parameter.shape) for parameter in gradients})
        self._graph.origin = Origin("exchange", stage="update")
        self.parameters = list(gradients)
        self._gradients = {
            (parameter, owner): total
            for parameter, own in gradients.items()
            for owner in placement.owners[parameter.key]
            if (total := self._reduced(owner, own))
        }

    def _reduced(self, owner: Piece, gradients: Mapping[Piece, Value | Rows]) -> Value | Rows | None:
        if owner in self._graph.state:
            return gradients.get(owner)
        graph, parts = self._graph, []
        for copy, gradient in gradients.items():
            parts.append(_within(graph, as_dense(graph.at(copy.site), gradient, graph.state[copy]), owner))
        return summed(graph.at(owner.site), parts)

    def _beside(self, parameter: Parameter, owner: Piece, buffer: Buffer) -> Value:
        """The owner's part of an array that is laid out like the parameter."""
        self._stored[buffer.key] = buffer
        pieces = [piece._replace(key=buffer.key) for piece in self._placement.owners[parameter.key]]
        self._placement.homes[buffer.key] = pieces
        if device := self._placement.devices.get(parameter.key):
            self._placement.devices[buffer.key] = device
        return self._graph.state.setdefault(owner._replace(key=buffer.key), Value(*owner.spec(buffer.spec)))

    # ---- accumulation: a running mean, in which each batch counts as it would in one large batch ----

    def set_aside(self, accumulator: Callable[[Parameter], Buffer], count: Value) -> list[Piece]:
        """Keep the dense gradients. Sparse ones become outputs; returns whose those are."""
        shares, sparse = self._shares(count), []
        for (parameter, owner), gradient in self._gradients.items():
            if isinstance(gradient, Rows):
                sparse.append(owner)
                self._graph.outputs += gradient
            else:
                kept = self._beside(parameter, owner, accumulator(parameter))
                self._graph.apply(
                    Assign(), kept, _blend(self._graph.at(owner.site), kept, gradient, shares[owner.site]), None
                )
        return sparse

    def take_up(self, accumulator: Callable[[Parameter], Buffer], count: Value, pending: Pending) -> None:
        """Make the gradients those of all batches since the last update. The sparse ones of those are inputs."""
        graph, shares, earlier = self._graph, self._shares(count), {}
        for key, spec in pending:
            earlier[key] = Rows(graph.input(Spec(spec.shape[:1], INT64)), graph.input(spec))
        for (parameter, owner), gradient in self._gradients.items():
            share = shares[graph.at(owner.site).site]
            if isinstance(gradient, Value):
                kept = self._beside(parameter, owner, accumulator(parameter))
                self._gradients[parameter, owner] = _blend(graph, kept, gradient, share)
                graph.apply(Assign(), kept, filled_like(graph, kept, 0), None)
                continue
            parts = [Rows(gradient.ids, _blend(graph, filled_like(graph, gradient.values, 0), gradient.values, share))]
            if old := earlier.get(owner.key):
                ids = graph.add(Reached(owner.span.start, len(owner.span), None), old.ids) if owner.span else old.ids
                parts.append(Rows(ids, _blend(graph, old.values, filled_like(graph, old.values, 0), share)))
            self._gradients[parameter, owner] = Rows(*(graph.add(Join(0), *own) for own in zip(*parts, strict=True)))

    def _shares(self, count: Value) -> dict[int, Value]:
        """At each site, this batch's share among those so far. What the earlier ones count is an input."""
        self._graph.origin, before = Origin("accumulation", stage="update"), self._graph.input(count.spec)
        counts = {site: self._sharding.whole(count, site) for site in self._placement.workers}
        return {site: self._graph.at(site).add(Portion(), own, before) for site, own in counts.items()}

    # ---- the update ----

    def clip_factors(self, limit: float) -> dict[int, Value]:
        """At each site, what brings the norm of all gradients together down to `limit`."""
        graph, squares, totals = self._graph, defaultdict(list), []
        graph.origin = Origin("clip_grad_norm", stage="update")
        for (_, owner), gradient in self._gradients.items():
            ids, values = gradient if isinstance(gradient, Rows) else (None, gradient)
            squares[owner.site].append(graph.at(owner.site).add(Squares(), values, ids))
        for site, own in squares.items():
            totals.append(graph.at(site).add(Sum((0,)), graph.add(Join(0), *own)))
            graph.apply(RequireFinite("the gradients' norm"), totals[-1])
        return {
            site: graph.at(site).add(ClipFactor(), summed(graph, totals), filled_like(graph, totals[0], limit))
            for site in squares
        }

    def update(self, optimizer: Optimizer, parameters: Sequence[Parameter], scales: Mapping[int, Value]) -> None:
        graph = self._graph
        clock, numbers = optimizer.add_clock(graph, len(parameters)), {p: n for n, p in enumerate(parameters)}
        news = []
        for (parameter, owner), gradient in self._gradients.items():
            if parameter not in numbers:
                continue
            weights = self._weights(owner, owner.site)
            slots = [self._beside(parameter, owner, slot) if slot else None for slot in optimizer.slots(parameter)]
            token = optimizer.add_update(
                graph, numbers[parameter], [weights, *slots], gradient, clock, scales.get(owner.site)
            )
            if owner not in graph.state:
                news.append((owner, graph.add(Changed(), weights, token)))
        for owner, new in news:
            for copy in self._placement.homes[owner.key]:
                if copy.site != owner.site:
                    graph.apply(Assign(), self._weights(owner, copy.site), new, None)

    def _weights(self, owner: Piece, site: int) -> Value:
        """The owner's part of the copy at `site`."""
        graph = self._graph.at(site)
        return graph.state.get(owner) or _within(graph, graph.state[Piece(owner.key, site)], owner)


def _within(graph: Graph, whole: Value, owner: Piece) -> Value:
    assert owner.span is not None
    return narrowed(graph, reshaped(graph, whole, (whole.size,)), 0, owner.span.start, len(owner.span))


def _blend(graph: Graph, old: Value, new: Value, share: Value) -> Value:
    return graph.add(Blend(), old, new, expanded(graph, cast(graph, share, old.dtype), old.shape))
