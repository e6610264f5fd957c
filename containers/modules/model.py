"""A model of any wiring, recorded from calls on symbols."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from containers.graph.errors import ShapeError
from containers.graph.graph import Branch, Origin
from containers.graph.sizes import Size, differ
from containers.graph.structures import flatten
from containers.graph.values import Value
from containers.modules.axes import named, permuted
from containers.modules.container import Container
from containers.modules.module import Module
from containers.modules.symbols import Input, Step, Symbol
from containers.modules.tracing import Child, Route, Tracer, follow
from containers.ops.aliasing import unchanged

Wires = Any  # the numbers of values, in tuples and dicts. The inputs come first, then each call's outputs


class Port(NamedTuple):
    """An input, as plain data."""

    shape: tuple[int | str | None, ...]
    dtype: str
    axes: tuple[str | None, ...] | None
    name: str | None

    @classmethod
    def of(cls, x: Symbol) -> Port:
        shape = tuple((str(n) if str(n).isidentifier() else None) if isinstance(n, Size) else n for n in x.shape)
        return cls(shape, x.dtype.name, x.axes, x.name)


class Entry(Module):
    """Holds a model's inputs to the shapes that were declared, and names their axes."""

    keeps_axes, is_plumbing = False, True

    def __init__(self, ports: Sequence[Sequence[Any]]) -> None:
        self.ports = tuple(tuple(port) for port in ports)

    def lower(self, tracer: Tracer, x: Any) -> tuple[Value, ...]:
        known: dict[str, tuple[int, str]] = {}
        x = [_in_declared_order(tracer, value, port[2]) for port, value in zip(self.ports, x, strict=True)]
        for index, ((shape, _, _, name), value) in enumerate(zip(self.ports, x, strict=True)):
            label = f"input {name or index!r}"
            if not isinstance(value, Value):
                raise ShapeError(f"{label} must be one array, but is a {type(value).__name__}")
            if value.rank != len(shape) or any(
                isinstance(n, int) and differ(n, size) for n, size in zip(shape, value.shape, strict=True)
            ):
                raise ShapeError(f"{label} has shape {value.shape}, but was declared as {Input(shape).shape}")
            for symbol, size in zip(shape, value.shape, strict=True):
                if isinstance(symbol, str) and differ(size, known.setdefault(symbol, (size, label))[0]):
                    raise ShapeError(f"{symbol} is {known[symbol][0]} in {known[symbol][1]}, but {size} in {label}")
        return tuple(
            named(unchanged(tracer.graph, value), port[2] or value.axes)
            for port, value in zip(self.ports, x, strict=True)
        )


def _in_declared_order(tracer: Tracer, x: Any, axes: Sequence[str | None] | None) -> Any:
    if isinstance(x, Value) and x.axes and axes and all(axes) and set(x.axes) == set(axes) and x.rank == len(axes):
        return permuted(tracer.graph, x, [x.axes.index(name) for name in axes])
    return x


class Model(Container):
    """The module that computes `outputs` from `inputs`, each a symbol, or a tuple, list or dict of them.

    It is called with the same structure, or with a dict by the inputs' names. Its children are the modules that were
    called, named after their classes. One that was called twice is one child. Forks run as a Concat's children do.
    """

    def __init__(self, inputs: Any, outputs: Any) -> None:
        super().__init__()
        (sources, entries), (results, exits) = flatten(inputs), flatten(outputs)
        if wrong := [leaf for leaf in (*sources, *results) if not isinstance(leaf, Symbol)]:
            raise TypeError(f"a Model is made of symbols from Input(...), but got a {type(wrong[0]).__name__}")
        numbers, given = {x: number for number, x in enumerate(sources)}, [x.name for x in sources if x.name]
        if len(numbers) < len(sources) or len(set(given)) < len(given):
            raise ValueError("each input must be listed once, and have a name of its own if it has one")
        names, counts, calls, total = dict[int, str](), Counter[str](), [], len(sources)
        for step in _steps_to(results, set(sources)):
            name = step.name or names.get(id(step.module))
            while name is None or self._children.get(name, step.module) is not step.module:
                counts[kind := type(step.module).__name__.lower()] += 1
                name = kind if counts[kind] == 1 else f"{kind}_{counts[kind]}"
            self._children[name], names[id(step.module)] = step.module, name
            calls.append((name, _plain(step.arguments.build(numbers[x] for x in step.inputs))))
            for y in step.outputs:
                numbers.setdefault(y, total)
                total += 1
        self.ports: tuple[tuple[Any, ...], ...] = tuple(tuple(Port.of(x)) for x in sources)
        self.calls = tuple(calls)
        self.entries, self.exits = (
            _plain(entries.build(range(len(sources)))),
            _plain(exits.build(numbers[y] for y in results)),
        )

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("ports", "entries", "calls", "exits")}

    def _restore(self, settings: Mapping[str, Any], children: Mapping[str, Module]) -> None:
        self._children = dict(children)
        for name in ("ports", "entries", "calls", "exits"):
            setattr(self, name, settings[name])
        self.output_shape()  # which fails if they do not fit together

    def add(self, child: Module, name: str | None = None) -> Self:
        raise TypeError("a Model cannot be added to; call the module on its output, and make a new Model")

    def label(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, flatten(self.declared_inputs())[0]))})"

    def declared_inputs(self) -> Any:
        return _through(self.entries, [Input(*port) for port in self.ports])

    def route(self, x: Any) -> Route:
        values = list((yield Child("", Entry(self.ports), self._in_order(x))))
        forks = _Forks(len(values), [flatten(wires)[0] for _, wires in self.calls])
        for index, (name, wires) in enumerate(self.calls):
            branch = forks.branch_of(index, name)
            outputs = flatten((yield Child(name, self._children[name], _through(wires, values), branch)))[0]
            values += outputs
            forks.note(len(outputs), branch, index)
        return _through(self.exits, values)

    def _in_order(self, x: Any) -> tuple[Any, ...]:
        structure, names = flatten(self.entries)[1], [port[3] for port in self.ports]
        if isinstance(x, Mapping) and not isinstance(self.entries, dict):
            if missing := [name or index for index, name in enumerate(names) if name is None or name not in x]:
                raise ShapeError(f"has no data for input {missing[0]!r}; the keys are {list(x)}")
            return tuple(x[name] for name in names)
        if isinstance(x, tuple | list) and len(x) == len(names) and not isinstance(self.entries, tuple):
            return tuple(x)
        return tuple(structure.leaves_of(x, "the input"))


