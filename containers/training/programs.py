"""A blueprint's programs on the workers, as the driver knows them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from containers.graph.graph import Graph
from containers.graph.values import Array
from containers.ops.custom import user_layers
from containers.training.objective import Outcome
from containers.training.steps import Blueprint
from parallel import Arguments, Fingerprint, Shipped

Share = tuple[int, slice | None]  # one of the inputs, and which of its rows

_numbers = itertools.count()


class Programs:
    def __init__(self, blueprint: Blueprint, parts: Sequence[Graph], is_remote: bool) -> None:
        graph, feeds, self.number = blueprint.graph, blueprint.feeds, next(_numbers)
        self.parts = [Shipped(part, "the model") if is_remote else part for part in parts]
        self.nbytes, self.is_forgotten = 0, False  # the bytes that a worker holds for it, once it is installed
        self.structure, self.trained, self.sparse = blueprint.structure, blueprint.trained, blueprint.sparse
        self.changes_state = any(node.op.mutates for node in graph.nodes)
        inputs = [x for x in graph.inputs if x not in feeds]
        self.input_specs, self.input_bytes = [x.spec for x in inputs], sum(x.nbytes for x in inputs)
        shares: dict[Any, Share] = {x: (n, None) for n, x in enumerate(inputs)}
        shares |= {x: (shares[whole][0], rows) for x, (whole, rows) in feeds.items()}
        self._shares = [[shares[x] for x in part.inputs] if part.nodes or part.outputs else None for part in parts]
        places = {value: (site, index) for site, part in enumerate(parts) for index, value in enumerate(part.outputs)}
        self._outputs = [places[value] for value in graph.outputs]
        self._fingerprint = Fingerprint(user_layers(graph) if is_remote else [])

    def forget(self) -> None:
        self.is_forgotten = True

    @property
    def is_outdated(self) -> bool:
        """Whether a user's layer was edited in place, and the workers have it as it was."""
        return self._fingerprint.is_outdated()

    def arguments(self, inputs: Sequence[Array]) -> Arguments:
        return [None if own is None else (self.number, _taken(inputs, own)) for own in self._shares]

    def ahead(self, batch: Sequence[Array]) -> list[list[Array]]:
        """What each worker will need of a batch's arrays, which are the inputs after the first."""
        wanted = [[(n - 1, rows) for n, rows in own or () if 0 < n <= len(batch)] for own in self._shares]
        return [_taken(batch, own) for own in wanted]

    def results(self, replies: Sequence[Any]) -> list[Array]:
        return [replies[worker][position] for worker, position in self._outputs]

    def outcome(self, results: list[Array], has_output: bool) -> Outcome:
        _, *figures = results[0].tolist()
        heads = len(figures) // 2
        return Outcome(figures[:heads], figures[heads:], self.structure.build(results[1:]) if has_output else None)


def _taken(arrays: Sequence[Array], shares: Iterable[Share]) -> list[Array]:
    return [arrays[index][rows] if rows else arrays[index] for index, rows in shares]
