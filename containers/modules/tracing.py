"""From a tree of modules to a graph."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph, Origin
from containers.graph.stored import Parameter, Stored
from containers.graph.structures import Structure
from containers.graph.values import INT64, Array, Spec, Value
from containers.modules.component import joined
from containers.ops.custom import salt_of


class Child(NamedTuple):
    """A container yields this to have a child lowered, and is sent the child's result."""

    name: str
    x: Any
    is_branch: bool = False  # whether it may run beside its siblings


Lowering = Generator[Child, Any, Any]


class Signature(NamedTuple):
    """All that a plan may know about some data."""

    structure: Structure
    specs: tuple[tuple[Any, ...], ...]

    @classmethod
    def of(cls, arrays: Sequence[Array], structure: Structure) -> "Signature":
        return cls(structure, tuple([(array.shape, array.dtype) for array in arrays]))


class Tracer:
    """A graph under construction. Its first input is the pass's random key."""

    def __init__(self, training: bool) -> None:
        self.graph, self.training = Graph(), training
        self.random_key = self.graph.input(Spec((), INT64))
        self.stored: dict[int, Stored] = {}
        self.latest: dict[Stored, Value] = {}  # buffers that a layer has changed during this pass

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

    @property
    def salt(self) -> int:
        """What sets this module's random numbers apart from all others'."""
        return salt_of(self.graph.origin.path)

    def lower(self, root: Any, x: Any) -> Any:
        """Containers are generators, and this drives them with a stack of its own, so nesting has no limit."""
        stack: list[tuple[Any, Origin, Lowering]] = []
        module, origin = root, Origin(type(root).__name__)
        try:
            while True:
                self.graph.origin = origin
                result = module.lower(self, x)
                if isinstance(result, Generator):
                    stack.append((module, origin, result))
                    result = None
                while stack:
                    parent, self.graph.origin, lowering = stack[-1]
                    try:
                        name, x, is_branch = lowering.send(result)
                        break
                    except StopIteration as finished:
                        result = finished.value
                        stack.pop()
                else:
                    return result
                module, outer = parent.children[name], self.graph.origin
                path = joined(outer.path, name)
                origin = Origin(type(module).__name__, path, outer.branch or (path if is_branch else None))
        except Exception as error:
            self.graph.origin.claim(error)
            raise


def one_array(x: Any) -> Value:
    if not isinstance(x, Value):
        raise ShapeError(f"expects one array, but got a {type(x).__name__} of {len(x)}")
    return x


def axis_within(axis: int, x: Value) -> int:
    """`axis` counted from the front."""
    if not -x.rank <= axis < x.rank:
        raise ShapeError(f"axis {axis} is out of range for shape {x.shape}, which has {x.rank} axes")
    return axis % x.rank