class _Forks:
    """Finds a model's outermost branches. One starts where a value of the trunk has several readers, or there are
    several inputs, and lasts for as long as calls read nothing from outside it."""

    def __init__(self, inputs: int, reads: list[list[int]]) -> None:
        self._inputs, self._reads = inputs, reads
        self._readers = Counter(number for own in reads for number in set(own))
        self._branches: list[Branch | None] = [None] * inputs  # of each value
        self._constants: set[int] = set()
        self._names: set[str] = set()

    def branch_of(self, call: int, name: str) -> Branch | None:
        read = set(self._reads[call]) - self._constants
        if len(branches := {self._branches[number] for number in read}) == 1 and None not in branches:
            return branches.pop()
        if len(read) != 1:
            return None
        (source,) = read
        if self._readers[source] < 2 and not source < self._inputs > 1:
            return None
        name = f"{name}[{call}]" if name in self._names else name
        self._names.add(name)
        return Branch("(inputs)" if source < self._inputs else f"({source})", name)

    def note(self, outputs: int, branch: Branch | None, call: int) -> None:
        if self._constants.issuperset(self._reads[call]):
            self._constants.update(range(len(self._branches), len(self._branches) + outputs))
        self._branches += [branch] * outputs


def _steps_to(outputs: list[Symbol], inputs: set[Symbol]) -> list[Step]:
    """The calls that lead from `inputs` to `outputs`, each after those that it reads from."""
    ordered: dict[Step, None] = {}
    stack = [(symbol, False) for symbol in reversed(outputs)]
    while stack:
        symbol, is_ready = stack.pop()
        if symbol in inputs or symbol.step in ordered:
            continue
        if symbol.step is None:
            raise ValueError(f"the outputs depend on {symbol!r}, which is not among the model's inputs")
        if is_ready:
            ordered[symbol.step] = None
        else:
            stack += [(symbol, True), *((x, False) for x in reversed(symbol.step.inputs))]
    return list(ordered)


def _plain(wires: Any) -> Wires:
    if isinstance(wires, dict):
        return {key: _plain(own) for key, own in wires.items()}
    return wires if isinstance(wires, int) else tuple(map(_plain, wires))


def _through(wires: Wires, values: Sequence[Any]) -> Any:
    numbers, structure = flatten(wires)
    return structure.build(values[number] for number in numbers)


def as_model(module: Module, inputs: Any) -> Model:
    """The same layers, wired without containers. They keep their paths, and so their state names and random draws."""

    first_use: dict[Symbol, int] = {}

    def record(layer: Module, origin: Origin, x: Any) -> Any:
        for leaf in flatten(x)[0]:
            first_use.setdefault(leaf, len(first_use))
        return Symbol.record(layer, x, origin.path if origin.kind == type(layer).__name__ else None)

    outputs = follow(module, inputs, record)
    if isinstance(inputs, dict):  # a tuple in its place is then read in the order of the towers, as before
        inputs = dict(sorted(inputs.items(), key=lambda item: first_use.get(flatten(item[1])[0][0], len(first_use))))
    return Model(inputs, outputs)
