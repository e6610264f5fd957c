"""From a tree of modules to a graph."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from containers.graph.errors import ShapeError
from containers.graph.graph import Branch, Graph, Origin
from containers.graph.stored import Parameter, Stored
from containers.graph.structures import Structure, flatten
from containers.graph.values import INT64, Array, Spec, Value
from containers.modules.axes import channels_first, permuted
from containers.modules.component import joined
from containers.ops.dropout import salt_of
from containers.reports.visits import Visit


class Child(NamedTuple):
    """A container yields this to have a module applied to `x`, and is sent the result."""

    name: str  # empty for a part of the container itself, such as its merge
    module: Any
    x: Any
    branch: Branch | None = None  # if it may run beside others; named within the container


Route = Generator[Child, Any, Any]


class Symbolic(ABC):
    """A placeholder for an array. Calling a module on it records the call."""

    @staticmethod
    @abstractmethod
    def record(module: Any, x: Any) -> Any: ...


def follow(root: Any, x: Any, apply: Callable[[Any, Origin, Any], Any]) -> Any:
    """Pass `x` through a tree, with `apply(module, origin, x)` for each module that is no container.

    Containers route data as generators, and this drives them with a stack of its own, so nesting has no limit.
    """
    stack: list[tuple[Origin, Route]] = []
    module, origin = root, Origin(type(root).__name__)
    try:
        while True:
            if hasattr(module, "route"):
                stack.append((origin, module.route(x)))
                result = None
            else:
                result = apply(module, origin, x)
            while stack:
                origin, route = stack[-1]
                try:
                    name, module, x, branch = route.send(result)
                    break
                except StopIteration as finished:
                    result = finished.value
                    stack.pop()
            else:
                return result
            if name:
                branch = origin.branch or (branch and Branch(*(joined(origin.path, part) for part in branch)))
                origin = Origin(type(module).__name__, joined(origin.path, name), branch)
    except Exception as error:
        origin.claim(error)
        raise


class Signature(NamedTuple):
    """All that a plan may know about some data."""

    structure: Structure
    specs: tuple[tuple[Any, ...], ...]

    @classmethod
    def of(cls, arrays: Sequence[Array], structure: Structure) -> Signature:
        return cls(structure, tuple([(array.shape, array.dtype) for array in arrays]))


class Tracer:
    """A graph under construction. Its first input is the pass's random key."""

    def __init__(self, training: bool, visits: list[Visit] | None = None) -> None:
        self.graph, self.training, self.visits = Graph(), training, visits
        self.random_key = self.graph.input(Spec((), INT64))
        self.stored: dict[int, Stored] = {}
        self.latest: dict[Stored, Value] = {}  # buffers that a layer has changed during this pass
        self.numbers: dict[Value, float] = {}  # constants given as Python numbers, which take their partner's dtype
        self._draws = Counter[str]()

    def inputs(self, signature: Signature) -> Any:
        return signature.structure.build(self.graph.input(Spec(*spec)) for spec in signature.specs)

    def read(self, stored: Stored) -> Value:
        """The state as it is when the pass begins."""
        self.stored[stored.key] = stored
        return self.graph.state.setdefault(stored.key, Value(*stored.spec))

    def read_optional(self, stored: Stored | None) -> Value | None:
        return None if stored is None else self.read(stored)

    def trainable(self) -> list[Parameter]:
        return [stored for stored in self.stored.values() if isinstance(stored, Parameter) and stored.requires_grad]

    def new_salt(self) -> int:
        """What sets this use of this module's random numbers apart from all others."""
        self._draws[path := self.graph.origin.path] += 1
        return salt_of(f"{path} {self._draws[path]}")

    def lower(self, root: Any, x: Any) -> Any:
        return follow(root, x, self._lower_layer)

    def _lower_layer(self, layer: Any, origin: Origin, x: Any) -> Any:
        self.graph.origin, inputs = origin, flatten(x)[0]
        order = channels_first(x) if layer.takes_channels_first and isinstance(x, Value) else None
        given = permuted(self.graph, x, order) if order else x
        y = layer.lower(self, given)
        if layer.keeps_axes and inputs and isinstance(y, Value) and y.rank == inputs[0].rank:
            y.axes = flatten(given)[0][0].axes
        if order:
            y = permuted(self.graph, y, tuple(map(order.index, range(len(order)))))
        if self.visits is not None:
            self.visits.append(
                Visit(
                    origin,
                    type(layer).__name__,
                    layer.parameter_count(),
                    inputs,
                    flatten(y)[0],
                    layer.is_plumbing,
                    id(layer),
                )
            )
        return y


def one_array(x: Any) -> Value:
    if not isinstance(x, Value):
        raise ShapeError(f"expects one array, but got a {type(x).__name__} of {len(x)}")
    return x
