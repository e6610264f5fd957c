"""Nodes, graphs, and what every operation must say about itself."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol

from containers.graph.cuts import Cut, RowAxes, Shard
from containers.graph.errors import LabelError, ShapeError
from containers.graph.values import HOST, KERNEL_DTYPES, Array, DType, Shape, Spec, Value
from containers.graph.views import Layout, View
from containers.kernels.compiler import Binding
from containers.kernels.machine import BYTES_PER_NANOSECOND, FLOPS_PER_NANOSECOND


class Rows(NamedTuple):
    """A sparse gradient: row i of `values` adds to row `ids[i]`."""

    ids: Value
    values: Value


Gradients = Sequence[Value | Rows | None]


def traffic_cost(nbytes: int) -> float:
    return nbytes / BYTES_PER_NANOSECOND


class Branch(NamedTuple):
    fan_out: str
    name: str  # the path of its first module, made unique if that is used more than once


class Origin(NamedTuple):
    """The module that a node came from."""

    kind: str = "model"
    path: str = ""
    branch: Branch | None = None  # of an outermost fan-out
    stage: str = "forward"  # or "backward", or "update"
    shared: tuple[tuple[str, str, float], ...] = ()  # if it serves several modules: each one's kind, path and share

    def __str__(self) -> str:
        return f"{self.kind} at '{self.path}'" if self.path else self.kind

    def claim(self, error: BaseException) -> None:
        """Make `error` say where it arose. The message of an error that is not ours stays as its author wrote it."""
        if getattr(error, "_branchwise_located", False):
            return
        vars(error)["_branchwise_located"] = True
        if type(error) in (ShapeError, LabelError):
            error.args = (f"{self}: {error}",)
        else:
            error.add_note(f"raised in {self}")


class Call(NamedTuple):
    binding: Binding
    items: int
    cost: float  # nanoseconds on one core
    scratch: int = 0  # bytes per thread
    may_overlap: bool = False  # the schedule says so if it needs nothing from the phase before its own


class Emitter(Protocol):
    """What an operation writes its kernel calls to."""

    threads: int

    @property
    def shares(self) -> int:
        """Into how many pieces this node's work is worth cutting."""

    def call(self, binding: Binding, items: int = 1, *, cost: float | None = None, scratch: int = 0) -> None:
        """Add a call, which starts when the one before has ended. `cost` defaults to the node's."""

    def is_fixed(self, view: View) -> bool:
        """Whether it stays the same from pass to pass. A call that reads nothing else is then made only once."""

    def interpret(self) -> None:
        """Run `compute` instead of any kernel."""

    def temporary(self, shape: Shape, dtype: DType) -> View: ...

    def constant(self, array: Array) -> View: ...


class Op(ABC):
    """An operation, with its settings. Subclasses are frozen dataclasses; an absent operand is None."""

    reads: ClassVar[tuple[Layout, ...]] = (Layout.ANY,)  # by position; the last stands for all that follow
    writes: ClassVar[tuple[Layout, ...]] = (Layout.ANY,)
    reuses: ClassVar[tuple[int, ...]] = ()  # inputs whose memory the first output may take over
    mutates: ClassVar[tuple[int, ...]] = ()  # leading inputs: state that it changes. Its last input is a token
    can_fail: ClassVar[bool] = False  # on some data; no state changes until all such nodes have passed
    is_barrier: ClassVar[bool] = False  # runs after all nodes listed before it, and before the rest
    row_input: ClassVar[int | None] = None  # the input whose first axis gives that of every output, row for row
    reads_table: ClassVar[bool] = False  # its first input is too large to copy to every worker, or to send

    @abstractmethod
    def infer(self, *inputs: Any, **_: Any) -> Sequence[Spec]:
        """The outputs' specs, given the input values. Raises `ShapeError`."""

    @abstractmethod
    def compute(self, *inputs: Any, **_: Any) -> Sequence[Any]:
        """The definition, in plain NumPy: the oracle for tests, and the fallback for dtypes without a kernel."""

    def gradient(self, graph: Graph, node: Node, *upstream: Any, **_: Any) -> Gradients:
        """Add the nodes for the inputs' gradients. Those that nobody needs are dropped later."""
        return ()

    def emit(self, code: Emitter, *inputs_then_outputs: Any, **_: Any) -> None:
        """Add the kernel calls, given views that have the layouts asked for."""
        code.interpret()

    def cut(self, node: Node, axes: RowAxes) -> Cut | None:
        """How workers can share it, given where the batch's rows lie in its inputs. None if it needs them all."""
        if self.row_input is None or axes[self.row_input] != 0:
            return None
        return Cut([0 if index == self.row_input else None for index in range(len(axes))], [0] * len(node.outputs))

    def piece(self, node: Node, cut: Cut, shard: Shard) -> Op:
        """The operation for one shard, where that has other settings."""
        return self

    @property
    def device(self) -> str:
        """Where it computes, and so where a Trainer keeps the state that it reads."""
        return HOST

    def layout_for(self, node: Node, position: int) -> Layout:
        """What it asks of that input."""
        return self.reads[min(position, len(self.reads) - 1)]

    def has_kernel(self, node: Node) -> bool:
        operands = [*node.operands, *node.outputs]
        floats = [value for value in operands if value.is_float]
        return bool(floats) and all(value.dtype in KERNEL_DTYPES and value.size for value in floats)

    def flops(self, node: Node) -> int:
        return 0

    def cost(self, node: Node) -> float:
        """Nanoseconds on one core, roughly."""
        moved = sum(value.nbytes for value in (*node.operands, *node.outputs))
        return self.flops(node) / FLOPS_PER_NANOSECOND + traffic_cost(moved)


class Free(Op):
    """An operation that takes no instruction to carry out."""

    def emit(self, code: Emitter, *views: View) -> None:
        pass

    def has_kernel(self, node: Node) -> bool:
        return True

    def cost(self, node: Node) -> float:
        return 0


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    origin: Origin = field(default_factory=Origin)
    site: int = 0  # where it runs, and so the home of its outputs
    operands: list[Value] = field(init=False)  # the inputs that are present

    def __post_init__(self) -> None:
        self.operands = [value for value in self.inputs if value is not None]

    @property
    def has_effect(self) -> bool:
        return self.op.is_barrier or bool(self.op.mutates)

    def reading(self, substitutes: dict[Value, Value]) -> Node:
        """This node, with some inputs exchanged."""
        if not any(value in substitutes for value in self.inputs):
            return self
        return replace(self, inputs=tuple(value and substitutes.get(value, value) for value in self.inputs))


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. `state` maps the keys of parameters and buffers to their values."""

    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    state: dict[Any, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)  # given to the nodes that are added next
    site: int = 0
    has_fixed_weights: bool = False  # it runs many times between changes to its state, as in inference

    def input(self, spec: Spec) -> Value:
        self.inputs.append(Value(*spec))
        return self.inputs[-1]

    def apply(self, op: Op, *inputs: Value | None) -> tuple[Value, ...]:
        outputs = tuple(Value(*spec) for spec in op.infer(*inputs))
        self.nodes.append(Node(op, inputs, outputs, self.origin, self.site))
        return outputs

    def add(self, op: Op, *inputs: Value | None) -> Value:
        """Apply `op`, and return its first output."""
        return self.apply(op, *inputs)[0]

    def at(self, site: int) -> Graph:
        """Have the next nodes run there."""
        self.site = site
        return self

    def beside(self, node: Node) -> Graph:
        """Have the next nodes belong to the same module and site as `node`."""
        self.origin, self.site = node.origin, node.site
        return self

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return replace(
            self, inputs=list(self.inputs), outputs=list(self.outputs), state=dict(self.state), nodes=list(nodes)
        )

    def has(self, kind: type[Op]) -> bool:
        """Passes ask this first, since it is much cheaper than the maps below."""
        return any(issubclass(own, kind) for own in {type(node.op) for node in self.nodes})

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def readers(self) -> defaultdict[Value, list[Node]]:
        """Each value's readers in order, once per use."""
        readers = defaultdict(list)
        for node in self.nodes:
            for value in node.operands:
                readers[value].append(node)
        return readers


def in_running_order(nodes: Sequence[Node]) -> list[Node]:
    """`nodes` in their order, except that each is preceded by those that it reads from."""
    producers = {value: node for node in nodes for value in node.outputs}
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(nodes)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            stack += [(producers[value], False) for value in reversed(node.operands) if value in producers]
    return list(ordered)
